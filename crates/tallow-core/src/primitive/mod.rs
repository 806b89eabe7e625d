//! The closed set of operations that graphs are made of, a family to a file.
//!
//! Primitives are strict so that their rules stay short: they neither broadcast nor promote dtypes, and
//! their axes are already resolved. The ops in `crate::ops` do all that before applying them.

mod attention;
mod binary;
mod fused;
mod gather;
mod identity;
mod matmul;
mod reduce;
mod source;
mod unary;
mod view;

pub(crate) use attention::Attention;
pub(crate) use binary::{Binary, Select};
pub(crate) use fused::Fused;
pub(crate) use gather::{Concat, Gather};
pub(crate) use identity::Identity;
pub(crate) use matmul::Matmul;
pub(crate) use reduce::{Reduce, Reduction};
pub(crate) use source::Source;
pub(crate) use unary::{Cast, Unary};
pub(crate) use view::View;

use crate::Result;
use crate::shape::Spec;

/// What every family of primitives defines.
pub(crate) trait Rules {
    /// The name in spans and printed graphs.
    fn name(&self) -> &'static str;

    /// The shape and dtype of the result, or why these inputs don't fit.
    fn infer(&self, inputs: &[&Spec]) -> Result<Spec>;
}

macro_rules! families {
    ($($family:ident),* $(,)?) => {
        #[derive(Clone, Debug, PartialEq)]
        pub(crate) enum Primitive {
            $($family($family)),*
        }

        impl Primitive {
            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$family(family) => family.name()),*
                }
            }

            #[inline]
            pub fn infer(&self, inputs: &[&Spec]) -> Result<Spec> {
                match self {
                    $(Self::$family(family) => family.infer(inputs)),*
                }
            }
        }

        $(impl From<$family> for Primitive {
            #[inline]
            fn from(family: $family) -> Self {
                Self::$family(family)
            }
        })*
    };
}

families!(Source, Identity, Unary, Cast, Binary, Select, Reduce, View, Concat, Gather, Matmul, Fused);
