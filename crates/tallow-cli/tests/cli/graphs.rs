//! `tallow run` and `tallow inspect`, in a process that has none of the model's code.

use std::collections::BTreeMap;

use tallow::io::{load, save_graph};
use tallow::prelude::*;
use tallow_io::NpyWriter;

use crate::{Run, Shell};

fn shell_with_graph() -> Shell {
    let (shell, weight) = (Shell::new(), Tensor::new([1.0f32, 10.0]));
    let model = compile(|named: BTreeMap<String, Tensor>| named["x"].matmul(&weight).unfold(0, 2, 1).sum(1));
    let example = BTreeMap::from([("x".to_string(), Tensor::zeros([2, 2], DType::F32))]);
    save_graph(shell.path("model.tallow"), &model.dynamic_axis("x", 0, "time").export(&example).unwrap())
        .unwrap();
    for (name, rows) in [("three.npy", &[[1.0, 0.0], [0.0, 1.0], [2.0, 2.0]][..]), ("one.npy", &[[1.0, 0.0]])]
    {
        let mut file = NpyWriter::create(shell.path(name), 2).unwrap();
        rows.iter().for_each(|row| file.push(row).unwrap());
        file.finish().unwrap();
    }
    shell
}

#[test]
fn inspect_shows_the_signature() {
    let printed = shell_with_graph().tallow(&["inspect", "model.tallow"]).succeeds();
    let expected = "input     x: f32[time, 2]\noutput    output: f32[time - 1]\nrequires  time - 2 >= 0\n";
    assert!(printed.stdout.starts_with(expected), "{}", printed.stdout);
    let printed = shell_with_graph().tallow(&["inspect", "--json", "model.tallow"]).succeeds();
    assert_eq!(
        printed.field("inputs"),
        [serde_json::json!([{"name": "x", "type": "f32", "shape": ["time", 2]}])]
    );
}

#[test]
fn run_saves_the_outputs_by_name() {
    let shell = shell_with_graph();
    shell.tallow(&["run", "model.tallow", "--input", "x=three.npy", "--output", "out.npz"]).succeeds();
    let outputs = load(shell.path("out.npz")).unwrap().tensors;
    assert_eq!(outputs["output"].to_tensor().to_vec(), Ok(vec![11.0f32, 32.0]));
}

#[test]
fn run_names_what_is_wrong_and_writes_nothing() {
    let shell = shell_with_graph();
    let cases = [
        (&["model.tallow"][..], "the input `x` is missing; it takes `x: f32[time, 2]`"),
        (&["model.tallow", "--input", "y=three.npy"], "the graph has no input `y`"),
        (&["model.tallow", "--input", "x=one.npy", "x=three.npy"], "the input `x` is given twice"),
        (&["model.tallow", "--input", "three.npy"], "expected NAME=FILE.npy"),
        (&["model.tallow", "--input", "x=one.npy"], "time - 2 >= 0, which fails for time = 1"),
        (&["model.tallow", "--input", "x=model.tallow"], "model.tallow: not a .npy file"),
        (&["three.npy", "--input", "x=three.npy"], "three.npy: "),
    ];
    for (arguments, message) in cases {
        shell.tallow(&["run", "--output", "out.npz"]).args(arguments).fails(message);
        assert!(!shell.path("out.npz").exists());
    }
}
