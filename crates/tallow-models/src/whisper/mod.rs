//! Whisper, which writes down a window of 30 seconds at a time.
//!
//! `runner` compiles the `network`, and `search` picks tokens from its logits. This file decides which text to
//! trust, and where the next window starts.

mod network;
mod runner;
mod search;
mod silence;
mod vocabulary;

use std::io::Write;

use flate2::Compression;
use flate2::write::ZlibEncoder;
use tallow_core::{DType, QType, Result};
use tallow_io::ModelFiles;
use tallow_nn::LogMel;

use network::Config;
use runner::{Runner, STRIDE};
use search::{Hypothesis, Search, log_total};
use silence::Loudness;
use vocabulary::{Language, Vocabulary};

use crate::checkpoint::load_weights;
use crate::errors::{damaged, invalid, not_numbers_from_audio};
use crate::speech::{Heard, Recognizer, Window};
use crate::{Segment, Tokenizer, TranscriptionOptions, json};

const SECOND: usize = LogMel::SAMPLE_RATE as usize;
/// The start token, the language, the task and the choice of timestamps.
const LONGEST_PROMPT: usize = 4;

// These four are the published settings of OpenAI's own decoder.
const FALLBACK_TEMPERATURES: [f32; 5] = [0.2, 0.4, 0.6, 0.8, 1.0];
const LOWEST_MEAN_LOG_PROBABILITY: f32 = -1.0;
const HIGHEST_COMPRESSION_RATIO: f32 = 2.4;
const NO_SPEECH_PROBABILITY: f32 = 0.6;
/// A sound that never changes needs less of the model's doubt to count as no speech.
const STEADY_NO_SPEECH_PROBABILITY: f32 = 0.2;

pub(crate) struct Whisper {
    runner: Runner,
    tokenizer: Tokenizer,
    vocabulary: Vocabulary,
}

impl Whisper {
    pub fn load(files: &ModelFiles, qtype: Option<QType>) -> Result<Self> {
        let config: Config = json::parse(&files.get("config.json")?)?;
        if config.max_target_positions <= LONGEST_PROMPT || config.max_source_positions < SECOND / STRIDE {
            return Err(damaged(files, "config.json gives the model too few positions"));
        }
        let tokenizer = Tokenizer::read(files, None)?;
        let vocabulary = Vocabulary::read(files, &tokenizer, config.vocab_size)?;
        let weights = load_weights(files, "")?;
        let runner = match qtype {
            Some(qtype) => Runner::new(config, &weights.quantized(qtype), DType::F16),
            None => Runner::new(config, &weights, DType::F32),
        };
        Ok(Self { runner: runner.map_err(|error| error.context(files))?, tokenizer, vocabulary })
    }

    /// The window's tokens and their language, unless nobody speaks in it.
    fn decode(
        &self,
        window: &Window,
        loudness: &Loudness,
        options: &TranscriptionOptions,
    ) -> Result<Option<(Vec<u32>, &str)>> {
        let vocabulary = &self.vocabulary;
        let mut prompted = self.runner.listen(window.samples)?;
        let mut logits = prompted.feed(&[vocabulary.start])?;
        let no_speech = (logits[vocabulary.no_speech as usize] - log_total(&logits)?).exp();
        if no_speech.is_nan() {
            return Err(not_numbers_from_audio());
        }
        if no_speech > STEADY_NO_SPEECH_PROBABILITY && loudness.is_steady() {
            return Ok(None);
        }

        let language = self.language(&logits, options)?;
        let task = if options.translates { vocabulary.translate } else { vocabulary.transcribe };
        // Only timestamps tell where to start the next window without cutting a word.
        let has_timestamps = options.has_timestamps || !(window.is_first && window.is_last);
        let request = language.iter().flat_map(|language| [language.token, task]);
        for token in request.chain((!has_timestamps).then_some(vocabulary.no_timestamps)) {
            logits = prompted.feed(&[token])?;
        }
        let max_tokens = self.runner.config.max_target_positions - LONGEST_PROMPT;
        let search = Search { vocabulary, options, has_timestamps, max_tokens, prompted, logits };
        let found = self.search(&search, no_speech > NO_SPEECH_PROBABILITY)?;
        Ok(found.map(|found| (found.tokens, language.map_or("en", |language| &language.code))))
    }

    /// The language that the user named, or else the likeliest after the start token.
    fn language(&self, logits: &[f32], options: &TranscriptionOptions) -> Result<Option<&Language>> {
        let logit = |language: &Language| logits[language.token as usize];
        match &options.language {
            Some(name) => self.vocabulary.language(name),
            None => Ok(self.vocabulary.languages.iter().max_by(|a, b| logit(a).total_cmp(&logit(b)))),
        }
    }

