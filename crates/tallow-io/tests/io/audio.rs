//! Audio files and resampling. `scripts/fixtures/audio_files.py` makes the compressed files.

use std::f64::consts::TAU;
use std::fs;
use std::io::{self, Read};

use tallow_core::{ErrorKind, Result};
use tallow_io::{AudioReader, load_audio};

use crate::mutation::{Random, mutate};
use crate::{assert_fails, fixture, replaced};

const SIGNAL: [f32; 4] = [0.0, 0.5, -0.5, -1.0];
const SHORTS: [u8; 8] = [0, 0, 0, 0x40, 0, 0xc0, 0, 0x80];

fn chunk(name: &[u8], body: &[u8]) -> Vec<u8> {
    [name, &(body.len() as u32).to_le_bytes(), body, &[0][..body.len() % 2]].concat()
}

fn format(tag: u16, channels: u16, rate: u32, bits: u16) -> Vec<u8> {
    let frame = channels.wrapping_mul(bits.div_ceil(8));
    let rates = [rate, rate.wrapping_mul(frame.into())].map(u32::to_le_bytes).concat();
    [[tag, channels].map(u16::to_le_bytes).concat(), rates, [frame, bits].map(u16::to_le_bytes).concat()]
        .concat()
}

fn extensible(tag: u8, bits: u16, valid_bits: u8) -> Vec<u8> {
    let extension = [22, 0, valid_bits, 0, 4, 0, 0, 0, tag, 0, 0, 0];
    [&format(0xfffe, 1, 16_000, bits)[..], &extension, b"\0\0\x10\0\x80\0\0\xaa\0\x38\x9b\x71"].concat()
}

/// A WAV file with a chunk of odd length before its samples, and another after them.
fn wav(format: &[u8], data: &[u8]) -> Vec<u8> {
    let chunks =
        [chunk(b"fmt ", format), chunk(b"LIST", b"INFOx"), chunk(b"data", data), chunk(b"note", b"text")];
    chunk(b"RIFF", &[&b"WAVE"[..], &chunks.concat()].concat())
}

/// The start of a 16-bit file as it is written to a pipe.
fn piped_header(riff_len: u32, data_len: u32) -> Vec<u8> {
    let chunks = [chunk(b"fmt ", &format(1, 1, 16_000, 16)), chunk(b"LIST", b"INFO")].concat();
    [&b"RIFF"[..], &riff_len.to_le_bytes(), b"WAVE", &chunks, b"data", &data_len.to_le_bytes()].concat()
}

fn file(name: &str) -> Vec<u8> {
    fs::read(fixture("audio").join(name)).unwrap()
}

/// The samples at the file's own rate, which a pipe must give too.
fn decoded(bytes: &[u8]) -> Result<Vec<f32>> {
    let whole = |reader: Result<AudioReader>| reader?.read(usize::MAX);
    let samples = whole(AudioReader::from_bytes("some.file", bytes));
    assert!(whole(AudioReader::from_reader("some.file", bytes)) == samples, "a pipe reads differently");
    samples
}

fn sine(hertz: f64, rate: u32, place: usize) -> f32 {
    (TAU * hertz * place as f64 / f64::from(rate)).sin() as f32
}

/// The root mean square of the difference from the fixtures' signal, over its quarter of a second at 16 kHz.
fn distance_from_the_tones(samples: &[f32]) -> f32 {
    let error =
        |place: usize| samples[place] - 0.3 * sine(440.0, 16_000, place) - 0.2 * sine(1e3, 16_000, place);
    ((100..3900).map(|place| error(place).powi(2)).sum::<f32>() / 3800.0).sqrt()
}

fn amplitude(samples: &[f32], hertz: f64) -> f64 {
    let angle = |place: usize| TAU * hertz * place as f64 / 16e3;
    let part = |wave: fn(f64) -> f64| {
        samples.iter().enumerate().map(|(n, &x)| f64::from(x) * wave(angle(n))).sum::<f64>()
    };
    2.0 * part(f64::cos).hypot(part(f64::sin)) / samples.len() as f64
}

