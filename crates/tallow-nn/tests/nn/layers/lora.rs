//! Low-rank adapters. `tallow-models` checks them against PEFT.

use tallow::{DType, Key, Result, Tensor, Tree, grad};
use tallow_nn::*;

use super::{assert_close, by_name, values};

/// Its first field isn't named as its weights are.
#[derive(Tree, Clone, Debug)]
struct Model {
    body: Linear,
    head: Linear,
}

impl Model {
    fn new(w: &Weights) -> Result<Model> {
        Ok(Model { body: Linear::new(3, 4, &w.at("block.query"))?, head: Linear::new(4, 2, &w.at("head"))? })
    }

    fn output(&self) -> Tensor {
        self.head.forward(&self.body.forward(&Key::new(1).normal([5, 3], DType::F32)).tanh())
    }
}

#[test]
fn an_adapter_starts_neutral_trains_alone_and_merges() {
    let (weights, lora) =
        (Weights::random(0), Lora::new(2, ["query"]).with_alpha(3.0).with_whole_parts(["head"]));
    let (base, mut model) = (Model::new(&weights).unwrap(), lora.apply(&weights, Model::new).unwrap());
    assert_eq!(values(&model.output()), values(&base.output()));

    let gradients = grad(|model| model.output().square().sum(..), &model);
    let trained: Vec<_> =
        by_name(&gradients).into_iter().filter(|(_, x)| !x.is_absent()).map(|(name, _)| name).collect();
    assert_eq!(trained, ["body.lora_A.weight", "body.lora_B.weight", "head.bias", "head.weight"]);
    let mut steps = gradients.tensors().into_iter();
    model.for_each_tensor_mut(&mut |x| {
        if let Some(step) = steps.next().filter(|step| !step.is_absent()) {
            *x = &*x - step * 0.1;
        }
    });

    let lora = lora.updated_from(&model);
    assert!(lora.tensors().keys().eq([
        "block.query.lora_A.weight",
        "block.query.lora_B.weight",
        "head.bias",
        "head.weight"
    ]));
    assert_eq!(values(&lora.apply(&weights, Model::new).unwrap().output()), values(&model.output()));
    let merged = lora.merge(&weights, Model::new).unwrap();
    assert_close("merged", &merged.output(), &model.output());
    assert_ne!(values(&merged.body.weight().to_tensor()), values(&base.body.weight().to_tensor()));
    assert!(
        by_name(&merged).keys().eq(by_name(&base).keys()) && !merged.body.weight().to_tensor().is_frozen()
    );
}

#[test]
fn the_seed_chooses_an_adapters_first_values() {
    let first_values = |seed| {
        let model = Lora::new(2, ["head"]).with_seed(seed).apply(&Weights::random(0), Model::new).unwrap();
        values(&by_name(&model)["head.lora_A.weight"])
    };
    assert_eq!(first_values(1), first_values(1));
    assert_ne!(first_values(1), first_values(2));
}

#[test]
fn an_adapter_that_does_not_fit_is_refused() {
    let refusal = |lora: Lora| lora.apply(&Weights::random(0), Model::new).unwrap_err().message().to_string();
    let holding = |name: &str, shape: [usize; 2]| {
        Lora::new(2, ["head"]).with_tensors([(name.into(), Tensor::ones(shape, DType::F32))])
    };
    assert!(refusal(Lora::new(2, ["query", "ead"])).contains("target `ead`"));
    assert!(refusal(Lora::new(2, ["query"]).with_whole_parts(["haed"])).contains("whole part `haed`"));
    assert!(refusal(Lora::new(0, ["query"])).contains("rank"));
    assert!(refusal(holding("tail.lora_A.weight", [2, 4])).contains("no place for the adapter's `tail"));
    assert!(refusal(holding("head.lora_A.weight", [2, 4])).contains("`head.lora_B.weight` is missing"));
    assert!(refusal(holding("head.lora_A.weight", [3, 4])).contains("needs [2, 4]"));
}
