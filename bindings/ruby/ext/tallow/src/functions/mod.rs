//! Every native function, in tables by subject.
//!
//! Those of `Native` are for the gem's own Ruby code. The others are public methods as they stand.

mod files;
mod layers;
mod networks;
mod ops;
mod optimizers;
mod tasks;
mod tensors;
mod transforms;

use crate::failure::{Failure, Result};
use crate::table::Table;

pub const TABLES: &[Table] = &[
    ops::METHODS,
    ops::CONSTRUCTORS,
    ops::RANDOM,
    networks::OPS,
    networks::ACTIVATIONS,
    networks::LOSSES,
    tensors::METHODS,
    tensors::QUANTIZED,
    tensors::NATIVE,
    tensors::SYSTEM,
    transforms::NATIVE,
    layers::NATIVE,
    optimizers::NATIVE,
    files::NATIVE,
    tasks::NATIVE,
    tasks::generation::NATIVE,
    tasks::media::NATIVE,
    tasks::text::NATIVE,
    tasks::tokenizer::NATIVE,
];

/// Checks a count for which Rust would build a list, and end the process if that didn't fit.
fn at_most(limit: usize, count: usize) -> Result<usize> {
    if count > limit {
        return Err(Failure::Argument(format!("{count} is more than the limit of {limit}")));
    }
    Ok(count)
}

/// Lets a builder take the keywords that may be nil.
trait Maybe: Sized {
    fn maybe<T>(self, value: Option<T>, set: impl FnOnce(Self, T) -> Self) -> Self {
        match value {
            Some(value) => set(self, value),
            None => self,
        }
    }
}

impl<T> Maybe for T {}
