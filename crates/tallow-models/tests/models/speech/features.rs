//! Spectra and log-mel features.

use std::f64::consts::TAU;

use tallow_core::{DType, ErrorKind, Tensor, compile, grad, s, vmap};
use tallow_io::{FileBytes, read_safetensors};
use tallow_nn::{LogMel, Stft};

use crate::{assert_close, fixture};

fn front_ends() -> [(&'static str, LogMel); 4] {
    [
        ("whisper80", LogMel::whisper(80)),
        ("whisper128", LogMel::whisper(128)),
        ("nemo", LogMel::nemo(80)),
        ("phi4", LogMel::phi4()),
    ]
}

/// `[1, len]`.
fn sawtooth(len: usize) -> Tensor {
    let sample = |n: i64| ((n * n / 7 % 1009 - 504) * (n + 300)) as f32 / (1 << 21) as f32;
    Tensor::from_vec((0..len as i64).map(sample).collect(), [1, len])
}

#[track_caller]
fn assert_same(actual: &Tensor, expected: &Tensor) {
    assert_eq!(actual.shape().unwrap(), expected.shape().unwrap());
    assert_close(&actual.to_vec().unwrap(), &expected.to_vec().unwrap(), 1e-4);
}

/// Compares every `step`th frame.
fn assert_matches_transformers(clip: &str, samples: &Tensor, step: isize) {
    let expected =
        read_safetensors(&FileBytes::open(fixture("speech/features.safetensors")).unwrap()).unwrap();
    for (name, front_end) in front_ends() {
        println!("{name}");
        assert_same(&front_end.forward(samples).slice(s![0, ..;step]), &expected[&format!("{clip}.{name}")]);
    }
}

#[test]
fn features_match_transformers() {
    assert_matches_transformers("sawtooth", &sawtooth(2100), 1);
}

#[test]
fn whisper_reflects_the_start_and_floors_the_padding() {
    let tone = (Tensor::arange(16_000).cast(DType::F64) * (TAU * 440.0 / 16e3)).cos() * 0.5;
    let clips = Tensor::stack(&[&tone, &tone.zeros_like()], 0).pad(&[(0, 464_000)], 0);
    let features = LogMel::whisper(80).forward(&clips);
    assert_eq!(features.shape().unwrap(), [2, 3000, 80]);
    let band = features.slice(s![0, .., 11]).to_vec::<f32>().unwrap();
    assert_close(&[0, 50, 100, 2999].map(|frame| band[frame]), &[1.43820, 1.43820, 1.29173, -0.56180], 1e-4);
    assert!(features.get(0, 1).eq(-1.5).all(..).item::<bool>().unwrap());
}

#[test]
fn a_clip_has_the_same_features_alone_and_in_a_ragged_batch() {
    let lengths = [2100, 1290, 800];
    let padded = lengths.map(|len| sawtooth(len).pad(&[(0, 2100 - len)], f64::NAN));
    for (_, front_end) in front_ends() {
        let (features, mask) = front_end
            .forward_ragged(&Tensor::concat(&padded, 0), &Tensor::new(lengths.map(|len| len as i32)));
        for (row, len) in lengths.into_iter().enumerate() {
            let alone = front_end.forward(&sawtooth(len)).squeeze(0);
            assert_same(
                &features.get(0, row),
                &alone.pad(&[(0.into(), features.dim(1) - alone.dim(0)), (0.into(), 0.into())], 0),
            );
            assert_eq!(mask.get(0, row).sum(0).item::<i64>(), alone.dim(0).get());
        }
    }
}

#[test]
fn features_compile_for_any_length_and_map() {
    for (name, front_end) in front_ends() {
        let compiled = compile(|x: Tensor| front_end.forward(&x)).dynamic_axis("", 1, "time");
        let ragged = compile(|(x, lengths): (Tensor, Tensor)| front_end.forward_ragged(&x, &lengths).0)
            .dynamic_axis("0", 1, "time");
        for len in [2100, 900, 1777] {
            let expected = front_end.forward(&sawtooth(len));
            assert_same(&compiled.call(sawtooth(len)).unwrap(), &expected);
            assert_same(&ragged.call((sawtooth(len), Tensor::new([len as i64]))).unwrap(), &expected);
        }
        assert_eq!([compiled.trace_count(), ragged.trace_count()], [1, 1], "{name}");
        let clips = sawtooth(2000).reshape([2, 1000]);
        let mapped = vmap(|clip: &Tensor| front_end.forward(&clip.unsqueeze(0)).squeeze(0), &clips, 0, 0);
        assert_same(&mapped, &front_end.forward(&clips));
    }
}

#[test]
fn gradients_match_finite_differences_and_are_finite_on_silence() {
    let (samples, direction) = (sawtooth(1600), sawtooth(1600).flip(1));
    for (name, front_end) in front_ends() {
        let loss = |x: &Tensor| front_end.forward(x).slice(s![.., ..3]).cast(DType::F64).sum(..);
        let slope = (grad(loss, &samples) * &direction).sum(..).item::<f32>().unwrap();
        let step = &direction * 1e-4;
        let measured =
            ((loss(&(&samples + &step)) - loss(&(&samples - &step))) / 2e-4).item::<f64>().unwrap();
        assert!((f64::from(slope) / measured - 1.0).abs() < 0.02, "{name}: {slope} and {measured}");
        assert!(grad(loss, &samples.zeros_like()).isfinite().all(..).item::<bool>().unwrap(), "{name}");
    }
}

#[test]
fn the_stft_is_the_fft_of_each_frame() {
    let (samples, window) = (sawtooth(300), Tensor::arange(25) / 25);
    let expected = (samples.unfold(1, 25, 7) * &window).pad(&[(0, 7)], 0).rfft(-1);
    let spectra = Stft::new(&window, 32, 7).forward(&samples);
    assert_same(&spectra.real(), &expected.real());
    assert_same(&spectra.imag(), &expected.imag());
}

#[test]
fn mistakes_are_errors() {
    let (nemo, window) = (LogMel::nemo(80), Tensor::ones([9], DType::F32));
    let cases = [
        (nemo.forward(&sawtooth(159)), ErrorKind::Shape, "too few"),
        (nemo.forward(&sawtooth(900).squeeze(0)), ErrorKind::Shape, "[batch, samples]"),
        (nemo.forward(&sawtooth(900).cast(DType::I16)), ErrorKind::DType, "floats"),
        (nemo.forward_ragged(&sawtooth(900), &Tensor::new([1, 2])).0, ErrorKind::Shape, "lengths"),
        (Stft::new(&window, 8, 1).power(&sawtooth(90)), ErrorKind::Shape, "window"),
        (Stft::new(&window, 9, 0).power(&sawtooth(90)), ErrorKind::InvalidInput, "hop"),
    ];
    for (tensor, kind, words) in cases {
        let error = tensor.check().unwrap_err();
        assert!(error.kind() == kind && error.message().contains(words), "{error:?}");
    }
}

mod reference {
    use super::*;
    use crate::speech::librivox;

    #[test]
    #[ignore = "needs Debian's pocketsphinx-testdata"]
    fn features_of_speech_match_transformers() {
        assert_matches_transformers("librivox", &Tensor::new(&librivox()[0]).unsqueeze(0), 32);
    }
}
