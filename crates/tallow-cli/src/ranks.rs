//! `--tensor-parallel`: every rank runs the command, and the first reads its input and speaks for all.

use std::sync::OnceLock;

use tallow::{DType, Group, Result, Tensor};

use crate::output::Stop;

static WORLD: OnceLock<Group> = OnceLock::new();

/// Makes this process one of the ranks that its launcher started.
pub fn join() -> Result<()> {
    Group::world().map(|world| drop(WORLD.set(world)))
}

/// The ranks that share the model.
pub fn group() -> Group {
    WORLD.get().cloned().unwrap_or_default()
}

pub fn is_silent() -> bool {
    WORLD.get().is_some_and(|world| world.rank() > 0)
}

/// The text that `read` gives on the first rank, which alone gets the launcher's standard input.
pub fn from_first(read: impl FnOnce() -> Result<Option<String>>) -> Result<Option<String>> {
    let Some(world) = WORLD.get() else { return read() };
    let text = if world.rank() == 0 { read()? } else { None };
    let length = Tensor::new(text.as_ref().map_or(-1, |text| text.len() as i64));
    let Ok(length) = usize::try_from(world.broadcast(&length, 0).item::<i64>()?) else { return Ok(None) };
    let bytes = text.map_or_else(|| Tensor::zeros([length], DType::U8), |text| Tensor::new(text.as_bytes()));
    Ok(Some(String::from_utf8_lossy(&world.broadcast(&bytes, 0).to_bytes()?).into_owned()))
}

/// Gives every rank a failure that any has, so that the first can report it.
pub fn agreed(outcome: Result<(), Stop>) -> Result<(), Stop> {
    let outcome = if let Err(Stop::Failed(error)) = outcome { Err(error) } else { Ok(()) };
    Ok(group().agree(outcome)?)
}
