//! The names and sizes of the block formats.

use std::fmt;

macro_rules! block_types {
    ($($(#[$doc:meta])* $name:ident = $id:literal, $len:literal in $bytes:literal;)*) => {
        /// A block-quantized type of GGML. A row is cut into blocks, each stored as small codes and their scales.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[allow(non_camel_case_types)]
        #[non_exhaustive]
        pub enum QType {
            $($(#[$doc])* $name,)*
        }

        impl QType {
            /// Every type.
            pub const ALL: &[QType] = &[$(QType::$name),*];

            /// GGML's name for it, such as `Q4_K`.
            pub const fn name(self) -> &'static str {
                match self { $(QType::$name => stringify!($name),)* }
            }

            /// The number that stands for it in a GGUF file.
            pub const fn ggml_id(self) -> u32 {
                match self { $(QType::$name => $id,)* }
            }

            /// How many values a block holds.
            pub const fn block_len(self) -> usize {
                match self { $(QType::$name => $len,)* }
            }

            /// How many bytes a block takes.
            pub const fn block_bytes(self) -> usize {
                match self { $(QType::$name => $bytes,)* }
            }
        }
    };
}

block_types! {
    /// 4-bit codes and a scale.
    Q4_0 = 2, 32 in 18;
    /// 4-bit codes, a scale and a minimum.
    Q4_1 = 3, 32 in 20;
    /// 5-bit codes and a scale.
    Q5_0 = 6, 32 in 22;
    /// 5-bit codes, a scale and a minimum.
    Q5_1 = 7, 32 in 24;
    /// 8-bit codes and a scale.
    Q8_0 = 8, 32 in 34;
    /// 2-bit codes, with a scale and a minimum for every 16.
    Q2_K = 10, 256 in 84;
    /// 3-bit codes, with a scale for every 16.
    Q3_K = 11, 256 in 110;
    /// 4-bit codes, with a scale and a minimum for every 32.
    Q4_K = 12, 256 in 144;
    /// 5-bit codes, with a scale and a minimum for every 32.
    Q5_K = 13, 256 in 176;
    /// 6-bit codes, with a scale for every 16.
    Q6_K = 14, 256 in 210;
    /// Points of a codebook, at 2.06 bits a value.
    IQ2_XXS = 16, 256 in 66;
    /// Points of a codebook, at 2.31 bits a value.
    IQ2_XS = 17, 256 in 74;
    /// Points of a codebook, at 3.06 bits a value.
    IQ3_XXS = 18, 256 in 98;
    /// Points of a codebook, at 1.56 bits a value.
    IQ1_S = 19, 256 in 50;
    /// 4-bit codes for unevenly spaced levels, and a scale.
    IQ4_NL = 20, 32 in 18;
    /// Points of a codebook, at 3.44 bits a value.
    IQ3_S = 21, 256 in 110;
    /// Points of a codebook, at 2.56 bits a value.
    IQ2_S = 22, 256 in 82;
    /// The levels of `IQ4_NL`, with a 6-bit scale for every 32.
    IQ4_XS = 23, 256 in 136;
    /// Points of a codebook, at 1.75 bits a value.
    IQ1_M = 29, 256 in 56;
    /// -1, 0 or 1, five to a byte, and a scale.
    TQ1_0 = 34, 256 in 54;
    /// -1, 0 or 1, four to a byte, and a scale.
    TQ2_0 = 35, 256 in 66;
    /// 4-bit floats, and a power of two.
    MXFP4 = 39, 32 in 17;
    /// 4-bit floats, with an 8-bit float for every 16.
    NVFP4 = 40, 64 in 36;
}

impl QType {
    /// The type of that name, in any case.
    pub fn from_name(name: &str) -> Option<QType> {
        Self::ALL.iter().copied().find(|kind| kind.name().eq_ignore_ascii_case(name))
    }

    /// The type that `id` stands for in a GGUF file.
    pub fn from_ggml_id(id: u32) -> Option<QType> {
        Self::ALL.iter().copied().find(|kind| kind.ggml_id() == id)
    }
}

impl fmt::Display for QType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
