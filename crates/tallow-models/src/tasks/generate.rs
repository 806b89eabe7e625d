//! Prompts and conversations to new text.

use std::fmt;
use std::ops::ControlFlow;
use std::sync::Arc;

use tallow_core::{DType, Result};
use tallow_io::ModelSource;

use crate::checkpoint::find_gguf;
use crate::errors::invalid;
use crate::generation::{Batch, ConstraintCompiler, Listener, Start};
use crate::{
    Decoder, DecoderCache, DecoderOptions, DecoderRunner, Generation, GenerationOptions, Message, Tokenizer,
    stage,
};

/// A longer text is first tested for fitting the context, so that a book is refused at the cost of a chapter.
const LONG_PROMPT_BYTES: usize = 1 << 20;

/// Continues texts and answers in conversations. Clones share the model, and one serves any number of threads.
///
/// The ranks of a [sharded](DecoderOptions::sharded) one must make the same calls, and get the same results. They
/// draw with the first rank's seed, and a cancellation or a `Break` on any of them stops all.
///
/// ```
/// # use tallow_models::{GenerationOptions, LanguageModel, Message};
/// # fn run() -> tallow_core::Result<()> {
/// let model = LanguageModel::load("HuggingFaceTB/SmolLM2-135M-Instruct")?;
/// let options = GenerationOptions::new().max_tokens(50);
/// println!("{}", model.chat(&[Message::user("What is the capital of France?")], &options)?.text);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct LanguageModel {
    runner: Arc<DecoderRunner>,
    tokenizer: Tokenizer,
    constraints: Arc<ConstraintCompiler>,
    cache_dtype: DType,
}

/// What a language model is to go on from. Strings and slices of messages or tokens convert to it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Request<'a> {
    /// A text to continue as it stands, after the model's start token if it has one.
    Text(&'a str),
    /// A conversation to answer, which the model's chat template renders.
    Chat(&'a [Message]),
    /// Exactly these tokens.
    Tokens(&'a [u32]),
}

macro_rules! request_from {
    ($($variant:ident: $source:ty $(where $size:ident)?),+) => {$(
        impl<'a $(, const $size: usize)?> From<&'a $source> for Request<'a> {
            fn from(source: &'a $source) -> Self {
                Self::$variant(source)
            }
        }
    )+};
}

request_from!(Text: str, Text: String);
request_from!(Chat: [Message], Chat: Vec<Message>, Chat: [Message; N] where N);
request_from!(Tokens: [u32], Tokens: Vec<u32>, Tokens: [u32; N] where N);

impl LanguageModel {
    /// A small model for conversations in English.
    pub const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

    /// Loads a model with its tokenizer and chat template, from transformers' files or from a GGUF file alone.
    pub fn load(source: impl Into<ModelSource>) -> Result<Self> {
        Self::load_with(source, &DecoderOptions::new())
    }

    /// Like [`load`](Self::load), with a type for the weights or an adapter.
    pub fn load_with(source: impl Into<ModelSource>, options: &DecoderOptions) -> Result<Self> {
        let _span = stage!("load");
        let files = source.into().open()?;
        let gguf = find_gguf(&files)?;
        let tokenizer = Tokenizer::read(&files, gguf.as_ref())?;
        Ok(Self::new(Decoder::read(&files, gguf.as_ref(), options)?, tokenizer))
    }

    /// Joins a decoder, such as one that was just trained, and its tokenizer.
    pub fn new(decoder: Decoder, tokenizer: Tokenizer) -> Self {
        let runner = Arc::new(DecoderRunner::new(decoder));
        Self { runner, tokenizer, constraints: Arc::default(), cache_dtype: DType::F32 }
    }

    /// This model with its keys and values kept as `dtype`. `F16` takes half the memory of the default, `F32`.
    pub fn with_cache_dtype(self, dtype: DType) -> Result<Self> {
        match dtype {
            DType::F32 | DType::F16 => Ok(Self { cache_dtype: dtype, ..self }),
            _ => Err(invalid(format!("a cache holds f32 or f16, not {dtype}"))),
        }
    }

    /// The model's tokenizer, which also [renders conversations](Tokenizer::render_chat).
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    /// The model's tensors and their forward pass.
    pub fn decoder(&self) -> &Decoder {
        self.runner.decoder()
    }

    /// The most tokens that the model can read, a prompt's and the new ones together.
    pub fn context_length(&self) -> usize {
        self.decoder().config().context_length()
    }

    /// Continues `prompt`.
    pub fn generate<'a>(
        &self,
        prompt: impl Into<Request<'a>>,
        options: &GenerationOptions,
    ) -> Result<Generation> {
        self.session().generate(prompt, options)
    }

    /// Writes the assistant's answer to `messages`.
    pub fn chat(&self, messages: &[Message], options: &GenerationOptions) -> Result<Generation> {
        self.generate(messages, options)
    }

    /// Continues a text or answers a conversation, and gives `on_text` the new text as it comes.
    ///
    /// The pieces are whole characters, never empty, and join to the result's text. `Break` ends the generation.
    pub fn stream<'a>(
        &self,
        prompt: impl Into<Request<'a>>,
        options: &GenerationOptions,
        on_text: impl FnMut(&str) -> ControlFlow<()>,
    ) -> Result<Generation> {
        self.session().stream(prompt, options, on_text)
    }

    /// Continues several prompts together, which is faster than one after another.
    pub fn generate_batch<'a>(
        &self,
        prompts: impl IntoIterator<Item = impl Into<Request<'a>>>,
        options: &GenerationOptions,
    ) -> Result<Vec<Generation>> {
        self.stream_batch(prompts, options, |_, _| ControlFlow::Continue(()))
    }

    /// Like [`stream`](Self::stream) for several prompts. `on_text` also gets a prompt's index, and ends just that one.
    pub fn stream_batch<'a>(
        &self,
        prompts: impl IntoIterator<Item = impl Into<Request<'a>>>,
        options: &GenerationOptions,
        mut on_text: impl FnMut(usize, &str) -> ControlFlow<()>,
    ) -> Result<Vec<Generation>> {
        options.check()?;
        let starts = prompts.into_iter().enumerate().map(|(index, prompt)| {
            self.start(prompt.into(), options).map_err(|error| error.context(format_args!("prompt {index}")))
        });
        self.batch().run(starts.collect::<Result<_>>()?, options, None, &mut on_text)
    }

    /// A session, for the turns of one conversation.
    pub fn session(&self) -> Session {
        Session { model: self.clone(), memory: None }
    }

    fn batch(&self) -> Batch<'_> {
        let Self { runner, tokenizer, constraints, cache_dtype } = self;
        Batch { runner, tokenizer, constraints, cache_dtype: *cache_dtype }
    }

    fn start(&self, request: Request, options: &GenerationOptions) -> Result<Start> {
        let tokenizer = &self.tokenizer;
        let tokens = match request {
            Request::Text("") => Vec::new(),
            Request::Text(text) => tokenizer.encode_prompt(self.unless_far_too_long(text)?)?,
            Request::Chat(messages) => tokenizer
                .encode_plain(self.unless_far_too_long(&tokenizer.render_chat(messages, &options.chat)?)?)?,
            Request::Tokens(tokens) => tokens.to_vec(),
        };
        let (context, vocab_size) = (self.context_length(), self.decoder().config().vocab_size());
        if tokens.is_empty() {
            return Err(invalid("the prompt is empty"));
        }
        if tokens.len() > context {
            let count = tokens.len();
            return Err(invalid(format!(
                "the prompt has {count} tokens, more than the model's context of {context}"
            )));
        }
        if let Some(token) = tokens.iter().find(|&&token| token as usize >= vocab_size) {
            return Err(invalid(format!(
                "the prompt has token {token}, but the model has only {vocab_size}"
            )));
        }
        let is_answer = matches!(request, Request::Chat(_));
        Ok(Start {
            tokens,
            stream: if is_answer { tokenizer.stream() } else { tokenizer.stream().continuing() },
        })
    }

    fn unless_far_too_long<'a>(&self, text: &'a str) -> Result<&'a str> {
        let context = self.context_length();
        if text.len() > LONG_PROMPT_BYTES && self.tokenizer.encode(text, context.saturating_mul(2))?.truncated
        {
            return Err(invalid(format!(
                "the prompt has far more tokens than the model's context of {context}"
            )));
        }
        Ok(text)
    }
}

