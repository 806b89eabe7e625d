//! Fourier transforms over any axes, in single precision. As in NumPy, the inverses divide by the length.

use crate::axes::axes_of;
use crate::error::{bail, ensure};
use crate::primitive::Fft;
use crate::tensor::op;
use crate::{Axes, DType, Dim, Result, Tensor};

impl Tensor {
    fn transformed(&self, axes: &[usize], inverse: bool) -> Result<Tensor> {
        let (shape, mut x) = (self.sizes()?, self.cast(DType::C64));
        for &axis in axes {
            ensure!(!shape[axis].equals(Dim::ZERO)?, Shape, "axis {axis} of {shape} has no elements");
            x = Fft { inverse }.of(&x.transpose(axis, -1))?.transpose(axis, -1);
        }
        let count: Dim = axes.iter().map(|&axis| shape[axis]).product();
        Ok(if inverse { (x.to_parts() / count).as_complex() } else { x })
    }

    /// The `c64` discrete Fourier transform over some axes: `fft([-2, -1])` is NumPy's `fft2`.
    ///
    /// ```
    /// # use tallow_core::*;
    /// let spectrum = Tensor::new([0.0f32, 1.0, 0.0, -1.0]).fft(-1);
    /// assert_eq!(spectrum.imag().to_vec::<f32>()?, [0.0, -2.0, 0.0, 2.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn fft(&self, axes: impl Axes) -> Tensor {
        op("fft", || self.transformed(&axes_of(&axes, self.sizes()?.len())?, false))
    }

    /// The inverse of [`fft`](Tensor::fft).
    #[track_caller]
    pub fn ifft(&self, axes: impl Axes) -> Tensor {
        op("ifft", || self.transformed(&axes_of(&axes, self.sizes()?.len())?, true))
    }

    /// The [`fft`](Tensor::fft) of real numbers. The last of `axes` keeps only its first `n / 2 + 1` elements,
    /// which determine the rest.
    #[track_caller]
    pub fn rfft(&self, axes: impl Axes) -> Tensor {
        op("rfft", || {
            let axes = axes_of(&axes, self.sizes()?.len())?;
            let [others @ .., last] = &axes[..] else { bail!(Shape, "there are no axes") };
            self.dtype().check_real()?;
            self.transformed(&[*last], false)?
                .narrow(*last, 0, self.dim(*last) / 2 + 1)
                .transformed(others, false)
        })
    }

    /// The `f32` inverse of [`rfft`](Tensor::rfft), with `length` elements on the last of `axes`. Frequencies
    /// that this length lacks are dropped, and missing ones are zero.
    #[track_caller]
    pub fn irfft(&self, length: impl Into<Dim>, axes: impl Axes) -> Tensor {
        op("irfft", || {
            let (length, axes) = (length.into(), axes_of(&axes, self.sizes()?.len())?);
            let [others @ .., last] = &axes[..] else { bail!(Shape, "there are no axes") };
            ensure!(Dim::ZERO.is_below(length)?, Shape, "the length {length} isn't positive");
            let (kept, rows) = (self.dim(*last).min(length / 2 + 1), self.transformed(others, true)?);
            let half = rows.transpose(*last, -1).narrow(-1, 0, kept).pad(&[(Dim::ZERO, length - kept)], 0);
            // A frequency's mirror image adds its conjugate, which doubles the real part.
            let bins = Tensor::arange(length);
            let weights = (bins.eq(0) | (bins * 2).eq(length)).select(1.0, 2.0);
            Ok(Fft { inverse: true }
                .of(&(half.to_parts() * weights.unsqueeze(-1)).as_complex())?
                .real()
                .transpose(*last, -1)
                / length)
        })
    }

    /// Moves the zero frequency to the middle of some axes.
    #[track_caller]
    pub fn fftshift(&self, axes: impl Axes) -> Tensor {
        op("fftshift", || self.shifted(&axes, 1))
    }

    /// Undoes [`fftshift`](Tensor::fftshift).
    #[track_caller]
    pub fn ifftshift(&self, axes: impl Axes) -> Tensor {
        op("ifftshift", || self.shifted(&axes, -1))
    }

    fn shifted(&self, axes: &impl Axes, direction: i32) -> Result<Tensor> {
        let roll = |x: Tensor, axis| x.roll(x.dim(axis) / 2 * direction, axis);
        Ok(axes_of(axes, self.sizes()?.len())?.iter().copied().fold(self.clone(), roll))
    }

    /// The `f32` frequency of each element of the [`fft`](Tensor::fft) of `length` samples `spacing` apart.
    #[track_caller]
    pub fn fftfreq(length: impl Into<Dim>, spacing: f64) -> Tensor {
        let length = length.into();
        op("fftfreq", || Ok(frequencies((Tensor::arange(length) - length / 2).ifftshift(0), length, spacing)))
    }

    /// Like [`fftfreq`](Tensor::fftfreq), for [`rfft`](Tensor::rfft).
    #[track_caller]
    pub fn rfftfreq(length: impl Into<Dim>, spacing: f64) -> Tensor {
        let length = length.into();
        op("rfftfreq", || {
            ensure!(Dim::ZERO.is_below(length)?, Shape, "the length {length} isn't positive");
            Ok(frequencies(Tensor::arange(length / 2 + 1), length, spacing))
        })
    }
}

fn frequencies(cycles: Tensor, length: Dim, spacing: f64) -> Tensor {
    (cycles.cast(DType::F64) / length / spacing).cast(DType::F32)
}
