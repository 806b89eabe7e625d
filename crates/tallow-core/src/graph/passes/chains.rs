//! Fusing elementwise steps, and a reduction that ends them, into chains that pass over memory once.
//!
//! A group of steps runs where its last member stood. So it can grow only while it is open, which is until
//! a step outside it reads one of its values. Broadcasts need no fusing: they are strides to a chain.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::backend::{Chain, Link};
use crate::graph::{Graph, Id, Ids, Op, Step};
use crate::primitive::{Primitive, Source, View};
use crate::scalar::Scalar;
use crate::{Device, Dim};

#[derive(Default)]
struct Group {
    /// Indices of steps.
    members: Vec<usize>,
    /// At least as many as the values that the members read from outside.
    inputs: usize,
    is_closed: bool,
}

struct Grouper<'a> {
    graph: &'a Graph,
    repeated: &'a FxHashMap<Id, Operand>,
    readers: Vec<u32>,
    groups: Vec<Group>,
    /// For each value, the group that makes it.
    owners: Vec<Option<usize>>,
}

/// Plain evaluation makes its chains anew each time, which only this many elements repay.
const EVALUATED_ELEMENTS: i64 = 2048;

pub(super) fn fuse_large_chains(graph: &mut Graph) {
    fuse(graph, EVALUATED_ELEMENTS, &FxHashMap::default());
}

/// Also has the chains hold their numbers and repeat their scalars themselves, which leaves dead steps behind.
pub(super) fn fuse_chains(graph: &mut Graph) {
    fuse(graph, 0, &repeated_values(graph));
}

/// What a chain reads.
#[derive(Clone, Copy)]
enum Operand {
    Value(Id),
    Number(f32),
}

/// For each value that is one element repeated, where a chain can get that element more cheaply.
fn repeated_values(graph: &Graph) -> FxHashMap<Id, Operand> {
    let number = |scalar: Scalar| Operand::Number(scalar.float() as f32);
    let is_exact = |id: Id| Chain::holds_exactly(Device::Cpu, graph.spec(id).dtype);
    let mut repeated = FxHashMap::default();
    for (&id, constant) in graph.constants.iter().filter(|(id, _)| is_exact(**id)) {
        repeated.extend(
            constant.stored().ok().and_then(|array| array.only_value()).map(|value| (id, number(value))),
        );
    }
    for step in &graph.steps {
        let operand = match step.primitive() {
            Some(Primitive::Source(Source::Fill { element, dtype, .. })) if is_exact(step.outputs[0]) => {
                Some(number(Scalar::from_bytes(element, *dtype)))
            }
            Some(Primitive::View(View::Broadcast(_) | View::Reshape(_))) => {
                let (source, is_one) = (step.inputs[0], |size: &Dim| *size == Dim::ONE);
                let scalar = graph.spec(source).shape.iter().all(is_one).then_some(Operand::Value(source));
                repeated.get(&source).copied().or(scalar)
            }
            _ => None,
        };
        repeated.extend(operand.map(|operand| (step.outputs[0], operand)));
    }
    repeated
}

/// Steps with fewer than `least_elements` are left alone.
fn fuse(graph: &mut Graph, least_elements: i64, repeated: &FxHashMap<Id, Operand>) {
    let is_large = |id: Id| graph.spec(id).shape.literal_count().is_none_or(|count| count >= least_elements);
    let is_link = |step: &Step| {
        let dtypes = || (graph.spec(step.inputs[0]).dtype, graph.spec(step.outputs[0]).dtype);
        let fits = |primitive| {
            !step.inputs.is_empty()
                && is_large(step.inputs[0])
                && Chain::can_include(step.device, primitive, dtypes())
        };
        step.primitive().is_some_and(fits)
    };
    if graph.steps.iter().filter(|step| is_link(step)).nth(1).is_none() {
        return;
    }
    let mut grouper = Grouper {
        graph,
        repeated,
        readers: graph.reader_counts(),
        groups: Vec::new(),
        owners: vec![None; graph.specs.len()],
    };
    for (index, step) in graph.steps.iter().enumerate() {
        match step.primitive() {
            Some(Primitive::Reduce(_)) if is_link(step) => grouper.end_with_reduction(index, step),
            _ if is_link(step) => grouper.join(index, step),
            _ => {}
        }
        grouper.close_other_groups(step);
    }
    let groups = grouper.groups.iter().filter(|group| group.members.len() > 1);
    let chains: Vec<_> = groups.flat_map(|group| grouper.chains(&group.members)).collect();
    for (members, chain) in chains {
        members.iter().for_each(|&member| graph.steps[member].outputs.clear());
        graph.steps[members[members.len() - 1]] = chain;
    }
    graph.steps.retain(|step| !step.outputs.is_empty());
}