impl fmt::Debug for LanguageModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LanguageModel")
            .field("context_length", &self.context_length())
            .finish_non_exhaustive()
    }
}

/// A model with the keys and values of its last prompt and answer, so that it reads only what is new in the next.
///
/// Each call takes the whole conversation, and its result doesn't depend on the calls before. A clone goes on from the
/// same point without disturbing the original.
#[derive(Clone)]
pub struct Session {
    model: LanguageModel,
    memory: Option<DecoderCache>,
}

impl Session {
    /// Continues a text or answers a conversation.
    pub fn generate<'a>(
        &mut self,
        prompt: impl Into<Request<'a>>,
        options: &GenerationOptions,
    ) -> Result<Generation> {
        self.stream(prompt, options, |_| ControlFlow::Continue(()))
    }

    /// Like [`LanguageModel::stream`].
    pub fn stream<'a>(
        &mut self,
        prompt: impl Into<Request<'a>>,
        options: &GenerationOptions,
        mut on_text: impl FnMut(&str) -> ControlFlow<()>,
    ) -> Result<Generation> {
        self.run(prompt.into(), options, &mut |_, text| on_text(text))
    }

    /// Frees the keys and values.
    pub fn clear(&mut self) {
        self.memory = None;
    }

    fn run(
        &mut self,
        request: Request,
        options: &GenerationOptions,
        listener: Listener,
    ) -> Result<Generation> {
        options.check()?;
        let start = self.model.start(request, options)?;
        Ok(self.model.batch().run(vec![start], options, Some(&mut self.memory), listener)?.remove(0))
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tokens = self.memory.as_ref().map_or(0, DecoderCache::len);
        f.debug_struct("Session").field("tokens", &tokens).finish_non_exhaustive()
    }
}
