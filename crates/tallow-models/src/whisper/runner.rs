//! Whisper's network as two compiled functions: one for a window of audio, and one for a token.

use std::sync::Arc;

use tallow_core::{Compiled, DType, Result, Tensor, Tree, compile, eval};
use tallow_nn::{KvCache, LogMel, Weights};

use super::network::{Config, Decoder, Encoder, Memory};
use crate::stage;

/// The samples behind each of the encoder's positions, and between two timestamps.
pub(super) const STRIDE: usize = 320;
/// The tokens that a cache has room for at first.
const FIRST_CAPACITY: usize = 32;

pub(super) struct Runner {
    decoder: Arc<Decoder>,
    listen: Compiled<'static, Tensor, Vec<Memory>>,
    step: Compiled<'static, Step, (Vec<KvCache>, Tensor)>,
    pub config: Config,
}

#[derive(Tree, Clone)]
struct Step {
    caches: Vec<KvCache>,
    memories: Vec<Memory>,
    ids: Tensor,
}

/// Sequences of equal length that are being decoded from one window.
#[derive(Clone)]
pub(super) struct Decoding<'a> {
    runner: &'a Runner,
    caches: Vec<KvCache>,
    memories: Vec<Memory>,
}

impl Runner {
    /// The audio's keys and values are kept as `memory_dtype`.
    pub fn new(config: Config, weights: &Weights, memory_dtype: DType) -> Result<Self> {
        let body =
            if weights.contains("encoder.conv1.weight") { weights.clone() } else { weights.at("model") };
        let encoder = Encoder::new(&config, &body.at("encoder"))?;
        let decoder = Arc::new(Decoder::new(&config, &body.at("decoder"), &weights.at("proj_out"))?);
        let (features, listener, stepper) =
            (LogMel::whisper(config.num_mel_bins), decoder.clone(), decoder.clone());
        let listen = compile(move |samples: Tensor| {
            listener.memories(&encoder.forward(&features.forward(&samples)), memory_dtype)
        });
        let step = compile(move |Step { caches, memories, ids }| stepper.step(caches, &memories, &ids));
        Ok(Self { decoder, listen, step: step.dynamic_axis("caches", 2, "capacity"), config })
    }

    pub fn window_len(&self) -> usize {
        self.config.max_source_positions * STRIDE
    }

    /// Encodes at most a window of samples, and starts one empty sequence on them.
    pub fn listen(&self, samples: &[f32]) -> Result<Decoding<'_>> {
        let _span = stage!("encode");
        let mut padded = samples.to_vec();
        padded.resize(self.window_len(), 0.0);
        let memories = self.listen.call(Tensor::from_vec(padded, [1, self.window_len()]))?;
        let caches =
            self.decoder.new_caches().into_iter().map(|cache| cache.reserve(FIRST_CAPACITY)).collect();
        Ok(Decoding { runner: self, caches, memories })
    }
}

impl Decoding<'_> {
    /// Continues each sequence with its token, and gives their logits, one after another.
    pub fn feed(&mut self, ids: &[u32]) -> Result<Vec<f32>> {
        let _span = stage!("decode");
        // Growing out here spares the step a second trace.
        let caches: Vec<_> = self.caches.drain(..).map(|cache| cache.reserve(1)).collect();
        let step =
            Step { caches, memories: self.memories.clone(), ids: Tensor::from_slice(ids, [ids.len()]) };
        let logits;
        (self.caches, logits) = self.runner.step.call(step)?;
        logits.to_vec()
    }

    /// Replaces the sequences with copies of those at `places`.
    pub fn choose(&mut self, places: &[u32]) -> Result<()> {
        let places = Tensor::from_slice(places, [places.len()]);
        self.caches = self.caches.map_tensors(|buffer| buffer.take(&places, 0));
        eval(&self.caches)
    }
}
