//! Describing a traced function in JSON.

use serde_json::{Value, json};

use super::attributes::{Attribute, write_formula};
use super::primitives::write_op;
use crate::array::{Array, Layout};
use crate::axes::inverse_order;
use crate::compile::Traced;
use crate::error::ensure;
use crate::graph::{Graph, Id};
use crate::{Device, Result, Tensor, Tree};

/// The description, and the tensors that its constants refer to by position.
pub(super) fn describe<Y: Tree>(argument: &impl Tree, traced: &Traced<Y>) -> Result<(Value, Vec<Tensor>)> {
    let graph = &traced.graph;
    let (inputs, outputs) = (
        ports(argument, "input", &graph.inputs, graph)?,
        ports(&traced.result, "output", &graph.outputs, graph)?,
    );
    let mut stored = Stored::default();
    let constants = graph
        .constants
        .iter()
        .map(|(&id, tensor)| stored.constant(id, tensor))
        .collect::<Result<Vec<_>>>()?;
    let mut steps = Vec::new();
    for step in &graph.steps {
        let mut described = write_op(&step.op)?;
        (described["inputs"], described["outputs"]) = (json!(step.inputs[..]), json!(step.outputs[..]));
        steps.push(described);
    }
    let guards = traced.symbols.finish();
    let guards = guards.iter().map(|guard| json!([write_formula(&guard.formula()), guard.relation()]));
    let description = json!({
        "inputs": inputs,
        "guards": guards.collect::<Vec<_>>(),
        "constants": constants,
        "steps": steps,
        "outputs": outputs,
    });
    Ok((description, stored.arrays.into_iter().map(|array| Tensor::computed(array, Device::Cpu)).collect()))
}

fn ports(tree: &impl Tree, default_name: &str, ids: &[Id], graph: &Graph) -> Result<Vec<Value>> {
    let named = tree.named_tensors().into_iter().filter(|(_, tensor)| !tensor.is_absent());
    let names: Vec<_> =
        named.map(|(name, _)| if name.is_empty() { default_name.to_string() } else { name }).collect();
    let distinct: std::collections::BTreeSet<_> = names.iter().collect();
    ensure!(distinct.len() == names.len(), InvalidInput, "two of the {default_name}s have the same name");
    let port = |(name, &id): (&String, &Id)| json!({ "name": name, "value": id, "dtype": graph.spec(id).dtype.write(), "shape": graph.spec(id).shape.write() });
    Ok(names.iter().zip(ids).map(port).collect())
}

/// The distinct tensors among the constants. A transposed or broadcast view is stored as what it views.
#[derive(Default)]
struct Stored {
    arrays: Vec<Array>,
    /// By the address of the buffer, the places of the arrays that lie in it.
    places: rustc_hash::FxHashMap<usize, Vec<usize>>,
}

impl Stored {
    fn constant(&mut self, id: Id, tensor: &Tensor) -> Result<Value> {
        let view = tensor.array()?.viewed(Layout::unbroadcast);
        let order = view.layout.memory_order();
        let array = view.viewed(|layout| layout.select(order.iter().copied()));
        let places = self.places.entry(array.buffer.bytes().as_ptr().addr()).or_default();
        let is_same = |place: &usize| {
            (&self.arrays[*place].layout, self.arrays[*place].dtype) == (&array.layout, array.dtype)
        };
        let place = places.iter().copied().find(is_same).unwrap_or(self.arrays.len());
        if place == self.arrays.len() {
            places.push(place);
            self.arrays.push(array);
        }
        let inverse = inverse_order(&order).write();
        Ok(json!({ "value": id, "tensor": place, "order": inverse, "shape": tensor.sizes()?.write() }))
    }
}
