//! Strided matrices, and copying them into the layouts that kernels want.

use std::marker::PhantomData;
use std::ops::Range;

use crate::simd::{Element, MAX_LANES, Pair, Simd, Vector, enter};

/// Panics unless every element of a strided view lies within a slice of `len`.
#[inline]
pub(crate) fn check_bounds<const N: usize>(
    len: usize,
    offset: usize,
    shape: [usize; N],
    strides: [isize; N],
) {
    if shape.contains(&0) {
        return;
    }
    let (mut below, mut above) = (0usize, 0usize);
    for (size, stride) in shape.into_iter().zip(strides) {
        let reach = if stride < 0 { &mut below } else { &mut above };
        *reach = reach.saturating_add((size - 1).saturating_mul(stride.unsigned_abs()));
    }
    assert!(
        below <= offset && offset.saturating_add(above) < len,
        "a view of shape {shape:?} with strides {strides:?} at offset {offset} leaves its {len} elements"
    );
}

/// A borrowed matrix with any strides, whose elements are all in bounds.
#[derive(Clone, Copy)]
pub(crate) struct Block<'a, E = f32> {
    start: *const E,
    rows: usize,
    cols: usize,
    strides: [isize; 2],
    borrow: PhantomData<&'a [E]>,
}

// SAFETY: a block is a shared borrow of a slice.
unsafe impl<E: Sync> Sync for Block<'_, E> {}

impl<'a, E: Element> Block<'a, E> {
    #[inline(always)]
    pub fn new(data: &'a [E], offset: usize, [rows, cols]: [usize; 2], strides: [isize; 2]) -> Self {
        check_bounds(data.len(), offset, [rows, cols], strides);
        Block { start: data.as_ptr().wrapping_add(offset), rows, cols, strides, borrow: PhantomData }
    }

    #[inline(always)]
    pub fn row_major(data: &'a [E], shape: [usize; 2], row_stride: usize) -> Self {
        Self::new(data, 0, shape, [row_stride as isize, 1])
    }

    #[inline(always)]
    pub fn shape(self) -> [usize; 2] {
        [self.rows, self.cols]
    }

    #[inline(always)]
    pub fn strides(self) -> [isize; 2] {
        self.strides
    }

    /// Whether each row is a slice.
    #[inline(always)]
    pub fn has_contiguous_rows(self) -> bool {
        self.strides[1] == 1 || self.cols <= 1
    }

    /// An element's address, which is valid if the element is in the block.
    #[inline(always)]
    pub fn at(self, row: usize, col: usize) -> *const E {
        let [down, across] = self.strides;
        (self.start.wrapping_offset(down.wrapping_mul(row as isize)))
            .wrapping_offset(across.wrapping_mul(col as isize))
    }

    #[inline(always)]
    pub fn get(self, row: usize, col: usize) -> E {
        assert!(row < self.rows && col < self.cols);
        // SAFETY: the element is in the block.
        unsafe { *self.at(row, col) }
    }

