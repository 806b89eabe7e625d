//! GGUF files that the gguf package wrote, and some made by hand.

use std::fs;

use tallow_core::{ErrorKind, Tensor};
use tallow_io::{FileBytes, Gguf, GgufArray, GgufValue, ModelSource};

use crate::{assert_fails, assert_is_the_matrix, content, fixture, read_bytes, replaced};

const PARTS: [&str; 2] = ["model-00001-of-00002.gguf", "model-00002-of-00002.gguf"];

fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

fn value(key: &str, type_id: u32, content: &[u8]) -> Vec<u8> {
    [&text(key)[..], &type_id.to_le_bytes(), content].concat()
}

fn vector(name: &str, length: u64, type_id: u32, offset: u64) -> Vec<u8> {
    [&text(name)[..], &[1, 0, 0, 0], &length.to_le_bytes(), &type_id.to_le_bytes(), &offset.to_le_bytes()]
        .concat()
}

fn header(version: u32, values: &[Vec<u8>], tensors: &[Vec<u8>]) -> Vec<u8> {
    let counts = [tensors.len(), values.len()].map(|count| (count as u64).to_le_bytes());
    [b"GGUF", &version.to_le_bytes()[..], &counts.concat(), &values.concat(), &tensors.concat()].concat()
}

#[test]
fn values_and_dense_tensors_keep_their_types() {
    let Gguf { metadata, mut tensors, .. } = Gguf::open(fixture("types.gguf")).unwrap();
    let nested = vec![GgufArray::I32(vec![1, 2]), GgufArray::String(vec!["é".into()])];
    let expected: [GgufValue; 13] = [
        nested.into(),
        true.into(),
        7f32.into(),
        7f64.into(),
        7i16.into(),
        7i32.into(),
        7i64.into(),
        7i8.into(),
        "é\n".into(),
        7u16.into(),
        7u32.into(),
        7u64.into(),
        7u8.into(),
    ];
    assert!(metadata.iter().filter(|(key, _)| key.starts_with("one.")).map(|pair| pair.1).eq(&expected));
    assert_eq!((metadata["one.UINT8"].as_i64(), metadata["one.INT64"].as_f64()), (Some(7), Some(7.0)));
    assert_eq!((GgufValue::I8(-1).as_u64(), metadata["one.FLOAT32"].as_u64()), (None, None));
    assert_eq!(metadata["several.floats"].to_f32s(), Some(vec![0.5, -1.0]));
    assert_eq!(metadata["several.integers"].to_i64s(), Some(vec![3, -4]));
    assert_eq!(metadata["several.strings"].as_strings().unwrap(), ["a", ""]);

    tensors.remove("q4_1");
    assert_eq!(tensors.len(), 8);
    tensors.iter().for_each(|(name, weight)| assert_is_the_matrix(name, weight));
}

#[test]
fn a_q4_1_block_has_its_codes_after_its_minimum() {
    let values = Gguf::open(fixture("types.gguf")).unwrap().tensors["q4_1"].to_tensor();
    let rising = (0..16).map(|step| step as f32 / 2.0 - 2.0);
    assert_eq!(values.to_vec::<f32>().unwrap(), rising.clone().chain(rising.rev()).collect::<Vec<_>>());
    assert_eq!((values * Tensor::arange(32)).sum(..).item(), Ok(868f32));
}

#[test]
fn a_saved_file_is_byte_for_byte_what_the_python_library_writes_even_over_itself() {
    let (folder, original) = (tempfile::tempdir().unwrap(), fs::read(fixture("types.gguf")).unwrap());
    let path = folder.path().join("copy");
    fs::write(&path, &original).unwrap();
    Gguf::open(&path).unwrap().save(&path).unwrap();
    assert_eq!(fs::read(path).unwrap(), original);
}

#[test]
fn either_version_reads_at_any_alignment_and_saves_again() {
    let folder = tempfile::tempdir().unwrap();
    for (version, alignment) in [(2, 1), (3, 3), (2, 8), (3, 24), (3, 4096)] {
        let (values, second) =
            ([value("general.alignment", 4, &u32::to_le_bytes(alignment))], 4u32.next_multiple_of(alignment));
        let mut bytes = header(version, &values, &[vector("b", 1, 0, 0), vector("a", 1, 0, second.into())]);
        for number in [1.5f32, 2.5] {
            bytes.resize(bytes.len().next_multiple_of(alignment as usize), 0);
            bytes.extend(number.to_le_bytes());
        }
        let read = Gguf::read(&FileBytes::new("aligned", bytes)).unwrap();
        read.clone().save(folder.path().join("copy")).unwrap();
        for file in [read, Gguf::open(folder.path().join("copy")).unwrap()] {
            assert_eq!(
                file.tensors.values().flat_map(|weight| content(weight).1).collect::<Vec<_>>(),
                [2.5, 1.5]
            );
        }
    }
}

