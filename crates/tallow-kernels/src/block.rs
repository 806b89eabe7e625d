//! Strided matrices, and copying them into the layouts that kernels want.

use std::marker::PhantomData;
use std::ops::Range;

use crate::simd::{Element, MAX_LANES, Simd, enter};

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
        unsafe { self.pack_unchecked::<V>(width, to.as_mut_ptr()) };
        Block::row_major(to, self.shape(), width)
    }

    /// [`Self::pack`] to memory that may be uninitialised.
    ///
    /// # Safety
    /// `width` must be whole vectors and at least `cols`, and `to` valid for `rows * width` writes.
    pub unsafe fn pack_unchecked<V: Simd>(self, width: usize, to: *mut f32) {
        // SAFETY: the caller's promise is the same, and each path gets the strides that it needs.
        unsafe {
            match self.strides {
                _ if self.has_contiguous_rows() => enter!(V, self.copy_rows::<V>(width, to)),
                [1, _] => enter!(V, self.copy_transposing::<V>(width, to)),
                _ => enter!(V, self.copy_elements(width, to)),
            }
        }
    }

    /// Loads `count` elements that are adjacent in memory, and zeroes the other lanes.
    #[inline(always)]
    unsafe fn load<V: Simd>(from: *const E, count: usize) -> V {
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
    unsafe fn copy_rows<V: Simd>(self, width: usize, to: *mut f32) {
        for row in 0..self.rows {
            let from = self.at(row, 0);
            for col in (0..width).step_by(V::LANES) {
                // SAFETY: reads stop at the row's end, and writes at `width`.
                unsafe {
                    let vector = Self::load::<V>(from.wrapping_add(col), self.cols.saturating_sub(col));
                    vector.store(to.add(row * width + col));
                }
            }
        }
    }

    /// For contiguous columns: moves squares through registers.
    #[inline(always)]
    unsafe fn copy_transposing<V: Simd>(self, width: usize, to: *mut f32) {
        for col in (0..width).step_by(V::LANES) {
            let cols = self.cols.saturating_sub(col);
            for row in (0..self.rows).step_by(V::LANES) {
                let (from, rows) = (self.at(row, col), self.rows - row);
                // SAFETY: the counts stop at the block's edges, and the square ends within `width`.
                unsafe {
                    let to = to.add(row * width + col);
                    if rows >= V::LANES && cols >= V::LANES {
                        self.transpose_square::<V>(from, [V::LANES; 2], width, to);
                    } else {
                        self.transpose_square::<V>(from, [rows, cols], width, to);
                    }
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn transpose_square<V: Simd>(
        self,
        from: *const E,
        [rows, cols]: [usize; 2],
        width: usize,
        to: *mut f32,
    ) {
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
                unsafe { vector.store(to.add(row * width)) }
            }
        }
    }

    #[inline(always)]
    unsafe fn copy_elements(self, width: usize, to: *mut f32) {
        for row in 0..self.rows {
            for col in 0..width {
                // SAFETY: reads stop at the row's end, and writes at `width`.
                unsafe {
                    let value = if col < self.cols { (*self.at(row, col)).into() } else { 0.0 };
                    to.add(row * width + col).write(value);
                }
            }
        }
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
