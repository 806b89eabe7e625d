//! A small run that has every kind of state: moments, a schedule, dropout, statistics and a shuffle.
//! The version 1 checkpoint in `fixtures` is of this run, so it must stay as it is.

use std::fs;
use std::path::Path;

use tallow_core::{DType, Key, Result, Tensor, Tree};
use tallow_nn::data::{DataLoader, TensorDataset};
use tallow_nn::loss::cross_entropy;
use tallow_nn::optim::{AdamW, Schedule};
use tallow_nn::train::{Metrics, TrainState, Trainer, accuracy};
use tallow_nn::*;

pub type Batch = (Tensor, Tensor);
pub type State = TrainState<Sequential, AdamW>;

fn waves(shape: &[usize]) -> Tensor {
    Tensor::arange(shape.iter().product::<usize>()).square().cast(DType::F32).cos().reshape(shape)
}

pub fn state() -> State {
    let w = Weights::random(0);
    let mut model = Sequential::new()
        .then(Conv1d::without_bias(2, 3, [2], &w.at(0)).unwrap())
        .then(BatchNorm::new(3, &w.at(1)).unwrap())
        .then(Dropout::new(0.25))
        .then(Flatten)
        .then(Linear::new(9, 2, &w.at(4)).unwrap());
    // Weights from a formula keep the run independent of the initialisers.
    model.for_each_tensor_mut(&mut |weight| {
        if !weight.is_frozen() {
            *weight = waves(&weight.shape().unwrap());
        }
    });
    let adam = AdamW::new(Schedule::cosine_decay(0.05, 0.01, 40), &model);
    TrainState::new(model, adam, Key::new(1))
}

/// Four batches an epoch, the last one smaller.
pub fn data() -> DataLoader<Batch> {
    let examples = TensorDataset::new((waves(&[14, 2, 4]), Tensor::arange(14) % 2)).unwrap();
    DataLoader::new(examples, 4).unwrap().shuffle(2)
}

pub fn loss(model: &Sequential, (x, y): &Batch, context: &mut Context) -> Metrics {
    let logits = model.forward(x, context);
    Metrics::new(cross_entropy(&logits, y)).with("accuracy", accuracy(&logits, y))
}

pub fn run(folder: &Path, steps: u64) -> Result<State> {
    let data = data();
    Trainer::new(&data)
        .validate(&data)
        .steps(steps)
        .folder(folder)
        .checkpoint_every(3)
        .quiet()
        .fit(state(), loss)
}

/// The name and content of every file of a run.
pub fn files(folder: &Path) -> Vec<(String, Vec<u8>)> {
    let read =
        |entry: fs::DirEntry| (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap());
    let mut files: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| read(entry.unwrap())).collect();
    files.sort();
    files
}
