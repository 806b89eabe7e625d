use std::collections::BTreeMap;
use std::fs;

use tallow_core::{DType, ErrorKind, Tensor};
use tallow_io::*;

use crate::{assert_fails, fixture};

fn named<T>(name: &str, value: T) -> BTreeMap<String, T> {
    BTreeMap::from([(name.to_string(), value)])
}

#[test]
fn a_saved_file_is_byte_for_byte_what_the_python_library_writes() {
    let (folder, original) = (tempfile::tempdir().unwrap(), fixture("dtypes.safetensors"));
    let copy = folder.path().join("copy");
    save_safetensors(&copy, &load_safetensors(&original).unwrap()).unwrap();
    assert_eq!(fs::read(copy).unwrap(), fs::read(original).unwrap());
}

#[test]
fn saving_over_a_loaded_file_spoils_neither() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model");
    save_safetensors(&path, &named("w", Tensor::arange(4).cast(DType::F32))).unwrap();
    let loaded = load_safetensors(&path).unwrap();
    save_safetensors(&path, &named("w", &loaded["w"] + 1)).unwrap();
    assert_eq!(load_safetensors(&path).unwrap()["w"].to_vec::<f32>().unwrap(), [1.0, 2.0, 3.0, 4.0]);
    assert_eq!(loaded["w"].to_vec::<f32>().unwrap(), [0.0, 1.0, 2.0, 3.0]);
}

#[test]
fn views_names_and_metadata_come_back_as_they_were() {
    let folder = tempfile::tempdir().unwrap();
    let (path, awkward) = (folder.path().join("model"), "\"é\\\n");
    let tree = named(awkward, (Tensor::arange(4).reshape([2, 2]).t(), Tensor::absent()));
    save_safetensors_with_metadata(&path, &tree, &named(awkward, awkward.to_string())).unwrap();
    let file = FileBytes::open(&path).unwrap();
    assert_eq!(read_safetensors_metadata(&file).unwrap(), named(awkward, awkward.to_string()));
    let tensors = read_safetensors(&file).unwrap();
    assert_eq!(tensors.len(), 1);
    assert_eq!(tensors[&format!("{awkward}.0")].to_vec::<i64>().unwrap(), [0, 2, 1, 3]);
}

#[test]
fn a_save_that_fails_leaves_the_old_file() {
    let folder = tempfile::tempdir().unwrap();
    let (path, x) = (folder.path().join("model"), Tensor::arange(2));
    fs::write(&path, "old").unwrap();
    let twice = [named("a", named("b.c", x.clone())), named("a.b", named("c", x.clone()))];
    let twice: BTreeMap<_, _> = twice.into_iter().flatten().collect();
    assert_fails(save_safetensors(&path, &twice), ErrorKind::InvalidInput, &["`a.b.c`", "taken"]);
    assert_fails(
        save_safetensors(&path, &named("__metadata__", x.clone())),
        ErrorKind::InvalidInput,
        &["taken"],
    );
    assert_fails(save_safetensors(&path, &named("w", x.reshape([3]))), ErrorKind::Shape, &["model", "`w`"]);
    assert_fails(save_safetensors(&path, &x.take(&(&x + 5), 0)), ErrorKind::Index, &["model"]);
    assert_eq!(fs::read_to_string(&path).unwrap(), "old");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn only_the_named_file_loses_its_abandoned_drafts() {
    let folder = tempfile::tempdir().unwrap();
    let (path, other) =
        (folder.path().join("model"), AtomicFile::create(folder.path().join("other")).unwrap());
    std::mem::forget(AtomicFile::create(&path).unwrap());
    AtomicFile::remove_drafts(&path).unwrap();
    other.commit().unwrap();
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn every_dtype_can_be_saved() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model");
    for &dtype in DType::ALL {
        let saved = Tensor::arange(3).cast(dtype);
        save_safetensors(&path, &named("w", saved.clone())).unwrap();
        let loaded = &load_safetensors(&path).unwrap()["w"];
        assert_eq!((loaded.dtype(), loaded.to_bytes()), (dtype, saved.to_bytes()));
    }
}
