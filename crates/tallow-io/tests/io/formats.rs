use std::fs;
use std::io::Write;

use tallow_core::{DType, ErrorKind};
use tallow_io::{AtomicFile, FileBytes, NpyWriter, read_safetensors};

use crate::{assert_fails, fixture};

fn safetensors(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

#[test]
fn every_dtype_reads_as_pytorch_wrote_it_mapped_or_misaligned_in_memory() {
    use DType::*;
    let path = fixture("dtypes.safetensors");
    let shifted: &'static [u8] = [&[0], &*fs::read(&path).unwrap()].concat().leak();
    for file in [FileBytes::open(&path).unwrap(), FileBytes::new("shifted", &shifted[1..])] {
        let tensors = read_safetensors(&file).unwrap();
        let names = "uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 bfloat16 float32 float64";
        for (name, dtype) in names.split(' ').zip([U8, U16, U32, U64, I8, I16, I32, I64, F16, BF16, F32, F64])
        {
            assert_eq!((tensors[name].dtype(), tensors[name].shape().unwrap()), (dtype, vec![2, 3]));
            assert_eq!(tensors[name].cast(F32).to_vec::<f32>().unwrap(), [0.0, 1.0, 2.0, 3.0, 4.0, 5.0]);
        }
        assert_eq!(tensors["bool"].to_vec::<bool>().unwrap(), [false, true, true, true, true, true]);
        assert_eq!(tensors["scalar"].shape().unwrap(), [0; 0]);
        assert_eq!(tensors["empty"].shape().unwrap(), [0, 3]);
    }
}

#[test]
fn a_bad_weights_file_gets_its_name_and_the_cause() {
    let whole = fs::read(fixture("dtypes.safetensors")).unwrap();
    let tensor =
        |dtype, shape| format!(r#"{{"w":{{"dtype":"{dtype}","shape":{shape},"data_offsets":[0,4]}}}}"#);
    let cases = [
        (vec![], "is empty"),
        (whole[..100].to_vec(), "cut off"),
        (whole[..whole.len() - 1].to_vec(), "cut off"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00".to_vec(), "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html></html>".to_vec(), "web page"),
        (vec![0xff; 64], "not a safetensors file"),
        (safetensors("{", &[]), "damaged safetensors header"),
        (safetensors(&tensor("F32", "[1000000000000]"), &[0; 4]), "damaged safetensors header"),
    ];
    for (bytes, cause) in cases {
        assert_fails(
            read_safetensors(&FileBytes::new("bad.bin", bytes)),
            ErrorKind::Format,
            &["bad.bin", cause],
        );
    }
    let float8 = FileBytes::new("f8.bin", safetensors(&tensor("F8_E4M3", "[4]"), &[0; 4]));
    assert_fails(read_safetensors(&float8), ErrorKind::Unsupported, &["f8.bin", "`w`", "F8_E4M3"]);
}

#[test]
fn npy_is_byte_for_byte_what_numpy_writes() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out.npy");
    let rows = [[0.0, 0.5, 1.0], [1.5, 2.0, 2.5]];
    for (count, expected) in [(2, "matrix.npy"), (0, "no_rows.npy")] {
        let mut writer = NpyWriter::create(&path, 3).unwrap();
        rows[..count].iter().for_each(|row| writer.push(row).unwrap());
        assert_fails(writer.push(&[1.0]), ErrorKind::Shape, &["out.npy", "3 columns"]);
        writer.finish().unwrap();
        assert_eq!(fs::read(&path).unwrap(), fs::read(fixture(expected)).unwrap());
    }
}

#[test]
fn a_file_is_replaced_whole_or_not_at_all_and_its_mapping_survives() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("file");
    fs::write(&path, "old").unwrap();
    let mapped = FileBytes::open(&path).unwrap();
    let draft = || {
        let mut file = AtomicFile::create(&path).unwrap();
        file.write_all(b"newer").unwrap();
        file
    };
    drop(draft());
    assert_eq!(fs::read_to_string(&path).unwrap(), "old");
    draft().commit().unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap(), "newer");
    assert_eq!(mapped.text().unwrap(), "old");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    assert_fails(AtomicFile::create(&folder), ErrorKind::InvalidInput, &["not a regular file"]);
}

#[cfg(unix)]
#[test]
fn replacing_a_file_keeps_links_to_it_and_its_permissions() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let folder = tempfile::tempdir().unwrap();
    let (path, link) = (folder.path().join("file"), folder.path().join("link"));
    fs::write(&path, "old").unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();
    symlink(&path, &link).unwrap();
    AtomicFile::create(&link).unwrap().commit().unwrap();
    let metadata = fs::metadata(&path).unwrap();
    assert_eq!((metadata.len(), metadata.permissions().mode() & 0o777), (0, 0o640));
    assert!(link.is_symlink());
}
