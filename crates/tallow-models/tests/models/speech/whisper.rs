//! Transcribing with Whisper's published weights.

use std::collections::HashMap;
use std::fs;
use std::sync::LazyLock;

use serde::Deserialize;
use tallow_core::{DType, ErrorKind, Key, QType};
use tallow_io::{AudioReader, load_audio};
use tallow_models::{Cancellation, Transcriber, Transcript, TranscriptionOptions};

use super::RATE;
use crate::{fixture, seeded};

const SECOND: usize = RATE as usize;

static TINY: LazyLock<Transcriber> = LazyLock::new(|| Transcriber::load("openai/whisper-tiny").unwrap());

/// What transformers answers.
#[derive(Deserialize)]
struct Answer {
    language: String,
    text: String,
    tokens: Vec<u32>,
    times: Vec<f64>,
}

fn answer(case: &str) -> Answer {
    let file = fs::read(fixture("speech/whisper.json")).unwrap();
    serde_json::from_slice::<HashMap<String, Answer>>(&file).unwrap().remove(case).unwrap()
}

fn clip(name: &str) -> Vec<f32> {
    load_audio(fixture(&format!("speech/{name}.ogg")), RATE).unwrap()
}

fn untimed() -> TranscriptionOptions {
    TranscriptionOptions::new().timestamps(false)
}

fn heard(model: &Transcriber, samples: &[f32], options: &TranscriptionOptions) -> Transcript {
    model.transcribe_with(AudioReader::from_samples(samples, RATE).unwrap(), options).unwrap()
}

fn words(text: &str) -> Vec<String> {
    text.split(|letter: char| !letter.is_alphabetic())
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase)
        .collect()
}

#[track_caller]
fn assert_matches(transcript: &Transcript, case: &str) {
    let (expected, segments) = (answer(case), &transcript.segments);
    assert_eq!(transcript.text, expected.text, "{case}");
    assert_eq!(transcript.language, Some(expected.language), "{case}");
    assert_eq!(
        segments.iter().flat_map(|segment| segment.tokens.clone()).collect::<Vec<_>>(),
        expected.tokens
    );
    let times = segments.iter().flat_map(|segment| [segment.start, segment.end]);
    for (time, expected) in times.zip(expected.times) {
        assert!((time - expected.min(transcript.duration)).abs() < 1e-3, "{case}: {time} isn't {expected}");
    }
}

#[test]
fn a_file_is_transcribed_with_transformers_tokens_and_times() {
    assert_matches(&TINY.transcribe(fixture("speech/english.ogg")).unwrap(), "english");
}

#[test]
fn another_language_is_detected() {
    assert_matches(&heard(&TINY, &clip("spanish"), &untimed()), "spanish");
}

#[test]
fn fallback_ends_the_loop_that_a_greedy_translation_falls_into() {
    let options = untimed().language("Spanish").translate(true);
    let looping = heard(&TINY, &clip("spanish"), &options.clone().fallback(false));
    assert_matches(&looping, "translated");
    let text = heard(&TINY, &clip("spanish"), &options).text;
    assert!(looping.text.len() > 1000 && (1..200).contains(&text.len()), "{text}");
}

#[test]
fn quantized_weights_and_beams_give_the_same_words() {
    let quantized = Transcriber::load_quantized("openai/whisper-tiny", QType::Q8_0).unwrap();
    let transcript = heard(&quantized, &clip("english"), &TranscriptionOptions::new().beam_size(3));
    assert_eq!(words(&transcript.text), words(&answer("english").text));
}

#[test]
fn silence_and_noise_have_no_text() {
    let hiss = (Key::new(1).normal([4 * SECOND], DType::F32) * 0.01).to_vec().unwrap();
    let hum = (0..4 * SECOND).map(|place| 0.2 * (place as f32 * 0.047).sin()).collect();
    for samples in [vec![], vec![0.5], vec![0.0; 70 * SECOND], hiss, hum] {
        let transcript = heard(&TINY, &samples, &TranscriptionOptions::new());
        assert_eq!((transcript.text.as_str(), transcript.segments.len(), transcript.language), ("", 0, None));
        assert_eq!(transcript.duration, samples.len() as f64 / 16e3);
    }
}

