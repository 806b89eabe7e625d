//! The choices made in loading a decoder.

use tallow_core::{DType, Group, QType};
use tallow_io::ModelSource;
use tallow_nn::Lora;

/// How [`Decoder::load_with`](crate::Decoder::load_with) loads a model.
///
/// ```
/// # use tallow_core::*;
/// # use tallow_models::*;
/// let options = DecoderOptions::new().quantized(QType::Q8_0).adapter("my-adapter");
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct DecoderOptions {
    pub(super) matrices: Matrices,
    pub(super) adapter: Option<Adapter>,
    pub(super) group: Group,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) enum Matrices {
    #[default]
    AsStored,
    Dense(DType),
    Quantized(QType),
}

#[derive(Clone, Debug)]
pub(super) enum Adapter {
    Saved(ModelSource),
    Given(Lora),
}

impl DecoderOptions {
    /// The matrices as they are stored, and no adapter.
    pub fn new() -> Self {
        Self::default()
    }

    /// Converts the matrices, quantized ones too, to `F32`, `F16` or `BF16`.
    pub fn dtype(self, dtype: DType) -> Self {
        Self { matrices: Matrices::Dense(dtype), ..self }
    }

    /// Quantizes the matrices instead, as [`Weights::quantized`](tallow_nn::Weights::quantized) does.
    pub fn quantized(self, qtype: QType) -> Self {
        Self { matrices: Matrices::Quantized(qtype), ..self }
    }

    /// Spreads the matrices over the ranks of `group`. Each reads only its part, and all must then make the same
    /// calls, from one thread at a time.
    pub fn sharded(self, group: &Group) -> Self {
        Self { group: group.clone(), ..self }
    }

    /// Applies the LoRA adapter that PEFT or [`save_lora`](crate::save_lora) saved in a folder or on the hub.
    pub fn adapter(self, source: impl Into<ModelSource>) -> Self {
        Self { adapter: Some(Adapter::Saved(source.into())), ..self }
    }

    /// Applies `lora` instead, which may be a fresh one to train. All else is frozen.
    pub fn lora(self, lora: Lora) -> Self {
        Self { adapter: Some(Adapter::Given(lora)), ..self }
    }
}
