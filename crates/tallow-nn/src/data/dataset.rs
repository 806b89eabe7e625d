//! Where examples come from.

use tallow_core::{Error, ErrorKind, Result, Tensor, Tree, eval};

/// Numbered examples that can be fetched in any order.
pub trait Dataset: Send + Sync + 'static {
    /// Several examples together, such as a pair of inputs and labels.
    type Batch: Tree + Send + 'static;

    /// How many examples there are.
    fn len(&self) -> usize;

    /// The examples at `indices`, in that order. A run resumes exactly if equal indices give equal batches.
    fn batch(&self, indices: &[usize]) -> Result<Self::Batch>;

    /// Whether there are no examples.
    fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

/// A tree of tensors whose first axis counts the examples. A batch is the same tree with fewer rows.
#[derive(Clone, Debug)]
pub struct TensorDataset<T> {
    tensors: T,
    len: usize,
}

impl<T: Tree> TensorDataset<T> {
    /// Takes tensors that all have the same number of rows. Views and mapped files stay as they are.
    pub fn new(tensors: T) -> Result<Self> {
        let mistake = |message: String| Err(Error::new(ErrorKind::Shape, message));
        let mut first = None;
        for (name, tensor) in tensors.named_tensors() {
            let Some(&rows) = tensor.shape()?.first() else {
                return mistake(format!("the dataset's tensor `{name}` is a scalar, and so has no rows"));
            };
            let (first_name, len) = first.get_or_insert_with(|| (name.clone(), rows));
            if rows != *len {
                return mistake(format!(
                    "the dataset's tensor `{name}` has {rows} rows, but `{first_name}` has {len}"
                ));
            }
        }
        eval(&tensors)?;
        Ok(TensorDataset { tensors, len: first.map_or(0, |(_, len)| len) })
    }
}

impl<T: Tree + Clone + Send + Sync + 'static> Dataset for TensorDataset<T> {
    type Batch = T;

    fn len(&self) -> usize {
        self.len
    }

    fn batch(&self, indices: &[usize]) -> Result<T> {
        let rows = Tensor::from_vec(indices.iter().map(|&index| index as u64).collect(), [indices.len()]);
        Ok(self.tensors.map_tensors(|tensor| tensor.take(&rows, 0)))
    }
}
