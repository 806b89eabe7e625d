//! Rust values that Ruby holds without looking inside: models, tokenizers, hollow layers and the like.

use std::any::Any;
use std::sync::Arc;

use magnus::prelude::*;
use magnus::{TryConvert, Value};

use super::{FromRuby, IntoRuby};
use crate::failure::{Failure, Result};
use crate::table::Call;
use crate::vm::Charge;

/// A Rust value, which Ruby can only hand back.
#[magnus::wrap(class = "Tallow::Native::Handle", free_immediately, wb_protected)]
pub struct Handle {
    value: Arc<dyn Any + Send + Sync>,
    _charge: Charge,
}

/// A pretrained model on its way into a [`Handle`].
pub struct Model<T>(pub T);

/// Most of a model is mapped or packed on first use, so its size isn't known. This much prompts a collection.
const MODEL_BYTES: usize = 128 << 20;

fn hold(value: Arc<dyn Any + Send + Sync>, bytes: usize, call: &Call) -> Result<Value> {
    Ok(call.ruby.obj_wrap(Handle { value, _charge: Charge::new(bytes) }).as_value())
}

impl<T: Any + Send + Sync> FromRuby for Arc<T> {
    fn signature() -> String {
        "untyped".into()
    }

    fn from_ruby(value: Value, _: &Call) -> Result<Self> {
        let held = <&Handle>::try_convert(value)?.value.clone();
        held.downcast().map_err(|_| Failure::Type("the handle is of another kind".into()))
    }
}

impl<T: Any + Send + Sync> IntoRuby for Arc<T> {
    fn signature() -> String {
        "untyped".into()
    }

    fn into_ruby(self, call: &Call) -> Result<Value> {
        hold(self, 0, call)
    }
}

impl<T: Any + Send + Sync> IntoRuby for Model<T> {
    fn signature() -> String {
        "untyped".into()
    }

    fn into_ruby(self, call: &Call) -> Result<Value> {
        hold(Arc::new(self.0), MODEL_BYTES, call)
    }
}
