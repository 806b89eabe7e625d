//! A decoder's configuration in a GGUF file, under llama.cpp's keys and with its defaults.

use std::collections::BTreeMap;

use tallow_core::{DType, Error, ErrorKind, Result, Tensor, Weight};
use tallow_io::{Gguf, GgufValue};

use super::settings::Settings;
use super::{Biases, DecoderConfig, alternating};
use crate::activation::Activation;
use crate::decoder::family::Family;
use crate::decoder::rotary::{Rotary, Scaling, Yarn};
use crate::errors::unsupported;
use crate::projections::head_depth;

const ARCHITECTURE: &str = "general.architecture";
const ARCHITECTURES: [(&str, Family); 7] = [
    ("llama", Family::Llama),
    ("qwen2", Family::Qwen2),
    ("qwen3", Family::Qwen3),
    ("gemma2", Family::Gemma2),
    ("gemma3", Family::Gemma3),
    ("phi3", Family::Phi3),
    ("gpt2", Family::Gpt2),
];

/// The tensors that are settings: the divisors of RoPE's frequencies, and LongRoPE's two sets of them.
pub(in crate::decoder) const ROPE_TENSORS: [&str; 3] =
    ["rope_freqs.weight", "rope_factors_short.weight", "rope_factors_long.weight"];

impl DecoderConfig {
    /// Reads a GGUF file's metadata, and what only the presence or shape of a tensor tells.
    pub fn from_gguf(file: &Gguf) -> Result<Self> {
        let refused = |cause: String| Err(Error::new(ErrorKind::Unsupported, cause));
        let Some(architecture) = file.metadata.get(ARCHITECTURE).and_then(GgufValue::as_str) else {
            return refused(format!("the file isn't a model: it has no `{ARCHITECTURE}`"));
        };
        let Some(&(_, family)) = ARCHITECTURES.iter().find(|(known, _)| *known == architecture) else {
            let known = ARCHITECTURES.map(|(known, _)| known).join(", ");
            return refused(format!("the architecture {architecture:?} isn't one of the decoders {known}"));
        };
        let prefix = format!("{architecture}.");
        let own = |(key, value): (&String, _)| {
            Some((key.strip_prefix(&prefix)?.to_owned(), serde_json::to_value(value).ok()?))
        };
        let settings = Settings(file.metadata.iter().filter_map(own).collect());
        if settings.find::<u64>("expert_count").is_ok_and(|experts| experts > Some(0)) {
            return refused("mixtures of experts aren't supported".into());
        }
        if settings.find("attention.causal") == Ok(Some(false)) {
            return refused("the model's attention isn't causal, so it isn't a decoder".into());
        }
        let config =
            read(family, &settings, &file.tensors).and_then(|config| config.validate().map(|()| config));
        config.map_err(|cause| Error::new(ErrorKind::Format, cause))
    }

    /// A file with the metadata and the [`ROPE_TENSORS`].
    pub(in crate::decoder) fn to_gguf(&self) -> Result<Gguf> {
        if let Some(feature) = self.foreign_to_gguf() {
            return Err(unsupported("GGUF has no place for this model's settings", feature));
        }
        let size = |size: usize| GgufValue::from(size as u32);
        let mut entries = vec![
            ("vocab_size", size(self.vocab_size)),
            ("context_length", size(self.context_length)),
            ("embedding_length", size(self.width)),
            ("feed_forward_length", size(self.mlp_width)),
            ("block_count", size(self.layers)),
            ("attention.head_count", size(self.heads)),
            ("attention.head_count_kv", size(self.kv_heads)),
            ("attention.key_length", size(self.depth)),
            ("attention.value_length", size(self.depth)),
            (epsilon_key(self.family), number(self.epsilon)),
        ];
        let optional = [
            ("attention.scale", Some(self.score_scale).filter(|&scale| scale != self.usual_score_scale())),
            ("attn_logit_softcapping", self.score_cap),
            ("final_logit_softcapping", self.logit_cap),
            ("rope.freq_base_swa", self.local_rotary.as_ref().map(|rotary| rotary.base)),
        ];
        entries.extend(optional.into_iter().filter_map(|(key, value)| Some((key, number(value?)))));
        // The first versions of llama.cpp that ran Phi-3 insist on a window, and take 0 for none.
        let window = self.window.or((self.family == Family::Phi3).then_some(0));
        entries.extend(window.map(|window| ("attention.sliding_window", size(window))));
        if self.window.is_some()
            && self.local_layers != alternating(self.layers, self.family.global_layer_period())
        {
            entries.push(("attention.sliding_window_pattern", self.local_layers.clone().into()));
        }
        let mut tensors = BTreeMap::new();
        entries.extend(self.rotary.iter().flat_map(|rotary| write_rotary(rotary, &mut tensors)));

        let architecture =
            ARCHITECTURES.iter().find(|(_, family)| *family == self.family).map_or("", |found| found.0);
        let metadata = entries.into_iter().map(|(key, value)| (format!("{architecture}.{key}"), value));
        Ok(Gguf::new(metadata.chain([(ARCHITECTURE.into(), architecture.into())]).collect(), tensors))
    }

