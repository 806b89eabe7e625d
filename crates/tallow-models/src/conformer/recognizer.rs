//! Parakeet CTC as a model that transcribes: windows that overlap, and a time for each word.

use std::ops::Range;

use tallow_core::{Compiled, QType, Result, Tensor, compile};
use tallow_io::ModelFiles;
use tallow_nn::{Context, LogMel, Module};

use super::ConformerCtc;
use super::fields::Fields;
use crate::errors::{damaged, invalid, not_numbers_from_audio, unsupported};
use crate::speech::{Heard, Recognizer, Window};
use crate::{Segment, Tokenizer, TranscriptionOptions, Word, json, stage};

const SECOND: usize = LogMel::SAMPLE_RATE as usize;
/// The samples from one frame of features to the next.
const HOP: usize = 160;
const WINDOW: usize = 30 * SECOND;
/// Where two windows overlap, each hears at least this much beyond the tokens that are taken from it.
const CONTEXT: usize = 2 * SECOND;
/// How far before its context a window may be cut, to find a pause.
const LEEWAY: usize = 4 * SECOND;

/// A segment ends at a pause this long, and before it outgrows the two lines of a subtitle.
const PAUSE_SECONDS: f64 = 0.8;
const SEGMENT_CHARACTERS: usize = 84;

pub(crate) struct Parakeet {
    model: ConformerCtc,
    log_mel: LogMel,
    forward: Compiled<'static, Tensor, Tensor>,
    tokenizer: Tokenizer,
    /// The samples in a frame of logits.
    stride: usize,
}

/// A token, and what it adds to the text.
struct Piece {
    id: u32,
    frames: Range<usize>,
    text: String,
}

impl Piece {
    fn starts_word(&self) -> bool {
        self.text.starts_with(' ')
    }
}

impl Parakeet {
    pub fn load(files: &ModelFiles, qtype: Option<QType>) -> Result<Self> {
        let tokenizer = Tokenizer::read(files, None)?;
        check_features(files)?;
        let model = ConformerCtc::read(files, qtype)?;
        let config = model.encoder().config();
        let (log_mel, stride) = (LogMel::nemo(config.bands), HOP * config.subsampling_factor);
        if stride > CONTEXT {
            return Err(unsupported(files, "the subsampling factor leaves less than a frame in two seconds"));
        }
        if tokenizer.vocab_size() < model.blank() {
            let cause = format!("the tokenizer has {} of {} tokens", tokenizer.vocab_size(), model.blank());
            return Err(damaged(files, cause));
        }
        let captured = model.clone();
        let forward = compile(move |x: Tensor| captured.forward(&x, &mut Context::inference()).squeeze(0));
        Ok(Self { model, log_mel, forward: forward.dynamic_axis("", 1, "time"), tokenizer, stride })
    }

    fn pieces(&self, samples: &[f32]) -> Result<Vec<Piece>> {
        // Each band is scaled by its spread, which these have none of.
        if samples.len() < 2 * HOP || samples.iter().all(|&sample| sample == samples[0]) {
            return Ok(Vec::new());
        }
        let _span = stage!("forward");
        let logits = self.forward.call(self.log_mel.forward(&Tensor::new(samples).unsqueeze(0)))?;
        if !logits.isfinite().all(..).item::<bool>()? {
            return Err(not_numbers_from_audio());
        }
        let (tokens, mut stream) = (self.model.decode(&logits)?, self.tokenizer.stream().continuing());
        Ok(Vec::from_iter(tokens.into_iter().map(|token| Piece {
            id: token.id,
            frames: token.frames,
            text: stream.push(token.id),
        })))
    }

