//! Datasets, and batches drawn from them.
//!
//! ```
//! # use tallow_core::*;
//! # use tallow_nn::data::*;
//! let examples = TensorDataset::new((Tensor::ones([10, 3], DType::F32), Tensor::arange(10)))?;
//! let loader = DataLoader::new(examples, 4)?.shuffle(0);
//! for batch in loader.epoch(0) {
//!     let (inputs, labels) = batch?;
//!     assert_eq!(inputs.dim(0), labels.dim(0));
//! }
//! # Ok::<(), Error>(())
//! ```

mod dataset;
mod loader;
mod portion;
mod prefetch;

pub use dataset::{Dataset, TensorDataset};
pub use loader::{Batches, DataLoader};
pub(crate) use portion::Portion;
