//! The tasks on images and on speech.

use std::path::PathBuf;
use std::sync::Arc;

use magnus::block::Proc;
use tallow::io::{AudioReader, Image};
use tallow::models::{Segment, TranscriptionOptions, TranscriptionProgress};
use tallow::{Device, Error, ErrorKind, ImageClassifier, QType, Result, Tensor, Transcriber};

use super::{Labels, labels, load};
use crate::convert::{Bytes, Model, Name, Source};
use crate::functions::Maybe;
use crate::offload::{cancellation, in_chunks, offload, offload_with, tell};
use crate::table::table;

/// How many images are decoded at once.
const IMAGES: usize = 16;

/// A file's path or else its content.
type File = (Option<PathBuf>, Option<Bytes>);

/// Start, end, text, and the words with theirs.
type Spoken = (f64, f64, String, Vec<(f64, f64, String)>);

/// Text, language, duration and segments.
type Heard = (String, Option<String>, f64, Vec<Spoken>);

table! { NATIVE for ["Native."] with call {
    [image_classifier] (source: Source, device: Device) -> Model<ImageClassifier>
        => load(call, source, device, ImageClassifier::load)?;
    [image_labels] (model: Arc<ImageClassifier>) -> Vec<String> => model.labels().to_vec();
    [classify_images] (model: Arc<ImageClassifier>, images: Vec<File>, top: usize) -> Vec<Labels> => {
        let classify = move |files: &[File]| model.classify(&decode(files)?, top);
        offload(call, move || in_chunks(&images, IMAGES, classify))?.into_iter().map(labels).collect()
    };

    [transcriber] (source: Source, device: Device, quantize: Option<QType>) -> Model<Transcriber>
        => load(call, source, device, move |source| match quantize {
            Some(qtype) => Transcriber::load_quantized(source, qtype),
            None => Transcriber::load(source),
        })?;
    [languages] (model: Arc<Transcriber>) -> Vec<String>
        => model.languages().into_iter().map(Into::into).collect();
    [transcribe] (model: Arc<Transcriber>, file: Option<File>, samples: Option<Tensor>, block: Option<Proc>;
        rate: u32 = "16_000", language: Option<Name> = "nil", translate: bool = "false",
        timestamps: bool = "true", beam_size: usize = "1", fallback: bool = "true") -> Heard => {
        let options = TranscriptionOptions::new()
            .maybe(language.map(|name| name.0), TranscriptionOptions::language)
            .translate(translate)
            .timestamps(timestamps)
            .beam_size(beam_size)
            .fallback(fallback);
        let report = |progress: TranscriptionProgress| progress.segments.iter().map(spoken).for_each(tell);
        let heard = offload_with(call, block, move || {
            let audio = samples.map_or_else(|| open(file.unwrap_or_default()), |it| sampled(&it, rate))?;
            model.stream(audio, &options.cancellation(&cancellation()), report)
        })?;
        (heard.text, heard.language, heard.duration, heard.segments.iter().map(spoken).collect())
    };
}}

fn decode(files: &[File]) -> Result<Vec<Image>> {
    let image = |file: &File| match file {
        (Some(path), _) => Image::open(path),
        (None, bytes) => Image::decode(bytes.as_ref().map_or(&[], |bytes| &bytes.0)),
    };
    files.iter().map(image).collect()
}

fn open(file: File) -> Result<AudioReader<'static>> {
    match file {
        (Some(path), _) => AudioReader::open(path),
        (None, bytes) => AudioReader::from_bytes("the audio", bytes.map_or_else(Vec::new, |bytes| bytes.0)),
    }
}

fn sampled(samples: &Tensor, rate: u32) -> Result<AudioReader<'static>> {
    match samples.shape()?[..] {
        [_] => AudioReader::from_samples(samples.to_vec::<f32>()?, rate),
        ref shape => Err(Error::new(ErrorKind::Shape, format!("the samples {shape:?} aren't one channel"))),
    }
}

fn spoken(segment: &Segment) -> Spoken {
    let words = segment.words.iter().map(|word| (word.start, word.end, word.text.clone()));
    (segment.start, segment.end, segment.text.clone(), words.collect())
}