impl Grouper<'_> {
    /// The group that makes a value, if a step on `device` can still join it.
    fn open_group(&self, id: Id, device: Device) -> Option<usize> {
        self.owners[id as usize].filter(|&group| {
            let Group { members, is_closed, .. } = &self.groups[group];
            !is_closed
                && self.graph.steps[members[0]].device == device
                && Chain::holds_exactly(device, self.graph.spec(id).dtype)
        })
    }

    /// Starts a group with the step, and merges into it the open groups that it reads, while they fit.
    fn join(&mut self, index: usize, step: &Step) {
        let (own, mut group) =
            (self.groups.len(), Group { members: Vec::new(), inputs: step.inputs.len(), is_closed: false });
        for &id in &step.inputs {
            if self.owners[id as usize] == Some(own) {
                continue;
            }
            let Some(other) = self.open_group(id, step.device) else { continue };
            let Group { members, inputs, .. } = &self.groups[other];
            if Chain::has_room(group.members.len() + members.len() + 1, group.inputs + inputs - 1) {
                let other = std::mem::take(&mut self.groups[other]);
                other.members.iter().for_each(|&member| {
                    self.owners[self.graph.steps[member].outputs[0] as usize] = Some(own)
                });
                group.members.extend(other.members);
                group.inputs += other.inputs - 1;
            }
        }
        group.members.sort_unstable();
        group.members.push(index);
        self.owners[step.outputs[0] as usize] = Some(own);
        self.groups.push(group);
    }

    /// A reduction joins a group whose only purpose is to feed it.
    fn end_with_reduction(&mut self, index: usize, step: &Step) {
        let Some(group) = self.open_group(step.inputs[0], step.device) else { return };
        let members = [&self.groups[group].members[..], &[index]].concat();
        if self.needed_outside(&members).iter().all(|&id| id == step.outputs[0]) {
            self.groups[group].members = members;
        }
    }

    fn close_other_groups(&mut self, step: &Step) {
        let own = step.outputs.first().and_then(|&id| self.owners[id as usize]);
        for &id in &step.inputs {
            if let Some(group) = self.owners[id as usize].filter(|&group| Some(group) != own) {
                self.groups[group].is_closed = true;
            }
        }
    }

    fn needed_outside(&self, members: &[usize]) -> Ids {
        let steps = || members.iter().map(|&member| &self.graph.steps[member]);
        let reads_within =
            |id| steps().flat_map(|step| &step.inputs).filter(|&&input| input == id).count() as u32;
        steps()
            .map(|step| step.outputs[0])
            .filter(|&id| self.readers[id as usize] > reads_within(id))
            .collect()
    }

    /// The inputs and numbers of a chain that reads these values, which are put in that order.
    fn operands(&self, read: &mut [Id], device: Device) -> (Ids, Vec<f32>) {
        read.sort_by_key(|id| self.repeated.get(id).map(|operand| matches!(operand, Operand::Number(_))));
        // The first stays whole, to give the chain its shape.
        let (mut inputs, mut numbers) = (Ids::from_slice(&read[..1]), Vec::new());
        for id in &read[1..] {
            match *self.repeated.get(id).unwrap_or(&Operand::Value(*id)) {
                Operand::Value(source) => inputs.push(source),
                // A GPU takes a repeated number as a parameter by itself.
                Operand::Number(_) if device.is_gpu() => inputs.push(*id),
                Operand::Number(number) => numbers.push(number),
            }
        }
        (inputs, numbers)
    }

    /// The step that does a group's work, or several in turn if it has too many results for one.
    fn chains(&self, members: &[usize]) -> Vec<(Vec<usize>, Step)> {
        let outputs = self.needed_outside(members);
        if outputs.len() > Chain::MAX_OUTPUTS {
            let (first, second) = members.split_at(members.len() / 2);
            return [self.chains(first), self.chains(second)].concat();
        }
        let steps = || members.iter().map(|&member| &self.graph.steps[member]);
        let made: FxHashMap<Id, usize> = steps().map(|step| step.outputs[0]).zip(0..).collect();
        let mut read = Ids::new();
        for &id in steps().flat_map(|step| &step.inputs) {
            if !made.contains_key(&id) && !read.contains(&id) {
                read.push(id);
            }
        }
        let last = &self.graph.steps[members[members.len() - 1]];
        let (inputs, numbers) = self.operands(&mut read, last.device);
        let number =
            |id: &Id| read.iter().position(|input| input == id).unwrap_or_else(|| read.len() + made[id]);
        let links = steps().filter_map(|step| {
            let dtype = self.graph.spec(step.outputs[0]).dtype;
            Some(Link {
                primitive: step.primitive()?,
                operands: step.inputs.iter().map(number).collect(),
                dtype,
            })
        });
        let chain = Chain::new(
            last.device,
            inputs.len(),
            numbers,
            &links.collect::<Vec<_>>(),
            &outputs.iter().map(number).collect::<Vec<_>>(),
        );
        vec![(
            members.to_vec(),
            Step::new(Op::Chain(Arc::new(chain)), inputs, outputs, last.device, last.origin.clone()),
        )]
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::{after, traced};
    use super::*;
    use crate::{DType, Tensor};

    #[test]
    fn elementwise_steps_fuse_until_something_else_needs_a_value() {
        type Function = fn(&Tensor) -> Vec<Tensor>;
        let cases: [(Function, &str); 7] = [
            (|x| vec![x.gt(0).select(x.exp(), x * 2).tanh()], "chain[lt exp mul select tanh]"),
            (
                |x| vec![(x * x.get(0, 0).sum(..) + 1).exp()],
                "slice[axis 0, from 0, step 1] reshape sum chain[mul add exp]",
            ),
            (|x| vec![(x * x - 1).sum(crate::keep(0))], "chain[mul sub sum]"),
            (|x| [x.exp()].map(|y| vec![&y + 1, y]).concat(), "chain[exp add]"),
            (
                |x| [x.exp() + 1].map(|y| vec![(y.matmul(x) * &y).relu()]).concat(),
                "chain[exp add] matmul chain[mul relu]",
            ),
            (|x| [x.exp() + 1].map(|y| vec![y.max(crate::keep(0)), y]).concat(), "chain[exp add] max"),
            (|x| vec![x.exp().cast(DType::BF16).cast(DType::F32) + 1], "chain[exp cast] chain[cast add]"),
        ];
        for (function, expected) in cases {
            assert_eq!(after(&[fuse_chains], traced(&[&[3, 3]], |x| function(&x[0]))), expected);
        }
    }
}
