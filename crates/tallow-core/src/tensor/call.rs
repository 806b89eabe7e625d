//! Which of the user's calls is being served, so that errors name it and not the ops inside it.

use std::cell::Cell;
use std::panic::Location;

use crate::{Error, LayerPath, Result, Tensor, layer};

/// A call to a public op.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    name: &'static str,
    location: &'static Location<'static>,
}

/// The call and the layer that a node is put down to.
#[derive(Clone)]
pub(crate) struct Origin {
    pub call: Call,
    pub layer: Option<LayerPath>,
}

impl Origin {
    #[inline]
    pub fn current() -> Origin {
        Origin { call: Call::current(), layer: layer::current() }
    }

    /// Runs `body` so that its nodes and errors have this origin too.
    pub fn serve<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        let _layer = self.layer.as_ref().map(layer::resume);
        self.call.serve(body)
    }
}

thread_local! {
    static OUTERMOST: Cell<Option<Call>> = const { Cell::new(None) };
}

impl Call {
    #[inline]
    #[track_caller]
    pub fn current() -> Call {
        OUTERMOST.get().unwrap_or(Call { name: "eval", location: Location::caller() })
    }

    pub fn blame(self, error: Error) -> Error {
        error.blame(self.name, self.location)
    }

    /// Runs `body` as part of this call, unless it is itself part of another.
    #[inline]
    pub fn serve<T>(self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        struct Restore(Option<Call>);

        impl Drop for Restore {
            #[inline]
            fn drop(&mut self) {
                OUTERMOST.set(self.0);
            }
        }

        let restore = Restore(OUTERMOST.get());
        let call = restore.0.unwrap_or(self);
        OUTERMOST.set(Some(call));
        body().map_err(|error| call.blame(error))
    }
}

#[inline]
#[track_caller]
pub(crate) fn within<T>(name: &'static str, body: impl FnOnce() -> Result<T>) -> Result<T> {
    Call { name, location: Location::caller() }.serve(body)
}

/// Defines the op `name`: any error that `build` meets, now or when its nodes run, names the op and its caller.
#[inline]
#[track_caller]
pub fn op(name: &'static str, build: impl FnOnce() -> Result<Tensor>) -> Tensor {
    within(name, build).unwrap_or_else(Tensor::from)
}