#[test]
fn a_split_file_is_whole_from_any_part_or_from_its_folder() {
    let files = ModelSource::from(fixture("split")).open().unwrap();
    assert_eq!(files.main_file(), Some(PARTS[0]));
    let [first, second] = PARTS.map(|part| Gguf::open(fixture("split").join(part)));
    for whole in [first, second, Gguf::read_from(&files, PARTS[0])].map(Result::unwrap) {
        assert!(whole.metadata.keys().eq(["general.architecture"]));
        assert_eq!(
            whole.tensors.values().flat_map(|weight| content(weight).1).collect::<Vec<_>>(),
            [0., 1., 2., 3., 4., 5.]
        );
    }
}

#[test]
fn a_missing_or_wrong_part_is_named() {
    let (folder, first) = (tempfile::tempdir().unwrap(), fs::read(fixture("split").join(PARTS[0])).unwrap());
    let paths = PARTS.map(|part| folder.path().join(part));
    fs::write(&paths[0], &first).unwrap();
    assert_fails(Gguf::open(&paths[0]), ErrorKind::NotFound, &["part 2 of 2", PARTS[1]]);
    fs::write(&paths[1], &first).unwrap();
    assert_fails(Gguf::open(&paths[0]), ErrorKind::Format, &[PARTS[1], "isn't part 2"]);
    let second = fs::read(fixture("split").join(PARTS[1])).unwrap();
    fs::write(&paths[1], replaced(&second, &text("c"), &text("a"))).unwrap();
    assert_fails(Gguf::open(&paths[0]), ErrorKind::Format, &["`a`", "earlier part"]);
    assert_fails(read_bytes(first), ErrorKind::Format, &["one of 2 parts"]);
}

#[test]
fn a_bad_header_gets_its_cause() {
    use ErrorKind::{Format, Unsupported};
    let huge = u64::MAX.to_le_bytes();
    let nested = [9, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0].repeat(100_000);
    let cases = [
        (header(1, &[], &[]), Unsupported, "version 1"),
        (header(3 << 24, &[], &[]), Unsupported, "big-endian"),
        (header(3, &[], &[vector("w", 32, 9, 0)]), Unsupported, "`w`: GGML's type Q8_1"),
        (header(3, &[], &[vector("w", 32, 42, 0)]), Unsupported, "Q2_0"),
        (header(3, &[], &[vector("w", 32, 99, 0)]), Unsupported, "type 99"),
        (header(3, &[], &[vector("w", 31, 2, 0)]), Format, "whole Q4_0 blocks"),
        (header(3, &[], &[vector("w", 1 << 62, 0, 0)]), Format, "promises more"),
        (header(3, &[], &[vector("w", 1, 0, u64::MAX)]), Format, "promises more"),
        (header(3, &[], &[vector("a", 16, 0, 0), vector("b", 1, 0, 32)]), Format, "overlap"),
        (
            header(3, &[], &[vector("\x1b", 1, 0, 0), vector("\x1b", 1, 0, 32)]),
            Format,
            "`\u{fffd}`: the name",
        ),
        (header(3, &[value("k", 0, &[1]), value("k", 0, &[1])], &[]), Format, "`k` appears twice"),
        (header(3, &[value("general.alignment", 4, &[0; 4])], &[]), Format, "general.alignment"),
        (header(3, &[value("k", 13, &[])], &[]), Format, "13 isn't a type"),
        (header(3, &[value("k", 8, &huge)], &[]), Format, "`k`: the header promises more"),
        (header(3, &[value("k", 9, &[&[8, 0, 0, 0], &huge[..]].concat())], &[]), Format, "promises more"),
        (header(3, &[value("k", 9, &nested)], &[]), Format, "limit of 100"),
        ([b"GGUF\x03\0\0\0", &huge[..], &[0; 8]].concat(), Format, "promises more"),
    ];
    for (header, kind, cause) in cases {
        assert_fails(read_bytes([header, vec![0; 200]].concat()), kind, &["some.file", cause]);
    }
}
