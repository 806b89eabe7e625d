//! The axis arguments of `vmap`.

use crate::error::bail;
use crate::sealed::Sealed;
use crate::tree::{Key, Visitor};
use crate::tuples::for_each_tuple;
use crate::{Result, Tensor, Tree};

/// Which axis [`vmap`](crate::vmap) maps, for each tensor of a tree.
///
/// An integer applies to every tensor, and `None` says that they aren't mapped. A tuple, array or vector of
/// these has an item for each field or element of the tree, and they nest: `(None, (0, 1))`.
pub trait MappedAxes {
    #[doc(hidden)]
    fn pattern(&self, _: Sealed) -> Pattern;
}

pub enum Pattern {
    All(Option<i32>),
    Each(Vec<Pattern>),
}

impl MappedAxes for i32 {
    fn pattern(&self, _: Sealed) -> Pattern {
        Pattern::All(Some(*self))
    }
}

impl MappedAxes for Option<i32> {
    fn pattern(&self, _: Sealed) -> Pattern {
        Pattern::All(*self)
    }
}

impl<A: MappedAxes> MappedAxes for Vec<A> {
    fn pattern(&self, _: Sealed) -> Pattern {
        Pattern::Each(self.iter().map(|axes| axes.pattern(Sealed)).collect())
    }
}

impl<A: MappedAxes, const N: usize> MappedAxes for [A; N] {
    fn pattern(&self, _: Sealed) -> Pattern {
        Pattern::Each(self.iter().map(|axes| axes.pattern(Sealed)).collect())
    }
}

macro_rules! tuple_axes {
    ($($A:ident $index:tt),*) => {
        impl<$($A: MappedAxes),*> MappedAxes for ($($A,)*) {
            fn pattern(&self, _: Sealed) -> Pattern {
                Pattern::Each(vec![$(self.$index.pattern(Sealed)),*])
            }
        }
    };
}

for_each_tuple!(tuple_axes);

/// Walks a tree and a pattern together.
struct Matcher<'p> {
    /// The pattern at each depth, with how many children it has met.
    path: Vec<(&'p Pattern, usize)>,
    axes: Vec<Option<i32>>,
    fits: bool,
}

impl Visitor<'_> for Matcher<'_> {
    fn tensor(&mut self, _: &Tensor) {
        match self.path.last() {
            Some((Pattern::All(axis), _)) => self.axes.push(*axis),
            _ => self.fits = false,
        }
    }

    fn enter(&mut self, _: Key) {
        let Some((pattern, met)) = self.path.last_mut() else { return };
        let child = match *pattern {
            Pattern::Each(items) => items.get(*met).unwrap_or(&Pattern::All(None)),
            all => all,
        };
        *met += 1;
        self.path.push((child, 0));
    }

    fn leave(&mut self) {
        if let Some((Pattern::Each(items), met)) = self.path.pop() {
            // A function that returned `Err` has no children at all.
            self.fits &= met == items.len() || met == 0;
        }
    }
}

pub(super) fn axis_of_each_tensor(tree: &impl Tree, axes: &impl MappedAxes) -> Result<Vec<Option<i32>>> {
    let pattern = axes.pattern(Sealed);
    let mut matcher = Matcher { path: vec![(&pattern, 0)], axes: Vec::new(), fits: true };
    tree.walk(&mut matcher);
    matcher.leave();
    if !matcher.fits {
        bail!(Transform, "a list of axes doesn't have an item for each part of its argument");
    }
    Ok(matcher.axes)
}
