//! Recordings as streams of mono samples.
//!
//! `input` is where the bytes come from. `wav` and `codecs` decode them, and `resample` changes the rate.

mod codecs;
mod input;
mod mp4;
mod resample;
mod wav;

use std::collections::VecDeque;
use std::fmt;
use std::fs::File;
use std::io::{Cursor, Read};
use std::ops::RangeInclusive;
use std::path::Path;

use tallow_core::{Error, ErrorKind, Result};

use crate::parse::damaged;
use input::Input;
use resample::Resampler;

/// The sample rates that are read and made, in hertz.
const RATES: RangeInclusive<u32> = 1_000..=768_000;
/// About how many samples a source gives at a time.
const BLOCK: usize = 4096;

/// The whole recording at `path` as mono samples, `rate` of them a second. See [`AudioReader`].
pub fn load_audio(path: impl AsRef<Path>, rate: u32) -> Result<Vec<f32>> {
    AudioReader::open(path)?.with_rate(rate)?.read(usize::MAX)
}

/// Reads WAV, FLAC, MP3, Ogg Vorbis or M4A a part at a time, in memory that doesn't grow with the recording.
///
/// The format is told from the content. Samples are the mean of the channels, and full scale is 1. A file that
/// was cut short gives the samples that it has.
///
/// ```no_run
/// # use tallow_io::AudioReader;
/// let mut audio = AudioReader::open("talk.mp3")?.with_rate(16_000)?;
/// let first_second = audio.read(16_000)?;
/// # Ok::<(), tallow_core::Error>(())
/// ```
pub struct AudioReader<'a> {
    name: String,
    source: Box<dyn Source + 'a>,
    rate: u32,
    resampler: Option<Resampler>,
    ready: VecDeque<f32>,
    has_started: bool,
    has_ended: bool,
}

/// A decoder of mono samples.
trait Source: Send {
    /// Its next few samples, or `None` at the end.
    fn next_block(&mut self) -> Result<Option<Vec<f32>>>;

    /// The rate of the last block, or before that of the first. Files that were joined may change it.
    fn rate(&self) -> u32;

    /// In seconds.
    fn duration(&self) -> Option<f64>;
}

impl<'a> AudioReader<'a> {
    /// Reads the file or named pipe at `path`.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let file = File::open(path).map_err(|cause| Error::io(path, cause))?;
        Self::decode(path.display().to_string(), Box::new(file))
    }

    /// Reads a pipe or any other stream, which errors call `name`.
    ///
    /// An M4A file may have its index at the end, so that one format is first copied to a temporary file.
    pub fn from_reader(name: impl Into<String>, reader: impl Read + Send + 'a) -> Result<Self> {
        Self::decode(name.into(), input::stream(reader))
    }

    /// Reads a file that is in memory, which errors call `name`.
    pub fn from_bytes(name: impl Into<String>, bytes: impl AsRef<[u8]> + Send + Sync + 'a) -> Result<Self> {
        Self::decode(name.into(), Box::new(Cursor::new(bytes)))
    }

    /// Reads mono samples that are already decoded, `rate` of them a second. Full scale is 1.
    pub fn from_samples(samples: impl AsRef<[f32]> + Send + 'a, rate: u32) -> Result<Self> {
        Self::new("the audio".into(), Box::new(Samples { samples, rate, position: 0 }))
    }

    /// Gives `rate` samples a second, with the frequencies that this can't hold filtered out.
    pub fn with_rate(self, rate: u32) -> Result<Self> {
        check_rate(rate, ErrorKind::InvalidInput)?;
        if self.has_started && rate != self.rate {
            let cause = format!("{}: the rate can't change once reading has begun", self.name);
            return Err(Error::new(ErrorKind::InvalidInput, cause));
        }
        Ok(Self { rate, ..self })
    }

    /// How many samples it gives for each second: as many as the file has, unless another rate was chosen.
    pub fn rate(&self) -> u32 {
        self.rate
    }

    /// The length in seconds that the file states or implies. A stream may have none, and a damaged file's is wrong.
    pub fn duration(&self) -> Option<f64> {
        self.source.duration()
    }

    /// The next `count` samples, or fewer at the end of the recording.
    pub fn read(&mut self, count: usize) -> Result<Vec<f32>> {
        self.has_started = true;
        while self.ready.len() < count && !self.has_ended {
            self.refill().map_err(|error| error.context(&self.name))?;
        }
        if count >= self.ready.len() {
            return Ok(std::mem::take(&mut self.ready).into());
        }
        Ok(self.ready.drain(..count).collect())
    }

    fn decode(name: String, input: Input<'a>) -> Result<Self> {
        let source = input::decoder(input).map_err(|error| error.context(&name))?;
        Self::new(name, source)
    }

    fn new(name: String, source: Box<dyn Source + 'a>) -> Result<Self> {
        let rate = source.rate();
        check_rate(rate, ErrorKind::Unsupported).map_err(|error| error.context(&name))?;
        let ready = VecDeque::new();
        Ok(Self { name, source, rate, resampler: None, ready, has_started: false, has_ended: false })
    }

    fn refill(&mut self) -> Result<()> {
        let (block, rate) = (self.source.next_block()?, self.source.rate());
        if let Some(ended) =
            self.resampler.take_if(|resampler| block.is_none() || resampler.input_rate() != rate)
        {
            self.ready.extend(ended.finish()?);
        }
        let Some(block) = block else {
            self.has_ended = true;
            return Ok(());
        };
        if !block.iter().all(|sample| sample.is_finite()) {
            return Err(damaged("a sample is infinite or not a number"));
        }
        if self.resampler.is_none() && rate != self.rate {
            check_rate(rate, ErrorKind::Unsupported)?;
            self.resampler = Some(Resampler::new(rate, self.rate)?);
        }
        self.ready.extend(match &mut self.resampler {
            Some(resampler) => resampler.push(&block)?,
            None => block,
        });
        Ok(())
    }
}

impl fmt::Debug for AudioReader<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AudioReader")
            .field("name", &self.name)
            .field("rate", &self.rate)
            .finish_non_exhaustive()
    }
}

struct Samples<T> {
    samples: T,
    rate: u32,
    position: usize,
}

impl<T: AsRef<[f32]> + Send> Source for Samples<T> {
    fn next_block(&mut self) -> Result<Option<Vec<f32>>> {
        let block = self.samples.as_ref()[self.position..].chunks(BLOCK).next();
        self.position += block.map_or(0, <[f32]>::len);
        Ok(block.map(<[f32]>::to_vec))
    }

    fn rate(&self) -> u32 {
        self.rate
    }

    fn duration(&self) -> Option<f64> {
        Some(self.samples.as_ref().len() as f64 / f64::from(self.rate))
    }
}

/// The mean of each frame of interleaved samples.
fn mixed(samples: Vec<f32>, channels: usize) -> Vec<f32> {
    if channels <= 1 {
        return samples;
    }
    samples.chunks_exact(channels).map(|frame| frame.iter().sum::<f32>() / channels as f32).collect()
}

fn check_rate(rate: u32, kind: ErrorKind) -> Result<()> {
    if RATES.contains(&rate) {
        return Ok(());
    }
    let (lowest, highest) = RATES.into_inner();
    Err(Error::new(kind, format!("the sample rate is {rate} Hz, but must be from {lowest} to {highest}")))
}

fn unsupported(cause: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unsupported, cause)
}
