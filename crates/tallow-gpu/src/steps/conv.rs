//! Convolution and its two transposes, each a matrix product for each group, whose right operand is never stored.

use super::fold::Line;
use super::matmul::{Sink, Stage};
use super::product::{Product, Sizes};
use super::window::{Reach, Slide, Window};
use crate::language::Value;
use crate::launch::{Launch, Port};
use crate::{Array, DType, Gpu, Result};

/// Which of a convolution's three tensors is computed from the other two.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// From the output and the weight.
    Input,
    /// From the input and the output.
    Weight,
    /// From the input and the weight.
    Output,
}

/// Both a column and a term are an index on one of the leading axes, and then a position.
#[derive(Hash)]
struct Conv {
    window: Window,
    /// Each with its strides for a group, for a row or a column's leading index, and for a term's.
    operands: [(Port, [Value; 3]); 2],
    left_strides: Vec<Value>,
    /// The rows of a group and of all groups, and how many columns lie together in the result.
    layout: [Value; 3],
    sink: Sink,
}

impl Product for Conv {
    const NAMES: [&str; 2] = ["conv", "conv_direct"];

    fn dtype(&self) -> DType {
        self.sink.dtype()
    }

    fn left(&self, group: Value, row: Value) -> Line<'_> {
        let (port, strides) = self.operands[0];
        let start = group * strides[0] + row * strides[1];
        Box::new(move |term| {
            let term = self.window.term(term);
            let steps = term.along.iter().zip(&self.left_strides);
            port.load(
                steps
                    .fold(start + term.outer * strides[2], |index, (&along, &stride)| along * stride + index),
            )
        })
    }

    fn right(&self, group: Value, column: Value) -> Line<'_> {
        let ((port, strides), own) = (self.operands[1], self.window.own(column));
        let start = group * strides[0] + own.outer * strides[1];
        Box::new(move |term| {
            let term = self.window.term(term);
            let found = self.window.find(&own, &term);
            found.exists.select(port.load(start + term.outer * strides[2] + found.index), 0)
        })
    }

    fn store(&self, [group, row, column]: [Value; 3], total: Value) {
        let [rows, all_rows, together] = self.layout;
        let (image, position) = column.div_rem(together);
        self.sink.store((image * all_rows + group * rows + row) * together + position, total);
    }
}

impl Gpu {
    /// Images are `[batch, channels, positions..]`, and the weight is `[output channels, depth, taps..]`.
    pub fn conv(
        &'static self,
        (gives, slides, groups): (Role, &[Slide], usize),
        [a, b]: [&Array; 2],
        shape: &[usize],
        stages: &[Stage],
    ) -> Result<Array> {
        let (mut launch, result) = (Launch::new(self), self.array(a.dtype, shape)?);
        // Each operand as `[group, row or column, term, positions..]`.
        let arranged = |x: &Array, channels: usize, order: [usize; 3]| {
            x.split(channels, groups).select(order.into_iter().chain(3..=x.rank()))
        };
        let (reach, left, right) = match gives {
            Role::Output => (Reach::Forward, arranged(b, 0, [0, 1, 2]), arranged(a, 1, [1, 0, 2])),
            Role::Input => (Reach::Backward, arranged(b, 0, [0, 2, 1]), arranged(a, 1, [1, 0, 2])),
            Role::Weight => (Reach::AlongOutputs, arranged(b, 1, [1, 2, 0]), arranged(a, 1, [1, 2, 0])),
        };
        let ([positions, taps], rows) = (reach.counts(slides), left.shape[1]);
        let (columns, terms) = (right.shape[1] * positions, left.shape[2] * taps);
        let is_weight = gives == Role::Weight;
        let conv = Conv {
            window: Window::new(&mut launch, reach, slides, &right.strides[3..]),
            operands: [&left, &right]
                .map(|x| (launch.input(x), [0, 1, 2].map(|axis| launch.stride(x.strides[axis])))),
            left_strides: left.strides[3..].iter().map(|&stride| launch.stride(stride)).collect(),
            layout: [rows, groups * rows, if is_weight { columns } else { positions }]
                .map(|size| launch.size(size)),
            sink: Sink::new(&mut launch, &result, stages),
        };
        conv.run(launch, Sizes { batch: groups, rows, columns, terms, runs_along_terms: [true, is_weight] })?;
        Ok(result)
    }
}