#[test]
fn every_plain_wav_form_reads_the_same() {
    let widened = |zeros: usize| {
        SHORTS.chunks(2).flat_map(|short| [&vec![0; zeros], short].concat()).collect::<Vec<_>>()
    };
    let floats = SIGNAL.map(f32::to_le_bytes).concat();
    let big_endian = b"RIFX\0\0\0\x2cWAVEfmt \0\0\0\x10\0\x01\0\x01\0\0\x3e\x80\0\0\x7d\0\0\x02\0\x10\
        data\0\0\0\x08\0\0\x40\0\xc0\0\x80\0";
    let files = [
        wav(&format(1, 1, 16_000, 8), &[128, 192, 64, 0]),
        wav(&format(1, 1, 16_000, 12), &SHORTS),
        wav(&format(1, 1, 16_000, 16), &SHORTS),
        wav(&format(1, 1, 16_000, 32), &widened(2)),
        wav(&format(3, 1, 16_000, 32), &floats),
        wav(&format(3, 1, 16_000, 64), &SIGNAL.map(|x| f64::from(x).to_le_bytes()).concat()),
        wav(
            &format(1, 64, 16_000, 16),
            &SHORTS.chunks(2).flat_map(|short| short.repeat(64)).collect::<Vec<_>>(),
        ),
        wav(&extensible(1, 24, 24), &widened(1)),
        wav(&extensible(1, 32, 24), &widened(2)),
        wav(&extensible(3, 32, 32), &floats),
        big_endian.to_vec(),
    ];
    for (index, bytes) in files.iter().enumerate() {
        assert_eq!(decoded(bytes).unwrap(), SIGNAL, "file {index}");
    }
    assert!(decoded(&wav(&format(1, 1, 16_000, 16), &[])).unwrap().is_empty());
}

#[test]
fn placeholder_lengths_are_not_taken_as_real() {
    for (riff_len, data_len) in
        [(u32::MAX, u32::MAX), (0, 0), (36, 0), (0x7fff_f024, 0x7fff_f000), (1000, 952)]
    {
        let bytes = [&piped_header(riff_len, data_len)[..], &SHORTS, &[7]].concat();
        assert_eq!(decoded(&bytes).unwrap(), SIGNAL, "{riff_len} and {data_len}");
        assert!(AudioReader::from_bytes("", &bytes).unwrap().duration().unwrap() < 1e-3);
    }
}

#[test]
fn an_endless_pipe_is_read_as_it_is_needed() {
    let header = piped_header(u32::MAX, u32::MAX);
    let audio = AudioReader::from_reader("", header.chain(io::repeat(0x40))).unwrap();
    let mut audio = audio.with_rate(8000).unwrap();
    assert_eq!((audio.duration(), audio.read(5000).unwrap().len()), (None, 5000));
    assert!(audio.read(5000).unwrap().iter().all(|sample| (sample - 0.50195).abs() < 1e-4));
    assert_fails(audio.with_rate(16_000), ErrorKind::InvalidInput, &["can't change"]);
}

#[test]
fn every_format_gives_the_signal_on_time_and_without_the_encoders_padding() {
    let cases = [
        ("tones.flac", 1e-4),
        // These are at 8 kHz, where the resampler's 1/256 of a sample moves the tones by 5e-4.
        ("lossless.m4a", 6e-4),
        ("rf64.wav", 6e-4),
        ("tones.mp3", 0.02),
        ("tones.ogg", 0.02),
        ("index_last.m4a", 0.02),
        ("index_first.m4a", 0.02),
        ("a_law.wav", 0.01),
        ("mu_law.wav", 0.01),
        ("ima_adpcm.wav", 0.01),
        ("ms_adpcm.wav", 0.01),
    ];
    for (name, tolerance) in cases {
        decoded(&file(name)).unwrap();
        let samples = load_audio(fixture("audio").join(name), 16_000).unwrap();
        // ffmpeg fills ADPCM's last block, and counts the filling.
        assert!(samples.len() == 4000 || name.contains("adpcm"), "{name} has {} samples", samples.len());
        let distance = distance_from_the_tones(&samples);
        assert!(distance < tolerance, "{name} is off by {distance}");
    }
}

#[test]
fn files_that_were_joined_are_read_to_the_end() {
    for names in [["tones.ogg", "other_rate.ogg"], ["tones.mp3", "other_rate.mp3"]] {
        let audio = AudioReader::from_bytes("", names.map(file).concat()).unwrap();
        let samples = audio.with_rate(16_000).unwrap().read(usize::MAX).unwrap();
        assert!((8000..11_000).contains(&samples.len()), "{names:?} have {} samples", samples.len());
        let level = amplitude(&samples[samples.len() - 3000..][..2000], 440.0);
        assert!((level - 0.3).abs() < 0.03, "{names:?} end with {level}");
    }
}

