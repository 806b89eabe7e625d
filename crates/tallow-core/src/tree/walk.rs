//! What a walk over a tree meets, and the visitors that list it.

use std::any::Any;
use std::fmt::{self, Debug, Write};

use crate::{Dim, Error, Tensor, Tree};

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
pub(super) struct Names<'a> {
    path: Vec<Key<'a>>,
    pub found: Vec<(String, &'a Tensor)>,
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
