//! Lazy tensors, layers and pretrained models, fast on CPUs.
//!
//! ```
//! use tallow::prelude::*;
//!
//! let x = Tensor::arange(6).reshape([2, 3]).cast(DType::F32);
//! let scores = (x.matmul(&x.t()) / 10).softmax(-1);
//! assert_eq!(scores.argmax(-1).to_vec::<i64>()?, [1, 1]);
//! # Ok::<(), tallow::Error>(())
//! ```
//!
//! What this crate documents is all that Tallow promises to keep. The `tallow-*` crates are its parts.

#![forbid(unsafe_code)]

#[doc(hidden)]
pub use tallow_core::__macros;
pub use tallow_core::api::*;
pub use tallow_core::{layer_span, s};
#[cfg(all(feature = "audio", feature = "models"))]
pub use tallow_models::Transcriber;
#[cfg(feature = "models")]
pub use tallow_models::{
    Embedder, ImageClassifier, LanguageModel, Reranker, TextClassifier, TokenClassifier,
};

/// Where a model's files come from, and the formats that hold tensors.
#[cfg(feature = "io")]
pub mod io {
    #[cfg(feature = "audio")]
    pub use tallow_io::{AudioReader, load_audio};
    #[cfg(feature = "hub")]
    pub use tallow_io::{DownloadProgress, Hub};
    pub use tallow_io::{
        FileBytes, FileFormat, Gguf, GgufArray, GgufValue, Image, ListedTensor, Listing, ModelFiles,
        ModelSource, WeightFile, inspect, load, load_graph, load_npy, load_safetensors, read_graph, save,
        save_graph, save_safetensors, save_safetensors_with_metadata,
    };
}

/// Pretrained architectures, and the tasks that they serve.
#[cfg(feature = "models")]
pub mod models {
    pub use tallow_models::*;
}

/// Layers and their weights, losses, optimizers, data and the training loop.
pub mod nn {
    pub use tallow_nn::api::*;
}

/// The names that most programs use.
pub mod prelude {
    pub use crate::nn::data::{DataLoader, Dataset, TensorDataset};
    pub use crate::nn::loss::cross_entropy;
    pub use crate::nn::optim::{Adam, AdamW, Optimizer, Schedule, Sgd};
    #[cfg(feature = "train")]
    pub use crate::nn::train::Trainer;
    pub use crate::nn::train::{Metrics, TrainState, accuracy};
    pub use crate::nn::{
        Activation, BatchNorm, Context, Conv2d, Dropout, Embedding, LayerNorm, Linear, Module, RmsNorm,
        Sequential, Weights,
    };
    pub use crate::{
        AttentionOptions, DType, Device, Dim, Ellipsis, Key, NewAxis, Result, Tensor, Tree, compile, eval,
        grad, jvp, keep, s, value_and_grad, vjp, vmap,
    };
}
