use std::sync::mpsc::{Receiver, Sender, channel};

use tallow_core::{Error, ErrorKind, Result, Tensor};
use tallow_nn::data::*;

use super::assert_fails;

fn numbers(count: usize, batch_size: usize) -> DataLoader<Tensor> {
    DataLoader::new(TensorDataset::new(Tensor::arange(count)).unwrap(), batch_size).unwrap()
}

fn read(batches: Batches<Tensor>) -> Vec<Vec<i64>> {
    batches.map(|batch| batch.unwrap().to_vec().unwrap()).collect()
}

#[test]
fn the_last_batch_is_smaller_or_dropped() {
    assert_eq!(read(numbers(5, 2).epoch(3)), [vec![0, 1], vec![2, 3], vec![4]]);
    assert_eq!(read(numbers(5, 2).drop_last().epoch(3)), [[0, 1], [2, 3]]);
    assert_eq!(read(numbers(2, usize::MAX).drop_last().epoch(1)), [[0, 1]]);
}

#[test]
fn each_epoch_and_seed_has_its_own_order_of_all_examples() {
    let order = |seed, epoch| read(numbers(50, 8).shuffle(seed).epoch(epoch)).concat();
    assert!(order(0, 0) != order(0, 1) && order(0, 0) != order(1, 0) && order(0, 1) != order(1, 0));
    let mut sorted = order(0, 1);
    sorted.sort_unstable();
    assert_eq!(sorted, Vec::from_iter(0..50));
}

#[test]
fn batches_are_the_same_from_any_start_and_with_any_prefetch() {
    let all = read(numbers(10, 3).shuffle(7).prefetch(0).steps(0..12));
    for (start, ahead) in [(0, 1), (3, 2), (4, 0), (9, usize::MAX)] {
        assert_eq!(read(numbers(10, 3).shuffle(7).prefetch(ahead).steps(start..12)), all[start as usize..]);
    }
}

/// Says which example it is asked for. Example 3 is missing, and example 4 panics.
struct Watched(Sender<usize>);

impl Dataset for Watched {
    type Batch = ();

    fn len(&self) -> usize {
        100
    }

    fn batch(&self, indices: &[usize]) -> Result<()> {
        self.0.send(indices[0]).unwrap();
        assert_ne!(indices, [4], "the dataset's own panic");
        if indices == [3] { Err(Error::new(ErrorKind::NotFound, "no example 3")) } else { Ok(()) }
    }
}

fn watched() -> (DataLoader<()>, Receiver<usize>) {
    let (sender, asked) = channel();
    (DataLoader::new(Watched(sender), 1).unwrap(), asked)
}

#[test]
fn prefetching_runs_a_little_ahead_and_ends_with_its_iterator() {
    let (loader, asked) = watched();
    let batches = loader.steps(5..100);
    assert_eq!([asked.recv(), asked.recv()], [Ok(5), Ok(6)]);
    drop((batches, loader));
    assert_eq!(asked.iter().count(), 0);
}

#[test]
#[should_panic(expected = "the dataset's own panic")]
fn a_panic_in_the_dataset_does_not_pass_for_its_end() {
    let (loader, _asked) = watched();
    loader.epoch(0).for_each(drop);
}

#[test]
fn mistakes_are_named() {
    let (loader, _asked) = watched();
    assert_fails(loader.steps(0..4).collect::<Result<()>>(), &["no example 3"]);
    assert_fails(
        TensorDataset::new((Tensor::arange(3), Tensor::arange(4))),
        &["`1` has 4 rows", "`0` has 3"],
    );
    assert_fails(TensorDataset::new(Tensor::new(1)), &["scalar"]);
    assert_fails(DataLoader::new(TensorDataset::new(Tensor::arange(0)).unwrap(), 1), &["no examples"]);
    assert_fails(DataLoader::new(TensorDataset::new(Tensor::arange(1)).unwrap(), 0), &["batch size"]);
}
