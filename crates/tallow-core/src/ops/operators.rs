//! Rust's operators, with a tensor or a number on either side. All of them broadcast.

use std::ops;

use super::operand::{Operand, binary, unary};
use crate::primitive::{Binary, Unary};
use crate::sealed::Sealed;
use crate::tensor::op;
use crate::{DType, Tensor};

macro_rules! binary_operators {
    ($($trait:ident $method:ident, $assign:ident $assign_method:ident: $function:ident;)*) => {$(
        binary_operators!(@impl $trait $method $function: [T: Operand] Tensor, T);
        binary_operators!(@impl $trait $method $function: [T: Operand] &Tensor, T);
        // One float and one integer type on the left, so that a bare literal needs no suffix to have methods
        // called on the result.
        binary_operators!(@left $trait $method $function: f64, i32);

        impl<T: Operand> ops::$assign<T> for Tensor {
            /// Rebinds this handle. Clones keep the old value.
            #[track_caller]
            fn $assign_method(&mut self, other: T) {
                *self = ops::$trait::$method(&*self, other);
            }
        }
    )*};
    (@left $trait:ident $method:ident $function:ident: $($number:ty),*) => {$(
        binary_operators!(@impl $trait $method $function: [] $number, Tensor);
        binary_operators!(@impl $trait $method $function: [] $number, &Tensor);
    )*};
    (@impl $trait:ident $method:ident $function:ident: [$($generics:tt)*] $left:ty, $right:ty) => {
        impl<$($generics)*> ops::$trait<$right> for $left {
            type Output = Tensor;

            #[track_caller]
            fn $method(self, other: $right) -> Tensor {
                op(stringify!($method), || binary(Binary::$function, self.term(Sealed), other.term(Sealed)))
            }
        }
    };
}

binary_operators! {
    Add add, AddAssign add_assign: Add;
    Sub sub, SubAssign sub_assign: Sub;
    Mul mul, MulAssign mul_assign: Mul;
    Div div, DivAssign div_assign: Div;
    Rem rem, RemAssign rem_assign: Rem;
    BitAnd bitand, BitAndAssign bitand_assign: And;
    BitOr bitor, BitOrAssign bitor_assign: Or;
    BitXor bitxor, BitXorAssign bitxor_assign: Xor;
    Shl shl, ShlAssign shl_assign: Shl;
    Shr shr, ShrAssign shr_assign: Shr;
}

impl ops::Neg for &Tensor {
    type Output = Tensor;

    #[track_caller]
    fn neg(self) -> Tensor {
        op("neg", || unary(Unary::Neg, self))
    }
}

impl ops::Not for &Tensor {
    type Output = Tensor;

    /// Logical on booleans, bitwise on integers.
    #[track_caller]
    fn not(self) -> Tensor {
        op("not", || if self.dtype() == DType::Bool { Ok(self ^ true) } else { unary(Unary::Not, self) })
    }
}

impl ops::Neg for Tensor {
    type Output = Tensor;

    #[track_caller]
    fn neg(self) -> Tensor {
        -&self
    }
}

impl ops::Not for Tensor {
    type Output = Tensor;

    #[track_caller]
    fn not(self) -> Tensor {
        !&self
    }
}
