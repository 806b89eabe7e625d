//! Registers of 32-bit lanes that each hold four bytes, for integer dot products.

#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
#[cfg(target_arch = "x86_64")]
mod x86;

#[cfg(target_arch = "aarch64")]
pub(crate) use neon::NeonIntegers;
pub(crate) use portable::PortableIntegers;
#[cfg(target_arch = "x86_64")]
pub(crate) use x86::{Avx2Integers, Avx512Integers};

use super::Simd;
use super::features::Target;

/// As many lanes as [`Floats`](Integers::Floats) has. Pointers must be valid for that many elements.
///
/// The methods are safe because only [`dispatch_integers`] names an instance, after checking the processor.
pub(crate) trait Integers: Target + Copy + 'static {
    type Floats: Simd;

    /// How many rows of two vectors a product can keep in registers. It is even.
    const TILE_ROWS: usize;
    /// Whether weights that use all eight bits are held as signed. Narrower ones never are.
    const HAS_SIGNED_WEIGHTS: bool;

    fn splat(lane: u32) -> Self;
    unsafe fn load(from: *const u32) -> Self;
    /// Loads one signed byte into each lane.
    unsafe fn load_bytes(from: *const i8) -> Self;
    unsafe fn store(self, to: *mut u32);

    fn and(self, other: Self) -> Self;
    fn or(self, other: Self) -> Self;
    /// Shifts each byte to the left, or to the right if `bits` is negative. The bits that come in are arbitrary.
    fn shift(self, bits: i32) -> Self;
    /// Replaces each byte, which is below 16, with its entry of `table`.
    fn look_up(self, table: [u8; 16]) -> Self;
    fn to_floats(self) -> Self::Floats;

    /// Adds to each lane the dot product of its four `weights`, which have `bits` bits, and the four signed bytes
    /// of `inputs[word]`, which are above -128. The sum is in a form that only [`finish`](Integers::finish) reads.
    ///
    /// The words come four at a time for instructions that multiply by one lane of a register.
    fn dot(self, weights: Self, inputs: &[u32; 4], word: usize, bits: usize) -> Self;

    /// How many dot products one sum can take.
    #[inline(always)]
    fn dots_in_a_sum(_bits: usize) -> usize {
        usize::MAX
    }

    /// A sum that will be added to `self`.
    #[inline(always)]
    fn start(self, _bits: usize) -> Self {
        self
    }

    /// `self` plus a sum that was [started](Integers::start) from it.
    #[inline(always)]
    fn finish(self, sum: Self, _bits: usize) -> Self {
        sum
    }
}

/// Evaluates an expression with `$integers` naming the best instance within the current instruction set.
macro_rules! dispatch_integers {
    ($integers:ident => $kernel:expr) => {
        match $crate::simd::Isa::current() {
            $crate::simd::Isa::Portable => {
                type $integers = $crate::simd::integers::PortableIntegers;
                $kernel
            }
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Isa::Avx512 if is_x86_feature_detected!("avx512vnni") => {
                type $integers = $crate::simd::integers::Avx512Integers;
                $kernel
            }
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Isa::Avx2 | $crate::simd::Isa::Avx512 => {
                type $integers = $crate::simd::integers::Avx2Integers<false>;
                $kernel
            }
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Isa::AvxVnni => {
                type $integers = $crate::simd::integers::Avx2Integers<true>;
                $kernel
            }
            #[cfg(target_arch = "aarch64")]
            $crate::simd::Isa::Neon => {
                type $integers = $crate::simd::integers::NeonIntegers<false>;
                $kernel
            }
            #[cfg(target_arch = "aarch64")]
            $crate::simd::Isa::DotProduct => {
                type $integers = $crate::simd::integers::NeonIntegers<true>;
                $kernel
            }
        }
    };
}
pub(crate) use dispatch_integers;
