//! `tallow quantize` and `tallow perplexity`.

use crate::{Run, Shell};

const MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
const TEXT: &str =
    "The sun rises in the east.\nIt sets in the west.\nThe moon goes round the earth once a month.\n";

#[test]
fn a_quantized_file_scores_a_text_however_that_was_saved() {
    let shell = Shell::new();
    let printed = shell.tallow(&["quantize", MODEL, "small.gguf", "--type", "Q8_0"]).succeeds();
    assert!(printed.stdout.is_empty() && printed.stderr.contains("wrote small.gguf (q8_0, 138."));

    shell.write("plain.txt", TEXT);
    let windows = format!("\u{feff}{}", TEXT.replace('\n', "\r\n"));
    shell.write("windows.txt", windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    shell.write("empty.txt", "");
    let score =
        |arguments: &[&str]| shell.tallow(&[&["perplexity", "--model", "small.gguf"], arguments].concat());
    let [plain, windows] =
        ["plain.txt", "windows.txt"].map(|file| score(&[file, "--context", "12"]).succeeds());
    assert_eq!(plain.stdout, windows.stdout);
    assert!(plain.stdout.trim().parse::<f64>().unwrap() > 1.0);
    assert!(
        plain.stderr.contains("chunk 2/2") && plain.stderr.contains("10 tokens scored"),
        "{}",
        plain.stderr
    );

    score(&["empty.txt"]).fails("empty.txt: the text has 0 tokens, and a chunk needs 512");
    score(&["plain.txt", "--context", "9000"]).fails("the model's context of 8192, not 9000");
    score(&["plain.txt", "--chunks", "0"]).fails("at least one chunk");
    score(&["absent.txt"]).fails("absent.txt");
}

#[test]
fn what_cannot_be_quantized_leaves_no_file() {
    let shell = Shell::new();
    shell.write("page.gguf", "<!DOCTYPE html><html></html>");
    let encoder = crate::seeded("bert");
    let cases = [
        ([MODEL, "out.gguf", "q3"], "isn't one of q8_0, q4_0, q4_k_m"),
        ([MODEL, "out.safetensors", "q8_0"], "must end in .gguf"),
        ([encoder.to_str().unwrap(), "out.gguf", "q8_0"], "model type `bert` isn't one of the decoders"),
        (["page.gguf", "out.gguf", "q8_0"], "page.gguf"),
    ];
    for ([model, output, kind], words) in cases {
        shell.tallow(&["quantize", model, output, "--type", kind]).fails(words);
        assert!(!shell.path(output).exists());
    }
}
