//! Checkpoints, in safetensors files.

use std::collections::BTreeMap;
use std::path::Path;

use tallow_core::{Error, ErrorKind, Group, Result, Tensor, Tree};
use tallow_io::{FileBytes, read_safetensors, read_safetensors_metadata, save_safetensors_with_metadata};

use crate::optim::{Home, Lodged};

const VERSION_KEY: &str = "tallow_checkpoint";
const VERSION: &str = "1";
const STEP_KEY: &str = "step";
const DATA_KEY: &str = "data";

/// Saves a [`TrainState`](super::TrainState), or any other tree, as it is after `step` steps.
///
/// The file is replaced in one step: a process that is killed leaves the old checkpoint or the new one.
///
/// With a [sharded](crate::optim::AdamW::sharded) optimizer every rank must call this, and the first writes all
/// their state. The file is the one that a single process writes, so any number of ranks can load it.
pub fn save_checkpoint(path: impl AsRef<Path>, state: &impl Tree, step: u64) -> Result<()> {
    let group = sharded_among(state).unwrap_or_default();
    group.agree(if group.rank() == 0 {
        save(path.as_ref(), state, step, None)
    } else {
        collect(state).map(drop)
    })
}

fn sharded_among(state: &impl Tree) -> Option<Group> {
    Home::of_each(state).into_iter().flatten().next().map(|(home, _)| home.group.clone())
}

/// The tensors of `state`, where the first rank gets those that only others keep. Every rank must call it.
pub(super) fn collect(state: &impl Tree) -> Result<BTreeMap<String, Tensor>> {
    // If the first rank has failed, what the others sent would wait there, and end up in a later checkpoint.
    sharded_among(state).unwrap_or_default().all_max(&Tensor::new(true)).eval()?;
    let collected = |((name, tensor), home): ((String, &Tensor), Option<Lodged>)| {
        let moved = match home.filter(|(home, _)| home.rank != 0) {
            Some((home, _)) if home.is_here() => home.group.send(tensor, 0),
            Some((home, shape)) if home.group.rank() == 0 => {
                home.group.recv_like(&Tensor::zeros(shape, tensor.dtype()), home.rank)
            }
            _ => return Ok((name, tensor.clone())),
        };
        moved.eval().map(|()| (name, moved))
    };
    state.named_tensors().into_iter().zip(Home::of_each(state)).map(collected).collect()
}

/// Gives `state` the values of a checkpoint, and returns it with the number of steps taken.
///
/// Build `state` as for a new run. The file must hold exactly its tensors, with their shapes and dtypes.
pub fn load_checkpoint<T: Tree>(path: impl AsRef<Path>, state: T) -> Result<(T, u64)> {
    load(path.as_ref(), state, None)
}

/// `data` describes the order of the batches.
pub(super) fn save(path: &Path, state: &impl Tree, step: u64, data: Option<&str>) -> Result<()> {
    let step = step.to_string();
    let entries =
        [(VERSION_KEY, VERSION), (STEP_KEY, &step)].into_iter().chain(data.map(|data| (DATA_KEY, data)));
    let metadata = entries.map(|(key, value)| (key.into(), value.into())).collect();
    match sharded_among(state) {
        Some(_) => save_safetensors_with_metadata(path, &collect(state)?, &metadata),
        None => save_safetensors_with_metadata(path, state, &metadata),
    }
}

pub(super) fn load<T: Tree>(path: &Path, mut state: T, data: Option<&str>) -> Result<(T, u64)> {
    let file = FileBytes::open(path)?;
    let in_file = |error: Error| error.context(file.name());
    let step = read_position(&read_safetensors_metadata(&file)?, data).map_err(in_file)?;
    let mut values = values_for(&state, read_safetensors(&file)?).map_err(in_file)?.into_iter();
    state.for_each_tensor_mut(&mut |tensor| *tensor = values.next().expect("each tensor has a value"));
    Ok((state, step))
}

fn read_position(metadata: &BTreeMap<String, String>, data: Option<&str>) -> Result<u64> {
    let Some(version) = metadata.get(VERSION_KEY) else {
        return Err(Error::new(ErrorKind::Format, "not a checkpoint; `Weights::load` reads plain weights"));
    };
    if version != VERSION {
        let cause =
            format!("this checkpoint has version {version:?}, and this Tallow reads version {VERSION}");
        return Err(Error::new(ErrorKind::Unsupported, cause));
    }
    if let Some((saved, given)) = metadata.get(DATA_KEY).zip(data).filter(|(saved, given)| saved != given) {
        return Err(other_run(format!("its data had `{saved}`, not `{given}`")));
    }
    let step = metadata.get(STEP_KEY).and_then(|step| step.parse().ok());
    step.ok_or_else(|| Error::new(ErrorKind::Format, "the checkpoint's step is missing or isn't a number"))
}

/// The saved value of each tensor of `state`, in order.
fn values_for(state: &impl Tree, mut saved: BTreeMap<String, Tensor>) -> Result<Vec<Tensor>> {
    let describe = |tensor: &Tensor| tensor.shape().map(|shape| format!("{}{shape:?}", tensor.dtype()));
    let take = |((name, current), home): ((String, &Tensor), Option<Lodged>)| {
        let elsewhere =
            home.filter(|(home, _)| !home.is_here()).map(|(_, shape)| Tensor::zeros(shape, current.dtype()));
        let value = saved.remove(&name).ok_or_else(|| other_run(format!("it has no tensor `{name}`")))?;
        let (found, needed) = (describe(&value)?, describe(elsewhere.as_ref().unwrap_or(current))?);
        if found != needed {
            return Err(other_run(format!("its `{name}` is {found}, not {needed}")));
        }
        if elsewhere.is_some() {
            return Ok(current.clone());
        }
        Ok(value.to_device(current.device()).frozen(current.is_frozen()))
    };
    let values =
        state.named_tensors().into_iter().zip(Home::of_each(state)).map(take).collect::<Result<_>>()?;
    saved.keys().next().map_or(Ok(values), |name| Err(other_run(format!("it has an extra tensor, `{name}`"))))
}

fn other_run(cause: String) -> Error {
    Error::new(ErrorKind::InvalidInput, format!("the checkpoint is of another run: {cause}"))
}
