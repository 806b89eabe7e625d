//! A decoder's `config.json`, as transformers 4 and 5 write it.

use serde::Deserialize;
use serde_json::{Value, json};
use tallow_core::Result;
use tallow_io::FileBytes;

use super::settings::{MAX_SIZE, Settings};
use super::{Biases, DecoderConfig, alternating};
use crate::activation::Activation;
use crate::decoder::family::Family;
use crate::decoder::rotary::{Rotary, Scaling, Yarn};
use crate::errors::{damaged, unsupported};
use crate::json;
use crate::projections::head_depth;

const MODEL_TYPES: [(&str, Family); 10] = [
    ("llama", Family::Llama),
    ("mistral", Family::Llama),
    ("ministral", Family::Llama),
    ("qwen2", Family::Qwen2),
    ("qwen3", Family::Qwen3),
    ("gemma2", Family::Gemma2),
    ("gemma3", Family::Gemma3),
    ("gemma3_text", Family::Gemma3),
    ("phi3", Family::Phi3),
    ("gpt2", Family::Gpt2),
];

pub(super) fn read(file: &FileBytes) -> Result<DecoderConfig> {
    let (name, settings) = (file.name(), Settings(json::parse(file)?));
    let model_type: String = settings.get("model_type").map_err(|cause| damaged(name, cause))?;
    let Some(&(_, family)) = MODEL_TYPES.iter().find(|(known, _)| *known == model_type) else {
        let known = MODEL_TYPES.map(|(known, _)| known).join(", ");
        return Err(unsupported(
            name,
            format!("model type `{model_type}` isn't one of the decoders {known}"),
        ));
    };
    refuse_variants(&settings).map_err(|cause| unsupported(name, cause))?;
    let config = || {
        // A multimodal model keeps its decoder's settings apart.
        let settings = settings.find_group("text_config")?.unwrap_or(settings).or(defaults(&model_type));
        let config = if family == Family::Gpt2 { gpt2(&settings) } else { llama_like(family, &settings) }?;
        config.validate().map(|()| config)
    };
    config().map_err(|cause| damaged(name, cause))
}

/// Refuses models whose weights might fit and give nonsense.
fn refuse_variants(settings: &Settings) -> Result<(), String> {
    let classes: Vec<String> = settings.find("architectures")?.unwrap_or_default();
    if let Some(class) = classes.iter().find(|class| class.ends_with("Classification")) {
        return Err(format!("the model is a {class}, which doesn't predict tokens"));
    }
    if settings.find_group("quantization_config")?.is_some() {
        return Err(
            "weights with a `quantization_config` aren't supported; use the original or a GGUF".into()
        );
    }
    for key in ["add_cross_attention", "use_bidirectional_attention"] {
        if settings.is_on(key)? {
            return Err(format!("`{key}` is set, so the model isn't a plain decoder"));
        }
    }
    Ok(())
}

/// What transformers assumes where published files say nothing.
fn defaults(model_type: &str) -> Value {
    match model_type {
        "mistral" | "ministral" => json!({
            "max_position_embeddings": 131_072, "num_key_value_heads": 8, "sliding_window": 4096,
        }),
        "qwen2" => json!({ "max_position_embeddings": 32_768, "sliding_window": 4096 }),
        "qwen3" => json!({ "max_position_embeddings": 32_768, "sliding_window": 4096, "head_dim": 128 }),
        "gemma2" => json!({
            "max_position_embeddings": 8192, "head_dim": 256, "query_pre_attn_scalar": 256,
            "sliding_window": 4096, "attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0,
        }),
        "gemma3" | "gemma3_text" => json!({
            "max_position_embeddings": 131_072, "head_dim": 256, "query_pre_attn_scalar": 256,
            "sliding_window": 4096, "vocab_size": 262_208, "hidden_size": 2304, "intermediate_size": 9216,
            "num_hidden_layers": 26, "num_attention_heads": 8, "num_key_value_heads": 4, "rope_theta": 1e6,
        }),
        "phi3" => json!({
            "max_position_embeddings": 4096, "original_max_position_embeddings": 4096, "rms_norm_eps": 1e-5,
        }),
        "gpt2" => json!({ "n_positions": 1024, "scale_attn_weights": true, "tie_word_embeddings": true }),
        _ => json!({ "max_position_embeddings": 2048 }),
    }
}