    #[inline(always)]
    pub fn row(self, row: usize) -> &'a [E] {
        assert!(row < self.rows && self.has_contiguous_rows());
        // SAFETY: the row is in the block, and contiguous.
        if self.cols == 0 { &[] } else { unsafe { std::slice::from_raw_parts(self.at(row, 0), self.cols) } }
    }

    #[inline(always)]
    pub fn slice(self, rows: Range<usize>, cols: Range<usize>) -> Self {
        assert!(rows.end <= self.rows && cols.end <= self.cols);
        Block { start: self.at(rows.start, cols.start), rows: rows.len(), cols: cols.len(), ..self }
    }

    #[inline(always)]
    pub fn transposed(self) -> Self {
        Block { rows: self.cols, cols: self.rows, strides: [self.strides[1], self.strides[0]], ..self }
    }

    /// Copies the block to rows of `width` in `to`, widened and padded with zeros. `width` is a whole
    /// number of vectors.
    #[inline(always)]
    pub fn pack<V: Simd>(self, width: usize, to: &mut [f32]) -> Block<'_> {
        assert!(self.cols <= width && width.is_multiple_of(V::LANES));
        assert!(self.rows.saturating_mul(width) <= to.len());
        // SAFETY: checked above.
        unsafe { self.pack_unchecked::<V>(Rows { start: to.as_mut_ptr(), width, stride: width }) };
        Block::row_major(to, self.shape(), width)
    }

    /// [`Self::pack`] to memory that may be uninitialised, or shared between the rows.
    ///
    /// # Safety
    /// The width must be whole vectors and at least `cols`, and `to` valid for writing `rows` rows.
    pub unsafe fn pack_unchecked<V: Simd>(self, to: Rows) {
        // SAFETY: the caller's promise is the same, and each path gets the strides that it needs.
        unsafe {
            match self.strides {
                _ if self.has_contiguous_rows() => enter!(V, self.copy_rows::<V>(to)),
                [1, _] => enter!(V, self.copy_transposing::<V>(to)),
                _ => enter!(V, self.copy_elements(to)),
            }
        }
    }

    /// Loads `count` elements that are adjacent in memory, and zeroes the other lanes.
    ///
    /// # Safety
    /// They must be valid to read, as far as a vector holds them.
    #[inline(always)]
    pub unsafe fn load<V: Vector>(from: *const E, count: usize) -> V {
        // SAFETY: the caller vouches for `count` elements.
        unsafe {
            match count {
                0 => V::zero(),
                _ if count < V::LANES => E::load_partial(from, count),
                _ => E::load(from),
            }
        }
    }

    #[inline(always)]
    unsafe fn copy_rows<V: Simd>(self, to: Rows) {
        let whole = self.cols - self.cols % Pair::<V>::LANES;
        // SAFETY: reads stop at each row's end, and writes at the width.
        unsafe {
            if to.width == whole && whole == Pair::<V>::LANES {
                // A panel's rows are too short to pay for the loops below.
                for row in 0..self.rows {
                    E::load::<Pair<V>>(self.at(row, 0)).store(to.at(row, 0));
                }
                return;
            }
            for row in 0..self.rows {
                for col in (0..whole).step_by(Pair::<V>::LANES) {
                    E::load::<Pair<V>>(self.at(row, 0).add(col)).store(to.at(row, col));
                }
                for col in (whole..to.width).step_by(V::LANES) {
                    Self::load::<V>(self.at(row, col), self.cols.saturating_sub(col)).store(to.at(row, col));
                }
            }
        }
    }

    /// For contiguous columns: moves squares through registers.
    #[inline(always)]
    unsafe fn copy_transposing<V: Simd>(self, to: Rows) {
        for col in (0..to.width).step_by(V::LANES) {
            let cols = self.cols.saturating_sub(col);
            for row in (0..self.rows).step_by(V::LANES) {
                let (from, rows) = (self.at(row, col), self.rows - row);
                let to = Rows { start: to.at(row, col), ..to };
                // SAFETY: the counts stop at the block's edges, and the square ends within the width.
                unsafe {
                    if rows >= V::LANES && cols >= V::LANES {
                        self.transpose_square::<V>(from, [V::LANES; 2], to);
                    } else {
                        self.transpose_square::<V>(from, [rows, cols], to);
                    }
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn transpose_square<V: Simd>(self, from: *const E, [rows, cols]: [usize; 2], to: Rows) {
        let mut square = [V::zero(); MAX_LANES];
        for (col, vector) in square[..V::LANES].iter_mut().enumerate() {
            if col < cols {
                // SAFETY: the caller vouches for `rows` elements in each of `cols` columns.
                *vector = unsafe { Self::load(from.offset(col as isize * self.strides[1]), rows) };
            }
        }
        V::transpose(&mut square);
        for (row, vector) in square[..V::LANES].iter().enumerate() {
            if row < rows {
                // SAFETY: the caller vouches for a vector in each of `rows` rows.
                unsafe { vector.store(to.at(row, 0)) }
            }
        }
    }

    #[inline(always)]
    unsafe fn copy_elements(self, to: Rows) {
        for row in 0..self.rows {
            for col in 0..to.width {
                let value = if col < self.cols { self.get(row, col).into() } else { 0.0 };
                // SAFETY: the caller vouches for this row, up to the width.
                unsafe { to.at(row, col).write(value) }
            }
        }
    }
}

/// Rows of floats to be written.
#[derive(Clone, Copy)]
pub(crate) struct Rows {
    pub start: *mut f32,
    pub width: usize,
    pub stride: usize,
}

impl Rows {
    #[inline(always)]
    pub fn at(self, row: usize, col: usize) -> *mut f32 {
        self.start.wrapping_add(row * self.stride + col)
    }
}

/// Consecutive ranges of at most `step` that cover `range`.
#[inline(always)]
pub(crate) fn steps(range: Range<usize>, step: usize) -> impl Iterator<Item = Range<usize>> {
    let mut start = range.start;
    std::iter::from_fn(move || {
        let piece = start..range.end.min(start.saturating_add(step));
        start = piece.end;
        (!piece.is_empty()).then_some(piece)
    })
}

/// The range at `index` among those that [`steps`] gives for `0..len`.
#[inline(always)]
pub(crate) fn step(index: usize, step: usize, len: usize) -> Range<usize> {
    index * step..len.min((index + 1) * step)
}

/// The step, a multiple of `unit`, that cuts `len` most evenly into pieces of about `most` or less.
#[inline(always)]
pub(crate) fn even_step(len: usize, most: usize, unit: usize) -> usize {
    let step = if len <= most { len } else { len.div_ceil(len.div_ceil(most.max(1))) };
    step.max(1).next_multiple_of(unit)
}
