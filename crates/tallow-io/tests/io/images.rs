//! Image files. `scripts/fixtures/images.py` makes them, and the pixels that Pillow reads.

use std::fs;
use std::io::{self, Read};

use tallow_core::ErrorKind;
use tallow_io::{Image, load_safetensors};

use crate::mutation::{Random, mutate};
use crate::{assert_fails, fixture, replaced};

fn file(name: &str) -> Vec<u8> {
    fs::read(fixture("images").join(name)).unwrap()
}

#[test]
fn every_form_gives_pillows_pixels() {
    let expected = load_safetensors(fixture("images/expected.safetensors")).unwrap();
    assert_eq!(expected.len() + 1, fs::read_dir(fixture("images")).unwrap().count());
    for (name, pixels) in expected {
        let image = Image::open(fixture("images").join(&name)).unwrap();
        assert_eq!(image.to_tensor().shape().unwrap(), pixels.shape().unwrap(), "{name}");
        let errors = image.rgb().iter().zip(pixels.to_vec::<u8>().unwrap()).map(|(a, b)| a.abs_diff(b));
        // JPEG leaves a decoder free in how it rounds.
        let (error, allowed) = (errors.max().unwrap(), if name.ends_with(".jpg") { 3 } else { 0 });
        assert!(error <= allowed, "{name} is off by {error}");
        assert_eq!(Image::read(&file(&name)[..]).unwrap(), image, "{name}");
    }
}

#[test]
fn an_image_larger_than_a_tile_turns_whole() {
    let (width, height) = (150, 70);
    let stored: Vec<_> = (0..height).flat_map(|y| (0..width).flat_map(move |x| [x, y, 0])).collect();
    let mut header = png::Info::with_size(width.into(), height.into());
    header.color_type = png::ColorType::Rgb;
    header.exif_metadata = Some(b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0"[..].into());
    let mut bytes = Vec::new();
    png::Encoder::with_info(&mut bytes, header)
        .unwrap()
        .write_header()
        .unwrap()
        .write_image_data(&stored)
        .unwrap();
    let clockwise = (0..width).flat_map(|x| (0..height).rev().flat_map(move |y| [x, y, 0])).collect();
    assert_eq!(Image::decode(&bytes).unwrap(), Image::from_rgb(70, 150, clockwise).unwrap());
}

#[test]
fn a_file_that_is_cut_off_anywhere_says_so() {
    for name in ["plain.jpg", "progressive.jpg", "restarts.jpg", "alpha.png", "lossy.webp", "turned.webp"] {
        let bytes = file(name);
        // A PNG's pixels are whole before its last chunk.
        for length in 12..bytes.len() - if name.ends_with(".png") { 20 } else { 0 } {
            assert_fails(Image::decode(&bytes[..length]), ErrorKind::Format, &["is cut off"]);
        }
    }
}

#[test]
fn a_thumbnails_end_is_not_the_end_and_bytes_after_the_end_do_not_matter() {
    let (plain, thumbnail) = (file("plain.jpg"), file("grey.jpg"));
    let length = (thumbnail.len() as u16 + 2).to_be_bytes();
    let both = [&plain[..2], b"\xff\xe5", &length, &thumbnail, &plain[2..]].concat();
    assert_fails(Image::decode(&both[..both.len() - 9]), ErrorKind::Format, &["JPEG file is cut off"]);
    assert_eq!(Image::decode(&[&both[..], b"a video"].concat()).unwrap(), Image::decode(&plain).unwrap());
}

#[test]
fn a_header_past_the_limits_is_refused() {
    let png_of = |width: u32, height: u32| {
        let mut bytes = file("plain.png");
        bytes.splice(16..24, [width, height].into_iter().flat_map(u32::to_be_bytes));
        let checksum = crc32fast::hash(&bytes[12..29]);
        bytes.splice(29..33, checksum.to_be_bytes());
        bytes
    };
    let mut webp = file("lossless.webp");
    webp[21..24].fill(0xfe);
    webp[24] |= 0x0f;
    let jpeg = replaced(&file("plain.jpg"), b"\x08\0\x0b\0\x13", b"\x08\xfd\xe8\xfd\xe8");
    for bytes in [png_of(50_000, 50_000), webp, jpeg] {
        assert_fails(Image::decode(&bytes), ErrorKind::InvalidInput, &["over the limit of 200 million"]);
    }
    assert_fails(
        Image::decode(&png_of(1, 1_000_001)),
        ErrorKind::InvalidInput,
        &["1×1000001", "along a side"],
    );

    let large = tempfile::NamedTempFile::new().unwrap();
    large.as_file().set_len((1 << 30) + 1).unwrap();
    assert_fails(Image::open(&large), ErrorKind::InvalidInput, &["limit of 1 GiB"]);
}

#[test]
fn what_is_not_an_image_is_named() {
    let cases: [(&[u8], _, _); 6] = [
        (b"", ErrorKind::Format, "is empty"),
        (b"RIFF\0\0\0\0WAVE", ErrorKind::Format, "isn't a JPEG, PNG or WebP"),
        (b"<!DOCTYPE html><svg>", ErrorKind::Format, "web page"),
        (b"GIF89a", ErrorKind::Unsupported, "GIF isn't supported"),
        (b"\0\0\0\x18ftypheic", ErrorKind::Unsupported, "HEIC isn't supported"),
        (b"<?xml version='1.0'?><svg>", ErrorKind::Unsupported, "SVG isn't supported"),
    ];
    for (bytes, kind, words) in cases {
        assert_fails(Image::decode(bytes), kind, &[words]);
    }
    assert_fails(Image::read(b"text".chain(io::repeat(0))), ErrorKind::Format, &["isn't a JPEG"]);
    assert_fails(Image::open(fixture("matrix.npy")), ErrorKind::Format, &["matrix.npy: this isn't"]);
    assert_fails(Image::open("absent.jpg"), ErrorKind::NotFound, &["absent.jpg"]);
    assert_fails(Image::from_rgb(2, 2, vec![0; 11]), ErrorKind::InvalidInput, &["11 bytes", "2×2"]);
    assert_fails(Image::from_rgb(0, 2, vec![]), ErrorKind::InvalidInput, &["0×2"]);
}

#[test]
fn mutated_images_load_or_are_refused() {
    for name in ["turned.jpg", "progressive.jpg", "ycck.jpg", "turned_6.png", "alpha.webp", "turned.webp"] {
        let (original, mut random) = (file(name), Random(7));
        let loads = |_: &_| {
            let mut bytes = original.clone();
            mutate(&mut bytes, &mut random);
            Image::decode(&bytes).is_ok()
        };
        let loaded = (0..300).filter(loads).count();
        assert!((3..297).contains(&loaded), "{name}: {loaded} loaded, so one outcome was barely tried");
    }
}