fn gpt2(settings: &Settings) -> Result<DecoderConfig, String> {
    let (width, heads, layers) =
        (settings.size("n_embd")?, settings.size("n_head")?, settings.count("n_layer")?);
    let depth = head_depth(width, heads)?;
    Ok(DecoderConfig {
        family: Family::Gpt2,
        vocab_size: settings.size("vocab_size")?,
        context_length: settings.size("n_positions")?,
        width,
        mlp_width: settings.find_size("n_inner")?.unwrap_or(4 * width),
        layers,
        heads,
        kv_heads: heads,
        depth,
        epsilon: settings.find("layer_norm_epsilon")?.unwrap_or(1e-5),
        activation: settings.find("activation_function")?.unwrap_or(Activation::GeluTanh),
        biases: Biases { projections: true, attention_output: true, mlp: true },
        is_tied: settings.is_on("tie_word_embeddings")?,
        score_scale: if settings.is_on("scale_attn_weights")? { (depth as f64).powf(-0.5) } else { 1.0 },
        divides_scores_by_layer: settings.is_on("scale_attn_by_inverse_layer_idx")?,
        score_cap: None,
        logit_cap: None,
        window: None,
        local_layers: vec![false; layers],
        rotary: None,
        local_rotary: None,
        is_interleaved: false,
    })
}

fn llama_like(family: Family, settings: &Settings) -> Result<DecoderConfig, String> {
    let (width, heads) = (settings.size("hidden_size")?, settings.size("num_attention_heads")?);
    let depth = settings.find_count("head_dim")?.map_or_else(|| head_depth(width, heads), Ok)?;
    let layers = settings.count("num_hidden_layers")?;
    let (window, local_layers) = windows(family, settings, layers)?;
    let (rotary, local_rotary) = rotaries(family, settings, depth)?;
    let has_bias = settings.is_on("attention_bias")?;
    let for_gemma = |key| if family.is_gemma() { settings.find_positive(key) } else { Ok(None) };
    let stretched_length = match &rotary.scaling {
        Scaling::Yarn(yarn) => (yarn.trained_length as f64 * yarn.factor) as usize,
        _ => 0,
    };
    Ok(DecoderConfig {
        family,
        vocab_size: settings.size("vocab_size")?,
        context_length: settings.size("max_position_embeddings")?.max(stretched_length.min(MAX_SIZE)),
        width,
        mlp_width: settings.size("intermediate_size")?,
        layers,
        heads,
        kv_heads: settings.find_size("num_key_value_heads")?.unwrap_or(heads),
        depth,
        epsilon: settings.find("rms_norm_eps")?.unwrap_or(1e-6),
        activation: match family.is_gemma() {
            true => settings.find("hidden_activation")?.unwrap_or(Activation::GeluTanh),
            false => settings.find("hidden_act")?.unwrap_or(Activation::Silu),
        },
        biases: Biases {
            projections: has_bias || family == Family::Qwen2,
            attention_output: has_bias && family != Family::Qwen2,
            mlp: settings.is_on("mlp_bias")?,
        },
        is_tied: settings.find("tie_word_embeddings")?.unwrap_or(family.is_gemma()),
        score_scale: for_gemma("query_pre_attn_scalar")?.unwrap_or(depth as f64).powf(-0.5),
        divides_scores_by_layer: false,
        score_cap: for_gemma("attn_logit_softcapping")?.filter(|_| family == Family::Gemma2),
        logit_cap: for_gemma("final_logit_softcapping")?,
        window,
        local_layers,
        rotary: Some(rotary),
        local_rotary,
        is_interleaved: false,
    })
}

/// The sliding window, and the layers that have it.
fn windows(family: Family, settings: &Settings, layers: usize) -> Result<(Option<usize>, Vec<bool>), String> {
    #[derive(Deserialize, PartialEq)]
    #[serde(rename_all = "snake_case")]
    enum LayerType {
        FullAttention,
        SlidingAttention,
    }

    let is_qwen = matches!(family, Family::Qwen2 | Family::Qwen3);
    let is_unused = match is_qwen {
        true => !settings.is_on("use_sliding_window")?,
        false => settings.find::<String>("model_type")?.as_deref() == Some("llama"),
    };
    let window = if is_unused { None } else { settings.find_size("sliding_window")? };
    let local_layers = match settings.find::<Vec<LayerType>>("layer_types")? {
        Some(types) => types.iter().map(|kind| *kind == LayerType::SlidingAttention).collect(),
        None if window.is_none() => vec![false; layers],
        None if is_qwen => {
            let first: usize = settings.find("max_window_layers")?.unwrap_or(28);
            (0..layers).map(|layer| layer >= first).collect()
        }
        None => alternating(
            layers,
            settings.find_size("sliding_window_pattern")?.or(family.global_layer_period()),
        ),
    };
    Ok((window, local_layers))
}

