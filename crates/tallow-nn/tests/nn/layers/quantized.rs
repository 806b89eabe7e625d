//! Layers on quantized weights.

use tallow::{DType, Key, QTensor, QType, Tensor, Tree, grad};
use tallow_nn::{Embedding, Linear, Lora, Weights};

use super::values;

fn qtype_of(width: usize, weights: &Weights) -> Option<QType> {
    Linear::new(width, 2, weights).unwrap().weight().as_quantized().map(QTensor::qtype)
}

#[test]
fn matrices_are_quantized_as_far_as_their_widths_allow() {
    let weights = Weights::random(0).quantized(QType::Q4_K);
    assert_eq!(
        [256, 96, 50].map(|width| qtype_of(width, &weights)),
        [Some(QType::Q4_K), Some(QType::Q8_0), None]
    );
    let rebuilt = Weights::from_tree(&Linear::new(256, 2, &weights).unwrap());
    assert_eq!(qtype_of(256, &rebuilt.clone().with_dtype(DType::BF16)), Some(QType::Q4_K));
    assert_eq!(rebuilt.get("weight", [2, 256]).unwrap().dtype(), DType::F32);
}

#[test]
fn a_quantized_table_is_looked_up_and_projected_onto() {
    let table = Embedding::new(5, 64, &Weights::random(0).quantized(QType::Q8_0)).unwrap();
    let (ids, decoded) = (Tensor::new([[4, 0, 4]]), table.table().to_tensor());
    let rows = table.forward(&ids);
    assert_eq!(values(&rows), values(&decoded.take(&ids, 0)));
    assert_eq!(values(&table.project(&rows).argmax(-1)), [4.0, 0.0, 4.0]);
}

#[test]
fn an_adapter_on_a_quantized_base_gets_the_gradient_of_the_decoded_one() {
    let build = |weights: &Weights| Linear::new(64, 8, &weights.at("layer"));
    let quantized = Weights::random(0).quantized(QType::Q4_0);
    let base = build(&quantized).unwrap();
    let decoded = [("layer.weight", base.weight().to_tensor()), ("layer.bias", base.bias().unwrap().clone())];
    let decoded = Weights::new(decoded.map(|(name, tensor)| (name.to_string(), tensor)));
    let x = Key::new(1).normal([3, 64], DType::F32);
    let [ours, theirs] = [quantized, decoded].map(|weights| {
        let adapted = Lora::new(2, ["layer"]).apply(&weights, build).unwrap();
        let gradients = grad(|(layer, x)| layer.forward(x).sum(..), &(adapted, x.clone()));
        let present = gradients.tensors().into_iter().filter(|gradient| !gradient.is_absent());
        present.map(values).collect::<Vec<_>>()
    });
    assert_eq!((ours.len(), ours), (3, theirs));
}
