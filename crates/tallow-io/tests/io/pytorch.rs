//! Checkpoints that PyTorch saved, and pickles that it never would.

use std::fs;

use tallow_core::{DType, ErrorKind, Result};
use tallow_io::{FileFormat, GgufValue, WeightFile, load};

use crate::{assert_fails, assert_is_the_matrix, content, fixture, read_bytes, replaced};

const FORMS: [&str; 3] = ["zip.pt", "older.pt", "older_5.pt"];

fn checkpoint(name: &str) -> Result<WeightFile> {
    load(fixture("pytorch").join(name))
}

/// A file of the older form whose object is made by these opcodes.
fn pickled(opcodes: &[u8]) -> Result<WeightFile> {
    read_bytes([b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.N.N.", opcodes, b".]."].concat())
}

#[test]
fn views_of_one_storage_keep_their_strides_and_offsets() {
    let cases: [(&str, &[usize], &[u8]); 11] = [
        ("views.transposed", &[4, 3], &[0, 4, 8, 1, 5, 9, 2, 6, 10, 3, 7, 11]),
        ("views.block", &[2, 2], &[5, 6, 9, 10]),
        ("views.stepped", &[2, 2, 2], &[0, 4, 6, 10, 1, 5, 7, 11]),
        ("views.expanded", &[2, 3], &[0, 0, 0, 4, 4, 4]),
        ("views.windows", &[2, 3], &[0, 1, 2, 1, 2, 3]),
        ("views.scalar", &[], &[11]),
        ("views.empty", &[0, 4], &[]),
        ("layers.0", &[4], &[0, 1, 2, 3]),
        ("layers.1.1.7", &[4], &[4, 5, 6, 7]),
        ("pair.0", &[4], &[8, 9, 10, 11]),
        ("conjugate", &[1], &[1]),
    ];
    for form in FORMS {
        let WeightFile { format, mut tensors, .. } = checkpoint(form).unwrap();
        assert_eq!(format, FileFormat::PyTorch);
        assert_eq!(tensors["conjugate"].to_tensor().view(DType::F32).to_vec(), Ok(vec![1f32, -2.0]));
        for (name, shape, values) in cases {
            let expected = (shape.to_vec(), values.iter().copied().map(f32::from).collect());
            assert_eq!(content(&tensors.remove(name).unwrap()), expected, "{name} of {form}");
        }
        assert_eq!(tensors.len(), 11);
        tensors.iter().for_each(|(name, weight)| assert_is_the_matrix(&name["dtypes.".len()..], weight));
    }
}

#[test]
fn plain_values_become_metadata_and_other_objects_leave_their_class() {
    let expected: [(&str, GgufValue); 5] = [
        ("best", "<numpy._core.multiarray.scalar>".into()),
        ("epoch", (-3i64).into()),
        ("losses", vec![2.5f64, 1.5].into()),
        ("pair", "<__main__.Pair>".into()),
        ("settings.rate", 0.5f64.into()),
    ];
    for form in FORMS {
        assert_eq!(
            checkpoint(form).unwrap().metadata,
            expected.clone().map(|(key, value)| (key.into(), value)).into()
        );
    }
}

#[test]
fn a_whole_module_has_the_names_of_its_state_dict_and_a_lone_tensor_that_of_its_file() {
    let module = checkpoint("module.pt").unwrap();
    assert!(module.tensors.keys().eq(["0.count", "0.weight"]) && module.metadata.is_empty());
    assert_is_the_matrix("float32", &module.tensors["0.weight"]);
    assert_is_the_matrix("uint16", &checkpoint("lone.pt").unwrap().tensors["lone"]);
    assert_fails(
        checkpoint("sparse.pt"),
        ErrorKind::Unsupported,
        &["sparse.pt", "`w`", "_rebuild_sparse_tensor"],
    );
}

#[test]
fn a_changed_byte_fails_its_checksum_unless_the_file_was_saved_without() {
    let bytes = fs::read(fixture("pytorch/zip.pt")).unwrap();
    for (old, new, member) in
        [(&11f32.to_le_bytes(), &12f32.to_le_bytes(), "data/0"), (b"epoc", b"Epoc", "data.pkl")]
    {
        assert_fails(
            read_bytes(replaced(&bytes, old, new)),
            ErrorKind::Format,
            &["some.file", member, "checksum"],
        );
    }
    assert_eq!(content(&checkpoint("unchecked.pt").unwrap().tensors["c"]).1, [4.0, 5.0]);
}

#[test]
fn a_view_cannot_promise_more_than_its_storage() {
    let bytes = fs::read(fixture("pytorch/older.pt")).unwrap();
    for (old, new) in
        [(&b"QK\x05"[..], &b"QK\x07"[..]), (b"QK\x0b", b"Q\x8a\x08\xff\xff\xff\xff\xff\xff\xff\x7f")]
    {
        assert_fails(read_bytes(replaced(&bytes, old, new)), ErrorKind::Format, &["views.", "promises more"]);
    }
    let repeated = replaced(&bytes, b"K\x02K\x03\x86", b"K\x02J\xff\xff\xff\x7f\x86");
    assert_fails(read_bytes(repeated), ErrorKind::Format, &["views.expanded", "promises more"]);
}

#[test]
fn pickled_calls_are_never_made() {
    let folder = tempfile::tempdir().unwrap();
    let marker = folder.path().join("ran").display().to_string();
    let call = |callable: &str| {
        let argument = [b"X", &(marker.len() as u32).to_le_bytes()[..], marker.as_bytes()].concat();
        pickled(&[b"c", callable.as_bytes(), b"\n", &argument, b"\x85R"].concat())
    };
    assert_fails(call("posix\nmkdir"), ErrorKind::Format, &["`posix.mkdir`", "nothing was run"]);
    assert_eq!(call("logging\nFileHandler").unwrap().metadata[""], "<logging.FileHandler>".into());
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn depth_and_repetition_are_bounded() {
    let deep = |depth: usize| pickled(&[b"K\x01", &b"\x85".repeat(depth)[..]].concat());
    assert_eq!(deep(100).unwrap().metadata.len(), 1);
    assert_fails(deep(200_000), ErrorKind::Format, &["limit of 100"]);
    let doubled = |start: &[u8]| pickled(&[start, &b"q\x00h\x00\x86".repeat(60)].concat());
    let long_text = [b"X\x00\x00\x01\x00", &[b'a'; 1 << 16][..]].concat();
    for start in [&b"N"[..], &long_text] {
        assert_fails(doubled(start), ErrorKind::Format, &["repeats its values"]);
    }
    assert!(pickled(b"]q\x00h\x00a").unwrap().tensors.is_empty(), "a list that holds itself");
    assert_fails(pickled(b"\x8e\xff\xff\xff\xff\xff\xff\xff\x7f"), ErrorKind::Format, &["promises more"]);
}
