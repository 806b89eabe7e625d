//! Reading any array, a block at a time, as one of three compute types, and storing such blocks.
//!
//! Converting blocks in L1 costs little, and means that an op is compiled three times, not once per dtype.

use std::any::TypeId;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use half::{bf16, f16};
use tallow_kernels::convert;

use crate::array::{Array, Layout};
use crate::element::with_element;
use crate::{DType, Element};

/// How many elements are converted at a time.
pub(super) const BLOCK: usize = 512;

/// `f32` for itself and the half types, `f64` for itself, and `i64` for integers and booleans.
pub(super) trait Lane: Number + Element + Default + PartialOrd {
    fn from_number<T: Number>(value: T) -> Self;
    fn to_number<T: Number>(self) -> T;
}

/// Evaluates `$body` with `$L` as the lane type of `$dtype`.
macro_rules! with_lane {
    ($dtype:expr, $L:ident => $body:expr) => {
        match $dtype {
            $crate::DType::F64 => {
                type $L = f64;
                $body
            }
            dtype if dtype.is_float() => {
                type $L = f32;
                $body
            }
            _ => {
                type $L = i64;
                $body
            }
        }
    };
}

pub(super) use with_lane;

/// A stored element, with the same conversions as [`Scalar`](crate::scalar::Scalar) makes.
pub(super) trait Number: Pod + Send + Sync {
    fn to_f32(self) -> f32;
    fn to_f64(self) -> f64;
    fn to_i64(self) -> i64;
    fn from_f32(value: f32) -> Self;
    fn from_f64(value: f64) -> Self;
    fn from_i64(value: i64) -> Self;
}

macro_rules! numbers {
    ($($($type:ty),+: |$x:ident| $widen:expr, |$y:ident| $from_float:expr, |$z:ident| $from_int:expr;)*) => {$($(
        impl Number for $type {
            #[inline]
            fn to_f32(self) -> f32 { let $x = self; $widen as f32 }
            #[inline]
            fn to_f64(self) -> f64 { let $x = self; $widen as f64 }
            #[inline]
            fn to_i64(self) -> i64 { let $x = self; $widen as i64 }
            #[inline]
            fn from_f32($y: f32) -> Self { $from_float }
            #[inline]
            fn from_f64($y: f64) -> Self { $from_float }
            #[inline]
            fn from_i64($z: i64) -> Self { $from_int }
        }
    )+)*};
}

numbers! {
    u8, u16, u32, u64, i8, i16, i32, i64: |x| x, |x| (if x < 0.0 { x as i64 as u64 } else { x as u64 }) as Self, |x| x as Self;
    f32, f64: |x| x, |x| x as Self, |x| x as Self;
    f16, bf16: |x| f32::from(x), |x| Self::from_f32(x as f32), |x| Self::from_f32(x as f32);
}

macro_rules! lanes {
    ($($lane:ty: $to:ident $from:ident),*) => {$(
        impl Lane for $lane {
            #[inline]
            fn from_number<T: Number>(value: T) -> Self {
                value.$to()
            }

            #[inline]
            fn to_number<T: Number>(self) -> T {
                T::$from(self)
            }
        }
    )*};
}

lanes!(f32: to_f32 from_f32, f64: to_f64 from_f64, i64: to_i64 from_i64);

/// An array's elements in the row-major order of some view of it.
pub(super) struct Reader<'a> {
    array: &'a Array,
    layout: Layout,
}

impl<'a> Reader<'a> {
    pub fn new(array: &'a Array, view: &Layout) -> Self {
        Reader { array, layout: view.merged() }
    }

    /// Fills `block` with the elements from `start` on.
    pub fn load<L: Lane>(&self, start: usize, block: &mut [L]) {
        with_element!(self.array.dtype, bool as u8, T => {
            let data = self.array.data::<T>();
            self.layout.for_each_run(start..start + block.len(), |done, run| {
                let block = &mut block[done..][..run.length];
                match run.stride {
                    0 => block.fill(L::from_number(data[run.offset])),
                    1 => widen(&data[run.offset..][..run.length], block),
                    _ => block.iter_mut().zip(run.offsets()).for_each(|(lane, at)| *lane = L::from_number(data[at])),
                }
            });
        });
    }

    /// As many elements from `start` on as `scratch` holds, straight from the buffer when they lie there so.
    #[inline]
    pub fn view<'b, L: Lane>(&'b self, start: usize, scratch: &'b mut [L]) -> &'b [L] {
        if self.array.dtype == L::DTYPE
            && let (Some(&size), Some(1)) = (self.layout.shape.last(), self.layout.strides.last())
            && start % size + scratch.len() <= size
        {
            return &self.array.data()[self.layout.offset_at(start)..][..scratch.len()];
        }
        self.load(start, scratch);
        scratch
    }
}

#[inline]
fn widen<T: Number, L: Lane>(data: &[T], block: &mut [L]) {
    match TypeId::of::<(T, L)>() {
        pair if pair == TypeId::of::<(f16, f32)>() => {
            convert::f16_to_f32(cast_slice(data), cast_slice_mut(block))
        }
        pair if pair == TypeId::of::<(bf16, f32)>() => {
            convert::bf16_to_f32(cast_slice(data), cast_slice_mut(block))
        }
        _ => block.iter_mut().zip(data).for_each(|(lane, &value)| *lane = L::from_number(value)),
    }
}

/// Writes `block` into `out` as elements of `dtype`.
pub(super) fn store<L: Lane>(block: &[L], dtype: DType, out: &mut [u8]) {
    match (L::DTYPE, dtype) {
        (_, DType::Bool) => {
            out.iter_mut().zip(block).for_each(|(out, &lane)| *out = u8::from(lane != L::default()))
        }
        (DType::F32, DType::F16) => convert::f32_to_f16(cast_slice(block), cast_slice_mut(out)),
        (DType::F32, DType::BF16) => convert::f32_to_bf16(cast_slice(block), cast_slice_mut(out)),
        _ => with_element!(dtype, bool as u8, T => {
            cast_slice_mut::<u8, T>(out).iter_mut().zip(block).for_each(|(out, lane)| *out = lane.to_number());
        }),
    }
}
