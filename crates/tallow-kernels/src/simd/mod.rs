//! The vector traits that kernels are written over, and the run-time choice among their instances.
//!
//! A generic function gets an instruction set's features only by being inlined into [`enter`].
//! So functions and closures that handle vectors are `#[inline(always)]`, and code that runs on the
//! pool enters again. A function passed by name is called through a shim that is not: wrap it in
//! [`inlined`].

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod element;
pub(crate) mod features;
pub(crate) mod integers;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod intrinsics;
mod isa;
#[cfg(target_arch = "aarch64")]
mod neon;
mod pair;
mod portable;

use std::ops::{Add, Div, Mul, Sub};

#[cfg(target_arch = "x86_64")]
pub(crate) use avx2::Avx2;
#[cfg(target_arch = "x86_64")]
pub(crate) use avx512::Avx512;
pub(crate) use element::Element;
pub(crate) use features::enter;
use half::{bf16, f16};
pub(crate) use isa::{Isa, dispatch};
#[cfg(target_arch = "aarch64")]
pub(crate) use neon::Neon;
pub(crate) use pair::Pair;
pub(crate) use portable::Portable;

/// The most lanes that a register of any instruction set has.
pub(crate) const MAX_LANES: usize = 16;

/// The most lanes that a kernel handles as one value.
pub(crate) const MAX_WIDTH: usize = 4 * MAX_LANES;

