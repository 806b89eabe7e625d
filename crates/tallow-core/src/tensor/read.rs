//! Computing a tensor and reading its elements.

use super::call::within;
use crate::array::Array;
use crate::backend::dense_copy;
use crate::error::ensure;
use crate::{Device, Element, Error, ErrorKind, Result, Tensor, eval};

impl Tensor {
    /// Computes this tensor now, if it is still pending. [`eval`](crate::eval) computes several at once.
    ///
    /// On a GPU this starts the work and doesn't wait for it, so an error that the device finds shows at a read.
    pub fn eval(&self) -> Result<()> {
        if self.0.has_value() { Ok(()) } else { self.stored().map(drop) }
    }

    /// The value on the host, where its elements can be read.
    #[inline]
    pub(crate) fn array(&self) -> Result<Array> {
        self.stored()?.on_host()
    }

    /// The value, wherever it lies.
    pub(crate) fn stored(&self) -> Result<Array> {
        if let Some(array) = self.0.computed_array() {
            return Ok(array);
        }
        if !self.0.is_settled() {
            eval::settle(&[self]);
        }
        Ok(self.0.outcome().unwrap_or_else(|| Err(eval::needed_by_itself()))?.into_output(0))
    }

    /// The elements in row-major order, converted to `T` as [`cast`](Tensor::cast) does.
    #[track_caller]
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        // Not every GPU has every dtype.
        let is_converted_on_host = self.device().is_gpu() && self.dtype() != T::DTYPE;
        let converted = if is_converted_on_host {
            self.to_device(Device::Cpu).cast(T::DTYPE)
        } else {
            self.cast(T::DTYPE)
        };
        converted.read("to_vec", size_of::<T>(), |bytes, elements| {
            elements.extend(bytes.chunks_exact(size_of::<T>()).map(T::from_bytes));
        })
    }

    /// The bytes of the elements, in row-major order and the machine's byte order.
    #[track_caller]
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.read("to_bytes", 1, |bytes, copy| copy.extend_from_slice(bytes))
    }

    /// The only element, converted to `T` as [`cast`](Tensor::cast) does.
    ///
    /// ```
    /// # use tallow_core::*;
    /// assert_eq!(Tensor::arange(5).sum(..).item::<i64>()?, 10);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn item<T: Element>(&self) -> Result<T> {
        let rank = within("item", || {
            let shape = self.sizes()?;
            ensure!(shape.count().get()? == 1, Shape, "expected one element, but the shape is {shape}");
            Ok(shape.len())
        })?;
        Ok(T::from_scalar(self.array()?.get(&vec![0; rank])))
    }

    #[track_caller]
    fn read<T>(
        &self,
        name: &'static str,
        size: usize,
        append: impl FnOnce(&[u8], &mut Vec<T>),
    ) -> Result<Vec<T>> {
        let array = self.array()?;
        within(name, || {
            let array = dense_copy(array)?;
            let bytes = array.as_dense().unwrap_or_default();
            let mut items = Vec::new();
            items
                .try_reserve_exact(bytes.len() / size)
                .map_err(|cause| Error::new(ErrorKind::OutOfMemory, cause.to_string()))?;
            append(bytes, &mut items);
            Ok(items)
        })
    }
}
