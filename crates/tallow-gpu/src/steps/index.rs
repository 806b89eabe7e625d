//! Reading and writing elements by index. An index out of range does no harm, and a launch of its own reports it.

use super::scalar::{Binary, binary, cast, is_negative};
use super::team::{Neighbours, Team};
use crate::language::{LANES, Type, Value, Variable, for_range, repeat_while, when};
use crate::launch::{Launch, Port, Walk};
use crate::{Array, DType, Gpu, Result};

/// The most updates along an axis that one pass of a scatter takes, since one thread may have to fold them all.
const SCATTERED_AT_ONCE: usize = 1 << 14;

/// What every element of an array of integers must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rule {
    /// An index into an axis of the size. A negative one counts from the end.
    Index,
    /// Part of a list that ascends from 0 to the size.
    Boundary,
}

/// The position that an index means on an axis of `size`, or `size` itself if it is out of range.
fn position_of(index: Value, dtype: DType, size: Value) -> Value {
    let size = size.to(index.ty);
    is_negative(index, dtype).select(index + size, index).min(size).to(Type::U32)
}

/// Updates that go to one element stand together in `order`, and the first thread among them folds them all.
#[derive(Hash)]
struct Scatter {
    combine: Option<Binary>,
    /// Over the updates: a place along the axis, and where its line starts in `order`, the values and the target.
    walk: Walk,
    /// Along the axis: how many updates and elements there are, and the strides of the values and the target.
    along: [Value; 4],
    positions: Port,
    order: Port,
    values: Port,
    target: Port,
}

impl Scatter {
    fn body(&self, thread: Value) {
        let ([place, line, values, target], [count, size, value_stride, stride]) =
            (self.walk.split(thread), self.along);
        let update_at = |place: Value| self.order.load(line + place.min(count - 1));
        let position_at = |place: Value| self.positions.load(line + update_at(place));
        let value_at = |place| self.values.load(values + update_at(place) * value_stride);
        let position = position_at(place);
        let (element, is_alike) =
            (target + position * stride, |other: Value| other.lt(count) & position_at(other).is(position));
        let Some(combine) = self.combine else {
            return when(position.lt(size) & !is_alike(place + 1), || {
                self.target.store(element, value_at(place))
            });
        };
        when(position.lt(size) & !is_alike(place - 1), || {
            let [total, next] = [self.target.load(element), place].map(Variable::new);
            let add = || {
                total.set(binary(combine, total.get(), value_at(next.get()), self.target.dtype.wide()));
                next.set(next.get() + 1);
            };
            repeat_while(|| is_alike(next.get()), add);
            self.target.store(element, total.get());
        });
    }
}

impl Gpu {
    /// `out[.., i, ..] = x[.., indices[.., i, ..], ..]`, where the two differ in size only on `axis`.
    pub fn gather(&'static self, x: &Array, indices: &Array, axis: usize) -> Result<Array> {
        let (mut launch, result) = (Launch::new(self), self.array(x.dtype, &indices.shape)?);
        let walk = launch.walk(&indices.shape, &[&x.strides_across(axis), &indices.strides]);
        let along = [launch.size(x.shape[axis]), launch.stride(x.strides[axis])];
        let ports = [launch.input(&x.bits()), launch.input(indices), launch.output(&result.bits())];
        launch.run_each(
            "gather",
            result.count(),
            (ports, walk, along),
            |&(ports, ref walk, along), thread| {
                let ([x, indices, out], [size, stride], [line, index]) = (ports, along, walk.split(thread));
                let position = position_of(indices.load(index), indices.dtype, size).min(size - 1);
                out.store(thread, x.load(line + position * stride));
            },
        )?;
        Ok(result)
    }

