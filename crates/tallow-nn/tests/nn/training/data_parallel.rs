//! The training loop on several ranks, against itself in one process.

use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, fs};

use tallow_core::{DType, Group, Key, Result, Tensor, Tree};
use tallow_nn::data::{DataLoader, TensorDataset};
use tallow_nn::loss::cross_entropy;
use tallow_nn::optim::*;
use tallow_nn::train::{Metrics, TrainState, Trainer, load_checkpoint, save_checkpoint};
use tallow_nn::{Context, Linear, Sequential, Weights};
use tempfile::tempdir;

use super::toy::{self, Batch};
use super::{assert_close, assert_fails};
use crate::ranks::{SHARED_MEMORY, TCP, as_rank, launch, mpirun, on_ranks};

const FOLDER: &str = "TALLOW_TEST_FOLDER";
const STEPS: u64 = 12;

fn sharded_state(group: &Group) -> toy::State {
    let state = toy::state();
    TrainState::new(state.model, state.optimizer.sharded(group), Key::new(1))
}

/// The toy run with sharded state. Its last batch has two examples, so a third rank is left with none.
fn run(
    folder: &Path,
    steps: u64,
    loss: impl Fn(&Sequential, &Batch, &mut Context) -> Metrics + Sync,
) -> Result<toy::State> {
    let data = toy::data();
    let trainer = Trainer::new(&data).validate(&data).steps(steps).folder(folder).checkpoint_every(3);
    trainer.uncompiled().fit(sharded_state(&Group::world()?), loss)
}

fn job(ranks: usize, transport: &str, folder: &Path, steps: u64) -> (bool, String) {
    let mut job = mpirun(ranks, transport);
    job.env(FOLDER, folder).env("TALLOW_TEST_STEPS", steps.to_string());
    launch(job)
}

fn steps_of_job() -> u64 {
    env::var("TALLOW_TEST_STEPS").unwrap().parse().unwrap()
}

/// Compares every loss and metric in the log, and the last checkpoint, with those of one process.
#[track_caller]
fn assert_follows_one_process(folder: &Path) {
    let alone = tempdir().unwrap();
    let expected = toy::run(alone.path(), STEPS).unwrap();
    let logged = |folder: &Path| {
        let log = fs::read_to_string(folder.join("log.csv")).unwrap();
        let rows = log.lines().skip(1).map(|row| row.rsplit_once(',').unwrap());
        Tensor::new(&rows.map(|(_, value)| value.parse::<f64>().unwrap()).collect::<Vec<_>>()[..])
    };
    assert_close("the log", &logged(folder), &logged(alone.path()), 1e-5);
    let (state, step) = load_checkpoint(folder.join("checkpoint.safetensors"), toy::state()).unwrap();
    assert_eq!(step, STEPS);
    assert_close("the checkpoint", &state, &expected, 1e-5);
}

#[test]
fn a_run_moves_from_three_ranks_to_two_and_follows_one_process() {
    if as_rank().is_some() {
        return drop(run(env::var_os(FOLDER).unwrap().as_ref(), steps_of_job(), toy::loss).unwrap());
    }
    let folder = tempdir().unwrap();
    for (ranks, transport, steps, line) in
        [(3, SHARED_MEMORY, 8, "epoch 1, step 4: "), (2, TCP, STEPS, "resuming after step 8")]
    {
        let (passed, printed) = job(ranks, transport, folder.path(), steps);
        assert!(passed && printed.matches(line).count() == 1, "{printed}");
    }
    assert_follows_one_process(folder.path());
}

#[test]
fn a_killed_rank_ends_the_job_and_leaves_a_whole_checkpoint() {
    if let Some(world) = as_rank() {
        let steps_taken = AtomicUsize::new(0);
        let loss = |model: &Sequential, batch: &Batch, context: &mut Context| {
            if context.is_training() && steps_taken.fetch_add(1, Ordering::Relaxed) == 7 && world.rank() == 1
            {
                Command::new("sh").args(["-c", &format!("kill -9 {}", std::process::id())]).status().unwrap();
            }
            toy::loss(model, batch, context)
        };
        return drop(run(env::var_os(FOLDER).unwrap().as_ref(), steps_of_job(), loss).unwrap());
    }
    let folder = tempdir().unwrap();
    let (passed, printed) = job(2, SHARED_MEMORY, folder.path(), STEPS);
    assert!(!passed && printed.contains("signal 9"), "{printed}");
    assert_eq!(load_checkpoint(folder.path().join("checkpoint.safetensors"), toy::state()).unwrap().1, 6);
    let (passed, printed) = job(3, SHARED_MEMORY, folder.path(), STEPS);
    assert!(passed, "{printed}");
    assert_follows_one_process(folder.path());
}

#[test]
fn a_checkpoint_that_could_not_be_written_leaves_nothing_in_later_ones() {
    if as_rank().is_some() {
        let blocked = tempdir().unwrap();
        fs::create_dir(blocked.path().join("curves.svg")).unwrap();
        assert_fails(run(blocked.path(), STEPS, toy::loss), &["curves.svg"]);
        return drop(run(env::var_os(FOLDER).unwrap().as_ref(), STEPS, toy::loss).unwrap());
    }
    let folder = tempdir().unwrap();
    let (passed, printed) = job(2, SHARED_MEMORY, folder.path(), STEPS);
    assert!(passed, "{printed}");
    assert_follows_one_process(folder.path());
}

