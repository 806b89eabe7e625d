//! One AdamW step on three networks, compiled or not.

use tallow::nn::loss::cross_entropy;
use tallow::nn::optim::{AdamW, average_gradients};
use tallow::nn::*;
use tallow::{DType, Group, Key, Result, Tensor, Tree, compile, eval, value_and_grad};

use crate::{Run, device};

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Compiled,
    Plain,
    /// Compiled, with the batch split among the ranks that `mpirun` started.
    DataParallel,
    /// Times only the tracing and optimising of the step.
    Compiling,
}

fn steps<M: Module + Clone + Send + Sync + 'static>(
    model: M,
    batch: (Tensor, Tensor),
    mode: Mode,
) -> Result<Run> {
    let group = if mode == Mode::DataParallel { Group::world()? } else { Group::alone() };
    let own = Split::even(batch.0.dim(0).size()?, &group).own();
    let batch = batch.map_tensors(|all| all.narrow(0, own.start, own.len()));
    let step = move |(model, adam, (x, y)): (M, AdamW, (Tensor, Tensor))| {
        let loss = |model: &M| cross_entropy(&model.forward(&x, &mut Context::inference()), &y);
        let (loss, gradients) = value_and_grad(loss, &model);
        let (model, adam) = adam.update(model, &average_gradients(&gradients, &group));
        (model, adam, loss)
    };
    let (model, batch) = (model.to_device(device()), batch.to_device(device()));
    let (compiled, mut state) = (compile(step.clone()), Some((AdamW::new(1e-3, &model), model)));
    eval(&(state.clone(), batch.clone()))?;
    Ok(Box::new(move || {
        let (adam, model) = state.take().expect("each run puts the state back");
        let argument = (model, adam, batch.clone());
        let (model, adam, loss) = match mode {
            Mode::Compiled | Mode::DataParallel => compiled.call(argument)?,
            Mode::Plain => step(argument),
            Mode::Compiling => {
                compile(step.clone()).plan(&argument).map(|_| (argument.0, argument.1, argument.2.0))?
            }
        };
        state = Some((adam, model));
        loss.eval()
    }))
}

pub fn tiny(mode: Mode) -> Result<Run> {
    let (w, [inputs, labels]) = (Weights::random(0), Key::new(0).split());
    let model = Sequential::new()
        .then(Linear::new(16, 64, &w.at(0))?)
        .then(Activation::Tanh)
        .then(Linear::new(64, 64, &w.at(2))?)
        .then(Activation::Tanh)
        .then(Linear::new(64, 4, &w.at(4))?);
    steps(model, (inputs.normal([32, 16], DType::F32), labels.randint(0, 4, [32])), mode)
}

pub fn cnn(mode: Mode) -> Result<Run> {
    let (w, [images, labels]) = (Weights::random(0), Key::new(0).split());
    let model = Sequential::new()
        .then(Conv2d::new(1, 32, [3, 3], &w.at(0))?.padding(1))
        .then(Activation::Relu)
        .then(MaxPool2d::new([2, 2]))
        .then(Conv2d::new(32, 64, [3, 3], &w.at(3))?.padding(1))
        .then(Activation::Relu)
        .then(MaxPool2d::new([2, 2]))
        .then(Flatten)
        .then(Linear::new(3136, 128, &w.at(7))?)
        .then(Activation::Relu)
        .then(Linear::new(128, 10, &w.at(9))?);
    steps(model, (images.normal([128, 1, 28, 28], DType::F32), labels.randint(0, 10, [128])), mode)
}

#[derive(Tree, Clone)]
struct Gpt {
    tokens: Embedding,
    positions: Tensor,
    blocks: TransformerEncoder,
    head: Linear,
}

impl Module for Gpt {
    fn forward(&self, ids: &Tensor, context: &mut Context) -> Tensor {
        let x = self.tokens.forward(ids) + &self.positions;
        self.head.forward(&self.blocks.encode(&x, &AttentionMask::causal(), context))
    }
}

pub fn gpt(mode: Mode) -> Result<Run> {
    let (w, [ids, labels]) = (Weights::random(0), Key::new(0).split());
    let options =
        TransformerOptions::new(128, 4, 512).dropout(0.0).activation(Activation::Gelu).norm_first(true);
    let model = Gpt {
        tokens: Embedding::new(256, 128, &w.at("tokens"))?,
        positions: Tensor::zeros([128, 128], DType::F32),
        blocks: TransformerEncoder::with_norm(4, &options, &w.at("blocks"))?,
        head: Linear::new(128, 256, &w.at("head"))?,
    };
    steps(model, (ids.randint(0, 256, [16, 128]), labels.randint(0, 256, [16, 128])), mode)
}
