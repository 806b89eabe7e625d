//! Computed values: a dtype and a strided layout over a shared buffer.

pub(crate) mod arena;
mod buffer;
mod handle;
mod layout;
mod recycling;

use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;
use tallow_kernels::map::Source;

use crate::scalar::Scalar;
use crate::{DType, Result};
pub(crate) use buffer::Buffer;
pub use buffer::SharedBytes;
pub(crate) use handle::Handle;
pub(crate) use layout::Layout;

/// The value of a computed tensor.
pub(crate) struct Array {
    pub buffer: Handle,
    pub layout: Layout,
    pub dtype: DType,
}

/// What a node computes.
#[derive(Clone)]
pub(crate) enum Value {
    One(Array),
    Several(Arc<[Array]>),
}

impl Value {
    #[inline]
    pub fn into_output(self, index: usize) -> Array {
        match self {
            Value::One(array) => array,
            Value::Several(arrays) => arrays[index].clone(),
        }
    }
}

impl Clone for Array {
    #[inline(always)]
    fn clone(&self) -> Array {
        Array { buffer: self.buffer.clone(), layout: self.layout.clone(), dtype: self.dtype }
    }
}

impl Array {
    /// A row-major array over all of `buffer`.
    #[inline]
    pub fn new(buffer: Buffer, dtype: DType, shape: &[usize]) -> Array {
        Array { buffer: Handle::new(buffer), layout: Layout::row_major(shape), dtype }
    }

    /// A new row-major array with stale contents, which must all be [overwritten](Array::elements_mut).
    #[inline]
    pub fn stale(dtype: DType, shape: &[usize]) -> Result<Array> {
        Ok(Array::new(Buffer::stale(shape.iter().product::<usize>() * dtype.size())?, dtype, shape))
    }

    /// A new row-major array. `fill` gets memory with stale contents, and must write every element.
    #[inline]
    pub fn build<T: Pod>(dtype: DType, shape: &[usize], fill: impl FnOnce(&mut [T])) -> Result<Array> {
        let mut array = Array::stale(dtype, shape)?;
        if !shape.contains(&0) {
            fill(array.elements_mut());
        }
        Ok(array)
    }

    /// Stands in for an array that has been moved out of a list.
    #[inline(always)]
    pub fn nothing() -> Array {
        let layout = Layout { shape: Default::default(), strides: Default::default(), offset: 0 };
        Array { buffer: Handle::default(), layout, dtype: DType::U8 }
    }

    /// Moves it out, and leaves [nothing](Array::nothing).
    #[inline(always)]
    pub fn take(&mut self) -> Array {
        std::mem::replace(self, Array::nothing())
    }

    /// Itself, or a copy if it lies in a plan's arena, which it would otherwise keep from being reused.
    pub fn out_of_arena(self) -> Result<Array> {
        if !self.buffer.is_in_arena() {
            return Ok(self);
        }
        let copy =
            Buffer::build(self.buffer.bytes().len(), |copy| copy.copy_from_slice(self.buffer.bytes()))?;
        Ok(Array { buffer: Handle::new(copy), ..self })
    }

    /// Itself, or if it lies on a GPU a copy, for which this waits. Only such an array's elements can be read.
    #[inline]
    pub fn on_host(self) -> Result<Array> {
        match self.buffer.resident() {
            Some(resident) => resident.download(&self.layout, self.dtype),
            None => Ok(self),
        }
    }

    /// One element, repeated without taking memory.
    pub fn uniform(element: &[u8; 8], dtype: DType, shape: &[usize]) -> Result<Array> {
        let scalar = Array::build(dtype, &[], |bytes| bytes.copy_from_slice(&element[..dtype.size()]))?;
        Ok(scalar.viewed(|layout| layout.broadcast(shape)))
    }

    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.layout.count()
    }

    /// The same buffer under another layout.
    pub fn viewed(self, view: impl FnOnce(&Layout) -> Layout) -> Array {
        Array { layout: view(&self.layout), ..self }
    }

    /// The whole buffer, which the layout's offsets index.
    #[inline]
    pub fn data<T: Pod>(&self) -> &[T] {
        bytemuck::cast_slice(self.buffer.bytes())
    }

    /// The elements, if they lie in row-major order without gaps.
    #[inline]
    pub fn as_dense<T: Pod>(&self) -> Option<&[T]> {
        let (size, range) = (self.dtype.size(), self.layout.dense_range()?);
        Some(bytemuck::cast_slice(&self.buffer.bytes()[range.start * size..range.end * size]))
    }

    /// Elements of `f32` as the vector kernels take them, if they are dense or all one.
    #[inline]
    pub fn as_source(&self) -> Option<Source<'_>> {
        let splat = || self.layout.is_uniform().then(|| Source::Splat(self.data()[self.layout.offset]));
        self.as_dense().map(Source::Slice).or_else(splat)
    }

    /// Whether the elements fill a buffer of our own in row-major order, and nothing else can see it.
    #[inline]
    pub fn is_writable(&self) -> bool {
        let fills_buffer = |range: Range<usize>| range.len() * self.dtype.size() == self.buffer.bytes().len();
        self.buffer.is_unique()
            && self.buffer.may_be_reused()
            && self.layout.dense_range().is_some_and(fills_buffer)
    }

    /// The elements of an array that [is writable](Array::is_writable).
    #[inline]
    pub fn elements_mut<T: Pod>(&mut self) -> &mut [T] {
        let bytes = self.buffer.get_mut().and_then(Buffer::bytes_mut);
        bytemuck::cast_slice_mut(bytes.expect("the array was seen to be writable"))
    }

    /// The one element that it repeats, if that is all it does and no GPU has to be asked for it.
    pub fn only_value(&self) -> Option<Scalar> {
        (self.layout.is_uniform() && self.buffer.resident().is_none()).then(|| self.get(&[]))
    }

    /// The element at `index`, with 0 for any axes that this leaves out.
    pub fn get(&self, index: &[usize]) -> Scalar {
        let start = self.layout.offset_of(index) * self.dtype.size();
        Scalar::from_bytes(&self.buffer.bytes()[start..], self.dtype)
    }
}
