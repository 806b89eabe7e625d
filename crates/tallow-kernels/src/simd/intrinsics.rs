//! Macros for vector types that wrap registers.

/// Defines methods by an expression over their arguments' registers.
macro_rules! methods {
    ($($method:ident($first:ident $(, $rest:ident)*) => $value:expr;)*) => {$(
        #[inline(always)]
        fn $method(self, $($rest: Self),*) -> Self {
            let ($first, $($rest),*) = (self.0, $($rest.0),*);
            // SAFETY: a vector type is only used on a processor that has its instruction set.
            Self(unsafe { $value })
        }
    )*};
}

/// Implements arithmetic operators by their intrinsics.
macro_rules! operators {
    ($vector:ty: $($operator:ident $method:ident $intrinsic:ident),*) => {$(
        impl std::ops::$operator for $vector {
            type Output = Self;
            methods!($method(a, b) => $intrinsic(a, b););
        }
    )*};
}

pub(super) use {methods, operators};
