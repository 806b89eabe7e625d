//! Where an array's elements lie in its buffer.

use std::ops::Range;

use crate::per_axis::PerAxis;
use crate::primitive::View;

/// Strides and the offset count elements. A stride may be zero (broadcast) or negative (reversed).
#[derive(Debug, PartialEq)]
pub(crate) struct Layout {
    pub shape: PerAxis<usize>,
    pub strides: PerAxis<isize>,
    pub offset: usize,
}

/// Evenly spaced elements of a buffer.
#[derive(Clone, Copy)]
pub(crate) struct Run {
    pub offset: usize,
    pub stride: isize,
    pub length: usize,
}

impl Run {
    #[inline]
    pub fn offsets(self) -> impl Iterator<Item = usize> {
        (0..self.length).map(move |index| self.offset.wrapping_add_signed(index as isize * self.stride))
    }
}

impl Clone for Layout {
    #[inline(always)]
    fn clone(&self) -> Self {
        Self { shape: self.shape.clone(), strides: self.strides.clone(), offset: self.offset }
    }
}

impl Layout {
    #[inline]
    pub fn row_major(shape: &[usize]) -> Layout {
        let strides = match *shape {
            [] => PerAxis::new(),
            [_] => PerAxis::from_slice(&[1]),
            [_, columns] => PerAxis::from_slice(&[columns as isize, 1]),
            _ => {
                let mut strides = PerAxis::from_elem(1, shape.len());
                (1..shape.len())
                    .rev()
                    .for_each(|axis| strides[axis - 1] = strides[axis] * shape[axis] as isize);
                strides
            }
        };
        Layout { shape: PerAxis::from_slice(shape), strides, offset: 0 }
    }

    #[inline]
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    #[inline]
    fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    #[inline]
    fn with_axes(&self, axes: impl Iterator<Item = (usize, isize)>) -> Layout {
        let mut layout = Layout { shape: PerAxis::new(), strides: PerAxis::new(), offset: self.offset };
        for (size, stride) in axes {
            layout.shape.push(size);
            layout.strides.push(stride);
        }
        layout
    }

    pub fn offset_of(&self, index: &[usize]) -> usize {
        let steps = index.iter().zip(&self.strides).map(|(&index, stride)| index as isize * stride);
        self.offset.wrapping_add_signed(steps.sum())
    }

    /// The offset of the element at `position` in row-major order.
    pub fn offset_at(&self, mut position: usize) -> usize {
        self.axes().rev().fold(self.offset, |offset, (size, stride)| {
            let index = position % size;
            position /= size;
            offset.wrapping_add_signed(index as isize * stride)
        })
    }

    /// The offsets of the elements, if they lie in row-major order without gaps.
    #[inline]
    pub fn dense_range(&self) -> Option<Range<usize>> {
        let mut count = 1;
        for (size, stride) in self.axes().rev() {
            if size > 1 && stride != count as isize {
                return self.shape.contains(&0).then_some(0..0);
            }
            count *= size;
        }
        Some(if count == 0 { 0..0 } else { self.offset..self.offset + count })
    }

    /// Whether every element is the same one.
    #[inline]
    pub fn is_uniform(&self) -> bool {
        self.axes().all(|(size, stride)| size == 1 || (size > 1 && stride == 0))
    }

    /// Whether some axis repeats its elements.
    pub fn is_broadcast(&self) -> bool {
        self.axes().any(|(size, stride)| size > 1 && stride == 0)
    }

    /// Some of the axes, in the given order, with the others at index 0.
    #[inline]
    pub fn select(&self, axes: impl IntoIterator<Item = usize>) -> Layout {
        self.with_axes(axes.into_iter().map(|axis| (self.shape[axis], self.strides[axis])))
    }

    /// Undoes a [selection](Layout::select) of all the axes.
    pub fn unselect(&self, order: &[usize]) -> Layout {
        self.select((0..order.len()).filter_map(|axis| order.iter().position(|&at| at == axis)))
    }

    #[inline]
    pub fn broadcast(&self, shape: &[usize]) -> Layout {
        let mut strides = PerAxis::from_elem(0, shape.len());
        for (new, (size, stride)) in strides.iter_mut().rev().zip(self.axes().rev()) {
            *new = if size == 1 { 0 } else { stride };
        }
        Layout { shape: PerAxis::from_slice(shape), strides, offset: self.offset }
    }

    /// Undoes broadcasting: each axis that repeats its elements gets size 1.
    pub fn unbroadcast(&self) -> Layout {
        self.with_axes(
            self.axes().map(|(size, stride)| (if stride == 0 { size.min(1) } else { size }, stride)),
        )
    }

