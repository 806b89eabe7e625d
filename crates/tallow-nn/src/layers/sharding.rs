//! How a layer's matrix is spread over ranks.

use std::any::Any;

use tallow_core::__macros::{Setting, Visitor};
use tallow_core::{Tensor, Tree};

use crate::Split;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Sharding {
    /// Each rank has some rows.
    Outputs(Split),
    /// Each rank has some columns.
    Inputs(Split),
    /// Each rank has some rows, between two gathers.
    Gathered { inputs: Split, outputs: Split },
}

impl Sharding {
    /// In a group of one, a layer is a plain one.
    pub fn unless_alone(self) -> Option<Sharding> {
        let (Self::Outputs(split) | Self::Inputs(split) | Self::Gathered { inputs: split, .. }) = &self;
        (split.group().size() > 1).then_some(self)
    }
}

/// Whether `model` has a layer of which this process holds only a part.
pub fn has_sharded_layers(model: &(impl Tree + ?Sized)) -> bool {
    struct Finder(bool);

    impl Visitor<'_> for Finder {
        fn setting(&mut self, setting: &dyn Setting) {
            self.0 |= matches!((setting as &dyn Any).downcast_ref::<Option<Sharding>>(), Some(Some(_)));
        }

        fn tensor(&mut self, _: &Tensor) {}
    }

    let mut finder = Finder(false);
    model.walk(&mut finder);
    finder.0
}
