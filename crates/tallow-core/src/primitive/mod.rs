//! The closed set of operations that graphs are made of, a family to a file with all of its rules.
//!
//! Primitives are strict so that their rules stay short: they neither broadcast nor promote dtypes, and
//! their axes are already resolved. The ops in `crate::ops` do all that before applying them.

mod attention;
mod backward;
mod binary;
mod custom;
mod fused;
mod gather;
mod identity;
mod join;
mod matmul;
mod pullback;
mod reduce;
mod rules;
mod source;
mod unary;
mod view;

pub(crate) use attention::Attention;
pub(crate) use backward::Backward;
pub(crate) use binary::{Binary, Select};
pub(crate) use custom::{Custom, Derivative, Overridden};
pub(crate) use fused::Fused;
pub(crate) use gather::{Gather, Scatter};
pub(crate) use identity::Identity;
pub(crate) use join::{Concat, SliceUpdate};
pub(crate) use matmul::Matmul;
pub(crate) use pullback::Pullback;
pub(crate) use reduce::{Reduce, Reduction};
pub(crate) use rules::{Batch, MultiRules, Rules, Tangents, Transposition};
pub(crate) use source::Source;
pub(crate) use unary::{Cast, Unary};
pub(crate) use view::View;

use self::spatial::Spatial;
use crate::shape::Spec;
use crate::{Result, Tensor};

/// What a node does.
#[derive(Clone, Debug)]
pub(crate) enum Operation {
    One(Primitive),
    Several(Multi),
    /// Picks one of the results of a `Several`.
    Output(usize),
}

/// Defines an enum of families, with methods that hand each rule on to the family.
macro_rules! families {
    ($(#[$doc:meta])* $name:ident: $($family:ident),*; $methods:tt) => {
        $(#[$doc])*
        #[derive(Clone, Debug)]
        pub(crate) enum $name {
            $($family($family)),*
        }

        $(impl From<$family> for $name {
            #[inline]
            fn from(family: $family) -> Self {
                Self::$family(family)
            }
        })*

        families!(@methods $name [$($family)*] $methods);
    };
    (@methods $name:ident $families:tt { $(fn $method:ident $parameters:tt -> $result:ty;)* }) => {
        impl $name {
            $(families!(@method $families $method $parameters $result);)*
        }
    };
    (@method [$($family:ident)*] $method:ident ($($parameter:ident: $type:ty),*) $result:ty) => {
        #[inline]
        pub fn $method(&self, $($parameter: $type),*) -> $result {
            macro_rules! call {
                ($on:ident) => { $on.$method($($parameter),*) };
            }
            match self {
                $(Self::$family(family) => call!(family)),*
            }
        }
    };
}

// Declared here so that it can use the macro above.
pub(crate) mod spatial;

families! {
    /// A primitive with one output. Its families implement [`Rules`].
    Primitive:
        Source,
        Identity,
        Unary,
        Cast,
        Binary,
        Select,
        Reduce,
        View,
        Concat,
        SliceUpdate,
        Gather,
        Scatter,
        Matmul,
        Spatial,
        Fused;
    {
        fn name() -> &'static str;
        fn infer(inputs: &[&Spec]) -> Result<Spec>;
        fn jvp(at: &Tangents) -> Result<Option<Tensor>>;
        fn transpose(linear: &mut Transposition, cotangent: &Tensor) -> Result<()>;
        fn batch(batch: &Batch) -> Result<Tensor>;
    }
}

families! {
    /// A primitive with any number of outputs. Its families implement [`MultiRules`].
    Multi:
        Backward,
        Pullback,
        Overridden,
        Custom;
    {
        fn name() -> &'static str;
        fn infer(inputs: &[&Spec]) -> Result<Vec<Spec>>;
        fn define(inputs: &[Tensor]) -> Result<Vec<Tensor>>;
        fn jvp(at: &Tangents) -> Result<Vec<Option<Tensor>>>;
        fn transpose(linear: &mut Transposition, cotangents: &[Option<Tensor>]) -> Result<()>;
        fn batch(batch: &Batch) -> Result<Vec<Tensor>>;
    }
}
