//! Twenty steps from PyTorch's weights give PyTorch's losses.

use tallow_core::{Key, Result, Tensor, Tree};
use tallow_nn::loss::cross_entropy;
use tallow_nn::optim::{AdamW, Optimizer, Sgd};
use tallow_nn::train::TrainState;
use tallow_nn::*;

use super::{assert_close, expected, fixture};

#[derive(Tree, Clone)]
struct Decoder {
    tokens: Embedding,
    positions: Tensor,
    blocks: Vec<TransformerEncoderLayer>,
    head: Linear,
}

impl Module for Decoder {
    fn forward(&self, ids: &Tensor, context: &mut Context) -> Tensor {
        let x = self.tokens.forward(ids) + &self.positions;
        self.head.forward(
            &self.blocks.iter().fold(x, |x, block| block.encode(&x, &AttentionMask::causal(), context)),
        )
    }
}

fn weights(network: &str) -> Result<Weights> {
    Ok(Weights::load(fixture("networks.safetensors"))?.at(network).at("model"))
}

/// The losses of two batches taken in turn, and last that of the trained model alone on both.
fn losses<M: Module + Clone>(model: &M, optimizer: impl Optimizer, x: &Tensor, y: &Tensor) -> Tensor {
    let loss = |model: &M, (x, y): &(Tensor, Tensor), context: &mut Context| {
        cross_entropy(&model.forward(x, context), y)
    };
    let (mut state, mut losses) = (TrainState::new(model.clone(), optimizer, Key::new(0)), Vec::new());
    for step in 0..20 {
        let half = |tensor: &Tensor| tensor.narrow(0, tensor.dim(0) / 2 * (step % 2), tensor.dim(0) / 2);
        let metrics;
        (state, metrics) = state.step(&(half(x), half(y)), loss);
        losses.push(metrics.loss().clone());
    }
    losses.push(loss(&state.model, &(x.clone(), y.clone()), &mut Context::inference()));
    Tensor::stack(&losses, 0)
}

fn check(network: &str, model: impl Module + Clone) {
    let case = expected("networks.safetensors", network);
    let (x, y) = (&case["x"], &case["y"]);
    assert_close("sgd", &losses(&model, Sgd::new(0.05, &model).momentum(0.9), x, y), &case["sgd"], 1e-4);
    assert_close("adamw", &losses(&model, AdamW::new(0.01, &model), x, y), &case["adamw"], 1e-4);
}

#[test]
fn a_cnn_with_batch_norm_trains_as_in_pytorch() -> Result<()> {
    let w = weights("cnn")?;
    let cnn = Sequential::new()
        .then(Conv2d::without_bias(2, 4, [3, 3], &w.at(0))?.padding(1))
        .then(BatchNorm::new(4, &w.at(1))?)
        .then(Activation::Relu)
        .then(MaxPool2d::new([2, 2]))
        .then(Conv2d::new(4, 6, [3, 3], &w.at(4))?.stride(2).padding(1))
        .then(Activation::Relu)
        .then(Flatten)
        .then(Linear::new(24, 3, &w.at(7))?);
    check("cnn", cnn);
    Ok(())
}

#[test]
fn a_transformer_trains_as_in_pytorch() -> Result<()> {
    let w = weights("transformer")?;
    let options =
        TransformerOptions::new(8, 2, 16).dropout(0.0).activation(Activation::Gelu).norm_first(true);
    let decoder = Decoder {
        tokens: Embedding::new(11, 8, &w.at("tokens"))?,
        positions: w.get("positions", [6, 8])?,
        blocks: (0..2)
            .map(|n| TransformerEncoderLayer::new(&options, &w.at("blocks").at(n)))
            .collect::<Result<_>>()?,
        head: Linear::new(8, 11, &w.at("head"))?,
    };
    check("transformer", decoder);
    Ok(())
}
