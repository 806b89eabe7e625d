//! [`Tree`] for tensors, sizes and the standard containers.

use std::collections::{BTreeMap, HashMap};
use std::hash::BuildHasher;

use super::{Key, Leaf, Tree, Visitor};
use crate::tuples::for_each_tuple;
use crate::{Dim, Tensor};

impl Tree for Tensor {
    fn walk<'a>(&'a self, visitor: &mut dyn Visitor<'a>) {
        visitor.tensor(self);
    }

    fn walk_mut(&mut self, visit: &mut dyn FnMut(Leaf)) {
        visit(Leaf::Tensor(self));
    }
}

/// [`compile`](crate::compile) serves every value of a size with one trace. Other transforms pass it through.
impl Tree for Dim {
    fn walk<'a>(&'a self, visitor: &mut dyn Visitor<'a>) {
        visitor.size(*self);
    }

    fn walk_mut(&mut self, visit: &mut dyn FnMut(Leaf)) {
        visit(Leaf::Size(self));
    }
}

impl<T: Tree> Tree for Option<T> {
    fn walk<'a>(&'a self, visitor: &mut dyn Visitor<'a>) {
        match self {
            Some(tree) => tree.walk(visitor),
            None => visitor.setting(&"None"),
        }
    }

    fn walk_mut(&mut self, visit: &mut dyn FnMut(Leaf)) {
        if let Some(tree) = self {
            tree.walk_mut(visit);
        }
    }
}

/// Lets a transformed function return a `Result`.
impl<T: Tree> Tree for crate::Result<T> {
    fn walk<'a>(&'a self, visitor: &mut dyn Visitor<'a>) {
        match self {
            Ok(tree) => tree.walk(visitor),
            Err(error) => visitor.failure(error),
        }
    }

    fn walk_mut(&mut self, visit: &mut dyn FnMut(Leaf)) {
        if let Ok(tree) = self {
            tree.walk_mut(visit);
        }
    }
}

impl<T: Tree + ?Sized> Tree for Box<T> {
    fn walk<'a>(&'a self, visitor: &mut dyn Visitor<'a>) {
        (**self).walk(visitor);
    }

    fn walk_mut(&mut self, visit: &mut dyn FnMut(Leaf)) {
        (**self).walk_mut(visit);
    }
}

macro_rules! list_trees {
    ($([$($generics:tt)*] $list:ty;)*) => {$(
        impl<T: Tree, $($generics)*> Tree for $list {
            fn walk<'a>(&'a self, visitor: &mut dyn Visitor<'a>) {
                for (index, item) in self.iter().enumerate() {
                    visitor.child(Key::Index(index), item);
                }
            }

            fn walk_mut(&mut self, visit: &mut dyn FnMut(Leaf)) {
                self.iter_mut().for_each(|item| item.walk_mut(visit));
            }
        }
    )*};
}

list_trees! {
    [] [T];
    [] Vec<T>;
    [const N: usize] [T; N];
}

impl<T: Tree> Tree for BTreeMap<String, T> {
    fn walk<'a>(&'a self, visitor: &mut dyn Visitor<'a>) {
        for (name, item) in self {
            visitor.child(Key::Name(name), item);
        }
    }

    fn walk_mut(&mut self, visit: &mut dyn FnMut(Leaf)) {
        self.values_mut().for_each(|item| item.walk_mut(visit));
    }
}

/// Walks in the order of the keys, so that two maps with the same keys line up.
impl<T: Tree, S: BuildHasher> Tree for HashMap<String, T, S> {
    fn walk<'a>(&'a self, visitor: &mut dyn Visitor<'a>) {
        for (name, item) in self.iter().collect::<BTreeMap<_, _>>() {
            visitor.child(Key::Name(name), item);
        }
    }

    fn walk_mut(&mut self, visit: &mut dyn FnMut(Leaf)) {
        self.iter_mut().collect::<BTreeMap<_, _>>().into_values().for_each(|item| item.walk_mut(visit));
    }
}

impl Tree for () {
    fn walk<'a>(&'a self, _: &mut dyn Visitor<'a>) {}
    fn walk_mut(&mut self, _: &mut dyn FnMut(Leaf)) {}
}

macro_rules! tuple_tree {
    ($($T:ident $index:tt),*) => {
        impl<$($T: Tree),*> Tree for ($($T,)*) {
            fn walk<'a>(&'a self, visitor: &mut dyn Visitor<'a>) {
                $(visitor.child(Key::Index($index), &self.$index);)*
            }

            fn walk_mut(&mut self, visit: &mut dyn FnMut(Leaf)) {
                $(self.$index.walk_mut(visit);)*
            }
        }
    };
}

for_each_tuple!(tuple_tree);
