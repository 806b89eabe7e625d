//! A model's forward pass, compiled once that has a chance to pay.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use tallow_core::__macros::{Leaf, Visitor};
use tallow_core::{Compiled, Result, Tensor, Tree, compile};

use super::TokenBatch;

type Function = dyn Fn(&TokenBatch) -> Tensor + Send + Sync;

/// The first batch runs as plain ops, so a program that has only one never waits for a trace.
pub(crate) struct Forward {
    plain: Arc<Function>,
    compiled: Compiled<'static, TokenBatch, Tensor>,
    has_run: AtomicBool,
}

impl Forward {
    pub fn new(function: impl Fn(&TokenBatch) -> Tensor + Send + Sync + 'static) -> Arc<Forward> {
        let function = Arc::new(function);
        let plain = function.clone();
        let compiled = compile(move |batch| function(&batch))
            .dynamic_axis("tokens", 0, "tokens")
            .dynamic_axis("boundaries", 0, "boundaries");
        Arc::new(Forward { plain, compiled, has_run: AtomicBool::new(false) })
    }

    /// The output, computed.
    pub fn call(&self, batch: TokenBatch) -> Result<Tensor> {
        if self.has_run.swap(true, Ordering::Relaxed) {
            return self.compiled.call(batch);
        }
        let output = (self.plain)(&batch);
        output.eval().map(|()| output)
    }
}

/// The forward pass of the model that holds this, made when first needed.
///
/// It has its own copy of the model, so it is forgotten whenever that model's tensors may change.
#[derive(Default)]
pub(super) struct OwnForward(pub OnceLock<Arc<Forward>>);

impl Clone for OwnForward {
    /// An empty one, or the forward pass's copy of the model would hold the forward pass.
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl Tree for OwnForward {
    fn walk<'a>(&'a self, _: &mut dyn Visitor<'a>) {}

    fn walk_mut(&mut self, _: &mut dyn FnMut(Leaf)) {
        self.0.take();
    }
}
