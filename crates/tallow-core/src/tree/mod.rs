//! Structures of tensors: models, gradients, optimizer states, batches.

mod containers;

use std::any::Any;
use std::fmt::{self, Debug, Write};

use crate::{Device, Dim, Error, Result, Tensor};

/// A value made of named tensors.
///
/// Derive it for a struct or an enum. Tensors, [`Dim`], `Option`, `Result`, `Vec`, arrays, tuples, `Box` and maps
/// with string keys already have it. A tensor's name is the path to it, joined by dots.
///
/// | Attribute | The field is |
/// |-|-|
/// | `#[tree(static)]` | a setting that holds no tensors; it needs `Clone + PartialEq + Debug` |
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

/// Why a list of a tree's leaves can't run out before a walk over the same tree does.
pub(crate) const SAME_LEAVES: &str = "both walks meet the same leaves";

/// A part of a tree that can be replaced.
pub enum Leaf<'a> {
    /// A tensor.
    Tensor(&'a mut Tensor),
    /// A size.
    Size(&'a mut Dim),
}

/// One step of the path to a tensor.
#[derive(Clone, Copy, Debug)]
pub enum Key<'a> {
    /// A field or a map's key.
    Name(&'a str),
    /// A place in a list or a tuple.
    Index(usize),
}

impl fmt::Display for Key<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Index(index) => write!(f, "{index}"),
        }
    }
}

/// Is told of a tree's parts, depth first.
pub trait Visitor<'a> {
    /// Meets a tensor.
    fn tensor(&mut self, tensor: &'a Tensor);
    /// Meets a size.
    fn size(&mut self, _size: Dim) {}
    /// Meets a static field, or the name of an enum's variant.
    fn setting(&mut self, _setting: &'a dyn Setting) {}
    /// Meets the `Err` of a `Result`.
    fn failure(&mut self, _error: &Error) {}
    /// Goes down to a child.
    fn enter(&mut self, _key: Key<'a>) {}
    /// Comes back from a child.
    fn leave(&mut self) {}
}

impl<'a> dyn Visitor<'a> + '_ {
    /// Visits a child under `key`.
    pub fn child(&mut self, key: Key<'a>, child: &'a dyn Tree) {
        self.enter(key);
        child.walk(self);
        self.leave();
    }
}

/// A static field, which can be compared and copied without knowing its type.
pub trait Setting: Any + Debug + Send + Sync {
    /// Whether `other` has the same type and value.
    fn equals(&self, other: &dyn Setting) -> bool;
    /// An owned copy.
    fn boxed(&self) -> Box<dyn Setting>;
}

impl<T: Any + Debug + Send + Sync + Clone + PartialEq> Setting for T {
    fn equals(&self, other: &dyn Setting) -> bool {
        (other as &dyn Any).downcast_ref() == Some(self)
    }

    fn boxed(&self) -> Box<dyn Setting> {
        Box::new(self.clone())
    }
}

impl<'a> Visitor<'a> for Vec<&'a Tensor> {
    fn tensor(&mut self, tensor: &'a Tensor) {
        self.push(tensor);
    }
}

/// The name of what lies at the end of `path`.
pub(crate) fn joined(path: &[Key]) -> String {
    let mut name = String::new();
    for (depth, key) in path.iter().enumerate() {
        let _ = write!(name, "{}{key}", if depth == 0 { "" } else { "." });
    }
    name
}

/// Every size in `tree`, in the order of the fields.
pub(crate) fn sizes_in(tree: &impl Tree) -> Vec<Dim> {
    struct Sizes(Vec<Dim>);

    impl Visitor<'_> for Sizes {
        fn tensor(&mut self, _: &Tensor) {}

        fn size(&mut self, size: Dim) {
            self.0.push(size);
        }
    }

    let mut sizes = Sizes(Vec::new());
    tree.walk(&mut sizes);
    sizes.0
}

#[derive(Default)]
struct Names<'a> {
    path: Vec<Key<'a>>,
    found: Vec<(String, &'a Tensor)>,
}

impl<'a> Visitor<'a> for Names<'a> {
    fn tensor(&mut self, tensor: &'a Tensor) {
        self.found.push((joined(&self.path), tensor));
    }

    fn enter(&mut self, key: Key<'a>) {
        self.path.push(key);
    }

    fn leave(&mut self) {
        self.path.pop();
    }
}
