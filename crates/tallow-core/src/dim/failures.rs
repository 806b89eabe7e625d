//! The errors that `Dim`s carry. A `Dim` is `Copy`, so it holds a handle into a ring of recent errors.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};

use crate::{Error, ErrorKind};

/// Bounds the memory of a server that fails on request after request.
const CAPACITY: usize = 1024;

/// How many errors were remembered before this one.
#[derive(Clone, Copy)]
pub(super) struct Handle(pub u64);

struct Ring {
    forgotten: u64,
    errors: VecDeque<Error>,
}

static RING: Mutex<Ring> = Mutex::new(Ring { forgotten: 0, errors: VecDeque::new() });

pub(super) fn remember(error: Error) -> Handle {
    let mut ring = RING.lock().unwrap_or_else(PoisonError::into_inner);
    if ring.errors.back() != Some(&error) {
        ring.errors.push_back(error);
    }
    if ring.errors.len() > CAPACITY {
        ring.errors.pop_front();
        ring.forgotten += 1;
    }
    Handle(ring.forgotten + ring.errors.len() as u64 - 1)
}

pub(super) fn recall(handle: Handle) -> Error {
    let ring = RING.lock().unwrap_or_else(PoisonError::into_inner);
    match handle.0.checked_sub(ring.forgotten) {
        Some(index) => ring.errors[index as usize].clone(),
        None => Error::new(ErrorKind::Shape, "this size comes from an op that failed long ago"),
    }
}
