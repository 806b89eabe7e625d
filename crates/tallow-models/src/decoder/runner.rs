//! Running a decoder a few tokens at a time, through compiled steps and a cache.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use tallow_core::{Compiled, DType, Dim, Result, Tensor, Tree, compile, eval};
use tallow_nn::KvCache;

use super::{Decoder, Pass};
use crate::errors::invalid;

/// How many compiled steps are kept. Each size of batch has its own.
const MAX_STEPS: usize = 8;

/// A [`Decoder`] compiled for inference. Several threads can use it at once, unless it is sharded.
///
/// ```no_run
/// # use tallow_core::*;
/// # use tallow_models::*;
/// let runner = DecoderRunner::new(Decoder::load("openai-community/gpt2")?);
/// let (mut caches, mut next) = (vec![runner.new_cache(DType::F32)], vec![464, 3139, 286]);
/// for _ in 0..10 {
///     let logits;
///     (caches, logits) = runner.feed(caches, &[&next])?;
///     next = logits.argmax(-1).cast(DType::U32).to_vec()?;
/// }
/// # Ok::<(), Error>(())
/// ```
pub struct DecoderRunner {
    decoder: Arc<Decoder>,
    /// The one used last comes last.
    steps: Mutex<Vec<(Form, Arc<Step>)>>,
}

/// What a [`DecoderRunner`] keeps of one sequence: the keys and values of its tokens in every layer.
///
/// A clone shares their memory until either is fed.
#[derive(Clone)]
#[must_use]
pub struct DecoderCache {
    /// Each holds at least the `tokens`, and is cut to them before it is fed.
    layers: Vec<KvCache>,
    tokens: Vec<u32>,
    /// Whether the keys were turned as those of a long sequence.
    is_long: bool,
}

type Step = Compiled<'static, Vec<Continuation>, (Vec<Vec<KvCache>>, Tensor)>;

/// One sequence in a step's argument.
#[derive(Tree, Clone)]
struct Continuation {
    layers: Vec<KvCache>,
    ids: Tensor,
}

/// What a step is compiled for. Lengths and capacities are left open.
#[derive(Clone, Copy, PartialEq)]
struct Form {
    sequences: usize,
    /// Whether each sequence has one new token, as in decoding.
    is_single: bool,
    is_long: bool,
    logits: Logits,
}

/// The tokens of a sequence that get logits.
#[derive(Clone, Copy, PartialEq)]
enum Logits {
    Last,
    All,
}

impl DecoderRunner {
    /// Steps are compiled when they are first needed.
    pub fn new(decoder: Decoder) -> Self {
        Self { decoder: Arc::new(decoder), steps: Mutex::default() }
    }

    /// The model that it runs.
    pub fn decoder(&self) -> &Decoder {
        &self.decoder
    }

    /// The cache of an empty sequence. It stores `F32`, or `F16` or `BF16` in half the memory.
    pub fn new_cache(&self, dtype: DType) -> DecoderCache {
        let config = self.decoder.config();
        let layer = |_| KvCache::new(1, self.decoder.own_kv_heads(), config.depth, dtype);
        DecoderCache { layers: (0..config.layers).map(layer).collect(), tokens: Vec::new(), is_long: false }
    }

    /// Continues each cache's sequence with its `tokens`, all in one batch and without padding.
    ///
    /// It gives the caches back, with the `f32` logits after each sequence's last token, `[sequences, vocab]`.
    pub fn feed(&self, caches: Vec<DecoderCache>, tokens: &[&[u32]]) -> Result<(Vec<DecoderCache>, Tensor)> {
        if caches.is_empty() || caches.len() != tokens.len() {
            return Err(invalid(format!("there are {} caches for {} sequences", caches.len(), tokens.len())));
        }
        let prepared = caches.into_iter().zip(tokens).map(|(cache, tokens)| self.prepared(cache, tokens));
        let caches = prepared.collect::<Result<Vec<_>>>()?;
        if caches.iter().all(|cache| cache.is_long == caches[0].is_long) {
            return self.run(caches, tokens, Logits::Last);
        }
        let alone =
            caches.into_iter().zip(tokens).map(|(cache, tokens)| self.run_one(cache, tokens, Logits::Last));
        let (caches, logits): (_, Vec<_>) = alone.collect::<Result<_>>()?;
        Ok((caches, Tensor::concat(&logits, 0)))
    }

    /// Like [`feed`](Self::feed) for one sequence, with the logits after each of the tokens, `[tokens, vocab]`.
    pub fn feed_all(&self, cache: DecoderCache, tokens: &[u32]) -> Result<(DecoderCache, Tensor)> {
        self.run_one(self.prepared(cache, tokens)?, tokens, Logits::All)
    }

    /// How many times the steps that are kept have been traced. It doesn't grow with a sequence.
    pub fn trace_count(&self) -> usize {
        self.steps
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .iter()
            .map(|(_, step)| step.trace_count())
            .sum()
    }

