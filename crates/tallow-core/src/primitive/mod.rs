//! The closed set of operations that graphs are made of, a family to a file with all of its rules.
//!
//! Primitives are strict so that their rules stay short: they neither broadcast nor promote dtypes, and
//! their axes are already resolved. The ops in `crate::ops` do all that before applying them.

mod attention;
mod backward;
mod binary;
mod bitcast;
mod collective;
mod custom;
mod fourier;
mod fused;
mod gather;
mod identity;
mod join;
mod linalg;
mod matmul;
mod pullback;
mod quantized;
mod random;
mod reduce;
mod rules;
mod scan;
mod sizes;
mod sort;
mod source;
mod unary;
mod view;

pub(crate) use attention::Attention;
pub(crate) use backward::Backward;
pub(crate) use binary::{Binary, Select};
pub(crate) use bitcast::Bitcast;
pub(crate) use collective::{Collective, Combination, Pattern};
pub(crate) use custom::{Custom, Derivative, Overridden};
pub(crate) use fourier::Fft;
pub(crate) use fused::Fused;
pub(crate) use gather::{Gather, Scatter};
pub(crate) use identity::Identity;
pub(crate) use join::{Concat, SliceUpdate};
pub(crate) use linalg::Linalg;
pub(crate) use matmul::Matmul;
pub(crate) use pullback::Pullback;
pub(crate) use quantized::Quantized;
pub(crate) use random::{RandomBits, threefry};
pub(crate) use reduce::{Reduce, Reduction, product_by_halves};
pub(crate) use rules::{Batch, MultiRules, Rules, Tangents, Transposition};
pub(crate) use scan::Scan;
pub(crate) use sort::{ArgSort, Search};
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

/// Defines an enum of families, with methods that hand each rule on to the family. `fn a = b` names the
/// method for the rule `b` otherwise.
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
    (@methods $name:ident $families:tt { $(fn $method:ident $(= $rule:ident)? ($($parameters:tt)*) -> $result:ty;)* }) => {
        impl $name {
            $(families!(@method $families $method [$($rule)? $method] ($($parameters)*) $result);)*
        }
    };
    (@method [$($family:ident)*] $method:ident [$rule:ident $($_method:ident)?] ($($parameter:ident: $type:ty),*) $result:ty) => {
        #[inline]
        pub fn $method(&self, $($parameter: $type),*) -> $result {
            macro_rules! call {
                ($on:ident) => { $on.$rule($($parameter),*) };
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
        Bitcast,
        Binary,
        Select,
        Reduce,
        Scan,
        ArgSort,
        Search,
        RandomBits,
        View,
        Concat,
        SliceUpdate,
        Gather,
        Scatter,
        Matmul,
        Quantized,
        Spatial,
        Collective,
        Fused;
    {
        fn name() -> &'static str;
        fn infer_by_family = infer(inputs: &[&Spec]) -> Result<Spec>;
        fn jvp(at: &Tangents) -> Result<Option<Tensor>>;
        fn transpose(linear: &mut Transposition, cotangent: &Tensor) -> Result<()>;
        fn batch(batch: &Batch) -> Result<Tensor>;
    }
}

impl Primitive {
    /// [`Rules::infer`], after the rule that all families share: complex numbers are moved, never computed with.
    #[inline]
    pub fn infer(&self, inputs: &[&Spec]) -> Result<Spec> {
        if let Some(complex) = inputs.iter().find(|input| input.dtype.is_complex()) {
            match self {
                Self::Identity(_)
                | Self::Bitcast(_)
                | Self::View(_)
                | Self::Concat(_)
                | Self::Collective(_)
                | Self::SliceUpdate(_) => {}
                Self::Gather(_) | Self::Scatter(Scatter { combine: None, .. }) => {}
                _ => complex.dtype.check_real()?,
            }
        }
        self.infer_by_family(inputs)
    }

    /// Whether it must run once, in its place, whatever becomes of its result.
    #[inline]
    pub fn has_effect(&self) -> bool {
        matches!(self, Self::Collective(collective) if collective.communicates())
    }
}

families! {
    /// A primitive with any number of outputs. Its families implement [`MultiRules`].
    Multi:
        Fft,
        Linalg,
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