    /// The first text that is neither unlikely nor a loop, or else the best of all that were tried.
    fn search(&self, search: &Search, may_be_silent: bool) -> Result<Option<Hypothesis>> {
        let options = search.options;
        let mut temperatures = FALLBACK_TEMPERATURES.into_iter().filter(|_| options.falls_back);
        let mut found =
            if options.beam_size > 1 { search.beams(options.beam_size) } else { search.sample(0.0) }?;
        let mut rejected = Vec::new();
        loop {
            let is_unlikely = found.mean_log_probability() < LOWEST_MEAN_LOG_PROBABILITY;
            let repeats = compression_ratio(&self.text(&found.tokens)?)? > HIGHEST_COMPRESSION_RATIO;
            if !is_unlikely && !repeats {
                return Ok(Some(found));
            } else if may_be_silent {
                return Ok(None);
            }
            rejected.push((!repeats, found));
            match temperatures.next() {
                Some(temperature) if !options.is_cancelled() => found = search.sample(temperature)?,
                _ => break,
            }
        }
        let best = rejected.into_iter().max_by(|(a_is_varied, a), (b_is_varied, b)| {
            a_is_varied.cmp(b_is_varied).then(a.mean_log_probability().total_cmp(&b.mean_log_probability()))
        });
        Ok(best.map(|(_, found)| found))
    }

    /// Cuts `tokens` at their timestamps. Also gives how many of the window's `len` samples they account for.
    fn segments(&self, tokens: &[u32], len: usize) -> Result<(Vec<Segment>, usize)> {
        let (mut spans, mut start, mut first) = (Vec::new(), 0, 0);
        for (index, &token) in tokens.iter().enumerate() {
            if let Some(time) = self.vocabulary.time(token).map(|strides| strides * STRIDE) {
                spans.extend((first < index).then(|| (start..time, &tokens[first..index])));
                (start, first) = (time, index + 1);
            }
        }
        // A segment that begins but doesn't end is heard again, whole, in the next window.
        let ends_closed =
            tokens.len() > 1 && first == tokens.len() && self.vocabulary.time(tokens[first - 2]).is_none();
        let consumed = match spans.last() {
            Some((last, _)) if !ends_closed && last.end + SECOND / 4 < len => last.end.max(SECOND / 4),
            Some(_) if first == tokens.len() => len,
            _ => {
                spans.push((start..len, &tokens[first..]));
                len
            }
        };
        let seconds = |samples: usize| samples.min(len) as f64 / SECOND as f64;
        let segments = spans.into_iter().filter(|(span, _)| span.start < len).map(|(span, tokens)| {
            let (text, tokens) = (self.text(tokens)?, tokens.to_vec());
            Ok(Segment {
                start: seconds(span.start),
                end: seconds(span.end),
                text,
                tokens,
                words: Vec::new(),
            })
        });
        Ok((segments.collect::<Result<_>>()?, consumed))
    }

    /// The text of the tokens that aren't timestamps.
    fn text(&self, tokens: &[u32]) -> Result<String> {
        let tokens: Vec<u32> = tokens.iter().copied().filter(|&token| token < self.vocabulary.end).collect();
        self.tokenizer.decode(&tokens)
    }
}

impl Recognizer for Whisper {
    fn window_len(&self) -> usize {
        self.runner.window_len()
    }

    fn languages(&self) -> Vec<&str> {
        self.vocabulary.codes()
    }

    fn check(&self, options: &TranscriptionOptions) -> Result<()> {
        if options.translates && self.vocabulary.languages.is_empty() {
            return Err(invalid("the model knows only English, so it can't translate"));
        }
        options.language.iter().try_for_each(|name| self.vocabulary.language(name).map(drop))
    }

    fn recognize(&self, window: &Window, options: &TranscriptionOptions) -> Result<Heard> {
        let (len, loudness) = (window.samples.len(), Loudness::of(window.samples)?);
        let nothing = |consumed| Ok(Heard { consumed, ..Heard::default() });
        match loudness.silent_start() {
            None => return nothing(len),
            // A first segment has to start within a second, so it would be timed too early.
            Some(silent) if silent > SECOND => return nothing(silent - SECOND / 5),
            Some(_) => {}
        }
        let Some((tokens, language)) = self.decode(window, &loudness, options)? else { return nothing(len) };
        let (segments, consumed) = self.segments(&tokens, len)?;
        Ok(Heard { segments, consumed, language: Some(language.into()) })
    }
}

/// How many times smaller zlib makes `text`. Speech is under 2, and a loop far more.
fn compression_ratio(text: &str) -> Result<f32> {
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(text.as_bytes())?;
    Ok(text.len() as f32 / encoder.finish()?.len() as f32)
}