    /// Sets `target[.., indices[.., i, ..], ..]` to `values[.., i, ..]`, in place. Of values with the same index
    /// the last stays, unless they `combine`, which they do in order.
    pub fn scatter(
        &'static self,
        [target, indices, values]: [&Array; 3],
        axis: usize,
        combine: Option<Binary>,
    ) -> Result<()> {
        let moved = |x: &Array| if combine.is_some() { x.clone() } else { x.bits() };
        for start in (0..values.shape[axis]).step_by(SCATTERED_AT_ONCE) {
            let count = SCATTERED_AT_ONCE.min(values.shape[axis] - start);
            let [indices, values] = [indices, values].map(|x| x.slice(axis, start, count, 1));
            // Lines that share their indices, as an embedding's columns do, are sorted once.
            let (last, mut lines) = (indices.rank() - 1, indices.unbroadcast());
            lines.shape[axis] = count;
            let positions = self.positions(&lines.swapped(axis, last), target.shape[axis])?;
            let order = self.order(&positions, false)?;
            let lines = order.swapped(axis, last).broadcast(&values.shape);

            let mut launch = Launch::new(self);
            let place: Vec<_> = (0..=last).map(|other| isize::from(other == axis)).collect();
            let starts = [&lines, &values, target].map(|x| x.strides_across(axis));
            let sizes = [count, target.shape[axis]].map(|size| launch.size(size));
            let scatter = Scatter {
                combine,
                walk: launch.walk(&values.shape, &[&place, &starts[0], &starts[1], &starts[2]]),
                along: [
                    sizes[0],
                    sizes[1],
                    launch.stride(values.strides[axis]),
                    launch.stride(target.strides[axis]),
                ],
                positions: launch.input(&positions),
                order: launch.input(&order),
                values: launch.input(&moved(&values)),
                target: launch.output(&moved(target)),
            };
            launch.run_each("scatter", values.count(), scatter, Scatter::body)?;
        }
        Ok(())
    }

    fn positions(&'static self, indices: &Array, size: usize) -> Result<Array> {
        let (mut launch, result) = (Launch::new(self), self.array(DType::U32, &indices.shape)?);
        let walk = launch.walk(&indices.shape, &[&indices.strides]);
        let arguments = (launch.input(indices), launch.output(&result), walk, launch.size(size));
        launch.run_each("positions", result.count(), arguments, |(indices, out, walk, size), thread| {
            out.store(thread, position_of(indices.load(walk.indices(thread)[0]), indices.dtype, *size));
        })?;
        Ok(result)
    }

    /// Looks for elements of `x` that break a rule. `findings` is `I64` and `[parts, 2]`, and gets for each part of
    /// `x` in row-major order whether it has one, and the first.
    pub fn check(&'static self, x: &Array, rule: Rule, size: usize, findings: &Array) -> Result<()> {
        let (mut launch, parts) = (Launch::new(self), findings.shape[0]);
        let x = if rule == Rule::Index { x.unbroadcast() } else { x.clone() };
        let (team, groups) = Team::new(&mut launch, parts, LANES as usize, Neighbours::Members);
        let sizes = [size, x.count(), x.count().div_ceil(parts)].map(|size| launch.size(size));
        let arguments = (
            rule,
            [launch.input(&x), launch.output(findings)],
            launch.walk(&x.shape, &[&x.strides]),
            team,
            sizes,
        );
        launch.run(
            "check",
            groups,
            arguments,
            |&(rule, [x, findings], ref walk, team, [size, count, share])| {
                let element = |place: Value| x.load(walk.indices(place.min(count - 1))[0]);
                let (first, start) = (Variable::new(u32::MAX.into()), Value::GROUP * share);
                for_range(start + Value::LANE, (start + share).min(count), LANES, |place| {
                    let own = element(place);
                    let holds = match rule {
                        Rule::Index => position_of(own, x.dtype, size).lt(size),
                        Rule::Boundary => {
                            let ends_well = (place + 1).lt(count) | own.is(size.to(own.ty));
                            (place.gt(0) | own.is(0)) & own.le(element(place + 1)) & ends_well
                        }
                    };
                    when(!holds, || first.set(first.get().min(place)));
                });
                let first = team.total(first.get(), Value::min);
                when(Value::LANE.is(0), || {
                    findings.store(Value::GROUP * 2, first.lt(count).to(Type::U64));
                    findings.store(Value::GROUP * 2 + 1, cast(element(first), x.dtype, DType::I64));
                });
            },
        )
    }
}
