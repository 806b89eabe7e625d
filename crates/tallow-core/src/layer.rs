//! Layer names for `tracing` spans.
//!
//! A layer's `forward` only builds nodes; their kernels run later, perhaps fused and on another thread.
//! So each node remembers the layer that built it, and its kernel's span carries that name.

use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;

use tracing::Span;
use tracing::span::EnteredSpan;

use crate::Tree;
use crate::tree::{Leaf, Visitor};

/// Where a layer stands in its model, such as `encoder.layer.3.output.dense`.
///
/// It only labels spans: as a [`Tree`] it holds nothing.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct LayerPath(Arc<str>);

impl LayerPath {
    /// The path of a part of this layer.
    #[must_use]
    pub fn join(&self, name: impl fmt::Display) -> LayerPath {
        let name = name.to_string();
        let dot = if self.0.is_empty() || name.is_empty() { "" } else { "." };
        Self(format!("{}{dot}{name}", self.0).into())
    }

    /// The names, joined by dots.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<&str> for LayerPath {
    fn from(path: &str) -> Self {
        Self(path.into())
    }
}

impl fmt::Display for LayerPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for LayerPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Tree for LayerPath {
    fn walk<'a>(&'a self, _: &mut dyn Visitor<'a>) {}
    fn walk_mut(&mut self, _: &mut dyn FnMut(Leaf)) {}
}

thread_local! {
    static CURRENT: RefCell<Option<LayerPath>> = const { RefCell::new(None) };
}

/// The innermost layer whose span is open on this thread, if anything listens to spans.
#[inline]
pub(crate) fn current() -> Option<LayerPath> {
    if is_anyone_listening() { CURRENT.with_borrow(Clone::clone) } else { None }
}

/// Labels the nodes made until the result is dropped, without opening a span.
pub(crate) fn resume(path: &LayerPath) -> LayerGuard {
    LayerGuard::enter(Span::none(), path)
}

#[inline]
fn is_anyone_listening() -> bool {
    tracing::Level::TRACE <= tracing::level_filters::LevelFilter::current()
}

/// Keeps a layer's span open. Made by [`layer_span!`](crate::layer_span).
#[must_use = "the span closes when this is dropped"]
pub struct LayerGuard {
    outer: Option<Option<LayerPath>>,
    _span: EnteredSpan,
}

impl LayerGuard {
    #[doc(hidden)]
    #[inline]
    pub fn enter(span: Span, path: &LayerPath) -> Self {
        let outer = is_anyone_listening().then(|| CURRENT.replace(Some(path.clone())));
        Self { outer, _span: span.entered() }
    }
}

impl Drop for LayerGuard {
    #[inline]
    fn drop(&mut self) {
        if let Some(outer) = self.outer.take() {
            CURRENT.set(outer);
        }
    }
}

/// Opens a TRACE span for a layer, named for its kind, until the result is dropped.
///
/// The span has the target `tallow::layer` and the field `path`. The kernels of the tensors made while
/// it is open carry that path in their own spans.
///
/// ```
/// # use tallow_core::*;
/// # let (x, path) = (Tensor::new([1.0f32]), LayerPath::from("block.0.gate"));
/// let _span = layer_span!("gate", &path);
/// let gated = &x * x.sigmoid();
/// ```
#[macro_export]
macro_rules! layer_span {
    ($kind:literal, $path:expr) => {{
        let path: &$crate::LayerPath = $path;
        let span = $crate::__macros::tracing::trace_span!(target: "tallow::layer", $kind, path = path.as_str());
        $crate::__macros::LayerGuard::enter(span, path)
    }};
}
