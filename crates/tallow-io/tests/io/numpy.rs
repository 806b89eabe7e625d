//! Arrays that NumPy saved.

use std::fs;

use tallow_core::{DType, ErrorKind};
use tallow_io::load_npy;

use crate::{assert_fails, fixture};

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
