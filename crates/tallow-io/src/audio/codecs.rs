//! Compressed audio, through Symphonia.

use std::io::ErrorKind::UnexpectedEof;
use std::mem::{replace, take};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use symphonia::core::codecs::audio::well_known::{CODEC_ID_AAC, CODEC_ID_OPUS};
use symphonia::core::codecs::audio::{AudioCodecParameters, AudioDecoder};
use symphonia::core::errors::Error as Failure;
use symphonia::core::formats::probe::Hint;
use symphonia::core::formats::{FormatReader, TrackType};
use symphonia::core::io::MediaSourceStream;
use symphonia::core::packet::Packet;
use symphonia::core::units::Duration;
use symphonia::default::{get_codecs, get_probe};
use tallow_core::{Error, Result};

use super::input::Input;
use super::{Source, damaged, mixed, unsupported};

/// No encoder pads the end by more samples than this.
const MAX_PADDING: usize = 8192;
/// After this many packets in a row that don't decode, a file is given up.
const MAX_BAD_PACKETS: usize = 100;

pub(super) struct Decoded<'a> {
    container: Box<dyn FormatReader + 'a>,
    track: Track,
    /// The seconds to keep, counted from the next packet.
    edit: Range<f64>,
    /// Samples past the stated end. They are padding, unless the file goes on, as MP3s that were joined do.
    past_the_end: Vec<f32>,
    last_len: usize,
    bad_packets: usize,
    has_decoded: bool,
}

struct Track {
    id: u32,
    parameters: AudioCodecParameters,
    decoder: Box<dyn AudioDecoder>,
    rate: u32,
    duration: Option<f64>,
}

impl<'a> Decoded<'a> {
    pub fn new(input: Input<'a>, edit: Option<Range<f64>>) -> Result<Self> {
        let stream = MediaSourceStream::new(input, Default::default());
        let probe = || get_probe().probe(&Hint::new(), stream, Default::default(), Default::default());
        let container = guarded(probe).map_err(|failure| match failure {
            Failure::Unsupported(cause) if cause.contains("probe") => {
                unsupported("it isn't WAV, FLAC, MP3, Ogg Vorbis or M4A audio")
            }
            failure => explained(failure),
        })?;
        Ok(Self {
            track: Track::first_of(&*container)?,
            container,
            edit: edit.unwrap_or(0.0..f64::INFINITY),
            past_the_end: Vec::new(),
            last_len: 0,
            bad_packets: 0,
            has_decoded: false,
        })
    }

    pub fn with_duration(mut self, duration: Option<f64>) -> Self {
        self.track.duration = duration;
        self
    }

    fn next_packet(&mut self) -> Result<Option<Packet>> {
        loop {
            match guarded(|| self.container.next_packet()) {
                Ok(Some(packet)) if packet.track_id != self.track.id => {}
                Ok(packet) => return Ok(packet),
                // Another Ogg stream follows.
                Err(Failure::ResetRequired) => {
                    self.track = Track { duration: None, ..Track::first_of(&*self.container)? };
                    self.past_the_end.clear();
                }
                Err(Failure::IoError(cause)) if cause.kind() == UnexpectedEof => return Ok(None),
                Err(failure) => return Err(explained(failure)),
            }
        }
    }

    /// A packet's samples. A damaged one is silent, which keeps later times right.
    fn samples(&mut self, packet: &Packet) -> Result<Vec<f32>> {
        match self.track.decode(packet) {
            Ok(samples) => {
                (self.last_len, self.bad_packets, self.has_decoded) = (samples.len(), 0, true);
                Ok(samples)
            }
            Err(failure) if self.bad_packets == MAX_BAD_PACKETS => Err(explained(failure)),
            Err(_) => {
                self.bad_packets += 1;
                Ok(vec![0.0; self.last_len])
            }
        }
    }

