//! How blocks store their small numbers.
//!
//! Nearly all are in *planes*: a run of `STRIDE` bytes holds `STRIDE` consecutive numbers in its lowest
//! `BITS` bits, the next `STRIDE` numbers in the bits above, and so on up to the top of the bytes.

use half::f16;

/// The half-precision number at the start of `bytes`.
#[inline(always)]
pub(super) fn half(bytes: &[u8]) -> f32 {
    f16::from_le_bytes([bytes[0], bytes[1]]).to_f32()
}

/// The `N` numbers in the planes at the start of `bytes`.
#[inline(always)]
pub(super) fn planes<const BITS: usize, const STRIDE: usize, const N: usize>(bytes: &[u8]) -> [u8; N] {
    let mut numbers = [0; N];
    let runs = bytes[..N * BITS / 8].as_chunks::<STRIDE>().0;
    for (index, plane) in numbers.as_chunks_mut::<STRIDE>().0.iter_mut().enumerate() {
        let (run, shift) = (runs[index * BITS / 8], index * BITS % 8);
        for (number, byte) in plane.iter_mut().zip(run) {
            *number = (byte >> shift) & ((1 << BITS) - 1);
        }
    }
    numbers
}

/// Adds `BITS` bits of each number, from bit `from` up, to the zeroed planes at the start of `bytes`.
#[inline(always)]
pub(super) fn put_planes<const BITS: usize, const STRIDE: usize>(
    numbers: &[u8],
    from: u32,
    bytes: &mut [u8],
) {
    let runs = bytes.as_chunks_mut::<STRIDE>().0;
    for (index, &plane) in numbers.as_chunks::<STRIDE>().0.iter().enumerate() {
        for (byte, number) in runs[index * BITS / 8].iter_mut().zip(plane) {
            *byte |= ((number >> from) & ((1 << BITS) - 1)) << (index * BITS % 8);
        }
    }
}

/// Numbers whose `high` parts stand above `shift` bits of `low` parts.
#[inline(always)]
pub(super) fn join<const N: usize>(mut low: [u8; N], high: [u8; N], shift: u32) -> [u8; N] {
    for (low, high) in low.iter_mut().zip(high) {
        *low |= high << shift;
    }
    low
}

/// 32 fifth bits, then the nibbles below them.
#[inline(always)]
pub(super) fn five_bit_codes(bytes: &[u8]) -> [u8; 32] {
    let fifth_bits = u32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]);
    let mut codes = planes::<4, 16, 32>(&bytes[4..]);
    for (index, code) in codes.iter_mut().enumerate() {
        *code |= if fifth_bits & (1 << index) == 0 { 0 } else { 16 };
    }
    codes
}

/// The eight 6-bit scales and minima in the 12 bytes that `Q4_K` and `Q5_K` give them.
///
/// The first four of each have a byte to themselves. The others have a nibble, and those bytes' spare bits.
#[inline(always)]
pub(super) fn scales_and_minima(bytes: &[u8]) -> [[u8; 8]; 2] {
    let mut numbers = [[0; 8]; 2];
    for (row, numbers) in numbers.iter_mut().enumerate() {
        for index in 0..4 {
            let (own, shared) = (bytes[4 * row + index], bytes[8 + index]);
            numbers[index] = own & 63;
            numbers[4 + index] = (own >> 6 << 4) | ((shared >> (4 * row)) & 15);
        }
    }
    numbers
}

/// The inverse of [`scales_and_minima`], into zeroed bytes.
#[inline(always)]
pub(super) fn put_scales_and_minima(numbers: [&[u8]; 2], bytes: &mut [u8]) {
    for (row, numbers) in numbers.into_iter().enumerate() {
        for index in 0..4 {
            bytes[4 * row + index] = numbers[index] | (numbers[4 + index] >> 4 << 6);
            bytes[8 + index] |= (numbers[4 + index] & 15) << (4 * row);
        }
    }
}
