//! Right-hand sides laid out as panels.

use super::{Elements, Matrix, with_block};
use crate::block::{Block, Rows, step, steps};
use crate::memory::Shared;
use crate::pool;
use crate::simd::{Element, MAX_LANES, Pair, Simd, Vector, dispatch, enter};
use crate::slab::Plot;

/// A `[k, n]` right-hand side laid out for the kernels. It keeps its element type, and so its size.
pub struct Packed {
    /// One panel of all `rows` after another, the last padded with zeros.
    buffer: Plot,
    rows: usize,
    cols: usize,
    width: usize,
    /// The element type, as an empty slice.
    kind: Elements<'static>,
}

impl Packed {
    /// Copies `b`, on the pool if it is large.
    pub fn new(b: Matrix) -> Packed {
        let kind = match b.data {
            Elements::F32(_) => Elements::F32(&[]),
            Elements::F16(_) => Elements::F16(&[]),
            Elements::BF16(_) => Elements::BF16(&[]),
        };
        dispatch!(V => with_block!(b, block => Self::from_block::<V, _>(block, kind)))
    }

    fn from_block<V: Simd, E: Element>(b: Block<E>, kind: Elements<'static>) -> Packed {
        let ([rows, cols], width) = (b.shape(), Pair::<V>::LANES);
        let buffer = Plot::new::<E>(rows.saturating_mul(cols.div_ceil(width)).saturating_mul(width));
        // SAFETY: the buffer holds every panel.
        unsafe { pack_panels::<V, E, E>(b, buffer.start()) };
        Packed { buffer, rows, cols, width, kind }
    }

    /// The matrix as a product takes it.
    pub fn panels(&self) -> Panels<'_> {
        use std::slice::from_raw_parts;

        let len = self.rows * self.cols.next_multiple_of(self.width);
        // SAFETY: `from_block` wrote this many elements of this type.
        let data = unsafe {
            match self.kind {
                Elements::F32(_) => Elements::F32(from_raw_parts(self.buffer.start(), len)),
                Elements::F16(_) => Elements::F16(from_raw_parts(self.buffer.start(), len)),
                Elements::BF16(_) => Elements::BF16(from_raw_parts(self.buffer.start(), len)),
            }
        };
        Panels { data, shape: [self.rows, self.cols], width: self.width }
    }
}

/// A view of a packed matrix.
#[derive(Clone, Copy)]
pub struct Panels<'a> {
    data: Elements<'a>,
    shape: [usize; 2],
    width: usize,
}

impl<'a> Panels<'a> {
    /// How many elements a matrix of this shape has once it is packed.
    pub(crate) fn len<V: Simd>([rows, cols]: [usize; 2]) -> usize {
        rows * cols.next_multiple_of(Pair::<V>::LANES)
    }

    /// Packs `b` as `f32` into memory of the caller's.
    pub(crate) fn pack<V: Simd>(b: Matrix, to: &mut [f32]) {
        let to = &mut to[..Self::len::<V>([b.rows, b.cols])];
        // SAFETY: `to` was just cut to the length of all the panels.
        with_block!(b, b => unsafe { pack_panels::<V, _, f32>(b, to.as_mut_ptr()) });
    }

    /// What [`pack`](Self::pack) wrote.
    pub(crate) fn new<V: Simd>(data: &'a [f32], shape: [usize; 2]) -> Self {
        Panels { data: Elements::F32(&data[..Self::len::<V>(shape)]), shape, width: Pair::<V>::LANES }
    }

    /// `count` columns from `first`, which must start a panel.
    pub(crate) fn columns(self, first: usize, count: usize) -> Self {
        let [rows, cols] = self.shape;
        assert!(first.is_multiple_of(self.width) && first + count <= cols, "the columns aren't whole panels");
        let data = match self.data {
            Elements::F32(data) => Elements::F32(&data[first * rows..]),
            Elements::F16(data) => Elements::F16(&data[first * rows..]),
            Elements::BF16(data) => Elements::BF16(&data[first * rows..]),
        };
        Panels { data, shape: [rows, count], ..self }
    }

    pub(super) fn shape(self) -> [usize; 2] {
        self.shape
    }

    pub(super) fn data<V: Simd>(self) -> Elements<'a> {
        assert_eq!(self.width, Pair::<V>::LANES, "the matrix was packed for another instruction set");
        self.data
    }
}

/// Writes all the panels of `b`, on the pool if there are many. `Out` is `f32` or the same as `E`.
///
/// # Safety
/// `to` must be valid for writing `b`'s rows times its columns rounded up to whole panels.
pub(super) unsafe fn pack_panels<V: Simd, E: Element, Out: Element>(b: Block<E>, to: *mut Out) {
    let ([rows, cols], width) = (b.shape(), Pair::<V>::LANES);
    // A task's piece is long in the direction in which the source is contiguous.
    let (task_rows, task_cols) = if b.has_contiguous_rows() { (16, 1024) } else { (512, 64) };
    let (down, to) = (rows.div_ceil(task_rows), Shared::new(to));
    pool::for_each(down * cols.div_ceil(task_cols), &|task| {
        let piece_rows = step(task % down, task_rows, rows);
        for panel in steps(step(task / down, task_cols, cols), width) {
            let to = to.at(panel.start * rows + piece_rows.start * width);
            // SAFETY: these rows of this panel are in bounds, and no other task has them.
            unsafe { pack_piece::<V, E, Out>(b.slice(piece_rows.clone(), panel), to) }
        }
    });
}

/// # Safety
/// `piece` must be at most a panel wide, and `to` valid for writing its rows at that width.
unsafe fn pack_piece<V: Simd, E: Element, Out: Element>(piece: Block<E>, to: *mut Out) {
    const BATCH: usize = 32;
    let ([rows, cols], width) = (piece.shape(), Pair::<V>::LANES);
    if size_of::<Out>() == size_of::<f32>() {
        // SAFETY: `f32` is the only element of its size, and the caller vouches for the rest.
        return unsafe { piece.pack_unchecked::<V>(Rows { start: to.cast(), width, stride: width }) };
    }
    // Halves go through `f32` and back, which is exact, to share its transposing code.
    let mut widened = [0.0; BATCH * 2 * MAX_LANES];
    for batch in steps(0..rows, BATCH) {
        piece.slice(batch.clone(), 0..cols).pack::<V>(width, &mut widened);
        enter!(V, {
            for (row, values) in batch.zip(widened.chunks_exact(width)) {
                // SAFETY: the caller vouches for this row.
                unsafe { Out::store(Pair::<V>::read(values), to.add(row * width)) }
            }
        });
    }
}
