use std::fs;
use std::sync::atomic::{AtomicU32, Ordering};

use tallow_core::{DType, Tensor};
use tallow_nn::data::{DataLoader, TensorDataset};
use tallow_nn::train::{Metrics, Trainer, accuracy, load_checkpoint};
use tallow_nn::{Context, Sequential};
use tempfile::tempdir;

use super::{assert_fails, toy};

#[test]
fn the_log_has_each_step_and_each_validation() {
    let folder = tempdir().unwrap();
    let state = toy::run(folder.path(), 5).unwrap();
    let log = fs::read_to_string(folder.path().join("log.csv")).unwrap();
    let losses: Vec<_> = log.lines().filter_map(|line| line.split_once(",loss,")).collect();
    let expected =
        ["1,1,train", "2,1,train", "3,1,train", "4,1,train", "4,1,validation", "5,2,train", "5,2,validation"];
    assert_eq!(losses.iter().map(|(place, _)| *place).collect::<Vec<_>>(), expected);
    assert_eq!(losses[6].1.parse(), Ok(state.evaluate(&toy::data(), toy::loss).unwrap().loss() as f32));
    let svg = fs::read_to_string(folder.path().join("curves.svg")).unwrap();
    assert_eq!(svg.matches("<polyline").count(), 4);
}

#[test]
fn evaluation_counts_every_example_once_in_inference_mode() {
    let data = DataLoader::new(TensorDataset::new(Tensor::arange(5).cast(DType::F32)).unwrap(), 4).unwrap();
    let mean = |_: &Sequential, x: &Tensor, context: &mut Context| {
        assert!(!context.is_training());
        x.mean(..)
    };
    assert_eq!(toy::state().evaluate(&data, mean).unwrap().loss(), 2.0);
}

#[test]
fn metric_names_stay_text_in_both_files_and_across_a_resume() {
    let (folder, data) = (tempdir().unwrap(), toy::data());
    let loss = |model: &Sequential, batch: &toy::Batch, context: &mut Context| {
        let names = ["=1+1", "'quoted", "a,\"b\"\n<c>&\0"];
        names.iter().fold(toy::loss(model, batch, context), |all, &name| all.with(name, Tensor::new(0.5f32)))
    };
    for steps in [1, 2] {
        drop(Trainer::new(&data).steps(steps).folder(folder.path()).quiet().fit(toy::state(), loss).unwrap());
    }
    let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
    for cell in [",'=1+1,0.5\n", ",''quoted,0.5\n", ",\"a,\"\"b\"\"\n<c>&\0\",0.5\n"] {
        assert_eq!(read("log.csv").matches(cell).count(), 2, "{cell:?}");
    }
    for title in [">=1+1<", ">'quoted<", ">a,\"b\" &lt;c&gt;&amp; <"] {
        assert_eq!(read("curves.svg").matches(title).count(), 1, "{title}");
    }
}

#[test]
fn a_log_that_was_cut_short_or_saved_again_resumes_the_same() {
    let whole = tempdir().unwrap();
    drop(toy::run(whole.path(), 8).unwrap());
    let edits: [fn(String) -> String; 4] = [
        |log| log + "5",
        |log| log + "5,2,train,\"lo",
        |log| log + "5,2,train,loss,0.1\n6,2,tr",
        |log| format!("\u{feff}{}", log.trim_end().replace('\n', "\r\n")),
    ];
    for edit in edits {
        let folder = tempdir().unwrap();
        let log = folder.path().join("log.csv");
        drop(toy::run(folder.path(), 4).unwrap());
        fs::write(&log, edit(fs::read_to_string(&log).unwrap())).unwrap();
        drop(toy::run(folder.path(), 8).unwrap());
        assert!(toy::files(folder.path()) == toy::files(whole.path()));
    }
}

#[test]
fn a_file_that_is_no_log_is_left_alone() {
    let folder = tempdir().unwrap();
    let log = folder.path().join("log.csv");
    for (text, cause) in
        [("day,rain\n1,2\n", "starts with"), ("step,epoch,split,metric,value\n?\n?\n", "line 2")]
    {
        fs::write(&log, text).unwrap();
        assert_fails(toy::run(folder.path(), 1), &["log.csv", cause]);
        assert_eq!(fs::read_to_string(&log).unwrap(), text);
    }
}

#[test]
fn a_loss_that_is_not_finite_stops_the_run_before_it_is_saved() {
    let (folder, data, calls) = (tempdir().unwrap(), toy::data(), AtomicU32::new(1));
    let loss = |model: &Sequential, batch: &toy::Batch, context: &mut Context| {
        toy::loss(model, batch, context).loss()
            * if calls.fetch_add(1, Ordering::Relaxed) == 3 { f32::NAN } else { 1.0 }
    };
    let trainer = Trainer::new(&data).folder(folder.path()).checkpoint_every(1).uncompiled().quiet();
    assert_fails(trainer.fit(toy::state(), loss), &["step 3", "loss is NaN"]);
    assert_eq!(load_checkpoint(folder.path().join("checkpoint.safetensors"), toy::state()).unwrap().1, 2);
}

#[test]
fn a_finite_loss_whose_gradient_is_not_leaves_the_last_checkpoint() {
    let (folder, data) = (tempdir().unwrap(), toy::data());
    let trainer = |steps| Trainer::new(&data).steps(steps).folder(folder.path()).quiet();
    drop(trainer(2).fit(toy::state(), toy::loss).unwrap());
    let steep = |model: &Sequential, batch: &toy::Batch, context: &mut Context| {
        (toy::loss(model, batch, context).loss() * 0.0).sqrt()
    };
    assert_fails(trainer(3).fit(toy::state(), steep), &["step 3", "no longer finite"]);
    assert_eq!(load_checkpoint(folder.path().join("checkpoint.safetensors"), toy::state()).unwrap().1, 2);
}

#[test]
fn two_runs_cannot_share_a_folder() {
    let (folder, data) = (tempdir().unwrap(), toy::data());
    let loss = |model: &Sequential, batch: &toy::Batch, context: &mut Context| {
        assert_fails(toy::run(folder.path(), 1), &["another run is using"]);
        toy::loss(model, batch, context)
    };
    drop(Trainer::new(&data).steps(1).folder(folder.path()).quiet().fit(toy::state(), loss).unwrap());
}

#[test]
fn mistakes_are_named() {
    let (data, one) = (toy::data(), Tensor::new(1.0f32));
    let fit = |trainer: Trainer<_>| trainer.fit(toy::state(), toy::loss);
    assert_fails(fit(Trainer::new(&data).checkpoint_every(0)), &["0 steps apart"]);
    assert_fails(fit(Trainer::new(&data).checkpoint_every(1)), &["need a folder"]);
    assert_fails(Metrics::new(one.clone()).with("loss", one.clone()).read(), &["two metrics", "`loss`"]);
    assert_fails(Metrics::new(one).with("pair", Tensor::arange(2)).read(), &["`pair`", "one element"]);
    let (logits, column) = (Tensor::ones([2, 3], DType::F32), Tensor::zeros([2, 1], DType::I64));
    assert_fails(accuracy(&logits, &column).eval(), &["accuracy", "[2, 3]", "[2, 1]"]);
}
