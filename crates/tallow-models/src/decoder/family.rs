//! The architectures, and what transformers calls their parts.

/// Architectures with different parts. What differs only in numbers is in the configuration.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Family {
    /// Also Mistral.
    Llama,
    Qwen2,
    Qwen3,
    Gemma2,
    Gemma3,
    Phi3,
    Gpt2,
}

/// The names of the parts that every family has.
pub(super) struct Names {
    pub body: &'static str,
    pub tokens: &'static str,
    pub blocks: &'static str,
    pub final_norm: &'static str,
    pub attention_norm: &'static str,
    pub attention: &'static str,
    /// The layer that makes queries, keys and values at once, in the families that have one.
    pub joined_projection: Option<&'static str>,
    pub attention_output: &'static str,
    pub mlp_norm: &'static str,
    pub up: &'static str,
    pub down: &'static str,
}

const LLAMA: Names = Names {
    body: "model",
    tokens: "embed_tokens",
    blocks: "layers",
    final_norm: "norm",
    attention_norm: "input_layernorm",
    attention: "self_attn",
    joined_projection: None,
    attention_output: "o_proj",
    mlp_norm: "post_attention_layernorm",
    up: "up_proj",
    down: "down_proj",
};

const GEMMA: Names = Names { mlp_norm: "pre_feedforward_layernorm", ..LLAMA };

const PHI3: Names = Names { joined_projection: Some("qkv_proj"), up: "gate_up_proj", ..LLAMA };

const GPT2: Names = Names {
    body: "transformer",
    tokens: "wte",
    blocks: "h",
    final_norm: "ln_f",
    attention_norm: "ln_1",
    attention: "attn",
    joined_projection: Some("c_attn"),
    attention_output: "c_proj",
    mlp_norm: "ln_2",
    up: "c_fc",
    down: "c_proj",
};

impl Family {
    pub fn names(self) -> &'static Names {
        match self {
            Self::Llama | Self::Qwen2 | Self::Qwen3 => &LLAMA,
            Self::Gemma2 | Self::Gemma3 => &GEMMA,
            Self::Phi3 => &PHI3,
            Self::Gpt2 => &GPT2,
        }
    }

    /// Gemma scales its embeddings, adds 1 to its norms' weights, and normalises what each branch gives.
    pub fn is_gemma(self) -> bool {
        matches!(self, Self::Gemma2 | Self::Gemma3)
    }

    /// Whether each head's queries and keys are normalised.
    pub fn has_head_norms(self) -> bool {
        matches!(self, Self::Qwen3 | Self::Gemma3)
    }

    /// Every so many layers, one attends past the sliding window, unless the model says otherwise.
    pub fn global_layer_period(self) -> Option<usize> {
        match self {
            Self::Gemma2 => Some(2),
            Self::Gemma3 => Some(6),
            _ => None,
        }
    }
}
