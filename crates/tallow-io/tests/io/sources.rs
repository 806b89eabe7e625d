use std::fs;

use tallow_core::{ErrorKind, Result};
use tallow_io::{FileBytes, ModelFiles, ModelSource};

use crate::{assert_fails, fixture};

const INDEX: &str = "model.safetensors.index.json";

/// The sharded fixture in memory, with a change to its index.
fn sharded_in_memory(from: &str, to: &str) -> ModelFiles {
    let read = |entry: std::io::Result<fs::DirEntry>| {
        let entry = entry.unwrap();
        match entry.file_name().to_str().unwrap() {
            INDEX => FileBytes::new(INDEX, fs::read_to_string(entry.path()).unwrap().replace(from, to)),
            name => FileBytes::new(name, fs::read(entry.path()).unwrap()),
        }
    };
    ModelSource::memory(fs::read_dir(fixture("sharded")).unwrap().map(read)).open().unwrap()
}

fn values(files: &ModelFiles) -> Result<Vec<(String, Vec<f32>)>> {
    files.tensors("")?.into_iter().map(|(name, tensor)| Ok((name, tensor.to_vec()?))).collect()
}

#[test]
fn shards_load_from_a_folder_from_memory_and_from_a_copy() {
    let expected = [("a".into(), vec![0.0, 1.0]), ("b".into(), vec![2.0, 3.0]), ("c".into(), vec![4.0, 5.0])];
    let in_memory = sharded_in_memory("", "");
    assert_eq!(values(&in_memory).unwrap(), expected);
    let copy = tempfile::tempdir().unwrap();
    in_memory.copy_to(copy.path().join("new")).unwrap();
    for folder in [fixture("sharded"), fixture("pytorch/sharded"), fixture("split"), copy.path().join("new")]
    {
        assert_eq!(values(&ModelSource::from(folder.to_str().unwrap()).open().unwrap()).unwrap(), expected);
    }
}

#[test]
fn a_copy_writes_nothing_outside_its_folder() {
    let root = tempfile::tempdir().unwrap();
    fs::create_dir(root.path().join("model")).unwrap();
    fs::write(root.path().join("beside.txt"), "text").unwrap();
    let files = ModelSource::from(root.path().join("model")).with_main_file("../beside.txt").open().unwrap();
    files.get("../beside.txt").unwrap();
    assert_fails(files.copy_to(root.path().join("copies/new")), ErrorKind::InvalidInput, &["lies outside"]);
    assert!(!root.path().join("copies").exists());
}

#[test]
fn an_index_or_a_configuration_stands_for_its_model() {
    let expected = values(&sharded_in_memory("", "")).unwrap();
    for name in [INDEX, "config.json"] {
        let files = ModelSource::folder(fixture("sharded")).with_main_file(name).open().unwrap();
        assert_eq!(values(&files).unwrap(), expected);
    }
}

#[test]
fn shards_lie_beside_their_index() {
    let (expected, whole) = (values(&sharded_in_memory("", "")).unwrap(), ModelSource::folder(fixture("")));
    assert_eq!(whole.open().unwrap().tensors("sharded").unwrap().len(), expected.len());
    let files = whole.with_main_file(format!("sharded/{INDEX}")).open().unwrap();
    assert_eq!(values(&files).unwrap(), expected);
}

#[test]
fn a_wrong_index_is_refused() {
    let shard = "model-00002-of-00002.safetensors";
    assert_fails(values(&sharded_in_memory(shard, "gone")), ErrorKind::NotFound, &[INDEX, "has no gone"]);
    assert_fails(values(&sharded_in_memory("\"c\"", "\"d\"")), ErrorKind::Format, &[INDEX, "`d`", shard]);
    assert_fails(values(&sharded_in_memory("weight_map", "x")), ErrorKind::Format, &[INDEX, "weight_map"]);
    for outside in ["../dtypes.safetensors", "/x", "a/../../x", "..\\\\x", "C:x"] {
        assert_fails(values(&sharded_in_memory(shard, outside)), ErrorKind::Format, &["leads out"]);
    }
}

#[test]
fn a_missing_folder_or_file_is_named() {
    assert_fails(ModelSource::from("./no/such").open(), ErrorKind::NotFound, &["./no/such"]);
    assert_fails(ModelSource::from("none.gguf").open(), ErrorKind::NotFound, &["none.gguf"]);
    let files = ModelSource::from(fixture("pytorch")).open().unwrap();
    assert!(files.find("config.json").unwrap().is_none());
    assert_fails(
        files.tensors(""),
        ErrorKind::NotFound,
        &["fixtures", "has no model.safetensors", "pytorch_model.bin"],
    );
}

#[test]
fn a_file_is_a_model_whose_siblings_are_within_reach() {
    let files = ModelSource::from(fixture("pytorch/unchecked.pt").to_str().unwrap()).open().unwrap();
    assert_eq!((files.main_file(), values(&files).unwrap().len()), (Some("unchecked.pt"), 3));
    assert!(files.find("zip.pt").unwrap().is_some());
    let in_memory = |names: &[&str]| {
        let files = ModelSource::memory(names.iter().map(|&name| FileBytes::new(name, []))).open().unwrap();
        files.main_file().map(str::to_owned)
    };
    assert_eq!(in_memory(&["a.gguf", "README.md"]).unwrap(), "a.gguf");
    assert_eq!([in_memory(&["a.gguf", "b.gguf"]), in_memory(&["a.gguf", "config.json"])], [None, None]);
}
