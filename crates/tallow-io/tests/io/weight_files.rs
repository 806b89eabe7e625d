//! Loading and saving without naming a format.

use std::collections::BTreeMap;
use std::fs;

use tallow_core::{DType, ErrorKind, QTensor, QType, Tensor, Weight};
use tallow_io::{FileFormat, load, save};

use crate::mutation::Random;
use crate::{assert_fails, content, fixture, read_bytes};

const EXTENSIONS: [&str; 4] = ["safetensors", "gguf", "npz", "npy"];

/// A view of random bytes, or of random blocks.
fn random_weight(random: &mut Random) -> Weight {
    let mut shape: Vec<_> = (0..random.below(5)).map(|_| random.below(4)).collect();
    let qtype = (random.below(4) == 0).then(|| QType::ALL[random.below(QType::ALL.len())]);
    let dtype = DType::ALL[random.below(DType::ALL.len())];
    let size = qtype.map_or(dtype.size(), QType::block_bytes);
    let bytes: Vec<_> =
        (0..shape.iter().product::<usize>() * size).map(|_| random.below(120) as u8).collect();
    let Some(qtype) = qtype else {
        let reversed: Vec<_> = (0..shape.len()).rev().collect();
        return Tensor::from_bytes(&bytes, dtype, shape).permute(reversed).into();
    };
    shape.push(qtype.block_len());
    QTensor::from_blocks(Tensor::from_bytes(&bytes, DType::U8, [bytes.len()]), qtype, &shape).unwrap().into()
}

#[test]
fn whatever_is_saved_loads_again_under_any_extension() {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), Random(1));
    for extension in EXTENSIONS.repeat(40) {
        let (path, renamed) = (folder.path().join(format!("out.{extension}")), folder.path().join("w.txt"));
        let format = FileFormat::for_saving(&path).unwrap();
        let names = ["w", "", "a.b/é\n\"", "w.npy", "../x"];
        let names = &names[..if format == FileFormat::Npy { 1 } else { random.below(6) }];
        let mut saved: BTreeMap<_, _> =
            names.iter().map(|&name| (name.into(), random_weight(&mut random))).collect();
        let has_no_wider = |weight: &Weight| matches!(weight.to_tensor().dtype(), DType::U64 | DType::C64);
        saved.retain(|_, weight| format != FileFormat::Gguf || !has_no_wider(weight));
        save(&path, &saved).unwrap();
        fs::rename(&path, &renamed).unwrap();

        let loaded = load(&renamed).unwrap();
        assert!(loaded.format == format && loaded.tensors.keys().eq(saved.keys()), "{loaded:?}");
        for (loaded, saved) in loaded.tensors.values().zip(saved.values()) {
            let qtype = |weight: &Weight| weight.as_quantized().map(QTensor::qtype);
            assert_eq!(qtype(loaded), qtype(saved).filter(|_| format == FileFormat::Gguf));
            let (loaded, saved) = (loaded.to_tensor(), saved.to_tensor());
            assert_eq!(loaded.dtype() == saved.dtype(), format.holds(saved.dtype()));
            assert_eq!(
                (loaded.shape(), loaded.to_bytes()),
                (saved.shape(), saved.cast(loaded.dtype()).to_bytes())
            );
        }
    }
}

#[test]
fn saving_over_a_loaded_file_spoils_neither_and_a_failure_leaves_it() {
    let folder = tempfile::tempdir().unwrap();
    let named = |tensor: Tensor| BTreeMap::from([("w".to_string(), tensor)]);
    for extension in EXTENSIONS {
        // Longer than the pieces that a tensor is written in.
        let (path, values) =
            (folder.path().join(format!("w.{extension}")), Tensor::arange(300_001).cast(DType::F32));
        save(&path, &named(values.clone())).unwrap();
        let old = load(&path).unwrap().tensors["w"].to_tensor();
        save(&path, &named(&old + 1)).unwrap();
        assert_fails(
            save(&path, &named(old.take(&Tensor::new([400_000]), 0))),
            ErrorKind::Index,
            &[extension],
        );
        assert!(content(&load(&path).unwrap().tensors["w"]).1 == (&values + 1).to_vec::<f32>().unwrap());
        assert!(old.to_bytes() == values.to_bytes());
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), EXTENSIONS.len());
}

#[test]
fn what_a_format_cannot_take_is_refused() {
    let (folder, x) = (tempfile::tempdir().unwrap(), Tensor::arange(2));
    let path = |name| folder.path().join(name);
    assert_fails(save(path("x.pt"), &x), ErrorKind::InvalidInput, &["x.pt", ".safetensors"]);
    assert_fails(
        save(path("x.npy"), &[x.clone(), x.clone()]),
        ErrorKind::InvalidInput,
        &["one tensor, not 2"],
    );
    assert_fails(save(path("x.GGUF"), &[x.cast(DType::U64)]), ErrorKind::Unsupported, &["`0`", "u64"]);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn a_file_that_is_something_else_says_what() {
    let cases: [(&[u8], &str); 10] = [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"\xef\xbb\xbf\r\n<!DOCTYPE HTML>", "web page"),
        (b"{\"model\":{\"type\": \"llama\"}}", "not a weight file"),
        (&[0; 64], "starts with zeros"),
        (b"\0\0\0\0\0\0\0\x7f{\"w\":{}}", "promises more"),
        (b"\x80\x04}\x94.", "plain pickle"),
        (b"\x1f\x8b\x08\x08", "gzip"),
        (b"\x89HDF\r\n\x1a\n", "HDF5"),
        (b"tjgg\x03\0\0\0\x01", "before GGUF"),
    ];
    for (bytes, cause) in cases {
        let error = read_bytes(bytes).unwrap_err();
        assert!(error.message().starts_with("some.file: ") && error.message().contains(cause), "{error}");
    }
}

#[test]
fn a_download_cut_anywhere_says_so() {
    for name in
        ["dtypes.safetensors", "types.gguf", "matrix.npy", "zip64.npz", "pytorch/zip.pt", "pytorch/older.pt"]
    {
        let bytes = fs::read(fixture(name)).unwrap();
        // GGUF's last bytes are padding.
        let needed = bytes.len() - if name.ends_with("gguf") { 12 } else { 0 };
        for length in (14..needed - 22).step_by(7).chain(needed - 22..needed) {
            assert_fails(read_bytes(&bytes[..length]), ErrorKind::Format, &["some.file", "cut off"]);
        }
    }
}

#[test]
fn a_header_past_the_limit_is_refused_unread() {
    let folder = tempfile::tempdir().unwrap();
    let (path, length) = (folder.path().join("huge"), 150_000_000u64.to_le_bytes());
    let gguf = [&b"GGUF\x03\0\0\0"[..], &[0; 8], &1u64.to_le_bytes(), &length].concat();
    for start in [gguf, [&length[..], b"{"].concat(), [b"\x93NUMPY\x02\0", &length[..4]].concat()] {
        fs::write(&path, start).unwrap();
        fs::File::options().write(true).open(&path).unwrap().set_len(200_000_000).unwrap();
        assert_fails(load(&path), ErrorKind::Format, &["huge", "limit of 100 MB"]);
    }
}
