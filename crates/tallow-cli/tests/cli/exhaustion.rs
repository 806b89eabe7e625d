//! Running out of disk or memory is an error that loses nothing, in the program and in the library.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use tallow::io::{load, save, save_graph};
use tallow::prelude::*;
use tallow::{Embedder, ErrorKind};

use crate::download::{private_hub, tallow};
use crate::{Run, Shell, seeded};

const FORMATS: [&str; 4] = ["w.safetensors", "w.gguf", "w.npz", "w.npy"];
const FULL: &str = "File too large";

/// `command`, with every write past the first 20 KiB of a file failing, as it would on a full disk.
fn on_a_full_disk(command: &Command) -> Command {
    let mut limited = Command::new("/bin/sh");
    limited.args(["-c", r#"trap '' XFSZ; ulimit -f 40; exec "$0" "$@""#]).arg(command.get_program());
    limited.args(command.get_args()).current_dir(command.get_current_dir().unwrap());
    limited.env_clear().envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    limited
}

/// The content of every file under `folder`.
fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let within = |path: PathBuf| match fs::read(&path) {
        Ok(content) => [(path, content)].into(),
        Err(_) => files(&path),
    };
    fs::read_dir(folder).unwrap().flat_map(|entry| within(entry.unwrap().path())).collect()
}

fn named(tensor: Tensor) -> BTreeMap<String, Tensor> {
    [("w".to_string(), tensor)].into()
}

#[test]
fn a_full_disk_leaves_the_old_output_of_each_command() {
    let shell = Shell::new();
    save(shell.path("large.npy"), &named(Tensor::arange(10_000))).unwrap();
    shell.write("texts.txt", "a cat\n".repeat(1000));
    FORMATS.iter().for_each(|name| shell.write(name, "old"));
    let before = files(&shell.path(""));
    for name in FORMATS {
        let printed = on_a_full_disk(&shell.tallow(&["convert", "large.npy", name])).fails(FULL);
        assert!(printed.stderr.starts_with(&format!("error: {name}: ")), "{}", printed.stderr);
        assert!(!printed.stderr.contains(".tallow-"), "{}", printed.stderr);
    }
    on_a_full_disk(&shell.embed(&["--file", "texts.txt", "--output", "w.npy"])).fails(FULL);
    assert!(files(&shell.path("")) == before);

    let full = fs::File::options().write(true).open("/dev/full").unwrap();
    shell.embed(&["a cat"]).stdout(full).fails("standard output: No space left");
}

#[test]
fn a_download_that_fills_the_disk_resumes_when_there_is_room() {
    let (shell, hub) = (Shell::new(), private_hub());
    let mut embed = tallow(&shell, &hub, &["embed", "--model", "owner/name", "a cat"]);
    on_a_full_disk(&embed).fails(FULL);
    assert_eq!(embed.succeeds().stdout, shell.embed(&["a cat"]).succeeds().stdout);
    assert_eq!(hub.requests().pop().unwrap().headers["range"], "bytes=20480-");
}

fn train(folder: &Path, steps: u64) -> Result<()> {
    let data = DataLoader::new(TensorDataset::new(Key::new(0).normal([8, 64], DType::F32))?, 4)?;
    let model = Linear::new(64, 64, &Weights::random(0))?;
    let adam = AdamW::new(1e-2, &model);
    let loss = |model: &Linear, x: &Tensor, _: &mut Context| model.forward(x).square().mean(..);
    let trainer = Trainer::new(&data).steps(steps).checkpoint_every(2).folder(folder).quiet();
    trainer.fit(TrainState::new(model, adam, Key::new(0)), loss).map(drop)
}

#[test]
fn a_full_disk_leaves_the_last_checkpoint_export_and_model() {
    if env::var_os("TEST_DISK_IS_FULL").is_some() {
        let large = Tensor::arange(10_000);
        let graph = compile(|x: Tensor| large.take(&x, 0)).export(&Tensor::new([1])).unwrap();
        for (outcome, file) in [
            (train("run".as_ref(), 4), "checkpoint.safetensors"),
            (save_graph("kept/model.tallow", &graph), "model.tallow"),
            (Embedder::load(seeded("sentence")).unwrap().save("kept/embedder"), "model.safetensors"),
        ] {
            let error = outcome.unwrap_err();
            assert!(error.message().contains(file) && error.message().contains(FULL), "{error}");
        }
        return;
    }
    let shell = Shell::new();
    let checkpoint = |run: &str| fs::read(shell.path(run).join("checkpoint.safetensors")).unwrap();
    train(&shell.path("run"), 2).unwrap();
    fs::create_dir(shell.path("kept")).unwrap();
    shell.write("kept/model.tallow", "old");
    let before = (checkpoint("run"), files(&shell.path("kept")));

    let (mut child, name) = (Command::new(env::current_exe().unwrap()), std::thread::current());
    child.args(["--exact", name.name().unwrap(), "--nocapture"]).env("TEST_DISK_IS_FULL", "1");
    assert!(on_a_full_disk(child.current_dir(shell.path(""))).succeeds().stdout.contains("1 passed"));
    assert!((checkpoint("run"), files(&shell.path("kept"))) == before);

    ["run", "whole"].iter().for_each(|run| train(&shell.path(run), 4).unwrap());
    assert!(files(&shell.path("run")).into_values().eq(files(&shell.path("whole")).into_values()));
}

#[test]
fn a_tensor_too_large_for_memory_spoils_neither_its_inputs_nor_a_file() {
    // Their product is past any address space.
    const SIDE: usize = 1 << 27;
    let (shell, x) = (Shell::new(), Tensor::new([1.0f32, 2.0]).exp().log());
    let column = x.narrow(0, 0, 1).broadcast_to([SIDE, 1]);
    let square = column.broadcast_to([SIDE, SIDE]);
    let compiled = compile(|x: Tensor| (&x + x.t()).exp().cumsum(0).get(0, 0));
    for outcome in [
        (&square + 1).eval(),
        square.to_vec::<f32>().map(drop),
        column.matmul(&column.t()).eval(),
        square.softmax(-1).eval(),
        square.sort(-1).eval(),
        Tensor::arange(SIDE * SIDE).eval(),
        Key::new(0).normal([SIDE, SIDE], DType::F32).eval(),
        grad(|x| (x * 2).exp().cumsum(0).sum(..), &square).eval(),
        compiled.call(column.clone()).and_then(|result| result.eval()),
    ] {
        assert_eq!(outcome.map_err(|error| error.kind()), Err(ErrorKind::OutOfMemory));
    }
    assert_eq!(x.round().to_vec(), Ok(vec![1.0f32, 2.0]));
    assert_eq!(compiled.call(Tensor::zeros([1, 1], DType::F32)).unwrap().item(), Ok(1.0f32));

    for path in FORMATS.map(|name| shell.path(name)) {
        save(&path, &named(x.round())).unwrap();
        assert_eq!(save(&path, &named(&square + 1)).unwrap_err().kind(), ErrorKind::OutOfMemory);
        assert_eq!(load(&path).unwrap().tensors["w"].to_tensor().to_vec(), Ok(vec![1.0f32, 2.0]));
    }
    assert_eq!(files(&shell.path("")).len(), FORMATS.len());
}

#[test]
fn a_shape_whose_size_overflows_is_an_error() {
    const HUGE: usize = 1 << 40;
    let (x, fresh) = (Tensor::ones([2], DType::F32), Weights::random(0));
    let long = x.narrow(0, 0, 1).broadcast_to([HUGE]);
    let outcomes = [
        Tensor::zeros([HUGE, HUGE], DType::F32).check(),
        Tensor::zeros([usize::MAX, 2], DType::F32).check(),
        Tensor::from_vec(Vec::<f32>::new(), [1usize << 32, 1 << 32]).check(),
        x.reshape([(1usize << 63) + 1, 2]).check(),
        x.broadcast_to([HUGE, HUGE, 2]).check(),
        long.outer(&long).check(),
        long.tile([HUGE]).check(),
        x.pad(&[(i64::MAX, i64::MAX)], 0).check(),
        vmap(|_| long.clone(), &long, 0, 0).check(),
        Key::new(0).normal([HUGE, HUGE], DType::F32).check(),
        Linear::new(HUGE, HUGE, &fresh).map(drop),
        Conv2d::new(HUGE, HUGE, [HUGE, HUGE], &fresh).map(drop),
    ];
    for (case, outcome) in outcomes.into_iter().enumerate() {
        assert_eq!(outcome.map_err(|error| error.kind()), Err(ErrorKind::Shape), "case {case}");
    }
}
