//! Layers, losses and weights. `scripts/fixtures/layers.py` makes the expected values, and describes them.

mod behaviour;
mod known_faults;
mod kv_cache;
mod lora;
mod losses;
mod modes;
mod quantized;
mod sharding;
mod values;
mod weights;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use tallow::{DType, Result, Tensor, Tree, value_and_grad};
use tallow_io::{FileBytes, read_safetensors};
use tallow_nn::Weights;

static EXPECTED: LazyLock<BTreeMap<String, Tensor>> = LazyLock::new(|| {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/nn/layers/expected.safetensors");
    read_safetensors(&FileBytes::open(path).unwrap()).unwrap()
});

/// The expected tensors under `case.part`, by the rest of their names.
fn expected(case: &str, part: &str) -> BTreeMap<String, Tensor> {
    let prefix = format!("{case}.{part}.");
    EXPECTED
        .iter()
        .filter_map(|(name, tensor)| Some((name.strip_prefix(&prefix)?.into(), tensor.clone())))
        .collect()
}

fn by_name(tree: &impl Tree) -> BTreeMap<String, Tensor> {
    tree.named_tensors().into_iter().map(|(name, tensor)| (name, tensor.clone())).collect()
}

fn values(tensor: &Tensor) -> Vec<f64> {
    tensor.cast(DType::F64).to_vec().unwrap()
}

fn message(tensor: &Tensor) -> String {
    tensor.eval().unwrap_err().message().to_string()
}

#[track_caller]
fn assert_close(subject: &str, actual: &Tensor, expected: &Tensor) {
    assert_eq!(actual.shape(), expected.shape(), "{subject}");
    for (index, (actual, expected)) in values(actual).into_iter().zip(values(expected)).enumerate() {
        let is_close = (actual - expected).abs() <= 2e-5 * expected.abs().max(1.0);
        assert!(is_close, "{subject}: value {index} is {actual}, not {expected}");
    }
}

/// Checks a layer's names, its output and all its gradients against PyTorch's.
#[track_caller]
fn check<L: Tree + Clone>(
    case: &str,
    build: impl FnOnce(&Weights) -> Result<L>,
    forward: impl FnOnce(&L, &[Tensor]) -> Tensor,
) {
    let state = expected(case, "state");
    let layer = build(&Weights::new(state.clone())).unwrap();
    assert_eq!(Vec::from_iter(by_name(&layer).keys()), Vec::from_iter(state.keys()), "{case}");
    let projected = |(layer, inputs): &(L, Vec<Tensor>)| {
        let output = forward(layer, inputs);
        ((output.flatten(..) * (Tensor::arange(output.count()) + 1).cos()).sum(..), output)
    };
    let inputs = expected(case, "input").into_values().collect();
    let ((_, output), (layer, inputs)) = value_and_grad(projected, &(layer, inputs));
    assert_close(case, &output, &EXPECTED[&format!("{case}.output")]);
    for (part, gradients) in [("state_grad", by_name(&layer)), ("input_grad", by_name(&inputs))] {
        let expected = expected(case, part);
        for (name, gradient) in
            gradients.iter().filter(|(name, gradient)| !gradient.is_absent() || expected.contains_key(*name))
        {
            assert_close(
                &format!("{case}.{part}.{name}"),
                gradient,
                expected.get(name).unwrap_or(&gradient.zeros_like()),
            );
        }
    }
}

/// Checks a function with no weights.
#[track_caller]
fn check_function(case: &str, function: impl FnOnce(&[Tensor]) -> Tensor) {
    check(case, |_| Ok(()), |(), inputs| function(inputs));
}