#[test]
fn a_file_that_was_cut_short_gives_its_start() {
    for name in ["tones.flac", "tones.mp3", "index_first.m4a", "rf64.wav", "mu_law.wav"] {
        let bytes = file(name);
        let (whole, start) = (decoded(&bytes).unwrap(), decoded(&bytes[..bytes.len() * 2 / 3]).unwrap());
        assert!(
            start.len() > whole.len() / 4 && start.len() < whole.len() && whole.starts_with(&start),
            "{name}"
        );
    }
}

#[test]
fn stereo_is_mixed_and_then_resampled_without_aliases() {
    let frames = (0..48_000).flat_map(|place| [1e3, 1e4].map(|hertz| sine(hertz, 48_000, place)));
    let bytes = wav(&format(3, 2, 48_000, 32), &frames.flat_map(f32::to_le_bytes).collect::<Vec<_>>());
    let samples =
        AudioReader::from_bytes("", bytes).unwrap().with_rate(16_000).unwrap().read(usize::MAX).unwrap();
    assert_eq!(samples.len(), 16_000);
    assert!((amplitude(&samples, 1e3) - 0.5).abs() < 5e-5, "{}", amplitude(&samples, 1e3));
    assert!(amplitude(&samples, 6e3) < 1e-4);
}

#[test]
fn resampling_keeps_times_and_lengths_at_any_rate() {
    for rate in [1000, 8000, 11_025, 15_999, 22_050, 44_100, 44_101, 192_000] {
        let input: Vec<f32> = (0..rate as usize / 2).map(|place| sine(300.0, rate, place)).collect();
        let mut audio = AudioReader::from_samples(&input, rate).unwrap().with_rate(16_000).unwrap();
        let output = [1, 777, 0, usize::MAX].map(|count| audio.read(count).unwrap()).concat();
        assert_eq!(output.len(), (input.len() * 16_000).div_ceil(rate as usize), "{rate}");
        let error = (2000..6000).map(|n| (output[n] - sine(300.0, 16_000, n)).abs()).fold(0.0, f32::max);
        assert!(error < 1e-2, "{rate} is off by {error}");
    }
}

#[test]
fn bad_audio_is_refused_by_name() {
    use ErrorKind::{Format, Unsupported};
    let good = wav(&format(1, 1, 16_000, 16), &SHORTS);
    let cases = [
        (Vec::new(), Format, "empty"),
        (b"just some words".repeat(9), Unsupported, "isn't WAV"),
        (good[..40].to_vec(), Format, "ends before"),
        (replaced(&good, b"fmt ", b"junk"), Format, "format is missing"),
        (wav(&format(1, 0, 16_000, 16), &SHORTS), Unsupported, "0 channels"),
        (wav(&format(1, 65_535, 16_000, 16), &SHORTS), Unsupported, "65535 channels"),
        (wav(&format(1, 1, 0, 16), &SHORTS), Unsupported, "0 Hz"),
        (wav(&format(1, 1, u32::MAX, 16), &SHORTS), Unsupported, "4294967295 Hz"),
        (wav(&format(1, 1, 16_000, 0), &SHORTS), Unsupported, "0 bits"),
        (wav(&format(0x31, 1, 8000, 0), &SHORTS), Unsupported, "0x0031"),
        (wav(&format(3, 1, 16_000, 32), &f32::NAN.to_le_bytes()), Format, "not a number"),
        (file("opus.ogg"), Unsupported, "Opus"),
        (file("index_last.m4a")[..3000].to_vec(), Format, "cut short"),
    ];
    for (bytes, kind, cause) in cases {
        assert_fails(decoded(&bytes), kind, &["some.file: ", cause]);
    }
    assert_fails(load_audio("absent.wav", 16_000), ErrorKind::NotFound, &["absent.wav"]);
    assert_fails(load_audio(fixture("audio/tones.mp3"), 0), ErrorKind::InvalidInput, &["0 Hz"]);
}

#[test]
fn mutated_audio_is_read_or_refused_by_name() {
    for name in ["tones.flac", "tones.mp3", "tones.ogg", "index_last.m4a", "ms_adpcm.wav", "rf64.wav"] {
        let (original, mut random) = (file(name), Random(7));
        for _ in 0..100 {
            let mut bytes = original.clone();
            (0..5).for_each(|_| mutate(&mut bytes, &mut random));
            match AudioReader::from_bytes("some.file", bytes).and_then(|mut audio| audio.read(usize::MAX)) {
                Ok(samples) => assert!(samples.len() < 20_000, "{name} gave {}", samples.len()),
                Err(error) => assert!(error.message().starts_with("some.file: "), "{name}: {error}"),
            }
        }
    }
}
