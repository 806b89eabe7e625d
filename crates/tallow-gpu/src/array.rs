//! What steps read and write.

use std::sync::Arc;

use crate::Memory;
use crate::language::Type;

/// The type of an array's elements. A `Bool` is a byte that is 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum DType {
    Bool,
    U8,
    U16,
    U32,
    U64,
    I8,
    I16,
    I32,
    I64,
    F16,
    BF16,
    F32,
    F64,
}

use DType::*;

impl DType {
    /// The bytes of one element.
    pub fn size(self) -> usize {
        match self {
            Bool | U8 | I8 => 1,
            U16 | I16 | F16 | BF16 => 2,
            U32 | I32 | F32 => 4,
            U64 | I64 | F64 => 8,
        }
    }

    pub(crate) fn is_float(self) -> bool {
        matches!(self, F16 | BF16 | F32 | F64)
    }

    pub(crate) fn is_signed(self) -> bool {
        matches!(self, I8 | I16 | I32 | I64)
    }

    /// The dtype that totals are kept in, to be rounded or wrapped only once.
    pub(crate) fn wide(self) -> DType {
        match self {
            U8 | U16 => U32,
            I8 | I16 => I32,
            F16 | BF16 => F32,
            wide => wide,
        }
    }

    /// What holds an element in a kernel. A signed one is its two's complement, extended to the whole width.
    pub(crate) fn held_as(self) -> Type {
        match self.wide() {
            F32 => Type::F32,
            F64 => Type::F64,
            U64 | I64 => Type::U64,
            _ => Type::U32,
        }
    }
}

/// Where an array's elements are.
#[derive(Clone)]
pub enum Source {
    /// On the device.
    Memory(Arc<Memory>),
    /// All are this one, which a launch takes among its parameters. Its bytes are the low ones.
    /// It is never an `F64`, which WGSL can't make from bits.
    Constant(u64),
}

/// Elements under a layout. Strides and the offset count elements, and a stride may be zero or negative.
#[derive(Clone)]
#[allow(missing_docs)]
pub struct Array {
    pub source: Source,
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub strides: Vec<isize>,
    pub offset: usize,
}

impl Array {
    pub(crate) fn row_major(source: Source, dtype: DType, shape: &[usize]) -> Array {
        Array { source, dtype, shape: shape.to_vec(), strides: row_major(shape), offset: 0 }
    }

    pub(crate) fn rank(&self) -> usize {
        self.shape.len()
    }

    pub(crate) fn count(&self) -> usize {
        self.shape.iter().product()
    }

    /// The size and the stride of the axis that has `after` more behind it.
    pub(crate) fn axis_from_end(&self, after: usize) -> (usize, isize) {
        (self.shape[self.rank() - 1 - after], self.strides[self.rank() - 1 - after])
    }

    /// The same bytes as unsigned integers, which a kernel moves exactly.
    pub(crate) fn bits(&self) -> Array {
        Array { dtype: [U8, U16, U32, U64][self.dtype.size().ilog2() as usize], ..self.clone() }
    }

    fn with_axes(&self, axes: impl IntoIterator<Item = (usize, isize)>) -> Array {
        let (shape, strides) = axes.into_iter().unzip();
        Array { source: self.source.clone(), shape, strides, ..*self }
    }

    fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    /// Some of the axes, in the given order, with the others at index 0.
    pub(crate) fn select(&self, axes: impl IntoIterator<Item = usize>) -> Array {
        self.with_axes(axes.into_iter().map(|axis| (self.shape[axis], self.strides[axis])))
    }

    /// Without its last `count` axes.
    pub(crate) fn outer(&self, count: usize) -> Array {
        self.select(0..self.rank() - count)
    }

    pub(crate) fn swapped(&self, a: usize, b: usize) -> Array {
        let mut swapped = self.clone();
        swapped.shape.swap(a, b);
        swapped.strides.swap(a, b);
        swapped
    }

    pub(crate) fn transposed(&self) -> Array {
        self.swapped(self.rank() - 2, self.rank() - 1)
    }

    /// Repeated to fill `shape`, with the last axes aligned.
    pub fn broadcast(&self, shape: &[usize]) -> Array {
        let mut strides = vec![0; shape.len()];
        for (new, (size, stride)) in strides.iter_mut().rev().zip(self.axes().rev()) {
            *new = if size == 1 { 0 } else { stride };
        }
        self.with_axes(shape.iter().copied().zip(strides))
    }

    /// Undoes broadcasting: each axis that repeats its elements gets size 1.
    pub(crate) fn unbroadcast(&self) -> Array {
        self.with_axes(
            self.axes().map(|(size, stride)| (if stride == 0 { size.min(1) } else { size }, stride)),
        )
    }

    /// `length` elements along `axis`, `step` apart.
    pub fn slice(&self, axis: usize, start: usize, length: usize, step: isize) -> Array {
        let mut slice = self.clone();
        slice.offset = self.offset.wrapping_add_signed(start as isize * self.strides[axis]);
        (slice.shape[axis], slice.strides[axis]) = (length, self.strides[axis].wrapping_mul(step));
        slice
    }

    /// With `axis` as two, of which the first has size `outer`.
    pub(crate) fn split(&self, axis: usize, outer: usize) -> Array {
        let (inner, stride) = (self.shape[axis] / outer.max(1), self.strides[axis]);
        let halves = [(outer, stride * inner as isize), (inner, stride)];
        self.with_axes(self.axes().take(axis).chain(halves).chain(self.axes().skip(axis + 1)))
    }

    /// The strides, with none along `axis`.
    pub(crate) fn strides_across(&self, axis: usize) -> Vec<isize> {
        let mut strides = self.strides.clone();
        strides[axis] = 0;
        strides
    }
}

pub(crate) fn row_major(shape: &[usize]) -> Vec<isize> {
    let mut strides = vec![1; shape.len()];
    (1..shape.len()).rev().for_each(|axis| strides[axis - 1] = strides[axis] * shape[axis] as isize);
    strides
}