/// The model's rotary embedding, and that of its local layers if they have their own.
fn rotaries(family: Family, settings: &Settings, depth: usize) -> Result<(Rotary, Option<Rotary>), String> {
    let (older, newer) = (settings.find_group("rope_scaling")?, settings.find_group("rope_parameters")?);
    let newer = newer.unwrap_or_default();
    let read = |group: Settings, base_key: &str| {
        let base = settings.find_positive(base_key)?.unwrap_or(Rotary::BASE);
        let share = settings.find_positive("partial_rotary_factor")?.unwrap_or(1.0);
        rotary(
            family,
            settings,
            &group.or(json!({ "rope_theta": base, "partial_rotary_factor": share })),
            depth,
        )
    };
    let local = match family {
        Family::Gemma3 => {
            Some(read(newer.find_group("sliding_attention")?.unwrap_or_default(), "rope_local_base_freq")?)
        }
        _ => None,
    };
    let global = newer.find_group("full_attention")?.unwrap_or(newer);
    Ok((read(older.unwrap_or_default().or(global.0.into()), "rope_theta")?, local))
}

fn rotary(family: Family, model: &Settings, group: &Settings, depth: usize) -> Result<Rotary, String> {
    let width = (depth as f64 * group.positive("partial_rotary_factor")?) as usize;
    let plain = Rotary::plain(width, group.positive("rope_theta")?);
    plain.validate(depth)?;
    let (length, key) = (model.size("max_position_embeddings")?, "original_max_position_embeddings");
    let trained_length = model.find_size(key)?.or(group.find_size(key)?).unwrap_or(length);
    let factor_or_ratio = group.find_positive("factor")?.unwrap_or(length as f64 / trained_length as f64);
    let kind: Option<String> = group.find("rope_type")?.or(group.find("type")?);
    let (scaling, magnitude) = match (kind.as_deref().unwrap_or("default"), family) {
        // Dynamic scaling changes nothing within `max_position_embeddings`, which is where the context ends.
        ("default" | "dynamic", _) => return Ok(plain),
        ("linear", _) => return Ok(Rotary { scaling: Scaling::Linear(group.positive("factor")?), ..plain }),
        ("llama3", _) => {
            let (slow, fast) = (group.positive("low_freq_factor")?, group.positive("high_freq_factor")?);
            let divisors = plain.llama3_divisors(group.positive("factor")?, trained_length, slow, fast);
            return Ok(Rotary { scaling: Scaling::Divisors(divisors), ..plain });
        }
        // The first Phi-3 models had other names for it.
        ("longrope", _) | ("su" | "yarn", Family::Phi3) => {
            let (short, long) = (group.get("short_factor")?, group.get("long_factor")?);
            let magnitude = (1.0 + factor_or_ratio.max(1.0).log(trained_length as f64)).sqrt();
            (Scaling::ByLength { short, long, trained_length }, magnitude)
        }
        ("yarn", _) => yarn(group, factor_or_ratio, trained_length)?,
        (other, _) => return Err(format!("the RoPE scaling `{other}` isn't supported")),
    };
    Ok(Rotary { scaling, magnitude: group.find_positive("attention_factor")?.unwrap_or(magnitude), ..plain })
}

/// The scaling, and the magnitude that goes with it.
fn yarn(group: &Settings, factor: f64, trained_length: usize) -> Result<(Scaling, f64), String> {
    let magnitude = match group.find_nonzero("mscale")?.zip(group.find_nonzero("mscale_all_dim")?) {
        Some((turned, all)) => Yarn::magnitude(factor, turned) / Yarn::magnitude(factor, all),
        None => Yarn::magnitude(factor, 1.0),
    };
    let yarn = Yarn {
        factor,
        trained_length,
        fast_turns: group.find_nonzero("beta_fast")?.unwrap_or(Yarn::FAST_TURNS),
        slow_turns: group.find_nonzero("beta_slow")?.unwrap_or(Yarn::SLOW_TURNS),
        rounds: group.find("truncate")?.unwrap_or(true),
    };
    Ok((Scaling::Yarn(yarn), magnitude))
}
