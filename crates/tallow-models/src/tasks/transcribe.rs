//! Recordings to text.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use tallow_core::{QType, Result};
use tallow_io::{AudioReader, ModelFiles, ModelSource};
use tallow_nn::LogMel;

use crate::conformer::Parakeet;
use crate::errors::unsupported;
use crate::speech::{Recognizer, Window};
use crate::whisper::Whisper;
use crate::{Transcript, TranscriptionOptions, TranscriptionProgress, json, stage};

/// Turns speech into text, for recordings of any length. Clones share the model.
///
/// ```no_run
/// # use tallow_models::Transcriber;
/// let transcriber = Transcriber::load("openai/whisper-tiny")?;
/// for segment in transcriber.transcribe("talk.mp3")?.segments {
///     println!("{:.1} s: {}", segment.start, segment.text);
/// }
/// # Ok::<(), tallow_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Transcriber {
    model: Arc<dyn Recognizer>,
}

#[derive(Deserialize)]
struct Architecture {
    #[serde(default)]
    model_type: String,
}

impl Transcriber {
    /// A model for 99 languages that is many times faster than speech on a laptop.
    pub const DEFAULT_MODEL: &str = "openai/whisper-base";

    /// Loads a speech model in transformers' layout. It computes in `f32`.
    pub fn load(source: impl Into<ModelSource>) -> Result<Self> {
        Self::read(&source.into().open()?, None)
    }

    /// Like [`load`](Self::load), with the matrices quantized. `Q8_0` is faster and rarely changes a word.
    pub fn load_quantized(source: impl Into<ModelSource>, qtype: QType) -> Result<Self> {
        Self::read(&source.into().open()?, Some(qtype))
    }

    fn read(files: &ModelFiles, qtype: Option<QType>) -> Result<Self> {
        let _span = stage!("load");
        let Architecture { model_type } = json::parse(&files.get("config.json")?)?;
        let model: Arc<dyn Recognizer> = match model_type.as_str() {
            "whisper" => Arc::new(Whisper::load(files, qtype)?),
            "parakeet_ctc" => Arc::new(Parakeet::load(files, qtype)?),
            other => {
                return Err(unsupported(
                    files,
                    format!("a model of type `{other}` can't transcribe; whisper and parakeet_ctc can"),
                ));
            }
        };
        Ok(Self { model })
    }

    /// The codes of the languages that [`TranscriptionOptions::language`] can name.
    pub fn languages(&self) -> Vec<&str> {
        self.model.languages()
    }

    /// Whether the model can follow `options`. Transcribing checks this too.
    pub fn check(&self, options: &TranscriptionOptions) -> Result<()> {
        options.check().and_then(|()| self.model.check(options))
    }

    /// Transcribes the audio file at `path`, with the default options.
    pub fn transcribe(&self, path: impl AsRef<Path>) -> Result<Transcript> {
        self.transcribe_with(AudioReader::open(path)?, &TranscriptionOptions::new())
    }

    /// Transcribes a file, a pipe, bytes or samples, at any rate.
    ///
    /// ```no_run
    /// # use tallow_io::AudioReader;
    /// # use tallow_models::{Transcriber, TranscriptionOptions};
    /// # let (transcriber, samples) = (Transcriber::load("openai/whisper-tiny")?, [0.0; 48_000]);
    /// let audio = AudioReader::from_samples(&samples, 48_000)?;
    /// let transcript = transcriber.transcribe_with(audio, &TranscriptionOptions::new().language("en"))?;
    /// # Ok::<(), tallow_core::Error>(())
    /// ```
    pub fn transcribe_with(&self, audio: AudioReader, options: &TranscriptionOptions) -> Result<Transcript> {
        self.stream(audio, options, |_| {})
    }

    /// Like [`transcribe_with`](Self::transcribe_with), and calls `report` after each window of the recording.
    pub fn stream(
        &self,
        audio: AudioReader,
        options: &TranscriptionOptions,
        mut report: impl FnMut(TranscriptionProgress),
    ) -> Result<Transcript> {
        self.run(audio.with_rate(LogMel::SAMPLE_RATE)?, options.clone(), &mut report)
    }

    fn run(
        &self,
        mut audio: AudioReader,
        mut options: TranscriptionOptions,
        report: &mut dyn FnMut(TranscriptionProgress),
    ) -> Result<Transcript> {
        self.check(&options)?;
        let window_len = self.model.window_len();
        let (mut transcript, mut samples, mut done) = (Transcript::default(), Vec::new(), 0);
        while !options.is_cancelled() {
            // One sample more tells whether this window is the last.
            let span = stage!("read_audio");
            samples.extend(audio.read(window_len + 1 - samples.len())?);
            drop(span);
            if samples.is_empty() {
                return Ok(transcript);
            }
            let is_last = samples.len() <= window_len;
            let window = Window {
                samples: &samples[..samples.len().min(window_len)],
                is_first: transcript.segments.is_empty(),
                is_last,
            };
            let heard = self.model.recognize(&window, &options)?;
            if options.is_cancelled() {
                break;
            }
            if heard.language.is_some() {
                options.language.clone_from(&heard.language);
                transcript.language = heard.language;
            }
            samples.drain(..heard.consumed);
            done += heard.consumed;
            let seconds = done as f64 / f64::from(LogMel::SAMPLE_RATE);
            let total = audio.duration().map(|total| total.max(seconds));
            report(TranscriptionProgress {
                done: seconds,
                total,
                segments: transcript.append(heard.segments),
            });
            transcript.duration = seconds;
        }
        Ok(Transcript { cancelled: true, ..transcript })
    }
}

impl fmt::Debug for Transcriber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transcriber").finish_non_exhaustive()
    }
}