    /// What llama.cpp's code for the architecture rules out.
    fn foreign_to_gguf(&self) -> Option<&'static str> {
        let (family, is_llama) = (self.family, self.family == Family::Llama);
        let fits_rotary = |rotary: &Rotary| match rotary.scaling {
            _ if is_llama => rotary.width == self.depth,
            Scaling::Divisors(_) => false,
            Scaling::ByLength { .. } => family == Family::Phi3,
            _ => true,
        };
        let is_plain = |rotary: &Rotary| *rotary == Rotary::plain(rotary.width, rotary.base);
        let has_late_biases = self.biases.attention_output || self.biases.mlp;
        let is_scaled_oddly = self.divides_scores_by_layer || self.score_scale != self.usual_score_scale();
        let features = [
            (self.activation != usual_activation(family), "its activation"),
            (family == Family::Gpt2 && is_scaled_oddly, "its scale of attention scores"),
            (!self.rotary.iter().all(fits_rotary) || !self.local_rotary.iter().all(is_plain), "its RoPE"),
            (has_late_biases && !is_llama && family != Family::Gpt2, "its biases"),
            (family == Family::Gemma2 && !self.is_tied, "its untied output layer"),
            (family == Family::Gemma2 && self.window.is_none(), "its lack of a sliding window"),
            (
                family == Family::Gemma2 && self.score_cap.and(self.logit_cap).is_none(),
                "its lack of soft caps",
            ),
        ];
        features.into_iter().find_map(|(is_present, feature)| is_present.then_some(feature))
    }

    /// Files don't record it. llama.cpp knows the 27B Gemmas, which differ, by their numbers of layers.
    fn usual_score_scale(&self) -> f64 {
        let is_27b = matches!((self.family, self.layers), (Family::Gemma2, 46) | (Family::Gemma3, 62));
        (if is_27b { self.width / self.heads } else { self.depth } as f64).powf(-0.5)
    }
}

fn read(
    family: Family,
    settings: &Settings,
    tensors: &BTreeMap<String, Weight>,
) -> Result<DecoderConfig, String> {
    let (width, heads) = (settings.size("embedding_length")?, settings.size("attention.head_count")?);
    let depth = settings.find_count("attention.key_length")?.map_or_else(|| head_depth(width, heads), Ok)?;
    let (layers, context_length) = (settings.count("block_count")?, settings.size("context_length")?);
    let vocab_size = match tensors.get("token_embd.weight").and_then(|table| table.shape().ok()).as_deref() {
        Some(&[rows, _]) if rows > 0 => rows,
        _ => return Err("the matrix `token_embd.weight` is missing".into()),
    };
    let has_bias = |layer: &str| tensors.contains_key(&format!("blk.0.{layer}.bias"));
    let for_gemma2 = |default| (family == Family::Gemma2).then_some(default);
    let (window, local_layers) = windows(family, settings, layers)?;
    let rotary = (family != Family::Gpt2).then(|| read_rotary(settings, tensors, depth)).transpose()?;
    if family == Family::Llama && rotary.as_ref().is_some_and(|rotary| rotary.width != depth) {
        return Err(format!("`rope.dimension_count` must be the width of a head, {depth}"));
    }
    let local_base = settings.find_positive("rope.freq_base_swa")?.unwrap_or(Rotary::BASE);
    let mut config = DecoderConfig {
        family,
        vocab_size,
        context_length,
        width,
        mlp_width: settings.size("feed_forward_length")?,
        layers,
        heads,
        kv_heads: settings.find_size("attention.head_count_kv")?.unwrap_or(heads),
        depth,
        epsilon: settings.get(epsilon_key(family))?,
        activation: usual_activation(family),
        biases: Biases {
            projections: has_bias("attn_q") || has_bias("attn_qkv"),
            attention_output: has_bias("attn_output"),
            mlp: has_bias("ffn_down"),
        },
        is_tied: !tensors.contains_key("output.weight"),
        score_scale: 1.0,
        divides_scores_by_layer: false,
        score_cap: settings.find_nonzero("attn_logit_softcapping")?.or(for_gemma2(50.0)),
        logit_cap: settings.find_nonzero("final_logit_softcapping")?.or(for_gemma2(30.0)),
        window,
        local_layers,
        local_rotary: rotary
            .as_ref()
            .filter(|_| family == Family::Gemma3)
            .map(|all| Rotary::plain(all.width, local_base)),
        rotary,
        is_interleaved: family == Family::Llama,
    };
    config.score_scale = settings.find_nonzero("attention.scale")?.unwrap_or(config.usual_score_scale());
    Ok(config)
}

/// The sliding window, and the layers that have it.
fn windows(family: Family, settings: &Settings, layers: usize) -> Result<(Option<usize>, Vec<bool>), String> {
    let (key, pattern) = ("attention.sliding_window", "attention.sliding_window_pattern");
    let window = match settings.find::<u64>(key)? {
        None if family == Family::Gemma2 => 4096,
        None | Some(0) => return Ok((None, vec![false; layers])),
        Some(_) => settings.size(key)?,
    };
    let local_layers = match settings.get(pattern) {
        Ok(listed) => listed,
        Err(_) => alternating(layers, settings.find_size(pattern)?.or(family.global_layer_period())),
    };
    Ok((Some(window), local_layers))
}

