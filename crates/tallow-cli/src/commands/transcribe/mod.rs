//! `tallow transcribe`.

mod formats;

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use clap::Args;
use tallow::io::AudioReader;
use tallow::models::{Cancellation, TranscriptionOptions};
use tallow::{Error, ErrorKind, QType, Transcriber};

use super::until_exit;
use crate::device::DeviceOption;
use crate::help::examples;
use crate::output::{Stop, note};
use crate::progress::audio_bar;
use formats::{Format, Printer, one_line};

const STANDARD_INPUT: &str = "-";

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
        let mut lone = if let [file] = &self.files[..] { Some(open(file).map_err(printable)?) } else { None };
        let transcriber = until_exit(match self.quantize {
            Some(qtype) => Transcriber::load_quantized(self.device.source(&self.model), qtype)?,
            None => Transcriber::load(self.device.source(&self.model))?,
        });
        transcriber.check(&self.options())?;

        let (mut printer, mut failures) = (Printer::new(self.format, self.files.len() > 1), 0);
        for file in &self.files {
            let audio = lone.take().map_or_else(|| open(file), Ok);
            match audio.and_then(|audio| self.transcribe(transcriber, file, audio, &mut printer)) {
                Ok(printed) => printed?,
                Err(error) if self.files.len() == 1 => return Err(printable(error).into()),
                Err(error) => {
                    note(format_args!("error: {}", printable(error).message()));
                    failures += 1;
                }
            }
        }
        if failures > 0 {
            let cause = format!("{failures} of {} files couldn't be transcribed", self.files.len());
            return Err(Error::new(ErrorKind::InvalidInput, cause).into());
        }
        Ok(())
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

/// A file's name may hold characters that would steer the terminal.
fn printable(error: Error) -> Error {
    Error::new(error.kind(), one_line(error.message()))
}

fn open(file: &Path) -> tallow::Result<AudioReader<'static>> {
    if file != STANDARD_INPUT {
        AudioReader::open(file)
    } else if io::stdin().is_terminal() {
        Err(Error::new(ErrorKind::InvalidInput, "standard input is a terminal; pipe audio into it"))
    } else {
        AudioReader::from_reader("standard input", io::stdin())
    }
}
