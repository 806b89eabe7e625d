//! Arrays that NumPy saved.

use std::fs;

use tallow_core::{DType, ErrorKind};
use tallow_io::{load, load_npy};

use crate::{assert_fails, assert_is_the_matrix, content, fixture, read_bytes, replaced};

#[test]
fn both_orders_and_byte_orders_read_the_same() {
    for (name, dtype) in [
        ("matrix", DType::F32),
        ("c_order", DType::F64),
        ("fortran_order", DType::F64),
        ("big_endian", DType::F32),
    ] {
        let matrix = load_npy(fixture(&format!("{name}.npy"))).unwrap();
        assert_eq!((matrix.dtype(), matrix.shape()), (dtype, Ok(vec![2, 3])));
        assert_eq!(matrix.to_vec(), Ok(vec![0.0, 0.5, 1.0, 1.5, 2.0, 2.5]), "{name}");
    }
    assert_eq!(load_npy(fixture("no_rows.npy")).unwrap().shape(), Ok(vec![0, 3]));
}

#[test]
fn a_file_cut_anywhere_is_refused_by_name() {
    let (bytes, folder) = (fs::read(fixture("matrix.npy")).unwrap(), tempfile::tempdir().unwrap());
    for length in 0..bytes.len() {
        fs::write(folder.path().join("cut.npy"), &bytes[..length]).unwrap();
        assert_fails(load_npy(folder.path().join("cut.npy")), ErrorKind::Format, &["cut.npy"]);
    }
}

#[test]
fn archives_read_compressed_or_as_zip64_in_every_dtype_and_byte_order() {
    let mut compressed = load(fixture("compressed.npz")).unwrap().tensors;
    let fortran = content(&compressed.remove("fortran").unwrap());
    assert_eq!(fortran, (vec![2, 3, 4], (0..24).map(|value| value as f32).collect()));
    assert_eq!(content(&compressed.remove("scalar").unwrap()), (vec![], vec![1.5]));
    let zip64 = load(fixture("zip64.npz")).unwrap().tensors;
    assert_eq!((compressed.len(), zip64.len()), (26, 2));
    for (name, weight) in compressed.iter().chain(&zip64) {
        assert_is_the_matrix(name.trim_start_matches("big/"), weight);
    }
}

#[test]
fn what_a_tensor_cannot_hold_is_refused_by_name() {
    assert_fails(load(fixture("objects.npz")), ErrorKind::Unsupported, &["`labels`", "Python objects"]);
    let changed = |old: &str, new: &str| {
        let new = format!("{new:<0$}", old.len());
        read_bytes(replaced(&fs::read(fixture("matrix.npy")).unwrap(), old.as_bytes(), new.as_bytes()))
    };
    assert_fails(changed("<f4", "<U1"), ErrorKind::Unsupported, &["<U1"]);
    assert_fails(changed("'<f4'", "[()]"), ErrorKind::Unsupported, &["structured"]);
    assert_fails(changed("False", "None"), ErrorKind::Format, &["order"]);
    assert_fails(changed("(2, 3), }          ", "(999999999999,)}"), ErrorKind::Format, &["too short"]);
}
