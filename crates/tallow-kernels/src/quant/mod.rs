//! GGML's block-quantized formats: their layouts, decoders and encoders.

mod bits;
mod codebook;
mod decode;
mod encode;
mod kind;
mod parts;
mod search;

pub use decode::decode;
pub use encode::{can_encode, encode};
pub use kind::QType;
pub(crate) use parts::Parts;

/// What the 16 codes of `IQ4_NL` and `IQ4_XS` stand for, before scaling.
pub const IQ4_LEVELS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

#[track_caller]
fn assert_whole_blocks(kind: QType, bytes: usize, values: usize) {
    let whole =
        values.is_multiple_of(kind.block_len()) && bytes == values / kind.block_len() * kind.block_bytes();
    assert!(whole, "{bytes} bytes and {values} values aren't the same number of {kind} blocks");
}
