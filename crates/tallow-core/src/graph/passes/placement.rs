//! Making masks, positions and random numbers on the GPU that reads them, instead of sending them there.
//!
//! Such values start from nothing or from a few numbers, so no input ties their steps to a device.

use crate::graph::{Graph, Id};
use crate::primitive::Primitive;
use crate::{DType, Device};

/// Up to this many elements, an upload costs less than the launches that it spares.
const SMALL: i64 = 4096;

pub(super) fn generate_where_read(graph: &mut Graph) {
    if !cfg!(feature = "gpu") || !graph.steps.iter().any(|step| step.device.is_gpu()) {
        return;
    }
    let is_small = |id: Id| graph.spec(id).shape.literal_count().is_some_and(|count| count <= SMALL);
    let mut is_generated = vec![false; graph.specs.len()];
    for step in graph.steps.iter().filter(|step| step.device == Device::Cpu) {
        use Primitive::{Binary, Cast, RandomBits, Select, Source, Unary, View};

        let is_cheap = matches!(
            step.primitive(),
            Some(Source(_) | RandomBits(_) | View(_) | Unary(_) | Binary(_) | Select(_) | Cast(_))
        );
        // Not every GPU has `f64`.
        if is_cheap && step.inputs.iter().chain(&step.outputs).all(|&id| graph.spec(id).dtype != DType::F64) {
            let is_free = step.inputs.iter().all(|&id| is_generated[id as usize] || is_small(id));
            is_generated[step.outputs[0] as usize] = is_free && !is_small(step.outputs[0]);
        }
    }

    // For each value, the device of all its readers, or the CPU if they differ.
    let mut read_on: Vec<Option<Device>> = vec![None; graph.specs.len()];
    graph.outputs.iter().for_each(|&id| read_on[id as usize] = Some(Device::Cpu));
    for step in graph.steps.iter_mut().rev() {
        if let [output] = step.outputs[..]
            && is_generated[output as usize]
        {
            step.device = read_on[output as usize].filter(|device| device.is_gpu()).unwrap_or(Device::Cpu);
        }
        for &id in &step.inputs {
            let is_alike = read_on[id as usize].is_none_or(|device| device == step.device);
            read_on[id as usize] = Some(if is_alike { step.device } else { Device::Cpu });
        }
    }
}