    /// What is left of a packet's samples without the encoder's additions, of which `padding` are at its end.
    fn trimmed(&mut self, mut samples: Vec<f32>, padding: usize) -> Vec<f32> {
        let (len, rate) = (samples.len(), f64::from(self.track.rate));
        let [start, end] =
            [self.edit.start, self.edit.end].map(|time| len.min((time * rate).round() as usize));
        self.edit = self.edit.start - len as f64 / rate..self.edit.end - len as f64 / rate;
        samples.truncate(end);
        samples.drain(..start);

        let padding = samples.split_off(samples.len().saturating_sub(padding));
        if !samples.is_empty() || self.past_the_end.len() > MAX_PADDING {
            samples.splice(..0, take(&mut self.past_the_end));
        }
        self.past_the_end.extend(padding);
        samples
    }
}

impl Source for Decoded<'_> {
    fn next_block(&mut self) -> Result<Option<Vec<f32>>> {
        let Some(mut packet) = self.next_packet()? else {
            return if self.has_decoded {
                Ok(None)
            } else {
                Err(damaged("none of its audio can be decoded"))
            };
        };
        let padding = replace(&mut packet.trim_end, Duration::ZERO).get() as usize;
        let samples = self.samples(&packet)?;
        Ok(Some(self.trimmed(samples, padding)))
    }

    fn rate(&self) -> u32 {
        self.track.rate
    }

    fn duration(&self) -> Option<f64> {
        self.track.duration
    }
}

impl Track {
    fn first_of(container: &dyn FormatReader) -> Result<Self> {
        let track = container.first_track(TrackType::Audio).ok_or_else(|| unsupported("it has no audio"))?;
        let parameters = track.codec_params.as_ref().and_then(|parameters| parameters.audio());
        let parameters = parameters.cloned().unwrap_or_default();
        let decoder = new_decoder(&parameters).map_err(|failure| match (failure, parameters.codec) {
            (_, CODEC_ID_OPUS) => unsupported("Opus audio isn't supported"),
            (Failure::Unsupported(_), CODEC_ID_AAC) => {
                unsupported("only mono and stereo AAC-LC is supported")
            }
            (failure, _) => explained(failure),
        })?;
        let rate = decoder.codec_params().sample_rate.unwrap_or(0);
        let duration =
            track.num_frames.filter(|&frames| frames > 0).map(|frames| frames as f64 / f64::from(rate));
        Ok(Self { id: track.id, parameters, decoder, rate, duration })
    }

    fn decode(&mut self, packet: &Packet) -> Result<Vec<f32>, Failure> {
        // An MP3 decoder refuses a change of rate or channels, which a new one takes.
        self.decode_once(packet).or_else(|_| {
            self.decoder = new_decoder(&self.parameters)?;
            self.decode_once(packet)
        })
    }

    fn decode_once(&mut self, packet: &Packet) -> Result<Vec<f32>, Failure> {
        guarded(|| {
            let (decoded, mut samples) = (self.decoder.decode(packet)?, Vec::new());
            decoded.copy_to_vec_interleaved(&mut samples);
            self.rate = decoded.spec().rate();
            Ok(mixed(samples, decoded.num_planes()))
        })
    }
}

fn new_decoder(parameters: &AudioCodecParameters) -> Result<Box<dyn AudioDecoder>, Failure> {
    guarded(|| get_codecs().make_audio_decoder(parameters, &Default::default()))
}

/// The library asserts some of what it takes from a file.
fn guarded<T>(call: impl FnOnce() -> Result<T, Failure>) -> Result<T, Failure> {
    catch_unwind(AssertUnwindSafe(call)).unwrap_or(Err(Failure::DecodeError("it can't be decoded")))
}

fn explained(failure: Failure) -> Error {
    match failure {
        Failure::IoError(cause) if cause.kind() == UnexpectedEof => {
            damaged("it ends before its audio begins")
        }
        Failure::IoError(cause) => cause.into(),
        Failure::Unsupported(cause) => unsupported(format!("its encoding isn't supported ({cause})")),
        Failure::DecodeError(cause) => damaged(format!("the audio is damaged ({cause})")),
        failure => damaged(failure.to_string()),
    }
}
