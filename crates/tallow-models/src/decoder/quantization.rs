//! llama.cpp's mixes of quantized types: which tensor is stored as what.

use std::fmt;
use std::str::FromStr;

use tallow_core::{DType, Error, QType, Result};

use super::DecoderConfig;
use crate::errors::invalid;

/// A type for each matrix of a model, as llama.cpp chooses them under the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(non_camel_case_types)]
#[non_exhaustive]
pub enum Quantization {
    /// 8.5 bits a value, and answers that can hardly be told from the original's.
    Q8_0,
    /// 4.5 bits a value, and `Q6_K` for the output layer.
    Q4_0,
    /// `Q4_K`, and `Q6_K` for the matrices that matter most.
    Q4_K_M,
    /// `Q5_K`, and `Q6_K` for the matrices that matter most.
    Q5_K_M,
    /// 6.6 bits a value.
    Q6_K,
    /// No quantization: half-precision floats.
    F16,
    /// No quantization: the type that most models are published in.
    BF16,
}

/// What a tensor is stored as.
#[derive(Clone, Copy)]
pub(super) enum Storage {
    Float(DType),
    Blocks(QType),
}

impl Quantization {
    /// Every choice.
    pub const ALL: &[Self] =
        &[Self::Q8_0, Self::Q4_0, Self::Q4_K_M, Self::Q5_K_M, Self::Q6_K, Self::F16, Self::BF16];

    /// Its name in lower case, such as `q4_k_m`.
    pub fn name(self) -> &'static str {
        self.details().0
    }

    pub(super) fn file_type(self) -> u32 {
        self.details().1
    }

    /// The name, the number in `general.file_type`, and what most matrices are stored as.
    fn details(self) -> (&'static str, u32, Storage) {
        match self {
            Self::Q8_0 => ("q8_0", 7, Storage::Blocks(QType::Q8_0)),
            Self::Q4_0 => ("q4_0", 2, Storage::Blocks(QType::Q4_0)),
            Self::Q4_K_M => ("q4_k_m", 15, Storage::Blocks(QType::Q4_K)),
            Self::Q5_K_M => ("q5_k_m", 17, Storage::Blocks(QType::Q5_K)),
            Self::Q6_K => ("q6_k", 18, Storage::Blocks(QType::Q6_K)),
            Self::F16 => ("f16", 1, Storage::Float(DType::F16)),
            Self::BF16 => ("bf16", 32, Storage::Float(DType::BF16)),
        }
    }

    pub(super) fn storage(self, config: &DecoderConfig, name: &str, shape: &[usize]) -> Storage {
        let (width, usual) = match (shape, self.details().2) {
            ([_, _], _) if name == "position_embd.weight" => return Storage::Float(DType::F32),
            (&[_, width], Storage::Blocks(usual)) => (width, usual),
            ([_, _], float) => return float,
            _ => return Storage::Float(DType::F32),
        };
        let wanted = self.better_type(config, name, usual).unwrap_or(usual);
        let in_short_blocks = match wanted {
            QType::Q4_K => QType::Q5_0,
            QType::Q5_K => QType::Q5_1,
            QType::Q6_K => QType::Q8_0,
            short => short,
        };
        let fitting =
            [wanted, in_short_blocks].into_iter().find(|qtype| width.is_multiple_of(qtype.block_len()));
        fitting.map_or(Storage::Float(DType::F16), Storage::Blocks)
    }

    /// The type of a matrix whose errors cost more than others'.
    fn better_type(self, config: &DecoderConfig, name: &str, usual: QType) -> Option<QType> {
        if name == if config.is_tied { "token_embd.weight" } else { "output.weight" } {
            return (usual != QType::Q8_0).then_some(QType::Q6_K);
        }
        let (layer, part) = name.strip_prefix("blk.")?.split_once('.')?;
        let (layer, layers) = (layer.parse::<usize>().ok()?, config.layers);
        // The first and the last eighth of the layers, and every third one between them.
        let is_favoured = layer < layers / 8 || layer >= 7 * layers / 8 || (layer - layers / 8) % 3 == 2;
        match (self, part) {
            (Self::Q4_K_M | Self::Q5_K_M, "attn_v.weight" | "attn_qkv.weight" | "ffn_down.weight")
                if is_favoured =>
            {
                Some(QType::Q6_K)
            }
            // In models of 70B parameters, eight heads share these values, so they are cheap to keep better.
            (Self::Q4_K_M, "attn_v.weight") if layers == 80 && config.heads > config.kv_heads => {
                Some(QType::Q5_K)
            }
            _ => None,
        }
    }
}

impl fmt::Display for Quantization {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Takes a [`name`](Quantization::name) in any case.
impl FromStr for Quantization {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.iter().copied().find(|choice| choice.name().eq_ignore_ascii_case(name)).ok_or_else(|| {
            let known: Vec<_> = Self::ALL.iter().map(|choice| choice.name()).collect();
            invalid(format!("{name:?} isn't one of {}", known.join(", ")))
        })
    }
}
