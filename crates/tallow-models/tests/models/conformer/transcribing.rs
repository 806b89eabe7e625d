//! Parakeet CTC under `Transcriber`, with a model that is wired by hand to hear two tones.

use std::f32::consts::TAU;
use std::fs;

use tallow_core::{DType, Key, Tensor};
use tallow_io::AudioReader;
use tallow_models::{ConformerConfig, ConformerCtc, Transcriber, Transcript, TranscriptionOptions};
use tallow_nn::Weights;
use tempfile::TempDir;

use super::BANDS;

const RATE: usize = 16_000;
/// The centres of bands 2 and 12, in hertz.
const LOW: f32 = 532.0;
const HIGH: f32 = 3847.0;

/// It writes `▁do` for the low tone and `re` for the high one, which makes the words "do" and "dore".
fn tone_model() -> TempDir {
    let mut config = ConformerConfig::fast_conformer();
    (config.bands, config.subsampling_factor, config.subsampling_channels) = (BANDS, 2, 1);
    (config.width, config.heads, config.layers) = (4, 1, 0);
    let (zeros, eye) =
        (|size: usize| Tensor::zeros([size], DType::F32), |size| Tensor::eye(size, DType::F32));
    let weights = [
        ("encoder.subsampling.layers.0.weight", eye(9).get(0, 4).reshape([1, 1, 3, 3])),
        ("encoder.subsampling.layers.0.bias", zeros(1)),
        ("encoder.subsampling.linear.weight", eye(8).take(&Tensor::new([1, 6, 0, 0]), 0)),
        ("encoder.subsampling.linear.bias", zeros(4)),
        ("ctc_head.weight", (eye(4).narrow(0, 0, 3) * Tensor::new([0.5f32, 0.5, 0.0, 0.0])).unsqueeze(2)),
        ("ctc_head.bias", Tensor::new([0.0f32, 0.0, 1.0])),
    ];
    let weights = Weights::new(weights.map(|(name, tensor)| (name.to_string(), tensor)));
    let folder = tempfile::tempdir().unwrap();
    ConformerCtc::new(&config, 2, &weights).unwrap().save(folder.path(), &["▁do", "re"]).unwrap();
    folder
}

/// Hiss, and a tenth of a second of each tone from its time on.
fn recording(seconds: usize, tones: impl Iterator<Item = (f64, f32)>) -> Vec<f32> {
    let mut samples = (Key::new(0).normal([seconds * RATE], DType::F32) * 0.002).to_vec::<f32>().unwrap();
    for (time, hertz) in tones {
        let wave = (0..RATE / 10).map(|index| 0.2 * (TAU * hertz * index as f32 / RATE as f32).sin());
        samples[(time * RATE as f64) as usize..]
            .iter_mut()
            .zip(wave)
            .for_each(|(sample, tone)| *sample += tone);
    }
    samples
}

fn transcribe(transcriber: &Transcriber, samples: &[f32]) -> Transcript {
    let audio = AudioReader::from_samples(samples, RATE as u32).unwrap();
    transcriber.transcribe_with(audio, &TranscriptionOptions::new()).unwrap()
}

#[test]
fn a_long_recording_has_each_word_once_and_at_its_time() {
    // The pause inside "dore" is longer than the one after it, and still no window may end there.
    let word = |index: usize| (0.5 + 0.7 * index as f64, if index.is_multiple_of(3) { "do" } else { "dore" });
    let said = Vec::from_iter((0..112).map(word));
    let tones = said
        .iter()
        .flat_map(|&(time, text)| [(time, LOW), (time + 0.4, HIGH)].into_iter().take(text.len() / 2));
    let transcript = transcribe(&Transcriber::load(tone_model().path()).unwrap(), &recording(80, tones));
    assert_eq!(transcript.text, Vec::from_iter(said.iter().map(|(_, text)| *text)).join(" "));
    assert_eq!(transcript.duration, 80.0);
    let heard = Vec::from_iter(transcript.segments.iter().flat_map(|segment| &segment.words));
    assert_eq!(heard.len(), said.len());
    for (word, (start, text)) in heard.into_iter().zip(said) {
        let end = start + if text == "do" { 0.1 } else { 0.5 };
        assert!(
            word.text == text && (word.start - start).abs() < 0.05 && (word.end - end).abs() < 0.05,
            "{word:?}"
        );
    }
    assert!(transcript.segments.iter().all(|segment| segment.text.len() <= 84));
}

#[test]
fn silence_and_a_few_samples_have_no_text() {
    let transcriber = Transcriber::load(tone_model().path()).unwrap();
    for samples in [&[][..], &[0.5, -0.5], &vec![0.0; 31 * RATE]] {
        assert_eq!(transcribe(&transcriber, samples).segments, []);
    }
}

#[test]
fn what_a_ctc_model_cannot_do_is_refused() {
    let (folder, options) = (tone_model(), TranscriptionOptions::new);
    let transcriber = Transcriber::load(folder.path()).unwrap();
    transcriber.check(&options().language("en-GB")).unwrap();
    for refused in [options().language("fr"), options().translate(true), options().beam_size(2)] {
        assert!(transcriber.check(&refused).unwrap_err().message().starts_with("a CTC model"));
    }
    fs::write(folder.path().join("preprocessor_config.json"), r#"{"sampling_rate": 8000}"#).unwrap();
    let error = Transcriber::load(folder.path()).unwrap_err();
    assert!(error.message().contains("sampling_rate: 8000 isn't supported"), "{error}");
}