fn read_rotary(
    settings: &Settings,
    tensors: &BTreeMap<String, Weight>,
    depth: usize,
) -> Result<Rotary, String> {
    let list = |name: &str| {
        let numbers = tensors.get(name).map(|tensor| tensor.to_tensor().cast(DType::F64).to_vec());
        numbers.transpose().map_err(|error| format!("`{name}`: {}", error.message()))
    };
    let [divisors, short, long] = ROPE_TENSORS.map(list);
    let factor =
        settings.find_nonzero("rope.scaling.factor")?.or(settings.find_nonzero("rope.scale_linear")?);
    let trained_length = settings
        .find_size("rope.scaling.original_context_length")?
        .unwrap_or(settings.size("context_length")?);
    let kind = settings.find("rope.scaling.type")?.unwrap_or("linear".to_owned());
    let scaling = match (divisors?, short?.zip(long?), kind.as_str(), factor) {
        (Some(divisors), ..) => Scaling::Divisors(divisors),
        (_, Some((short, long)), ..) => Scaling::ByLength { short, long, trained_length },
        (.., "none", _) | (.., "linear" | "yarn", None) => Scaling::None,
        (.., "linear", Some(factor)) => Scaling::Linear(factor),
        (.., "yarn", Some(factor)) => Scaling::Yarn(Yarn {
            factor,
            trained_length,
            fast_turns: settings.find_nonzero("rope.scaling.yarn_beta_fast")?.unwrap_or(Yarn::FAST_TURNS),
            slow_turns: settings.find_nonzero("rope.scaling.yarn_beta_slow")?.unwrap_or(Yarn::SLOW_TURNS),
            rounds: settings.find("rope.scaling.yarn_truncate")?.unwrap_or(true),
        }),
        _ => return Err(format!("the RoPE scaling {kind:?} isn't supported, or lacks its factors")),
    };
    Ok(Rotary {
        width: settings.find_count("rope.dimension_count")?.unwrap_or(depth),
        base: settings.find_positive("rope.freq_base")?.unwrap_or(Rotary::BASE),
        magnitude: settings.find_positive("rope.scaling.attn_factor")?.unwrap_or(1.0)
            * implied_magnitude(&scaling),
        scaling,
    })
}

fn write_rotary(rotary: &Rotary, tensors: &mut BTreeMap<String, Weight>) -> Vec<(&'static str, GgufValue)> {
    let [divisors_name, short_name, long_name] = ROPE_TENSORS;
    let mut add_list = |name: &str, numbers: &[f64]| {
        let numbers = Tensor::from_slice(numbers, [numbers.len()]).cast(DType::F32);
        tensors.insert(name.into(), numbers.into());
    };
    let trained = |length: usize| ("rope.scaling.original_context_length", (length as u32).into());
    let kind = |name: &str| ("rope.scaling.type", name.into());
    let mut entries =
        vec![("rope.dimension_count", (rotary.width as u32).into()), ("rope.freq_base", number(rotary.base))];
    match &rotary.scaling {
        Scaling::None => {}
        Scaling::Linear(factor) => entries.extend([kind("linear"), ("rope.scaling.factor", number(*factor))]),
        Scaling::Divisors(divisors) => add_list(divisors_name, divisors),
        Scaling::Yarn(yarn) => entries.extend([
            kind("yarn"),
            trained(yarn.trained_length),
            ("rope.scaling.factor", number(yarn.factor)),
            ("rope.scaling.yarn_beta_fast", number(yarn.fast_turns)),
            ("rope.scaling.yarn_beta_slow", number(yarn.slow_turns)),
            ("rope.scaling.yarn_truncate", yarn.rounds.into()),
        ]),
        Scaling::ByLength { short, long, trained_length } => {
            entries.extend([kind("longrope"), trained(*trained_length)]);
            add_list(short_name, short);
            add_list(long_name, long);
        }
    }
    let factor = rotary.magnitude / implied_magnitude(&rotary.scaling);
    entries.extend((factor != 1.0).then(|| ("rope.scaling.attn_factor", number(factor))));
    entries
}

/// The part of the magnitude that a file leaves unsaid.
fn implied_magnitude(scaling: &Scaling) -> f64 {
    if let Scaling::Yarn(yarn) = scaling { Yarn::magnitude(yarn.factor, 1.0) } else { 1.0 }
}

fn usual_activation(family: Family) -> Activation {
    if family.is_gemma() || family == Family::Gpt2 { Activation::GeluTanh } else { Activation::Silu }
}

fn epsilon_key(family: Family) -> &'static str {
    if family == Family::Gpt2 { "attention.layer_norm_epsilon" } else { "attention.layer_norm_rms_epsilon" }
}

/// llama.cpp takes only `f32`.
fn number(number: f64) -> GgufValue {
    (number as f32).into()
}
