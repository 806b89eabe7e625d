//! Starting a run on several ranks at the same point.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

use tallow_core::{Group, Result, Tensor, Tree};

use super::TrainState;
use super::folder::RunFolder;
use crate::buckets::in_buckets;
use crate::checks::ensure;
use crate::has_sharded_layers;

/// Ranks that differ in these would each train on their own idea of a batch, or wait for each other for ever.
pub(super) fn expect_same(settings: &str, group: &Group) -> Result<()> {
    let mut hasher = DefaultHasher::new();
    settings.hash(&mut hasher);
    let all = group.all_gather(&Tensor::new(hasher.finish()), 0).to_vec::<u64>()?;
    let are_same = all.iter().all(|&other| other == all[0]);
    ensure!(are_same, Distributed, "the ranks disagree on the run: rank {} has `{settings}`", group.rank());
    Ok(())
}

/// The state and the step to start from, and on the first rank the run's folder, which only that one writes to.
pub(super) fn start<M: Tree, O: Tree>(
    state: TrainState<M, O>,
    folder: Option<&Path>,
    data: String,
    group: &Group,
) -> Result<(Option<RunFolder>, TrainState<M, O>, u64)> {
    let is_sharded = has_sharded_layers(&state.model);
    ensure!(
        !is_sharded,
        Unsupported,
        "a model with sharded layers needs a loop of its own around `TrainState::step`"
    );
    let (run, mut state, done) = match folder.filter(|_| group.rank() == 0) {
        Some(path) => {
            RunFolder::open(path, state, data).map(|(run, state, done)| (Some(run), state, done))?
        }
        None => (None, state, 0),
    };
    let done = group.broadcast(&Tensor::new(done), 0).item()?;
    if let Some(path) = folder.filter(|_| group.rank() > 0 && done > 0) {
        state = RunFolder::follow(path, state, done)?;
    } else if done == 0 && group.size() > 1 {
        // Each rank may have drawn a seed of its own.
        let from_first = |bucket: &Tensor| group.broadcast(bucket, 0);
        in_buckets(
            &mut state.model,
            |_, weight| !weight.is_frozen() && weight.dtype().is_float(),
            from_first,
        );
        in_buckets(&mut state.context, |_, _| true, from_first);
    }
    Ok((run, state, done))
}
