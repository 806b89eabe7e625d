//! Ordering rows, with NaN above everything, and searching ordered ones.
//!
//! Sorting is a merge sort in which each element finds its own place: by counting within its first short run,
//! and then by a binary search of the run that its own is merged with.

use super::scalar::is_less;
use crate::language::{Type, Value, Variable, for_range, repeat_while};
use crate::launch::{Launch, Port, Walk};
use crate::{Array, DType, Gpu, Result};

const FIRST_RUN: u32 = 64;

/// The first position in `start..end` that isn't `is_before`, given that all those that are come first.
pub(super) fn partition_point(start: Value, end: Value, is_before: impl Fn(Value) -> Value) -> Value {
    let [low, high] = [start, end].map(Variable::new);
    let halve = || {
        let middle = (low.get() + high.get()) >> 1;
        let goes_on = is_before(middle);
        low.set(goes_on.select(middle + 1, low.get()));
        high.set(goes_on.select(high.get(), middle));
    };
    repeat_while(|| low.get().lt(high.get()), halve);
    low.get()
}

fn is_below(a: Value, b: Value, dtype: DType) -> Value {
    if dtype.is_float() { !a.is_nan() & (a.lt(b) | b.is_nan()) } else { is_less(a, b, dtype) }
}

#[derive(Hash)]
struct Pass {
    x: Port,
    rows: Walk,
    stride: Value,
    width: Value,
    is_descending: Value,
    /// The order within runs so far, and their length.
    runs: Option<(Port, Value)>,
    out: Port,
}

impl Pass {
    fn body(&self, thread: Value) {
        let (row, place) = thread.div_rem(self.width);
        let ([start], first) = (self.rows.split(row), thread - place);
        let column_at = |place| self.runs.map_or(place, |(order, _)| order.load(first + place));
        let element = |column| self.x.load(start + column * self.stride);
        let column = column_at(place);
        let own = element(column);
        let is_before = |place| {
            let other_column = column_at(place);
            let (other, is_ascending) = (element(other_column), self.is_descending.is(0));
            let (a, b) = (is_ascending.select(other, own), is_ascending.select(own, other));
            is_below(a, b, self.x.dtype) | (!is_below(b, a, self.x.dtype) & other_column.lt(column))
        };
        let new_place = if let Some((_, length)) = self.runs {
            let (run, within) = place.div_rem(length);
            let other = ((run ^ 1) * length).min(self.width);
            (run & !1) * length + within + partition_point(other, (other + length).min(self.width), is_before)
                - other
        } else {
            let run = place & !(FIRST_RUN - 1);
            let rank = Variable::new(run);
            for_range(run, (run + FIRST_RUN).min(self.width), 1, |other| {
                rank.set(rank.get() + is_before(other).to(Type::U32));
            });
            rank.get()
        };
        self.out.store(first + new_place, column);
    }
}

impl Gpu {
    /// The `U32` positions of each row's elements in sorted order. Equal ones keep their order.
    pub(super) fn order(&'static self, x: &Array, is_descending: bool) -> Result<Array> {
        let ((width, stride), outer) = (x.axis_from_end(0), x.outer(1));
        let pass = |runs: Option<(&Array, usize)>| {
            let (mut launch, result) = (Launch::new(self), self.array(DType::U32, &x.shape)?);
            let pass = Pass {
                x: launch.input(x),
                rows: launch.walk(&outer.shape, &[&outer.strides]),
                stride: launch.stride(stride),
                width: launch.size(width),
                is_descending: launch.flag(is_descending),
                runs: runs.map(|(order, length)| (launch.input(order), launch.size(length))),
                out: launch.output(&result),
            };
            launch.run_each("sort", x.count(), pass, Pass::body).map(|()| result)
        };
        let mut lengths =
            (0..).map(|doublings| (FIRST_RUN as usize) << doublings).take_while(|&length| length < width);
        lengths.try_fold(pass(None)?, |order, length| pass(Some((&order, length))))
    }

    /// The `I64` positions of the first `count` elements of each row in sorted order.
    pub fn argsort(&'static self, x: &Array, is_descending: bool, count: usize) -> Result<Array> {
        self.cast(self.order(x, is_descending)?.slice(x.rank() - 1, 0, count, 1), DType::I64)
    }

    /// For sorted rows `[.., n]` and values `[.., m]`, how many of the row come before each value.
    pub fn search(&'static self, rows: &Array, values: &Array, after_equals: bool) -> Result<Array> {
        let (mut launch, result) = (Launch::new(self), self.array(DType::I64, &values.shape)?);
        let walk = launch.walk(&values.shape, &[&rows.strides_across(rows.rank() - 1), &values.strides]);
        let (width, stride) = rows.axis_from_end(0);
        let numbers = [launch.size(width), launch.stride(stride), launch.flag(after_equals)];
        let ports = [launch.input(rows), launch.input(values), launch.output(&result)];
        launch.run_each(
            "search",
            values.count(),
            (ports, walk, numbers),
            |&(ports, ref walk, numbers), position| {
                let ([rows, values, out], [width, stride, after_equals]) = (ports, numbers);
                let [start, index] = walk.split(position);
                let value = values.load(index);
                let count = partition_point(0.into(), width, |column| {
                    let element = rows.load(start + column * stride);
                    is_below(element, value, rows.dtype)
                        | (after_equals.gt(0) & !is_below(value, element, rows.dtype))
                });
                out.store(position, count.to(Type::U64));
            },
        )?;
        Ok(result)
    }
}
