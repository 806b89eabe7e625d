//! Writing a language model as a quantized GGUF file.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tallow_core::{CustomOp, DType, Dim, Error, ErrorKind, QTensor, Result, Tensor, Weight};
use tallow_io::{Gguf, ModelSource};

use super::quantization::Storage;
use super::{DecoderOptions, Quantization, StoredDecoder};
use crate::checkpoint::find_gguf;
use crate::{Tokenizer, tokenizer};

/// The version of GGML's block formats.
const QUANTIZATION_VERSION: u32 = 2;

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
    let original = find_gguf(&files)?;
    let stored = StoredDecoder::read(&files, original.as_ref())?;
    // Building reads no values, and finds what is missing or misshapen.
    let config = stored.clone().build(&DecoderOptions::new())?.config;
    let Gguf { mut metadata, tensors, .. } = match original {
        Some(original) => original,
        None => {
            let vocabulary = tokenizer::gguf::write(&Tokenizer::read(&files, None)?, config.vocab_size);
            let mut file = stored.into_gguf()?;
            file.metadata.extend(vocabulary.map_err(|error| error.context(&files))?);
            file
        }
    };
    metadata.insert("general.file_type".into(), quantization.file_type().into());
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
