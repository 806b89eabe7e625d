//! The one form that all packed types take, and where its parts lie in a panel.
//!
//! A weight is `scale * (code - offset) + shift`. A panel holds two registers' worth of a matrix's rows side
//! by side, so that each lane sums one output and nothing is added across lanes. For each block it has a
//! header of half floats, then for each group of 32 weights its small multipliers, if any, and its codes.

use crate::quant::QType;

/// The weights that share one scale of the inputs.
pub(super) const GROUP: usize = 32;
/// A lane holds four codes, so this many dot products make a group.
pub(super) const STEPS: usize = GROUP / 4;

#[derive(Clone, Copy)]
pub(super) struct Format {
    /// The bits of a stored code.
    pub bits: usize,
    /// Whether the codes are indices of the IQ4 levels.
    pub has_levels: bool,
    pub has_shift: bool,
    /// Groups in a block.
    pub groups: usize,
    /// Runs of weights in a group that have multipliers of their own.
    pub spans: usize,
    /// The bytes of a span's multipliers of the header's scale and shift. One byte may hold both.
    pub multiplier_bytes: usize,
}

/// A format as a type, so that kernels are compiled for it.
pub(super) trait Fixed: 'static {
    const KIND: QType;
    const FORMAT: Format;
    /// A format with the same arithmetic once it is unpacked, whose kernels this one shares.
    type Like: Fixed;
}

macro_rules! formats {
    ($($kind:ident like $like:ident: $bits:literal, $levels:literal, $shift:literal, $groups:literal, $spans:literal, $bytes:literal;)*) => {
        $(
            #[allow(non_camel_case_types)]
            pub(super) struct $kind;

            impl Fixed for $kind {
                const KIND: QType = QType::$kind;
                const FORMAT: Format = Format {
                    bits: $bits,
                    has_levels: $levels,
                    has_shift: $shift,
                    groups: $groups,
                    spans: $spans,
                    multiplier_bytes: $bytes,
                };
                type Like = $like;
            }
        )*

        impl Format {
            pub fn of(kind: QType) -> Option<Format> {
                match kind {
                    $(QType::$kind => Some($kind::FORMAT),)*
                    _ => None,
                }
            }
        }

        /// Evaluates an expression with `$format` as the [`Fixed`] form of a type that has one.
        macro_rules! with_format {
            ($given:expr, $format:ident => $body:expr) => {
                match $given {
                    $($crate::quant::QType::$kind => {
                        type $format = $crate::qgemm::format::$kind;
                        $body
                    })*
                    other => panic!("{other} has no packed form"),
                }
            };
        }
        pub(super) use with_format;
    };
}

formats! {
    //                bits, levels, shift, groups, spans, multiplier bytes
    Q4_0 like Q4_0:   4,    false,  false, 1,      1,     0;
    Q4_1 like Q4_1:   4,    false,  true,  1,      1,     0;
    Q5_0 like Q5_0:   5,    false,  false, 1,      1,     0;
    Q5_1 like Q5_1:   5,    false,  true,  1,      1,     0;
    Q8_0 like Q8_0:   8,    false,  false, 1,      1,     0;
    Q2_K like Q2_K:   2,    false,  true,  8,      2,     1;
    Q3_K like Q3_K:   3,    false,  false, 8,      2,     1;
    Q4_K like Q4_1:   4,    false,  true,  8,      1,     2;
    Q5_K like Q5_1:   5,    false,  true,  8,      1,     2;
    Q6_K like Q6_K:   6,    false,  false, 8,      2,     1;
    IQ4_NL like Q8_0: 4,    true,   false, 1,      1,     0;
    IQ4_XS like Q8_0: 4,    true,   false, 8,      1,     1;
}

/// Some of a code's bits, in one of a group's words.
#[derive(Clone, Copy)]
pub(super) struct Field {
    pub word: usize,
    /// The bits in each byte of a word of codes.
    pub mask: u32,
    /// How far left they move on their way into the stored word.
    pub shift: i32,
}

/// Sizes are in bytes for each row of the panel.
impl Format {
    /// The bits of what is multiplied.
    pub const fn weight_bits(self) -> usize {
        if self.has_levels { 8 } else { self.bits }
    }

    /// What the unsigned codes exceed the weights by.
    pub const fn offset(self, has_signed_weights: bool) -> u8 {
        match self.weight_bits() {
            _ if self.has_shift => 0,
            8 if has_signed_weights => 0,
            bits => 1 << (bits - 1),
        }
    }

    pub const fn header_bytes(self) -> usize {
        if self.has_shift { 4 } else { 2 }
    }

    pub const fn multipliers_bytes(self) -> usize {
        self.spans * self.multiplier_bytes
    }

    pub const fn group_bytes(self) -> usize {
        self.multipliers_bytes() + 4 * self.bits
    }

    pub const fn block_bytes(self) -> usize {
        self.header_bytes() + self.groups * self.group_bytes()
    }

    /// Where the header of a group's block starts.
    #[inline(always)]
    pub const fn header_at(self, group: usize) -> usize {
        group / self.groups * self.block_bytes()
    }

    #[inline(always)]
    pub const fn group_at(self, group: usize) -> usize {
        self.header_at(group) + self.header_bytes() + group % self.groups * self.group_bytes()
    }

    /// Where the low bits of a step's four codes are stored, and the high ones if `bits` isn't a power of two.
    #[inline(always)]
    pub const fn fields(self, step: usize) -> (Field, Option<Field>) {
        const fn field(step: usize, bits: usize, below: usize) -> Field {
            let steps_in_a_word = 8 / bits;
            Field {
                word: below + step / steps_in_a_word,
                mask: (((1 << bits) - 1) << below) * 0x0101_0101,
                shift: (step % steps_in_a_word * bits) as i32 - below as i32,
            }
        }
        let low = 1 << self.bits.ilog2();
        (field(step, low, 0), if low < self.bits { Some(field(step, self.bits - low, low)) } else { None })
    }
}
