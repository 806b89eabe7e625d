use std::fs::{self, File};
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::{Run, Shell, reference, seeded};

/// A command with a tiny language model, whose context is 640 tokens.
pub fn with_model(shell: &Shell, command: &str, arguments: &[&str]) -> Command {
    let mut command = shell.tallow(&[command, "--model"]);
    command.arg(seeded("chat")).args(arguments);
    command
}

/// What transformers writes in 24 tokens for the case `index`.
pub fn greedy(index: usize) -> String {
    reference("generation/greedy.json", "chat")[index]["text"].as_str().unwrap().to_owned()
}

fn generate(arguments: &[&str]) -> Command {
    let mut command = with_model(&Shell::new(), "generate", arguments);
    command.current_dir(seeded(""));
    command
}

#[test]
fn only_the_new_text_goes_to_standard_output() {
    let printed = generate(&["--max-tokens", "24", "--raw", "a cat naps"]).succeeds();
    assert_eq!(printed.stdout, greedy(1));
    assert!(printed.stderr.contains(" tokens/s; 24 new, after 5 of prompt"), "{}", printed.stderr);
    assert!(printed.stderr.contains("stopped after 24 tokens"), "{}", printed.stderr);

    let text = |arguments: &[&str]| generate(&["-n", "24"]).args(arguments).succeeds().stdout;
    assert_eq!(
        text(&["--temperature", "0", "--cache-dtype", "f16", "--dtype", "float32", "the red fox"]),
        greedy(2)
    );
    assert_eq!(text(&["--system", " Be <brief> & kind. ", "a dog"]), greedy(3));
    assert_eq!(text(&["--raw", "--repetition-penalty", "1.7", "The quick"]), greedy(5));
    assert_eq!(
        text(&["--raw", "--stop", "-x", "--stop", "E,1", "a cat naps"]),
        greedy(1).split("E,1").next().unwrap()
    );
}

#[test]
fn a_seed_repeats_a_sample_and_each_filter_can_make_it_greedy() {
    let text = |arguments: &[&str]| generate(&["-n", "24", "the red fox"]).args(arguments).succeeds().stdout;
    let sample = text(&["--seed", "1"]);
    assert_eq!(sample, text(&["--seed", "1", "--temperature", "0.8"]));
    assert_ne!(sample, text(&["--seed", "2"]));
    for filter in ["--top-k=1", "--top-p=0", "--min-p=1"] {
        assert_eq!(text(&["--temperature", "5", filter]), greedy(2));
    }
}

#[test]
fn the_prompt_may_come_from_standard_input_however_it_was_saved() {
    let shell = Shell::new();
    shell.write(
        "prompt",
        "\u{feff}a cat naps\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    );
    let mut command = with_model(&shell, "generate", &["--raw", "-n", "24"]);
    assert_eq!(command.stdin(File::open(shell.path("prompt")).unwrap()).succeeds().stdout, greedy(1));
    shell.write("prompt", b"caf\xe9");
    command.arg("-").stdin(File::open(shell.path("prompt")).unwrap()).fails("standard input: byte 0xE9");
}

#[test]
fn the_output_follows_a_schema_or_a_regex_or_the_command_fails() {
    let shell = Shell::new();
    let schema =
        r#"{"properties": {"ok": {"type": "boolean"}}, "required": ["ok"], "additionalProperties": false,"#;
    shell.write("schema.json", format!("\u{feff}{schema}\r\n\"type\": \"object\"}}"));
    let with_schema = || with_model(&shell, "generate", &["--json-schema", "schema.json", "a cat"]);
    assert!(serde_json::from_str::<Value>(&with_schema().succeeds().stdout).unwrap()["ok"].is_boolean());
    with_schema().args(["-n", "2"]).fails("ended before it matched");
    shell.write("schema.json", schema);
    with_schema().fails("schema.json: JSON schema: EOF");
    fs::remove_file(shell.path("schema.json")).unwrap();
    with_schema().fails("schema.json: No such file");

    let number = generate(&["--regex", "-[1-9]{3}", "a cat"]).succeeds().stdout;
    assert!((-999..=-111).contains(&number.parse::<i32>().unwrap()));
}

#[test]
fn a_model_without_a_template_continues_the_prompt() {
    let shell = Shell::new();
    for name in ["config.json", "tokenizer.json", "model.safetensors"] {
        fs::copy(seeded("chat").join(name), shell.path(name)).unwrap();
    }
    let printed = shell.tallow(&["generate", "-m", ".", "-n", "24", "a cat naps"]).succeeds();
    assert_eq!(printed.stdout, greedy(1));
    assert!(printed.stderr.starts_with("note: the model has no chat template"), "{}", printed.stderr);
    shell.tallow(&["generate", "-m", ".", "--system", "Be kind", "a"]).fails("no chat template");
    shell.tallow(&["chat", "-m", "."]).fails("no chat template");
}

#[test]
fn bad_arguments_say_what_is_wrong_and_print_nothing() {
    let long = "a cat ".repeat(400);
    let cases: [(&[&str], &str); 8] = [
        (&[""], "the prompt is empty"),
        (&[], "the prompt is empty"),
        (&[&long], "more than the model's context of 640"),
        (&["--temperature", "-1", "a"], "the temperature is -1"),
        (&["--top-p", "nan", "a"], "top-p is NaN"),
        (&["--dtype", "i32", "a"], "choose f32, f16, bf16"),
        (&["--regex", "(", "a"], "unclosed group"),
        (&["--raw", "--system", "b", "a"], "cannot be used with"),
    ];
    for (arguments, message) in cases {
        assert_eq!(generate(arguments).fails(message).stdout, "");
    }
}

#[test]
fn a_closed_pipe_ends_the_generation_quietly() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert_eq!(generate(&["--raw", "a cat naps"]).stdout(Stdio::from(writer)).succeeds().stderr, "");
}