/// Some `f32` lanes, operated on together and laid out as an array of them is.
///
/// Loads and stores need no alignment. They are unsafe because the pointer must be valid for `LANES`
/// elements, or for `count` in the partial ones.
pub(crate) trait Vector:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    const LANES: usize;
    /// Whether `mul_add` is one instruction that rounds once.
    const FUSED: bool;

    fn splat(value: f32) -> Self;
    unsafe fn load(from: *const f32) -> Self;
    /// Loads `count <= LANES` lanes and zeroes the rest.
    unsafe fn load_partial(from: *const f32, count: usize) -> Self;
    unsafe fn load_f16(from: *const f16) -> Self;
    unsafe fn load_bf16(from: *const bf16) -> Self;
    unsafe fn store(self, to: *mut f32);
    unsafe fn store_partial(self, to: *mut f32, count: usize);
    /// Rounds to nearest, ties to even.
    unsafe fn store_f16(self, to: *mut f16);
    /// Rounds to nearest, ties to even.
    unsafe fn store_bf16(self, to: *mut bf16);

    /// `self * factor + addend`.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    fn sqrt(self) -> Self;
    /// `self` where it is greater, and otherwise `other`: so `other` if either is NaN.
    fn greater_or(self, other: Self) -> Self;
    /// `self` where it is less, and otherwise `other`: so `other` if either is NaN.
    fn less_or(self, other: Self) -> Self;
    fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self;
    fn if_equal(self, other: Self, then: Self, otherwise: Self) -> Self;
    fn and(self, other: Self) -> Self;
    fn xor(self, other: Self) -> Self;
    /// Shifts the lowest bits into the exponent field.
    fn shift_to_exponent(self) -> Self;
    /// The exponent field of a positive number, still biased by 127.
    fn exponent_field(self) -> Self;
    /// Combines the lanes in a fixed order, with an operation that works lane by lane.
    fn reduce(self, combine: impl Fn(Self, Self) -> Self) -> f32;

    #[inline(always)]
    fn zero() -> Self {
        Self::splat(0.0)
    }

    /// [`splat`](Vector::splat) for a value that is loaded only to be multiplied.
    #[inline(always)]
    fn splat_factor(value: f32) -> Self {
        Self::splat(value)
    }

    /// Itself, computed after every value that was given to this before.
    ///
    /// To save registers, the compiler would take a [`Pair`]'s halves through a long formula one after the other,
    /// and each step would wait for the one before.
    #[inline(always)]
    fn in_order(self) -> Self {
        self
    }

    #[inline(always)]
    fn splat_bits(bits: u32) -> Self {
        Self::splat(f32::from_bits(bits))
    }

    /// 0, 1, 2 and so on.
    #[inline(always)]
    fn lane_indices() -> Self {
        const INDICES: [f32; MAX_WIDTH] = {
            let (mut indices, mut lane) = ([0.0; MAX_WIDTH], 0);
            while lane < MAX_WIDTH {
                indices[lane] = lane as f32;
                lane += 1;
            }
            indices
        };
        Self::read(&INDICES)
    }

    /// Loads the first `LANES` values.
    #[inline(always)]
    fn read(from: &[f32]) -> Self {
        // SAFETY: slicing checks the length.
        unsafe { Self::load(from[..Self::LANES].as_ptr()) }
    }

    /// Loads at most `LANES` values and zeroes the other lanes.
    #[inline(always)]
    fn read_partial(from: &[f32]) -> Self {
        // SAFETY: the count is within both the slice and the vector.
        unsafe { Self::load_partial(from.as_ptr(), from.len().min(Self::LANES)) }
    }

    /// Overwrites the first `LANES` values.
    #[inline(always)]
    fn write(self, to: &mut [f32]) {
        // SAFETY: slicing checks the length.
        unsafe { self.store(to[..Self::LANES].as_mut_ptr()) }
    }

    /// Overwrites at most `LANES` values.
    #[inline(always)]
    fn write_partial(self, to: &mut [f32]) {
        // SAFETY: the count is within both the slice and the vector.
        unsafe { self.store_partial(to.as_mut_ptr(), to.len().min(Self::LANES)) }
    }

    #[inline(always)]
    fn as_floats(vectors: &mut [Self]) -> &mut [f32] {
        // SAFETY: a vector is laid out as its lanes.
        unsafe { std::slice::from_raw_parts_mut(vectors.as_mut_ptr().cast(), vectors.len() * Self::LANES) }
    }

    #[inline(always)]
    fn abs(self) -> Self {
        self.and(Self::splat_bits(0x7fff_ffff))
    }

    #[inline(always)]
    fn negated(self) -> Self {
        self.xor(Self::splat(-0.0))
    }

    /// Flips the sign where `other` has its sign bit set.
    #[inline(always)]
    fn times_sign_of(self, other: Self) -> Self {
        self.xor(other.and(Self::splat(-0.0)))
    }

    /// The greater one, or NaN if either is.
    #[inline(always)]
    fn maximum(self, other: Self) -> Self {
        self.if_equal(self, self.greater_or(other), self)
    }

    /// The lesser one, or NaN if either is.
    #[inline(always)]
    fn minimum(self, other: Self) -> Self {
        self.if_equal(self, self.less_or(other), self)
    }
}

/// An instruction set, named by the type of its vector.
///
/// The methods are safe because only [`dispatch`] names an instance, after checking the processor.
pub(crate) trait Simd: Vector + features::Target + 'static {
    /// How many rows of two vectors a matrix product can keep in registers.
    const TILE_ROWS: usize;

    /// Transposes the square formed by the first `LANES` rows.
    fn transpose(rows: &mut [Self; MAX_LANES]);

    /// The sum of each of the first `LANES` rows, in the lane with that row's number.
    #[inline(always)]
    fn row_sums(mut rows: [Self; MAX_LANES]) -> Self {
        Self::transpose(&mut rows);
        for row in 2..Self::LANES {
            rows[row % 2] = rows[row % 2] + rows[row];
        }
        rows[0] + rows[1]
    }
}

/// Asks for a cache line ahead of its use. Any address will do.
#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults, and changes nothing that the program can see.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = address;
}

/// Like [`prefetch`], but into the first-level cache, for a line that is about to be read.
#[inline(always)]
pub(crate) fn prefetch_near<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: as in `prefetch`.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    prefetch(address);
}

/// A closure that is always inlined, as those that handle vectors must be.
macro_rules! inlined {
    ($($closure:tt)*) => {
        std::convert::identity(#[inline(always)] $($closure)*)
    };
}
pub(crate) use inlined;
