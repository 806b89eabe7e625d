//! Mixed calls from eight threads on shared models. Each must give what it gave alone, and memory stay flat.

use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tallow::io::{AudioReader, Image};
use tallow::models::{GenerationOptions, TranscriptionOptions};
use tallow::prelude::*;
use tallow::{Embedder, ImageClassifier, LanguageModel, QType, Reranker, Transcriber};

use crate::{failure, memory, samples};

const THREADS: usize = 8;
/// How many different inputs each kind of call has.
const VARIANTS: usize = 6;
const READINGS: u32 = 12;
/// How much more the second half's highest reading may be than the first half's.
const TOLERATED_GROWTH: f64 = 1.05;

/// One kind of call. It gives its result as text, in which every bit of a float shows.
type Call = Box<dyn Fn(usize) -> Result<String> + Sync>;

fn calls() -> Result<Vec<Call>> {
    let embedder = Embedder::load(samples::EMBEDDER)?;
    let reranker = Reranker::load("cross-encoder/ms-marco-MiniLM-L6-v2")?;
    let writer = LanguageModel::load_with(samples::LANGUAGE_MODEL, &samples::in_8_bits())?;
    let transcriber = Transcriber::load_quantized(samples::TRANSCRIBER, QType::Q8_0)?;
    let (classifier, speech) = (ImageClassifier::load("timm/resnet18.a1_in1k")?, samples::speech(8)?);
    let weight = Key::new(0).normal([64, 64], DType::F32);
    let gradient = |x: Tensor, weight: &Tensor| grad(|w| x.matmul(w).softmax(-1).square().sum(..), weight);
    let compiled =
        compile(move |(x, weight): (Tensor, Tensor)| gradient(x, &weight)).dynamic_axis("0", 0, "rows");
    Ok(vec![
        Box::new(move |variant| Ok(format!("{:?}", embedder.embed(&samples::lines(1 + 3 * variant))?))),
        Box::new(move |variant| Ok(format!("{:?}", reranker.rerank("bees", &samples::lines(2 + variant))?))),
        Box::new(move |variant| {
            let options = GenerationOptions::new().temperature(0.8).seed(variant as u64).max_tokens(6);
            Ok(writer.generate(&samples::lines(1 + variant).join(". "), &options)?.text)
        }),
        Box::new(move |variant| {
            let audio = AudioReader::from_samples(&speech[..(2 + variant) * 16_000], samples::RATE)?;
            let options = TranscriptionOptions::new().language("en").fallback(false);
            Ok(format!("{:?}", transcriber.transcribe_with(audio, &options)?))
        }),
        Box::new(move |variant| {
            let (width, height) = (200 + 31 * variant, 260);
            let rgb = (0..width * height * 3).map(|at| (at * (variant + 1) / 5) as u8).collect();
            Ok(format!("{:?}", classifier.classify(&[Image::from_rgb(width, height, rgb)?], 3)?))
        }),
        Box::new(move |variant| {
            let x = Key::new(variant as u64).normal([1 + 40 * variant, 64], DType::F32);
            let both = [compiled.call((x.clone(), weight.clone()))?, gradient(x.clone(), &weight)];
            // A mistake must leave nothing behind either.
            let mistake = x.take(&Tensor::new([1000]), 0).eval();
            Ok(format!("{:?} {mistake:?}", Tensor::stack(&both, 0).to_vec::<f32>()?))
        }),
    ])
}

pub fn run(duration: Duration) -> Result<()> {
    let calls = calls()?;
    let call = |case: usize| calls[case / VARIANTS](case % VARIANTS);
    let expected = (0..calls.len() * VARIANTS).map(call).collect::<Result<Vec<_>>>()?;
    let (finished, wrong) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let check = |case: usize| {
        let found = call(case).unwrap_or_else(|error| error.to_string());
        if found != expected[case] {
            eprintln!("case {case} gave {found:.300}, and alone {:.300}", expected[case]);
            wrong.fetch_add(1, Relaxed);
        }
        finished.fetch_add(1, Relaxed);
    };
    let (in_step, warm) = (Barrier::new(THREADS), Barrier::new(THREADS + 1));
    let work = |thread: usize| {
        // A model keeps an arena for each call that it has run at once, so first all threads make the same call.
        for kind in 1..=calls.len() {
            in_step.wait();
            check(kind * VARIANTS - 1);
        }
        warm.wait();
        let (start, mut state) = (Instant::now(), thread as u64);
        while start.elapsed() < duration {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            check((state >> 33) as usize % expected.len());
        }
    };
    let readings = std::thread::scope(|scope| {
        (0..THREADS).for_each(|thread| drop(scope.spawn(move || work(thread))));
        warm.wait();
        let read = |_| {
            std::thread::sleep(duration / READINGS);
            let resident = memory("VmRSS")?;
            println!("{} calls, {} wrong, {resident:.0} MB", finished.load(Relaxed), wrong.load(Relaxed));
            Ok(resident)
        };
        (0..READINGS).map(read).collect::<Result<Vec<_>>>()
    })?;
    let highest = |readings: &[f64]| readings.iter().copied().fold(0.0, f64::max);
    let (early, late) = readings.split_at(readings.len() / 2);
    match wrong.into_inner() {
        0 if highest(late) <= highest(early) * TOLERATED_GROWTH => Ok(()),
        0 => Err(failure(format!("memory grew from {:.0} to {:.0} MB", highest(early), highest(late)))),
        wrong => Err(failure(format!("{wrong} calls gave other results than they did alone"))),
    }
}
