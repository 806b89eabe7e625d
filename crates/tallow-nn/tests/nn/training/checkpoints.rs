use std::collections::BTreeMap;
use std::fs;

use tallow_core::{DType, Tensor};
use tallow_io::{save_safetensors, save_safetensors_with_metadata};
use tallow_nn::train::{Trainer, load_checkpoint, save_checkpoint};
use tempfile::tempdir;

use super::{assert_close, assert_fails, fixture, toy};

#[test]
fn a_version_1_checkpoint_still_resumes() {
    let (resumed, whole) = (tempdir().unwrap(), tempdir().unwrap());
    fs::copy(fixture("checkpoint-v1.safetensors"), resumed.path().join("checkpoint.safetensors")).unwrap();
    assert_close("", &toy::run(resumed.path(), 11).unwrap(), &toy::run(whole.path(), 11).unwrap(), 1e-4);
    let log = fs::read_to_string(resumed.path().join("log.csv")).unwrap();
    assert!(log.lines().nth(1).unwrap().starts_with("7,2,train,loss,"), "{log}");
}

#[test]
fn any_tree_comes_back_with_its_step_and_its_frozen_tensors() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("checkpoint");
    let saved = (Tensor::new([1.5f32, 2.5]).cast(DType::BF16), Tensor::new(7));
    save_checkpoint(&path, &saved, 42).unwrap();
    let (loaded, step) =
        load_checkpoint(&path, (saved.0.zeros_like().frozen(true), saved.1.zeros_like())).unwrap();
    assert_close("", &loaded, &saved, 0.0);
    assert_eq!((step, loaded.0.is_frozen(), loaded.1.is_frozen()), (42, true, false));
}

#[test]
fn a_checkpoint_that_does_not_fit_is_refused() {
    let folder = tempdir().unwrap();
    let (path, x) = (folder.path().join("saved"), Tensor::arange(2));
    let load =
        |state: &[&Tensor]| load_checkpoint(&path, state.iter().map(|&x| x.clone()).collect::<Vec<_>>());
    save_checkpoint(&path, &[x.clone(), x.clone()], 1).unwrap();
    assert_fails(load(&[&x]), &["saved", "extra tensor, `1`"]);
    assert_fails(load(&[&x, &x, &x]), &["no tensor `2`"]);
    assert_fails(load(&[&x, &Tensor::arange(3)]), &["`1` is i64[2], not i64[3]"]);
    assert_fails(load(&[&x, &x.cast(DType::F32)]), &["not f32[2]"]);

    save_safetensors(&path, &x).unwrap();
    assert_fails(load(&[&x]), &["not a checkpoint"]);
    save_safetensors_with_metadata(&path, &x, &BTreeMap::from([("tallow_checkpoint".into(), "2".into())]))
        .unwrap();
    assert_fails(load(&[&x]), &["version \"2\"", "reads version 1"]);
}

#[test]
fn a_run_with_other_data_is_refused_and_loses_nothing() {
    let folder = tempdir().unwrap();
    drop(toy::run(folder.path(), 2).unwrap());
    let before = toy::files(folder.path());
    let other = Trainer::new(&toy::data().shuffle(9)).folder(folder.path()).fit(toy::state(), toy::loss);
    assert_fails(other, &["another run", "seed=2", "seed=9"]);
    assert!(toy::files(folder.path()) == before);
}