/// Trains the toy model with the optimizer that `make` shards over a group, on the world and alone.
fn assert_optimizer_follows<O: Optimizer>(
    world: &Group,
    dtype: DType,
    make: impl Fn(&Sequential, &Group) -> O,
) {
    let [(alone, whole), (together, part)] = [&Group::alone(), world].map(|group| {
        let model = toy::state()
            .model
            .map_tensors(|weight| if weight.is_frozen() { weight.clone() } else { weight.cast(dtype) });
        let state = TrainState::new(model.clone(), make(&model, group), Key::new(1));
        // A half type would round away the difference between two orders of summing, or double it.
        let sharing = if dtype == DType::F32 { group.clone() } else { Group::alone() };
        let state =
            Trainer::new(&toy::data()).group(&sharing).epochs(2).quiet().fit(state, toy::loss).unwrap();
        (state.model, state.optimizer.element_count().unwrap())
    });
    assert_close(std::any::type_name::<O>(), &together, &alone, 1e-5);
    assert!(part < whole, "this rank keeps {part} of {whole}");
}

#[test]
fn sharded_optimizers_take_the_same_steps_with_a_share_of_the_state() {
    on_ranks(&[3], |world| {
        assert_optimizer_follows(world, DType::F32, |model, group| {
            Accumulated::new(Clipped::new(Sgd::new(0.1, model).sharded(group).momentum(0.9), 0.3), 2, model)
        });
        assert_optimizer_follows(world, DType::F32, |model, group| {
            let (muon, adafactor) = (|part: &_| Muon::new(0.01, part), |part: &_| Adafactor::new(0.01, part));
            let is_first = |name: &str, _: &Tensor| name.starts_with('0');
            MultiOptimizer::new(
                model,
                is_first,
                |part| muon(part).sharded(group),
                |part| adafactor(part).sharded(group),
            )
        });
        assert_optimizer_follows(world, DType::BF16, |model, group| AdamW::new(0.01, model).sharded(group));

        let model = vec![Tensor::ones([1000], DType::BF16); 6];
        let adam = Adam::new(0.1, &model).sharded(world);
        // Two moments and a master copy for each of two weights, and a few scalars.
        assert_eq!(adam.element_count().unwrap() / 100, 60);
        let (model, adam) = adam.update(model.clone(), &model);
        let folder = tempdir().unwrap();
        let path = folder.path().join("checkpoint.safetensors");
        save_checkpoint(&path, &adam, 1).unwrap();
        assert_eq!(path.exists(), world.rank() == 0);
        if world.rank() == 0 {
            let ones = vec![Tensor::ones([1000], DType::BF16); 6];
            let expected = Adam::new(0.1, &ones).update(ones.clone(), &ones);
            assert_close(
                "the saved state",
                &(model, load_checkpoint(&path, Adam::new(0.1, &ones)).unwrap().0),
                &expected,
                0.0,
            );
        }
    });
}

#[test]
fn padded_labels_differing_seeds_and_differing_settings_are_handled() {
    on_ranks(&[2], |world| {
        // The second rank's examples have few labels, and in the first batch none.
        let labels =
            Tensor::new([[0, 1], [2, 1], [-100, -100], [-100, -100], [1, 1], [0, 2], [2, -100], [0, -100]]);
        let examples = TensorDataset::new((Key::new(0).normal([8, 2, 300], DType::F32), labels)).unwrap();
        let data = DataLoader::new(examples.clone(), 4).unwrap();
        let loss = |model: &Linear, (x, y): &Batch, _: &mut Context| {
            Metrics::new(cross_entropy(&model.forward(x), y)).over(y.ge(0).sum(..))
        };
        let fit = |data: &DataLoader<Batch>, group: &Group, steps| {
            let model = Linear::new(300, 100, &Weights::random(group.rank() as u64)).unwrap();
            let state = TrainState::new(model.clone(), Sgd::new(0.01, &model), Key::new(0));
            Trainer::new(data).group(group).steps(steps).quiet().fit(state, loss)
        };
        let sent_in = |steps| {
            let before = world.bytes_sent();
            let state = fit(&data, world, steps).unwrap();
            assert_close("the model", &state.model, &fit(&data, &Group::alone(), steps).unwrap().model, 1e-5);
            world.bytes_sent() - before
        };
        // 2 (n - 1) / n times the gradients and the loss, and the number of labels.
        assert_eq!(sent_in(5) - sent_in(2), 3 * 4 * (30_100 + 1 + 1));

        let other = DataLoader::new(examples, 4 + world.rank()).unwrap();
        assert_fails(fit(&other, world, 1), &["the ranks disagree on the run", "batch_size="]);
        let mean = average_gradients(&(Tensor::new(world.rank() as f32), Tensor::absent()), world);
        assert!(mean.0.item::<f32>() == Ok(0.5) && mean.1.is_absent());
    });
}
