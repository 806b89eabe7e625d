//! The types whose values are a code times a scale, plus a shift, all read into one form.

use half::f16;

use super::bits::{five_bit_codes, join, planes, scales_and_minima};
use super::{IQ4_LEVELS, QType};
use crate::simd::Vector;

/// One block. A run of its values is `scale * a * (code - zero) + shift * b`, with the run's multipliers
/// `a` and `b`. Only types with no shift have a zero, which is half of their codes' range. The IQ4 types have a
/// level for each code instead.
pub(crate) struct Parts {
    pub codes: [u8; 256],
    pub scale: f16,
    pub shift: f16,
    pub scale_multipliers: [i8; 16],
    pub shift_multipliers: [u8; 16],
}

impl Parts {
    /// What a type doesn't store keeps these values.
    pub const NEUTRAL: Parts = Parts {
        codes: [0; 256],
        scale: f16::ONE,
        shift: f16::ZERO,
        scale_multipliers: [1; 16],
        shift_multipliers: [1; 16],
    };

    /// `kind` should be a constant, which leaves one arm.
    #[inline(always)]
    pub fn read(&mut self, kind: QType, block: &[u8]) {
        let half = |at: usize| f16::from_le_bytes([block[at], block[at + 1]]);
        let centred = |multiplier: u8| multiplier.cast_signed() - 32;
        match kind {
            QType::Q4_0 | QType::IQ4_NL => self.set(half(0), planes::<4, 16, 32>(&block[2..])),
            QType::Q5_0 => self.set(half(0), five_bit_codes(&block[2..])),
            QType::Q8_0 => self.set::<32>(half(0), std::array::from_fn(|index| block[2 + index] ^ 0x80)),
            QType::Q4_1 | QType::Q5_1 => {
                let codes = &block[4..];
                self.set(
                    half(0),
                    if kind == QType::Q4_1 { planes::<4, 16, 32>(codes) } else { five_bit_codes(codes) },
                );
                self.shift = half(2);
            }
            QType::Q2_K => {
                self.set(half(80), planes::<2, 32, 256>(&block[16..]));
                self.shift = -half(82);
                self.scale_multipliers = std::array::from_fn(|run| (block[run] & 15).cast_signed());
                self.shift_multipliers = std::array::from_fn(|run| block[run] >> 4);
            }
            QType::Q3_K => {
                self.set(half(108), join(planes::<2, 32, 256>(&block[32..]), planes::<1, 32, 256>(block), 2));
                let multipliers =
                    join(planes::<4, 8, 16>(&block[96..]), planes::<2, 4, 16>(&block[104..]), 4);
                self.scale_multipliers = multipliers.map(centred);
            }
            QType::Q4_K | QType::Q5_K => {
                let low = planes::<4, 32, 256>(&block[block.len() - 128..]);
                self.set(
                    half(0),
                    if kind == QType::Q4_K { low } else { join(low, planes::<1, 32, 256>(&block[16..]), 4) },
                );
                let [scales, minima] = scales_and_minima(&block[4..]);
                self.shift = -half(2);
                self.scale_multipliers[..8].copy_from_slice(&scales.map(u8::cast_signed));
                self.shift_multipliers[..8].copy_from_slice(&minima);
            }
            QType::Q6_K => {
                self.set(
                    half(208),
                    join(planes::<4, 64, 256>(block), planes::<2, 32, 256>(&block[128..]), 4),
                );
                self.scale_multipliers = std::array::from_fn(|run| block[192 + run].cast_signed());
            }
            QType::IQ4_XS => {
                self.set(half(0), planes::<4, 16, 256>(&block[8..]));
                let multipliers = join(planes::<4, 1, 8>(&block[4..]), planes::<2, 1, 8>(&block[2..]), 4);
                self.scale_multipliers[..8].copy_from_slice(&multipliers.map(centred));
            }
            _ => unreachable!("{kind} has another form"),
        }
    }

    /// Writes the values of the block that was read. The order of each product is GGML's.
    #[inline(always)]
    pub(super) fn decode<V: Vector>(&self, kind: QType, out: &mut [f32]) {
        use QType::*;
        let run = if let Q2_K | Q3_K | Q6_K = kind { 16 } else { 32 };
        let zero = match kind {
            Q3_K => 4,
            Q4_0 => 8,
            Q5_0 => 16,
            Q6_K => 32,
            Q8_0 => 128,
            _ => 0,
        };
        for (out, &code) in out.iter_mut().zip(&self.codes) {
            let level = if let IQ4_NL | IQ4_XS = kind {
                IQ4_LEVELS[usize::from(code & 15)]
            } else {
                code.wrapping_sub(zero).cast_signed()
            };
            *out = level.into();
        }
        // Left to itself, the compiler gives each run a lane and scatters the results, which is far slower.
        let (scale, shift) = (self.scale.to_f32(), self.shift.to_f32());
        for (index, out) in out.chunks_exact_mut(V::LANES).enumerate() {
            let run = index * V::LANES / run;
            let mut values = V::splat(scale * f32::from(self.scale_multipliers[run])) * V::read(out);
            if let Q4_1 | Q5_1 | Q2_K | Q4_K | Q5_K = kind {
                values = values + V::splat(shift * f32::from(self.shift_multipliers[run]));
            }
            values.write(out);
        }
    }

    #[inline(always)]
    fn set<const LEN: usize>(&mut self, scale: f16, codes: [u8; LEN]) {
        self.scale = scale;
        self.codes[..LEN].copy_from_slice(&codes);
    }
}
