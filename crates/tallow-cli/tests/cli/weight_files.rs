//! `tallow inspect` and `tallow convert`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tallow::io::{Gguf, save};
use tallow::prelude::*;

use crate::{Run, Shell};

pub fn weight_file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tallow-io/tests/fixtures").join(name)
}

fn shell_with(name: &str) -> Shell {
    let shell = Shell::new();
    shell.write("in", fs::read(weight_file(name)).unwrap());
    shell
}

fn inspect(shell: &Shell, name: &str) -> Value {
    shell.tallow(&["inspect", name, "--json"]).succeeds().lines().remove(0)
}

fn types(shell: &Shell, name: &str) -> String {
    let tensors = inspect(shell, name)["tensors"].take();
    tensors.as_array().unwrap().iter().map(|row| row["type"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

#[test]
fn inspect_lists_metadata_and_tensors_in_the_order_of_their_layers() {
    let (shell, zeros) = (Shell::new(), Tensor::zeros([2, 3], DType::F16));
    let metadata = [("name\x1b".into(), "a\nb".into()), ("ids".into(), vec![7u8; 1000].into())];
    let tensors = ["layer.10.w", "layer.2.w"].map(|name| (name.into(), zeros.clone().into()));
    Gguf::new(metadata.into(), tensors.into()).save(shell.path("in")).unwrap();
    let expected = [
        "format    gguf",
        &format!("metadata  ids = [{}7… (1000 items)", "7,".repeat(39)),
        "metadata  name\u{fffd} = \"a\\nb\"",
        "tensor    layer.2.w   f16      [2, 3]",
        "tensor    layer.10.w  f16      [2, 3]",
        "total     2 tensors, 12 elements",
    ];
    assert_eq!(shell.tallow(&["inspect", "in"]).succeeds().stdout.lines().collect::<Vec<_>>(), expected);
    let summary = inspect(&shell, "in");
    assert_eq!(summary["metadata"], json!({"name\x1b": "a\nb", "ids": vec![7; 1000]}));
    assert_eq!(summary["tensors"][0], json!({"name": "layer.2.w", "type": "f16", "shape": [2, 3]}));
}

#[test]
fn convert_keeps_what_the_output_can_hold_and_says_what_it_cannot() {
    let shell = shell_with("types.gguf");
    let cases = [
        (&["out.gguf"][..], "bf16 f16 f32 f64 i16 i32 i64 i8 Q4_1", ""),
        (&["out.safetensors"], "bf16 f16 f32 f64 i16 i32 i64 i8 f32", ""),
        (&["out.npz"], "f32 f16 f32 f64 i16 i32 i64 i8 f32", "warning: \"bfloat16\": npz has no bf16"),
        (&["out.gguf", "--dtype", "float16"], "f16 f16 f16 f16 i16 i32 i64 i8 f16", "so i8 is kept"),
    ];
    for (arguments, expected, warning) in cases {
        let printed = shell.tallow(&["convert", "in"]).args(arguments).succeeds();
        assert!(printed.stderr.contains(warning) && printed.stderr.is_empty() == warning.is_empty());
        assert_eq!(types(&shell, arguments[0]), expected);
    }
    assert_eq!(inspect(&shell, "out.safetensors")["metadata"]["several.integers"], "[3,-4]");
}

#[test]
fn a_checkpoint_converts_with_its_nested_names_and_then_over_itself() {
    let shell = shell_with("pytorch/zip.pt");
    shell.tallow(&["convert", "in", "out.safetensors"]).succeeds();
    shell.tallow(&["convert", "out.safetensors", "out.safetensors"]).succeeds();
    let summary = inspect(&shell, "out.safetensors");
    assert_eq!(summary["tensors"], inspect(&shell, "in")["tensors"]);
    assert_eq!([&summary["metadata"]["format"], &summary["metadata"]["epoch"]], ["pt", "-3"]);
}

#[test]
fn a_narrower_dtype_warns_of_overflow_and_spares_the_vectors_that_llama_cpp_needs() {
    let (shell, large) = (Shell::new(), Tensor::full([2, 2], 1e6, DType::F32));
    let metadata = [("llama.block_count".into(), 1u32.into()), ("general.file_type".into(), 0u32.into())];
    let tensors = [("matrix".into(), large.clone().into()), ("norm".into(), large.get(0, 0).into())];
    Gguf::new(metadata.into(), tensors.into()).save(shell.path("in")).unwrap();
    let printed = shell.tallow(&["convert", "in", "out.gguf", "--dtype", "f16"]).succeeds();
    assert_eq!(printed.stderr, "warning: \"matrix\": values too large for f16 became infinite\n");
    assert_eq!(types(&shell, "out.gguf"), "f16 f32");
    assert_eq!(inspect(&shell, "out.gguf")["metadata"]["general.file_type"], 1);
}

#[test]
fn bad_input_is_named_and_nothing_is_written() {
    let shell = shell_with("types.gguf");
    shell.write("pointer.gguf", "version https://git-lfs.github.com/spec/v1\n");
    save(shell.path("wide.npz"), &BTreeMap::from([("w".to_string(), Tensor::arange(2).cast(DType::U64))]))
        .unwrap();
    let cases = [
        (&["inspect", "pointer.gguf"][..], "pointer.gguf: this is a Git LFS pointer"),
        (&["inspect", "."], "not a regular file"),
        (&["convert", "none", "out.npz"], "none: "),
        (&["convert", "in", "out.pt"], "out.pt: the name must end in"),
        (&["convert", "in", "out.npy"], "one tensor, not 9"),
        (&["convert", "in", "none/out.npz"], "none/out.npz: "),
        (&["convert", "in", "out.npz", "--dtype", "bf16"], "npz files can't hold bf16"),
        (&["convert", "in", "out.gguf", "--dtype", "q4_0"], "tallow quantize"),
        (&["convert", "wide.npz", "out.gguf"], "tensor `w`: dtype u64"),
    ];
    for (arguments, message) in cases {
        assert_eq!(shell.tallow(arguments).fails(message).stdout, "");
    }
    assert_eq!(fs::read_dir(shell.path("")).unwrap().count(), 3);
}

#[test]
fn inspect_lists_tensors_of_types_that_cannot_be_loaded() {
    let shell = Shell::new();
    let replace = |name: &str, old: &[u8], new: &[u8]| {
        let bytes = fs::read(shell.path(name)).unwrap();
        let start = bytes.windows(old.len()).position(|window| window == old).unwrap();
        shell.write(name, [&bytes[..start], new, &bytes[start + old.len()..]].concat());
    };
    let tensors = BTreeMap::from(["a", "b"].map(|name| (name.to_string(), Tensor::zeros([7], DType::F32))));
    save(shell.path("in.gguf"), &tensors).unwrap();
    // The only size of `a` is followed by the id of its type.
    replace("in.gguf", b"\x07\0\0\0\0\0\0\0\0", b"\x07\0\0\0\0\0\0\0\x0f");
    let header = r#"{"a":{"dtype":"F8_E4M3","shape":[4],"data_offsets":[0,4]},
        "b":{"dtype":"F32","shape":[1],"data_offsets":[4,8]}}"#;
    shell
        .write("in.safetensors", [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &[0; 8]].concat());
    shell.write("in.npz", fs::read(weight_file("objects.npz")).unwrap());
    shell.write("in.pt", fs::read(weight_file("pytorch/unchecked.pt")).unwrap());
    replace("in.pt", b"FloatStorage", b"QInt8Storage");

    assert_eq!(types(&shell, "in.gguf"), "Q8_K f32");
    assert_eq!(
        inspect(&shell, "in.safetensors")["tensors"][0],
        json!({"name": "a", "type": "F8_E4M3", "shape": [4]})
    );
    for (name, kind) in
        [("in.gguf", "Q8_K"), ("in.safetensors", "F8_E4M3"), ("in.npz", "|O"), ("in.pt", "QInt8Storage")]
    {
        let printed = shell.tallow(&["inspect", name]).succeeds();
        assert!(printed.stdout.contains(kind) && printed.stderr.contains("can't load"), "{}", printed.stdout);
        shell.tallow(&["convert", name, "out.npz"]).fails("isn't supported");
    }
}