    fn segments(&self, pieces: &[Piece], samples: usize) -> Vec<Segment> {
        let seconds = |frame: usize| (frame * self.stride).min(samples) as f64 / SECOND as f64;
        let mut segments = Vec::<Segment>::new();
        for pieces in pieces.chunk_by(|_, next| !next.starts_word()) {
            let text = String::from_iter(pieces.iter().map(|piece| piece.text.as_str()));
            if text.trim().is_empty() {
                continue;
            }
            let (start, end) =
                (seconds(pieces[0].frames.start), seconds(pieces[pieces.len() - 1].frames.end));
            let goes_on = |segment: &Segment| {
                let fits = segment.text.chars().chain(text.chars()).count() <= SEGMENT_CHARACTERS;
                fits && start - segment.end < PAUSE_SECONDS && !segment.text.ends_with(['.', '?', '!'])
            };
            let mut segment = segments
                .pop_if(|last| goes_on(last))
                .unwrap_or_else(|| Segment { start, ..Segment::default() });
            segment.end = end;
            segment.text.push_str(&text);
            segment.tokens.extend(pieces.iter().map(|piece| piece.id));
            segment.words.push(Word { start, end, text: text.trim().into() });
            segments.push(segment);
        }
        segments
    }
}

impl Recognizer for Parakeet {
    fn window_len(&self) -> usize {
        WINDOW
    }

    fn languages(&self) -> Vec<&str> {
        vec!["en"]
    }

    fn check(&self, options: &TranscriptionOptions) -> Result<()> {
        let is_english =
            |name: &String| matches!(name.to_lowercase().split(['-', '_']).next(), Some("en" | "english"));
        let cause = if options.translates {
            "a CTC model can't translate"
        } else if options.beam_size > 1 {
            "a CTC model decodes greedily, so the beam size must be 1"
        } else if !options.language.iter().all(is_english) {
            "a CTC model can't be told a language: it writes the one that it was trained on"
        } else {
            return Ok(());
        };
        Err(invalid(cause))
    }

    fn recognize(&self, window: &Window, _: &TranscriptionOptions) -> Result<Heard> {
        let (len, context) = (window.samples.len(), CONTEXT / self.stride);
        let mut pieces = self.pieces(window.samples)?;
        let cut = (!window.is_last).then(|| {
            middle_of_longest_pause(
                &pieces,
                (len - CONTEXT - LEEWAY) / self.stride,
                (len - CONTEXT) / self.stride,
            )
        });
        // The next window starts a context before the cut, and so finds the cut at that frame of its own.
        let own = if window.is_first { 0 } else { context }..cut.unwrap_or(usize::MAX);
        pieces.retain(|piece| own.contains(&piece.frames.start));
        let consumed = cut.map_or(len, |cut| (cut - context) * self.stride);
        Ok(Heard { segments: self.segments(&pieces, len), consumed, language: None })
    }
}

/// A frame from `first` to `last` that is far from any token, and between two words if it can be.
fn middle_of_longest_pause(pieces: &[Piece], first: usize, last: usize) -> usize {
    let starts = [0].into_iter().chain(pieces.iter().map(|piece| piece.frames.end));
    let ends = pieces.iter().map(|piece| (piece.frames.start, piece.starts_word())).chain([(last, true)]);
    let pauses = starts.zip(ends).filter_map(|(start, (end, is_between_words))| {
        let (start, end) = (start.max(first), end.min(last));
        Some((is_between_words, end.checked_sub(start)?, start.midpoint(end)))
    });
    pauses.max().map_or(last, |(_, _, middle)| middle)
}

/// Refuses a model that was trained on other features than [`LogMel::nemo`] gives.
fn check_features(files: &ModelFiles) -> Result<()> {
    let processor: Fields = json::parse_or_default(files, "processor_config.json")?;
    let alone: Fields = json::parse_or_default(files, "preprocessor_config.json")?;
    let check = || {
        let fields = processor.get("feature_extractor", alone)?;
        let sizes = [("sampling_rate", SECOND), ("hop_length", HOP), ("win_length", 400), ("n_fft", 512)];
        sizes.into_iter().try_for_each(|(name, size)| fields.expect(name, size))?;
        fields.expect("preemphasis", 0.97)
    };
    check().map_err(|error| error.context(format_args!("{files}: the feature extractor")))
}
