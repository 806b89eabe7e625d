//! Conversions between `f32` and the half types, on the calling thread. Slices must be equally long.

use half::{bf16, f16};

use crate::simd::{Element, MAX_LANES, Simd, dispatch, enter};

/// Widens exactly.
pub fn f16_to_f32(src: &[f16], dst: &mut [f32]) {
    dispatch!(V => enter!(V, convert::<V, _, _>(src, dst)))
}

/// Rounds to nearest, ties to even.
pub fn f32_to_f16(src: &[f32], dst: &mut [f16]) {
    dispatch!(V => enter!(V, convert::<V, _, _>(src, dst)))
}

/// Widens exactly.
pub fn bf16_to_f32(src: &[bf16], dst: &mut [f32]) {
    dispatch!(V => enter!(V, convert::<V, _, _>(src, dst)))
}

/// Rounds to nearest, ties to even.
pub fn f32_to_bf16(src: &[f32], dst: &mut [bf16]) {
    dispatch!(V => enter!(V, convert::<V, _, _>(src, dst)))
}

#[inline(always)]
fn convert<V: Simd, Src: Element, Dst: Element>(src: &[Src], dst: &mut [Dst]) {
    assert_eq!(src.len(), dst.len(), "the source and the destination differ in length");
    let (mut src, mut dst) = (src.chunks_exact(V::LANES), dst.chunks_exact_mut(V::LANES));
    for (src, dst) in src.by_ref().zip(dst.by_ref()) {
        // SAFETY: each chunk holds one vector.
        unsafe { Dst::store(Src::load::<V>(src.as_ptr()), dst.as_mut_ptr()) }
    }
    let (src, dst) = (src.remainder(), dst.into_remainder());
    if !src.is_empty() {
        let mut padded = [Dst::default(); MAX_LANES];
        // SAFETY: the remainder is shorter than a vector, and `padded` holds a whole one.
        unsafe { Dst::store(Src::load_partial::<V>(src.as_ptr(), src.len()), padded.as_mut_ptr()) }
        dst.copy_from_slice(&padded[..dst.len()]);
    }
}