    pub fn slice(&self, axis: usize, start: usize, length: usize, step: isize) -> Layout {
        let mut layout = self.clone();
        layout.shape[axis] = length;
        if length > 0 {
            layout.offset = self.offset.wrapping_add_signed(start as isize * self.strides[axis]);
        }
        if length > 1 {
            layout.strides[axis] *= step;
        }
        layout
    }

    /// `count` windows of `size` along `axis`, `step` apart, with the position in a window as a last axis.
    pub fn windows(&self, axis: usize, count: usize, size: usize, step: usize) -> Layout {
        let mut layout = self.slice(axis, 0, count, step as isize);
        layout.shape.push(size);
        layout.strides.push(self.strides[axis]);
        layout
    }

    /// The same elements in the same order, over as few axes as possible.
    #[inline]
    pub fn merged(&self) -> Layout {
        match self.dense_range() {
            Some(range) if range.len() > 1 => Layout {
                shape: PerAxis::from_slice(&[range.len()]),
                strides: PerAxis::from_slice(&[1]),
                offset: self.offset,
            },
            _ => self.merged_with_gaps(),
        }
    }

    fn merged_with_gaps(&self) -> Layout {
        let mut axes = PerAxis::<(usize, isize)>::new();
        for (size, stride) in self.axes().filter(|&(size, _)| size != 1) {
            match axes.last_mut() {
                Some(outer) if outer.1 == stride * size as isize => *outer = (outer.0 * size, stride),
                _ => axes.push((size, stride)),
            }
        }
        self.with_axes(axes.iter().copied())
    }

    /// The same elements in the same order under another shape, if strides can express that.
    pub fn reshape(&self, shape: &[usize]) -> Option<Layout> {
        let mut layout = Layout::row_major(shape);
        if let Some(range) = self.dense_range() {
            return Some(Layout { offset: range.start, ..layout });
        }
        // Each new axis, from the last, must divide what is left of one merged old axis.
        let merged = self.merged();
        let mut old_axes = merged.axes().rev();
        let (mut left, mut stride) = (1, 0);
        for (&size, new_stride) in shape.iter().zip(layout.strides.iter_mut()).rev() {
            if left == 1 && size > 1 {
                (left, stride) = old_axes.next()?;
            }
            if left % size != 0 {
                return None;
            }
            *new_stride = stride;
            (left, stride) = (left / size, stride * size as isize);
        }
        Some(Layout { offset: self.offset, ..layout })
    }

    /// The layout of `view`, whose result has `shape`. Only a reshape may have none, and need a copy.
    #[inline]
    pub fn under(&self, view: &View, shape: &[usize]) -> Option<Layout> {
        Some(match *view {
            View::Reshape(_) => return self.reshape(shape),
            View::Permute(ref order) => self.select(order.iter().copied()),
            View::Broadcast(_) => self.broadcast(shape),
            View::Slice { axis, start, step, .. } => {
                let start = start.literal().expect("a running graph's sizes are numbers");
                self.slice(axis, start.max(0) as usize, shape[axis], step)
            }
            View::Windows { axis, step, .. } => self.windows(axis, shape[axis], shape[shape.len() - 1], step),
        })
    }

    /// The axes from the outermost in memory to the innermost.
    pub fn memory_order(&self) -> PerAxis<usize> {
        let mut order: PerAxis<usize> = (0..self.rank()).collect();
        order.sort_by_key(|&axis| std::cmp::Reverse(self.strides[axis].unsigned_abs()));
        order
    }

    /// Visits the elements at `positions` in row-major order, a stretch of the last axis at a time.
    ///
    /// `visit` also gets how many elements came before the run. Runs are longest on a merged layout.
    #[inline]
    pub fn for_each_run(&self, positions: Range<usize>, mut visit: impl FnMut(usize, Run)) {
        if positions.is_empty() {
            return;
        }
        let (size, stride) = self.axes().next_back().unwrap_or((1, 0));
        let outer = self.rank().saturating_sub(1);
        let (mut row, mut column) = (positions.start / size, positions.start % size);
        let mut index = PerAxis::from_elem(0, outer);
        for axis in (0..outer).rev() {
            (index[axis], row) = (row % self.shape[axis], row / self.shape[axis]);
        }
        let (mut row_offset, mut done) = (self.offset_of(&index) as isize, 0);
        while done < positions.len() {
            let length = (size - column).min(positions.len() - done);
            visit(done, Run { offset: (row_offset + column as isize * stride) as usize, stride, length });
            (done, column) = (done + length, 0);
            for axis in (0..outer).rev() {
                index[axis] += 1;
                row_offset += self.strides[axis];
                if index[axis] < self.shape[axis] {
                    break;
                }
                row_offset -= self.strides[axis] * std::mem::take(&mut index[axis]) as isize;
            }
        }
    }
}