    /// The cache, ready for `tokens`.
    fn prepared(&self, mut cache: DecoderCache, tokens: &[u32]) -> Result<DecoderCache> {
        let (config, length) = (self.decoder.config(), cache.len() + tokens.len());
        if tokens.is_empty() {
            return Err(invalid("a sequence has no new tokens"));
        }
        if length > config.context_length {
            return Err(self.decoder.past_the_context(length));
        }
        if let Some(id) = tokens.iter().find(|&&id| id as usize >= config.vocab_size) {
            return Err(invalid(format!("the token {id} is past the model's {} tokens", config.vocab_size)));
        }
        if cache.layers.len() != config.layers {
            return Err(invalid("the cache belongs to another model"));
        }
        if !cache.layers[0].dtype().is_float() {
            return Err(invalid(format!("a cache stores floats, not {}", cache.layers[0].dtype())));
        }
        let was_long = std::mem::replace(&mut cache.is_long, config.is_long(length));
        if was_long == cache.is_long || cache.is_empty() {
            return Ok(cache);
        }
        // Every position now turns by other angles, so nothing that was computed holds.
        let earlier = std::mem::take(&mut cache.tokens);
        Ok(self.run_one(cache, &earlier, Logits::Last)?.0)
    }

    fn run_one(&self, cache: DecoderCache, tokens: &[u32], logits: Logits) -> Result<(DecoderCache, Tensor)> {
        let (mut caches, logits) = self.run(vec![cache], &[tokens], logits)?;
        Ok((caches.remove(0), logits))
    }

    fn run(
        &self,
        mut caches: Vec<DecoderCache>,
        tokens: &[&[u32]],
        logits: Logits,
    ) -> Result<(Vec<DecoderCache>, Tensor)> {
        let is_single = tokens.iter().all(|tokens| tokens.len() == 1);
        let step = self.step(Form { sequences: caches.len(), is_single, is_long: caches[0].is_long, logits });
        let continuations = caches.iter_mut().zip(tokens).map(|(cache, tokens)| cache.lend_for(tokens));
        let (layers, logits) = step.call(continuations.collect::<Result<_>>()?)?;
        for ((cache, layers), tokens) in caches.iter_mut().zip(layers).zip(tokens) {
            cache.layers = layers;
            cache.tokens.extend_from_slice(tokens);
        }
        Ok((caches, logits))
    }

    fn step(&self, form: Form) -> Arc<Step> {
        let mut steps = self.steps.lock().unwrap_or_else(PoisonError::into_inner);
        let step = match steps.iter().position(|(known, _)| *known == form) {
            Some(index) => steps.remove(index).1,
            None => Arc::new(form.compile(self.decoder.clone())),
        };
        if steps.len() == MAX_STEPS {
            steps.remove(0);
        }
        steps.push((form, step.clone()));
        step
    }
}

impl Form {
    fn compile(self, decoder: Arc<Decoder>) -> Step {
        let mut step = compile(move |continuations| self.trace(&decoder, continuations));
        for index in 0..self.sequences {
            step = step.dynamic_axis(&format!("{index}.layers"), 2, &format!("capacity{index}"));
            if !self.is_single {
                step = step.dynamic_axis(&format!("{index}.ids"), 0, &format!("tokens{index}"));
            }
        }
        step
    }

    fn trace(self, decoder: &Decoder, continuations: Vec<Continuation>) -> (Vec<Vec<KvCache>>, Tensor) {
        let (mut all_ids, mut positions, mut lasts) = (Vec::new(), Vec::new(), Vec::new());
        let (mut sequences, mut end) = (Vec::new(), Dim::from(0));
        for Continuation { layers, ids } in continuations {
            let count = ids.dim(0);
            end = end + count;
            all_ids.push(ids);
            positions.push(Tensor::arange(count) + layers[0].length());
            lasts.push(Tensor::arange(1) + (end - 1));
            sequences.push((layers, count));
        }
        let logits = decoder.logits(Pass {
            ids: Tensor::concat(&all_ids, 0).unsqueeze(0),
            positions: Tensor::concat(&positions, 0),
            is_long: self.is_long,
            sequences: &mut sequences,
            wanted: (self.logits == Logits::Last && !self.is_single).then(|| Tensor::concat(&lasts, 0)),
        });
        (sequences.into_iter().map(|(layers, _)| layers).collect(), logits.squeeze(0))
    }
}

impl DecoderCache {
    /// How many tokens it holds.
    pub fn len(&self) -> usize {
        self.tokens.len()
    }

    /// Whether it holds no tokens.
    pub fn is_empty(&self) -> bool {
        self.tokens.is_empty()
    }

    /// The tokens that it holds.
    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// The cache of at most its first `len` tokens. It keeps its memory for those that follow.
    pub fn truncated(mut self, len: usize) -> Self {
        self.tokens.truncate(len);
        self
    }

    /// Gives up the layers, so that a step is their only owner, with room for `tokens`.
    fn lend_for(&mut self, tokens: &[u32]) -> Result<Continuation> {
        let length = self.len();
        // Growing here spares the step a second trace, and holds two copies of only one layer at a time.
        let with_room = |layer: KvCache| {
            let layer = layer.truncated(length).reserve(tokens.len());
            eval(&layer).map(|()| layer)
        };
        let layers = self.layers.drain(..).map(with_room).collect::<Result<_>>()?;
        Ok(Continuation { layers, ids: Tensor::from_slice(tokens, [tokens.len()]) })
    }
}

impl fmt::Debug for DecoderRunner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("DecoderRunner").field(&self.decoder).finish()
    }
}

impl fmt::Debug for DecoderCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DecoderCache").field("len", &self.len()).finish_non_exhaustive()
    }
}
