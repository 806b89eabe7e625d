//! Writing a language model as a quantized GGUF file.

use std::fmt;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tallow_core::{CustomOp, DType, Dim, Error, ErrorKind, QTensor, QType, Result, Tensor, Weight};
use tallow_io::{Gguf, ModelSource};

use super::{DecoderConfig, DecoderOptions, StoredDecoder, gguf};
use crate::{Tokenizer, tokenizer};

/// The version of GGML's block formats.
const QUANTIZATION_VERSION: u32 = 2;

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
enum Storage {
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

    fn storage(self, config: &DecoderConfig, name: &str, shape: &[usize]) -> Storage {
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
            Error::new(ErrorKind::InvalidInput, format!("{name:?} isn't one of {}", known.join(", ")))
        })
    }
}

/// Writes a language model with its tokenizer and chat template as one GGUF file, which llama.cpp runs too.
///
/// One tensor is in memory at a time. Before each, `on_progress` hears how many of the model's values have been
/// read, and how many there are. The file appears whole or not at all.
///
/// ```no_run
/// # use tallow_models::*;
/// quantize("HuggingFaceTB/SmolLM2-135M-Instruct", "smollm2.gguf", Quantization::Q8_0, |_, _| ())?;
/// # Ok::<(), tallow_core::Error>(())
/// ```
pub fn quantize(
    source: impl Into<ModelSource>,
    output: impl AsRef<Path>,
    quantization: Quantization,
    on_progress: impl Fn(u64, u64) + Send + Sync + 'static,
) -> Result<()> {
    let files = source.into().open()?;
    let original = gguf::find(&files)?;
    let stored = StoredDecoder::read_from(&files, original.as_ref())?;
    // Building reads no values, and finds what is missing or misshapen.
    let config = stored.clone().build(&DecoderOptions::new())?.config;
    let Gguf { mut metadata, tensors, .. } = match original {
        Some(original) => original,
        None => {
            let vocabulary = tokenizer::gguf::write(&Tokenizer::read(&files)?, config.vocab_size);
            let mut file = stored.into_gguf()?;
            file.metadata.extend(vocabulary.map_err(|error| error.context(&files))?);
            file
        }
    };
    metadata.insert("general.file_type".into(), quantization.details().1.into());
    metadata.insert("general.quantization_version".into(), QUANTIZATION_VERSION.into());

    let total =
        tensors.values().map(|weight| weight.shape().map(|shape| count(&shape))).sum::<Result<_>>()?;
    let progress = Arc::new(Progress { done: AtomicU64::new(0), total, listener: Box::new(on_progress) });
    let converted = |(name, weight): (String, Weight)| {
        let checked =
            |values: Tensor| Ok::<_, Error>(Inspection(progress.clone()).apply(&[&values])?.remove(0));
        let weight = match quantization.storage(&config, &name, &weight.shape()?) {
            Storage::Float(dtype) => checked(weight.to_tensor().cast(dtype))?.into(),
            Storage::Blocks(qtype) => QTensor::quantize(&checked(weight.to_tensor())?, qtype)?.into(),
        };
        Ok((name, weight))
    };
    Gguf::new(metadata, tensors.into_iter().map(converted).collect::<Result<_>>()?).save(output)
}

fn count(shape: &[usize]) -> u64 {
    shape.iter().product::<usize>() as u64
}

struct Progress {
    done: AtomicU64,
    total: u64,
    listener: Box<dyn Fn(u64, u64) + Send + Sync>,
}

/// Passes a tensor on at the moment when the file needs it, which is the time to check it and count it.
struct Inspection(Arc<Progress>);

impl CustomOp for Inspection {
    fn name(&self) -> &'static str {
        "quantize"
    }

    fn output_types(&self, inputs: &[(Vec<Dim>, DType)]) -> Result<Vec<(Vec<Dim>, DType)>> {
        Ok(inputs.to_vec())
    }

    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let (values, Progress { done, total, listener }) = (&inputs[0], &*self.0);
        if !(values.min(..).isfinite() & values.max(..).isfinite()).item::<bool>()? {
            let cause = format!("the model has values that are NaN, or too large for {}", values.dtype());
            return Err(Error::new(ErrorKind::Format, cause));
        }
        let count = count(&values.shape()?);
        listener(done.fetch_add(count, Ordering::Relaxed) + count, *total);
        Ok(inputs.to_vec())
    }
}
