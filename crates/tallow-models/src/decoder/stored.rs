//! A decoder as its files hold it.

use std::collections::{BTreeMap, BTreeSet};

use tallow_core::{DType, Device, Error, ErrorKind, Result, Tree, Weight};
use tallow_io::{Gguf, ModelFiles};
use tallow_nn::{Lora, Weights};

use super::family::Family;
use super::options::{Adapter, Matrices};
use super::{Decoder, DecoderConfig, DecoderOptions};
use crate::errors::{damaged, unsupported};
use crate::load_lora;

const HEAD: &str = "lm_head.weight";

/// A configuration, and tensors that have the names and shapes that [`Decoder::new`] asks for.
#[derive(Clone)]
pub(super) struct StoredDecoder {
    /// What errors call the model.
    pub name: String,
    pub config: DecoderConfig,
    pub tensors: BTreeMap<String, Weight>,
    /// Where the decoder is to be built.
    pub device: Device,
}

impl StoredDecoder {
    /// Reads the model's GGUF file if it has one, and otherwise transformers' files.
    pub fn read(files: &ModelFiles, gguf: Option<&Gguf>) -> Result<Self> {
        if let Some(file) = gguf {
            return Self::from_gguf(file, files);
        }
        let config = DecoderConfig::from_json(files)?;
        let mut tensors = BTreeMap::new();
        for (stored_name, tensor) in files.tensors("")? {
            let Some(name) = name_in_decoder(config.family, &stored_name) else { continue };
            let is_transposed = config.family == Family::Gpt2 && name.contains(".c_") && tensor.rank() == 2;
            tensors.insert(name, if is_transposed { tensor.t() } else { tensor }.into());
        }
        let mut stored = Self { name: files.to_string(), config, tensors, device: files.device() };
        // A file may hold a tied matrix under either of its names, or under both.
        if stored.config.is_tied
            && let Some(head) = stored.tensors.remove(HEAD)
        {
            stored.tensors.entry(stored.embeddings_name()).or_insert(head);
        }
        Ok(stored)
    }

    pub fn build(mut self, options: &DecoderOptions) -> Result<Decoder> {
        let lora = match &options.adapter {
            Some(Adapter::Saved(source)) => Some(self.fit_to(load_lora(source.clone())?)),
            Some(Adapter::Given(lora)) => Some(self.fit_to(lora.clone())),
            None => None,
        };
        let weights = self.weights(options.matrices)?.with_group(&options.group);
        let build = |weights: &Weights| Decoder::new(&self.config, weights);
        // Adding an adapter into half-precision or quantized matrices would round much of it away.
        let decoder = lora.map_or_else(|| build(&weights), |lora| lora.apply(&weights, build));
        let decoder = decoder.map_err(|error| error.context(&self.name))?;
        self.expect_no_leftovers(&decoder).map(|()| decoder)
    }

    fn embeddings_name(&self) -> String {
        let names = self.config.family.names();
        format!("{}.{}.weight", names.body, names.tokens)
    }

    /// Gives `lora` the decoder's names, and the decoder what `lora` needs.
    fn fit_to(&mut self, lora: Lora) -> Lora {
        // Moving the model's rows and not the adapter's keeps one that is trained here in PEFT's order.
        self.set_interleaved(false);
        let renamed = |(name, tensor): (&String, &_)| {
            name_in_decoder(self.config.family, name).map(|name| (name, Clone::clone(tensor)))
        };
        let tensors: BTreeMap<_, _> = lora.tensors().iter().filter_map(renamed).collect();
        let changes_head = tensors.keys().any(|name| name.starts_with("lm_head."));
        if changes_head && let Some(embeddings) = self.tensors.get(&self.embeddings_name()).cloned() {
            self.tensors.entry(HEAD.into()).or_insert(embeddings);
            self.config.is_tied = false;
        }
        lora.with_tensors(tensors)
    }

    fn weights(&self, matrices: Matrices) -> Result<Weights> {
        const FLOATS: [DType; 3] = [DType::F32, DType::F16, DType::BF16];
        if let Matrices::Dense(dtype) = matrices
            && !FLOATS.contains(&dtype)
        {
            let cause = format!("a decoder's matrices can be f32, f16, bf16 or quantized, but not {dtype}");
            return Err(Error::new(ErrorKind::DType, cause));
        }
        let converted = |(name, weight): (&String, &Weight)| {
            let dtype = match (weight.as_dense().map(|tensor| tensor.dtype()), matrices) {
                (Some(stored), _) if !stored.is_float() => {
                    return Err(unsupported(
                        &self.name,
                        format!("the tensor `{name}` is {stored}, not a float"),
                    ));
                }
                _ if weight.shape()?.len() < 2 => DType::F32,
                (Some(DType::F64), Matrices::AsStored | Matrices::Quantized(_)) => DType::F32,
                _ => return Ok((name.clone(), weight.clone())),
            };
            Ok((name.clone(), weight.to_tensor().cast(dtype).into()))
        };
        let weights = Weights::new(self.tensors.iter().map(converted).collect::<Result<Vec<_>>>()?);
        let weights = weights.with_device(self.device);
        // `Weights` converts a matrix after it has cut out a rank's part.
        Ok(match matrices {
            Matrices::AsStored => weights,
            Matrices::Dense(dtype) => weights.dequantized(dtype),
            Matrices::Quantized(qtype) => weights.quantized(qtype),
        })
    }

    /// A layer or a bias that the configuration doesn't know of would silently be left out.
    fn expect_no_leftovers(&self, decoder: &Decoder) -> Result<()> {
        let names = self.config.family.names();
        let blocks = format!("{}.{}.", names.body, names.blocks);
        let used: BTreeSet<_> = decoder.named_tensors().into_iter().map(|(name, _)| name).collect();
        // A sharded decoder numbers the parts of a joined matrix.
        let first_part = |name: &str| name.rsplit_once('.').map(|(layer, end)| format!("{layer}.0.{end}"));
        let is_used =
            |name: &str| used.contains(name) || first_part(name).is_some_and(|part| used.contains(&part));
        match self.tensors.keys().find(|name| name.starts_with(&blocks) && !is_used(name)) {
            Some(name) => {
                Err(damaged(&self.name, format!("the configuration has no place for the tensor `{name}`")))
            }
            None => Ok(()),
        }
    }
}

/// What the decoder calls a checkpoint's tensor, unless it is a buffer or belongs to a model of images.
///
/// A checkpoint may hold the body without its prefix, or the whole decoder inside a multimodal model.
fn name_in_decoder(family: Family, stored: &str) -> Option<String> {
    let is_buffer = [".attn.bias", ".masked_bias", ".inv_freq"].iter().any(|end| stored.ends_with(end));
    let is_visual = stored.split('.').any(|part| ["vision_tower", "multi_modal_projector"].contains(&part));
    let body = family.names().body;
    let wrappers = [body, "model", "language_model"];
    let name = stored.split('.').skip_while(|part| wrappers.contains(part)).collect::<Vec<_>>().join(".");
    (!is_buffer && !is_visual)
        .then(|| if name.starts_with("lm_head.") { name } else { format!("{body}.{name}") })
}
