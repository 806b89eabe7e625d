//! `tallow transcribe`.

mod formats;

use std::path::{Path, PathBuf};

use clap::Args;
use tallow::io::AudioReader;
use tallow::models::{Cancellation, TranscriptionOptions};
use tallow::{QType, Transcriber};

use super::until_exit;
use crate::device::DeviceOption;
use crate::help::examples;
use crate::input::{Failures, piped};
use crate::output::Stop;
use crate::progress::audio_bar;
use formats::{Format, Printer};

#[derive(Args)]
#[command(after_help = examples(&[
    "tallow transcribe talk.mp3",
    "tallow transcribe --format srt --language de film.m4a > film.srt",
]))]
pub struct Transcribe {
    /// WAV, FLAC, MP3, Ogg Vorbis or M4A files, or - for standard input
    #[arg(required = true, value_name = "AUDIO")]
    files: Vec<PathBuf>,
    /// A hub id, id@revision or a folder
    #[arg(long, short, default_value = Transcriber::DEFAULT_MODEL)]
    model: String,
    #[command(flatten)]
    device: DeviceOption,
    /// The spoken language, such as en or German [default: detected]
    #[arg(long, short)]
    language: Option<String>,
    /// Plain text, subtitles, or a line of JSON for each file
    #[arg(long, short, value_enum, default_value_t = Format::Text)]
    format: Format,
    /// Write English, whatever is spoken
    #[arg(long)]
    translate: bool,
    /// Search with this many candidates; 1 is greedy
    #[arg(long, value_name = "N", default_value_t = 1)]
    beam_size: usize,
    /// Don't try unlikely or repetitive text again at higher temperatures
    #[arg(long)]
    no_fallback: bool,
    /// Quantize the matrices while loading, such as to q8_0
    #[arg(long, value_name = "TYPE", value_parser = quantized_type)]
    quantize: Option<QType>,
}

fn quantized_type(name: &str) -> Result<QType, &'static str> {
    QType::from_name(name).ok_or("choose a quantized type, such as q8_0")
}

impl Transcribe {
    pub fn run(self) -> Result<(), Stop> {
        // A lone file's mistake needn't wait for a download.
        let mut lone = if let [file] = &self.files[..] { Some(open(file)?) } else { None };
        let transcriber = until_exit(match self.quantize {
            Some(qtype) => Transcriber::load_quantized(self.device.source(&self.model), qtype)?,
            None => Transcriber::load(self.device.source(&self.model))?,
        });
        transcriber.check(&self.options())?;

        let mut printer = Printer::new(self.format, self.files.len() > 1);
        let mut failures = Failures::among(self.files.len());
        for file in &self.files {
            let audio = lone.take().map_or_else(|| open(file), Ok);
            match audio.and_then(|audio| self.transcribe(transcriber, file, audio, &mut printer)) {
                Ok(printed) => printed?,
                Err(error) => failures.add(error)?,
            }
        }
        Ok(failures.finish("files couldn't be transcribed")?)
    }

    fn options(&self) -> TranscriptionOptions {
        let options = TranscriptionOptions::new()
            .translate(self.translate)
            .timestamps(self.format != Format::Text)
            .beam_size(self.beam_size)
            .fallback(!self.no_fallback);
        self.language.iter().fold(options, TranscriptionOptions::language)
    }

    /// Prints segments as they come. The outer error is this file's, and the inner one ends the command.
    fn transcribe(
        &self,
        transcriber: &Transcriber,
        file: &Path,
        audio: AudioReader,
        printer: &mut Printer,
    ) -> tallow::Result<Result<(), Stop>> {
        let (name, cancellation) = (file.display().to_string(), Cancellation::new());
        let (bar, mut printed) = (audio_bar(&name, audio.duration()), printer.begin(&name));
        let transcript = transcriber.stream(audio, &self.options().cancellation(&cancellation), |progress| {
            bar.set_position(progress.done as u64);
            if printed.is_ok() {
                printed = bar.suspend(|| printer.segments(progress.segments));
            }
            if printed.is_err() {
                cancellation.cancel();
            }
        });
        bar.finish_and_clear();
        let transcript = transcript?;
        Ok(printed.and_then(|()| printer.end(&name, &transcript)))
    }
}

fn open(file: &Path) -> tallow::Result<AudioReader<'static>> {
    match piped(file, "audio")? {
        Some(input) => AudioReader::from_reader("standard input", input),
        None => AudioReader::open(file),
    }
}
