//! Structures of tensors: models, gradients, optimizer states, batches.

mod containers;
mod walk;

use crate::{Device, Result, Tensor};
use walk::Names;
pub use walk::{Key, Leaf, Setting, Visitor};
pub(crate) use walk::{SAME_LEAVES, joined, sizes_in};

/// A value made of named tensors.
///
/// Derive it for a struct or an enum; it can't be implemented by hand. Tensors, [`Dim`](crate::Dim), `Option`,
/// `Result`, `Vec`, arrays, tuples, `Box` and maps with string keys already have it. A tensor's name is the path to
/// it, joined by dots.
///
/// | Attribute | The field is |
/// |-|-|
/// | `#[tree(static)]` | a setting that holds no tensors; it needs `Clone + PartialEq + Debug + Send + Sync + 'static` |
/// | `#[tree(rename = "name")]` | named otherwise in paths |
/// | `#[tree(flatten)]` | left out of paths |
///
/// ```
/// # extern crate tallow_core as tallow;
/// # use tallow::*;
/// #[derive(Tree, Clone)]
/// struct Gate {
///     weights: Vec<Tensor>,
///     #[tree(static)]
///     threshold: f32,
/// }
///
/// # fn main() {
/// let gate = Gate { weights: vec![Tensor::new([1.0f32, 2.0])], threshold: 0.5 };
/// assert_eq!(gate.named_tensors()[0].0, "weights.0");
/// let half = gate.map_tensors(|tensor| tensor.cast(DType::BF16));
/// assert_eq!(half.weights[0].dtype(), DType::BF16);
/// # }
/// ```
pub trait Tree {
    #[doc(hidden)]
    fn walk<'a>(&'a self, visitor: &mut dyn Visitor<'a>);
    /// Must meet the leaves in the same order as `walk`.
    #[doc(hidden)]
    fn walk_mut(&mut self, visit: &mut dyn FnMut(Leaf));

    /// Every tensor, in the order of the fields.
    fn tensors(&self) -> Vec<&Tensor> {
        let mut tensors = Vec::new();
        self.walk(&mut tensors);
        tensors
    }

    /// Every tensor with its name, in the order of the fields.
    fn named_tensors(&self) -> Vec<(String, &Tensor)> {
        let mut names = Names::default();
        self.walk(&mut names);
        names.found
    }

    /// Lets `visit` replace each tensor, in the order of the fields.
    fn for_each_tensor_mut(&mut self, visit: &mut dyn FnMut(&mut Tensor)) {
        self.walk_mut(&mut |leaf| {
            if let Leaf::Tensor(tensor) = leaf {
                visit(tensor);
            }
        });
    }

    /// A copy with each tensor replaced by what `map` makes of it.
    #[must_use]
    fn map_tensors(&self, mut map: impl FnMut(&Tensor) -> Tensor) -> Self
    where
        Self: Sized + Clone,
    {
        let mut copy = self.clone();
        copy.for_each_tensor_mut(&mut |tensor| *tensor = map(tensor));
        copy
    }

    /// A copy with every tensor on `device`. Frozen tensors stay frozen.
    #[must_use]
    fn to_device(&self, device: Device) -> Self
    where
        Self: Sized + Clone,
    {
        self.map_tensors(|tensor| Tensor::to_device(tensor, device).frozen(tensor.is_frozen()))
    }

    /// [Freezes](Tensor::frozen) the tensors whose names `is_frozen` accepts, and thaws the others.
    fn freeze(&mut self, mut is_frozen: impl FnMut(&str) -> bool)
    where
        Self: Sized,
    {
        let flags: Vec<_> = self.named_tensors().iter().map(|(name, _)| is_frozen(name)).collect();
        let mut flags = flags.into_iter();
        self.for_each_tensor_mut(&mut |tensor| *tensor = tensor.frozen(flags.next() == Some(true)));
    }

    /// How many elements the tensors have together.
    fn element_count(&self) -> Result<usize> {
        self.tensors().into_iter().map(|tensor| tensor.count().size()).sum()
    }
}
