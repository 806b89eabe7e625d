//! Making tensors.

use std::borrow::Cow;
use std::sync::Arc;

use super::operand::{Number, Term};
use crate::array::{Array, Buffer, SharedBytes};
use crate::element::Flattened;
use crate::error::ensure;
use crate::per_axis::PerAxis;
use crate::primitive::Source;
use crate::sealed::Sealed;
use crate::shape::shape_of;
use crate::tensor::op;
use crate::{DType, Device, Dim, Element, IntoShape, Nested, Result, Tensor};

struct Owned<T>(Vec<T>);

impl<T: Element> SharedBytes for Owned<T> {
    fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

/// The sizes of a shape that must hold `count` elements.
fn sizes_for(count: usize, shape: impl IntoShape) -> Result<PerAxis<usize>> {
    let shape = shape_of(shape)?;
    shape.validate()?;
    ensure!(shape.count().size()? == count, Shape, "{count} elements can't fill the shape {shape}");
    shape.sizes()
}

impl Tensor {
    /// A tensor of a number, or of nested arrays, slices or vectors of numbers. The dtype is their type's,
    /// so bare literals give `f64` and `i32`.
    ///
    /// ```
    /// # use tallow_core::*;
    /// let x = Tensor::new([[1.0f32, 2.0, 3.0], [4.0, 5.0, 6.0]]);
    /// assert_eq!((x.shape()?, x.dtype()), (vec![2, 3], DType::F32));
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn new<T: Nested>(data: T) -> Tensor {
        op("new", || {
            let mut flat = Flattened { values: Vec::new(), lengths: vec![None; T::RANK] };
            data.flatten(&mut flat, Sealed)?;
            let shape: Vec<_> = flat.lengths.iter().map(|length| length.unwrap_or(0)).collect();
            Ok(Tensor::from_slice(&flat.values, shape))
        })
    }

    /// A copy of `values`, in row-major order, with the given shape.
    #[track_caller]
    pub fn from_slice<T: Element>(values: &[T], shape: impl IntoShape) -> Tensor {
        op("from_slice", || {
            let sizes = sizes_for(values.len(), shape)?;
            let array = Array::build(T::DTYPE, &sizes, |bytes: &mut [u8]| {
                bytes.copy_from_slice(bytemuck::cast_slice(values))
            })?;
            Ok(Tensor::computed(array, Device::Cpu))
        })
    }

    /// Like [`from_slice`](Tensor::from_slice), but without the copy.
    #[track_caller]
    pub fn from_vec<T: Element>(values: Vec<T>, shape: impl IntoShape) -> Tensor {
        op("from_vec", || {
            let (sizes, length) = (sizes_for(values.len(), shape)?, size_of_val(&values[..]));
            let buffer = Buffer::shared(Arc::new(Owned(values)), 0..length, size_of::<T>())?;
            Ok(Tensor::computed(Array::new(buffer, T::DTYPE, &sizes), Device::Cpu))
        })
    }

    /// A copy of elements given as bytes, in row-major order and the machine's byte order.
    #[track_caller]
    pub fn from_bytes(bytes: &[u8], dtype: DType, shape: impl IntoShape) -> Tensor {
        op("from_bytes", || {
            ensure!(
                bytes.len().is_multiple_of(dtype.size()),
                Shape,
                "{} bytes aren't whole {dtype} elements",
                bytes.len()
            );
            let array =
                Array::build(dtype, &sizes_for(bytes.len() / dtype.size(), shape)?, |copy: &mut [u8]| {
                    copy.copy_from_slice(bytes);
                    if dtype == DType::Bool {
                        copy.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
                    }
                })?;
            Ok(Tensor::computed(array, Device::Cpu))
        })
    }

    /// One value everywhere. It takes no memory until something is computed from it.
    #[track_caller]
    pub fn full(shape: impl IntoShape, value: impl Number, dtype: DType) -> Tensor {
        op("full", || value.term(Sealed).to_tensor(dtype, &shape_of(shape)?).map(Cow::into_owned))
    }

    /// Zero everywhere.
    #[track_caller]
    pub fn zeros(shape: impl IntoShape, dtype: DType) -> Tensor {
        op("zeros", || Ok(Tensor::full(shape, 0, dtype)))
    }

    /// One everywhere.
    #[track_caller]
    pub fn ones(shape: impl IntoShape, dtype: DType) -> Tensor {
        op("ones", || Ok(Tensor::full(shape, 1, dtype)))
    }

    /// One value everywhere, with this tensor's shape, dtype and device.
    #[track_caller]
    pub fn full_like(&self, value: impl Number) -> Tensor {
        op("full_like", || Ok(Tensor::full(self.sizes()?, value, self.dtype()).to_device(self.device())))
    }

    /// Zero everywhere, with this tensor's shape, dtype and device.
    #[track_caller]
    pub fn zeros_like(&self) -> Tensor {
        op("zeros_like", || Ok(self.full_like(0)))
    }

    /// One everywhere, with this tensor's shape, dtype and device.
    #[track_caller]
    pub fn ones_like(&self) -> Tensor {
        op("ones_like", || Ok(self.full_like(1)))
    }

    /// The `i64` values from 0 up to, but not including, `length`.
    #[track_caller]
    pub fn arange(length: impl Into<Dim>) -> Tensor {
        op("arange", || Tensor::apply(Source::Iota(length.into().checked()?), &[]))
    }

    /// The values from `start` up to, but not including, `stop`, `step` apart: `i64` for integers, else `f32`.
    ///
    /// ```
    /// # use tallow_core::*;
    /// assert_eq!(Tensor::range(5, 0, -2).to_vec::<i64>()?, [5, 3, 1]);
    /// assert_eq!(Tensor::range(0, 1, 0.25).to_vec::<f32>()?, [0.0, 0.25, 0.5, 0.75]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn range(start: impl Number, stop: impl Number, step: impl Number) -> Tensor {
        let terms = [start.term(Sealed), stop.term(Sealed), step.term(Sealed)];
        op("range", || {
            if let [Some(start), Some(stop), Some(step)] = terms.map(Term::as_size) {
                ensure!(step != Dim::ZERO, InvalidInput, "the step is zero");
                return Ok(Tensor::arange((stop - start).div_ceil(step).max(0)) * step + start);
            }
            let [start, stop, step] = [terms[0].as_float()?, terms[1].as_float()?, terms[2].as_float()?];
            let length = ((stop - start) / step).ceil();
            ensure!(length.is_finite(), InvalidInput, "steps of {step} don't lead from {start} to {stop}");
            Ok((Tensor::arange(length.max(0.0) as i64).cast(DType::F64) * step + start).cast(DType::F32))
        })
    }
}
