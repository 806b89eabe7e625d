//! Files in and out: where a model's files come from, and the formats that hold tensors.
//!
//! `tallow::io` lists the items that users get. The rest serve the other Tallow crates.

mod archive;
mod atomic;
#[cfg(feature = "audio")]
mod audio;
mod bytes;
mod content;
mod detect;
mod elements;
mod files;
mod format;
mod gguf;
mod graph;
#[cfg(feature = "hub")]
mod hub;
mod image;
mod listing;
mod npy;
mod parse;
mod pytorch;
mod safetensors;
mod shards;
mod source;
mod weight_file;

pub use atomic::AtomicFile;
#[cfg(feature = "audio")]
pub use audio::{AudioReader, load_audio};
pub use bytes::FileBytes;
pub use files::ModelFiles;
pub use format::FileFormat;
pub use gguf::{Gguf, GgufArray, GgufValue};
pub use graph::{load_graph, read_graph, save_graph};
#[cfg(feature = "hub")]
pub use hub::{DownloadProgress, Hub};
pub use image::Image;
pub use listing::{ListedTensor, Listing, inspect};
pub use npy::{NpyWriter, load_npy};
pub use safetensors::{
    load_safetensors, read_safetensors, read_safetensors_metadata, save_safetensors,
    save_safetensors_with_metadata,
};
pub use source::ModelSource;
pub use weight_file::{WeightFile, load, save};
