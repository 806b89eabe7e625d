//! Ops that change how or where values are held.

use std::ops::Range;
use std::sync::Arc;

use super::complex;
use crate::array::{Array, Buffer, SharedBytes};
use crate::backend::dense_copy;
use crate::error::{bail, ensure};
use crate::primitive::{Bitcast, Cast, Identity};
use crate::shape::{Spec, shape_of};
use crate::tensor::op;
use crate::{DType, Device, Result, Tensor};

impl Tensor {
    /// Converts to another dtype.
    ///
    /// Floats round to the nearest, or toward zero when they become integers. Integers that don't fit wrap.
    /// Anything but zero is `true`. A complex number made real loses its imaginary part.
    #[track_caller]
    pub fn cast(&self, dtype: DType) -> Tensor {
        match self.dtype() {
            from if from == dtype => self.clone(),
            from if from.is_complex() || dtype.is_complex() => op("cast", || Ok(complex::cast(self, dtype))),
            _ => op("cast", || Tensor::apply(Cast(dtype), &[self])),
        }
    }

    /// The same bytes as another dtype. If its elements have another size, the last axis grows or shrinks.
    ///
    /// Only the view between `c64` and pairs of `f32` has a derivative.
    ///
    /// ```
    /// # use tallow_core::*;
    /// assert_eq!(Tensor::new(1.0f32).view(DType::U32).item::<u32>()?, 0x3f80_0000);
    /// assert_eq!(Tensor::new([[1.0f32]]).view(DType::U8).shape()?, [1, 4]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn view(&self, dtype: DType) -> Tensor {
        op("view", || {
            let Spec { shape, dtype: from } = self.spec()?;
            match shape.len() {
                _ if *from == dtype => Ok(self.clone()),
                0 if from.size() == dtype.size() => Ok(self.unsqueeze(0).view(dtype).squeeze(0)),
                0 => bail!(Shape, "a scalar has no axis to hold {from} as {dtype}"),
                _ => Tensor::apply(Bitcast(dtype), &[self]),
            }
        })
    }

    /// The same values on another device, or the error of its [check](Device::check).
    #[track_caller]
    pub fn to_device(&self, device: Device) -> Tensor {
        if device == self.device() {
            return self.clone();
        }
        op("to_device", || device.check().and_then(|()| Tensor::apply(Identity::Transfer(device), &[self])))
    }

    /// The same values, stored in row-major order. No op needs this; it can speed up many reads of a view.
    #[track_caller]
    pub fn contiguous(&self) -> Tensor {
        op("contiguous", || Tensor::apply(Identity::Contiguous, &[self]))
    }

    /// The same values, which are ready only once `others` have been computed too.
    #[track_caller]
    pub fn depends(&self, others: &[&Tensor]) -> Tensor {
        op("depends", || Tensor::apply(Identity::Barrier, &[&[self], others].concat()))
    }
}

/// The same values, known to be multiplied by often enough that back ends should keep a packed form.
pub fn mark_as_weight(tensor: &Tensor) -> Tensor {
    op("weight", || Tensor::apply(Identity::Weight, &[tensor]))
}

/// The values of a view, in a form that keeps no more of what it views in memory.
///
/// A part of a mapped file stays where it is, unread. Anything else is computed now, and copied.
pub fn own_part(view: &Tensor) -> Result<Tensor> {
    if view.is_symbolic() || view.is_differentiated() || view.device() != Device::Cpu {
        return Ok(view.clone());
    }
    let part = view.array()?;
    let own = match part.as_dense::<u8>() {
        _ if part.buffer.is_shared() => part,
        Some(bytes) => Array::build(part.dtype, part.shape(), |copy| copy.copy_from_slice(bytes))?,
        None => dense_copy(part)?,
    };
    Ok(Tensor::computed_like(own, view))
}

/// A tensor over `range` of someone else's memory, in row-major order. It is copied only if misaligned.
pub fn tensor_from_shared(
    owner: Arc<dyn SharedBytes>,
    range: Range<usize>,
    dtype: DType,
    shape: &[usize],
) -> Result<Tensor> {
    let checked = shape_of(shape)?;
    checked.validate()?;
    let Some(bytes) = owner.bytes().get(range.clone()) else {
        bail!(Format, "bytes {range:?} lie outside the {} that there are", owner.bytes().len());
    };
    let needed = checked.count().size()? * dtype.size();
    ensure!(bytes.len() == needed, Format, "{dtype}{checked} takes {needed} bytes, not {}", bytes.len());
    if dtype == DType::Bool {
        // Files may hold any byte for `true`, and the kernels count on 1.
        let copy = Tensor::from_bytes(bytes, dtype, shape);
        return copy.check().map(|()| copy);
    }
    let buffer = Buffer::shared(owner, range, dtype.size())?;
    Ok(Tensor::computed(Array::new(buffer, dtype, shape), Device::Cpu))
}