#[test]
fn speech_between_long_silences_is_timed_and_reported_as_it_comes() {
    let pause = vec![0.0; 40 * SECOND];
    let samples = [&pause[..], &clip("english"), &pause, &clip("english"), &pause].concat();
    let (mut segments, mut done) = (Vec::new(), Vec::new());
    let audio = AudioReader::from_samples(&samples, RATE).unwrap();
    let transcript = TINY.stream(audio, &untimed(), |progress| {
        segments.extend_from_slice(progress.segments);
        done.push(progress.done / progress.total.unwrap());
    });
    let transcript = transcript.unwrap();
    assert_eq!(words(&transcript.text), words(&format!("{0} {0}", answer("english").text)));
    assert!(segments == transcript.segments && done.is_sorted() && done.last() == Some(&1.0));
    assert!((39.5..40.5).contains(&segments[0].start), "{segments:?}");
    assert!((segments.last().unwrap().end - (transcript.duration - 40.0)).abs() < 1.5, "{segments:?}");
}

#[test]
fn a_cancelled_transcription_keeps_its_finished_windows() {
    let samples = [clip("english"), vec![0.0; 40 * SECOND], clip("spanish")].concat();
    let (cancellation, audio) = (Cancellation::new(), AudioReader::from_samples(&samples, RATE).unwrap());
    let options = TranscriptionOptions::new().cancellation(&cancellation);
    let transcript = TINY.stream(audio, &options, |_| cancellation.cancel()).unwrap();
    assert!(transcript.cancelled && transcript.duration <= 30.0);
    assert_eq!(words(&transcript.text), words(&answer("english").text));
}

#[test]
fn bad_options_and_other_models_are_refused() {
    assert_eq!(TINY.languages().len(), 99);
    for name in ["en", "EN", "pt-BR", "German", "haitian creole"] {
        TINY.check(&untimed().language(name)).unwrap();
    }
    let cases = [
        (untimed().language("Klingon"), "\"Klingon\"; it knows af, am"),
        (untimed().beam_size(0), "1 to 32"),
    ];
    for (options, cause) in cases {
        let error = TINY.transcribe_with(AudioReader::from_samples([], RATE).unwrap(), &options).unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidInput && error.message().contains(cause), "{error}");
    }
    let error = Transcriber::load(seeded("sentence")).unwrap_err();
    assert!(
        error.kind() == ErrorKind::Unsupported && error.message().contains("can't transcribe"),
        "{error}"
    );
}

mod reference {
    use super::*;
    use crate::speech::librivox;

    #[test]
    #[ignore = "needs Debian's pocketsphinx-testdata"]
    fn greedy_and_beam_tokens_match_transformers() {
        for (index, samples) in librivox().iter().enumerate() {
            assert_matches(&heard(&TINY, samples, &untimed()), &format!("clip {index}"));
            assert_matches(&heard(&TINY, samples, &untimed().beam_size(5)), &format!("clip {index}, beams"));
        }
        assert_matches(&heard(&TINY, &librivox().concat(), &untimed()), "joined");
        assert_matches(&heard(&TINY, &librivox().concat(), &TranscriptionOptions::new()), "joined, timed");
    }

    #[test]
    #[ignore = "downloads 1.3 GB, and needs Debian's pocketsphinx-testdata"]
    fn larger_models_match_transformers() {
        for size in ["base", "small"] {
            let model = Transcriber::load(format!("openai/whisper-{size}")).unwrap();
            assert_matches(&heard(&model, &librivox().concat(), &untimed()), &format!("joined, {size}"));
            if size == "small" {
                let translation = heard(&model, &clip("spanish"), &untimed().translate(true)).text;
                assert!(translation.contains("Thank you"), "{translation}");
            }
        }
    }

    #[test]
    #[ignore = "needs Debian's pocketsphinx-testdata"]
    fn no_sentence_is_lost_or_doubled_between_windows() {
        let transcript = heard(&TINY, &librivox().concat().repeat(3), &TranscriptionOptions::new());
        for word in ["leisure", "young", "selfish", "married", "himself"] {
            assert_eq!(transcript.text.matches(word).count(), 3, "{word} in {}", transcript.text);
        }
        assert!(transcript.segments.iter().flat_map(|segment| [segment.start, segment.end]).is_sorted());
    }
}
