//! The frame of the passes that replace a step by something simpler.

use smallvec::{SmallVec, smallvec};

use crate::Tensor;
use crate::graph::{Graph, Id, Ids, Op, Step};
use crate::primitive::{Primitive, Source, View};
use crate::scalar::Scalar;
use crate::shape::Spec;

/// A graph in the making, whose steps so far are all final.
pub(super) struct Rewriter<'a> {
    graph: &'a mut Graph,
    /// For each value, the step that makes it.
    makers: Vec<Option<usize>>,
    readers: Vec<u32>,
}

/// Offers `rule` each step in turn. It may answer with the values that replace the step's outputs.
///
/// Steps with effects are kept as they are. A rule that gives up halfway leaves only dead steps behind.
pub(super) fn rewrite(graph: &mut Graph, mut rule: impl FnMut(&mut Rewriter, &Step) -> Option<Ids>) {
    let (readers, steps) = (graph.reader_counts(), std::mem::take(&mut graph.steps));
    let mut replacements: Vec<Id> = (0..graph.specs.len() as Id).collect();
    let mut rewriter = Rewriter { makers: vec![None; graph.specs.len()], readers, graph };
    for mut step in steps {
        step.inputs.iter_mut().for_each(|id| *id = replacements[*id as usize]);
        let Some(new) = (!step.has_effect()).then(|| rule(&mut rewriter, &step)).flatten() else {
            rewriter.push(step);
            continue;
        };
        step.inputs.iter().for_each(|&id| rewriter.readers[id as usize] -= 1);
        for (&old, new) in step.outputs.iter().zip(new) {
            replacements[old as usize] = new;
            rewriter.readers[new as usize] += rewriter.readers[old as usize];
        }
    }
    graph.outputs.iter_mut().for_each(|id| *id = replacements[*id as usize]);
}

impl Rewriter<'_> {
    fn push(&mut self, step: Step) {
        step.outputs.iter().for_each(|&id| self.makers[id as usize] = Some(self.graph.steps.len()));
        self.graph.steps.push(step);
    }

    fn add_value(&mut self, spec: Spec) -> Id {
        self.makers.push(None);
        self.readers.push(0);
        self.graph.add_value(spec)
    }

    /// Adds a step on the device of `like`, and put down to the same call.
    pub fn emit(&mut self, like: &Step, primitive: impl Into<Primitive>, inputs: &[Id]) -> Option<Id> {
        let primitive = primitive.into();
        let spec =
            primitive.infer(&inputs.iter().map(|&id| self.spec(id)).collect::<SmallVec<[_; 4]>>()).ok()?;
        let id = self.add_value(spec);
        inputs.iter().for_each(|&input| self.readers[input as usize] += 1);
        self.push(Step::new(
            Op::One(primitive),
            inputs.into(),
            smallvec![id],
            like.device,
            like.origin.clone(),
        ));
        Some(id)
    }

    pub fn add_constant(&mut self, tensor: Tensor) -> Option<Id> {
        let id = self.add_value(tensor.spec().ok()?.clone());
        self.graph.constants.insert(id, tensor);
        Some(id)
    }

    pub fn spec(&self, id: Id) -> &Spec {
        self.graph.spec(id)
    }

    /// Whether exactly one step reads the value, so that replacing that step leaves it dead.
    pub fn has_one_reader(&self, id: Id) -> bool {
        self.readers[id as usize] == 1
    }

    /// The primitive that makes a value, and its inputs.
    pub fn maker(&self, id: Id) -> Option<(&Primitive, &[Id])> {
        let step = &self.graph.steps[self.makers[id as usize]?];
        Some((step.primitive()?, &step.inputs))
    }

    pub fn constant(&self, id: Id) -> Option<&Tensor> {
        self.graph.constants.get(&id)
    }

    /// The value before any broadcasting.
    pub fn unbroadcast(&self, id: Id) -> Id {
        match self.maker(id) {
            Some((Primitive::View(View::Broadcast(_)), &[input])) => self.unbroadcast(input),
            _ => id,
        }
    }

    /// The number in every element of a value, if that is known.
    pub fn number(&self, id: Id) -> Option<Scalar> {
        let id = self.unbroadcast(id);
        if let Some((Primitive::Source(Source::Fill { element, dtype, .. }), _)) = self.maker(id) {
            return Some(Scalar::from_bytes(element, *dtype));
        }
        self.constant(id)?.stored().ok()?.only_value()
    }
}
