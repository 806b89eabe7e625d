//! Where a shapeless plan has named sizes, so that a call can put its numbers in just those places.

use rustc_hash::FxHashMap;

use crate::dim::Expression;
use crate::graph::{Graph, Id};
use crate::{Dim, Result};

/// An index into [`Places::expressions`].
type Index = usize;

#[derive(Default)]
pub(super) struct Places {
    /// Each is here once, however many places have it.
    expressions: Vec<Expression>,
    indices: FxHashMap<Dim, Index>,
    /// A value, and an axis of its shape.
    axes: Vec<(Id, usize, Index)>,
    /// A step, and what goes in each of the sizes that its op holds.
    steps: Vec<(usize, Vec<Option<Index>>)>,
}

impl Places {
    /// The places in `graph`. The sizes among the function's `results` can be [looked up](Places::value) too.
    pub fn find(graph: &mut Graph, results: &[Dim]) -> Result<Places> {
        let mut places = Places::default();
        // Passes leave the specs of values that are gone, and those needn't be kept up.
        for &id in graph.inputs.iter().chain(graph.steps.iter().flat_map(|step| &step.outputs)) {
            for (axis, &size) in graph.spec(id).shape.iter().enumerate() {
                let index = places.index(size)?;
                places.axes.extend(index.map(|index| (id, axis, index)));
            }
        }
        for (position, step) in graph.steps.iter_mut().enumerate() {
            let mut indices = Vec::new();
            step.op.for_each_size(&mut |size| indices.push(places.index(*size)));
            let indices = indices.into_iter().collect::<Result<Vec<_>>>()?;
            if indices.iter().any(Option::is_some) {
                places.steps.push((position, indices));
            }
        }
        results.iter().try_for_each(|&size| places.index(size).map(drop))?;
        Ok(places)
    }

    /// `None` for a plain number.
    fn index(&mut self, size: Dim) -> Result<Option<Index>> {
        if size.literal().is_none() && !self.indices.contains_key(&size) {
            self.indices.insert(size, self.expressions.len());
            self.expressions.push(Expression::of(size)?);
        }
        Ok(self.indices.get(&size).copied())
    }

    /// Computes the expressions into `values`, and writes them to a copy of the graph.
    pub fn fill(&self, graph: &mut Graph, sizes: &[usize], values: &mut Vec<Dim>) -> Result<()> {
        values.clear();
        for expression in &self.expressions {
            values.push(expression.at(sizes).checked()?);
        }
        for &(id, axis, index) in &self.axes {
            graph.specs[id as usize].shape[axis] = values[index];
        }
        for (position, indices) in &self.steps {
            let mut indices = indices.iter();
            graph.steps[*position].op.for_each_size(&mut |size| {
                if let Some(&Some(index)) = indices.next() {
                    *size = values[index];
                }
            });
        }
        Ok(())
    }

    /// What a traced size is, given the `values` from [`fill`](Places::fill).
    pub fn value(&self, size: Dim, values: &[Dim]) -> Dim {
        self.indices.get(&size).map_or(size, |&index| values[index])
    }
}
