use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::Value;

use crate::{Run, Shell, assert_close, floats, reference};

#[test]
fn the_default_model_prints_sentence_transformers_vectors_in_order() {
    let printed = Shell::new().tallow(&["embed", "a cat", "a \"dog\"\n\\"]).succeeds();
    assert!(printed.stdout.starts_with(r#"{"text":"a cat","embedding":[0.0617"#), "{}", printed.stdout);
    assert_eq!(printed.field("text"), ["a cat", "a \"dog\"\n\\"]);
    let expected = reference("published.json", "sentence-transformers/all-MiniLM-L6-v2");
    assert_close(&floats(&printed.field("embedding")[0]), &floats(&expected["vectors"][0]));
}

#[test]
fn a_file_or_standard_input_reads_the_same_however_it_was_saved() {
    let shell = Shell::new();
    let expected = shell.embed(&["a cat", "café 東"]).succeeds().stdout;
    let windows = "\u{feff}a cat\r\n\r\n  \r\ncafé 東\r\n";
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in ["a cat\ncafé 東".into(), Vec::from(windows), utf16] {
        shell.write("in.txt", bytes);
        assert_eq!(shell.embed(&["--file", "in.txt"]).succeeds().stdout, expected);
        for arguments in [[].as_slice(), &["--file", "-"]] {
            let file = File::open(shell.path("in.txt")).unwrap();
            assert_eq!(shell.embed(arguments).stdin(file).succeeds().stdout, expected);
        }
    }
    assert_eq!(
        shell.embed(&["--file", "in.txt", "first"]).succeeds().field("text"),
        ["first", "a cat", "café 東"]
    );
    let nothing = shell.embed(&[]).succeeds();
    assert_eq!((&*nothing.stdout, &*nothing.stderr), ("", "warning: standard input has no text\n"));
}

#[test]
fn each_line_of_a_pipe_is_answered_before_the_next_is_written() {
    let shell = Shell::new();
    let mut child = shell.embed(&[]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut answers = BufReader::new(child.stdout.take().unwrap()).lines();
    for text in ["a", "a dog"] {
        child.stdin.as_mut().unwrap().write_all(format!("{text}\r\n\r\n").as_bytes()).unwrap();
        assert_eq!(serde_json::from_str::<Value>(&answers.next().unwrap().unwrap()).unwrap()["text"], text);
    }
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_bad_line_is_named_after_the_good_ones_are_printed() {
    let shell = Shell::new();
    shell.write("in.txt", b"a cat\n\ncaf\xe9\nmore\n");
    let printed = shell.embed(&["--file", "in.txt"]).fails("in.txt: line 3: byte 0xE9 isn't valid UTF-8");
    assert_eq!(printed.field("text"), ["a cat"]);
}

#[test]
fn json_fields_pass_through_unchanged() {
    let shell = Shell::new();
    let fields = r#""id":123456789012345678901234567890,"text":"a c\u0061t","meta":{"z": 1.10, "a": [null]}"#;
    shell.write("in.jsonl", format!("{{\"embedding\": \"stale\", {fields}}}\n"));
    let printed = shell.embed(&["--jsonl", "--file", "in.jsonl"]).succeeds();
    assert!(printed.stdout.starts_with(&format!("{{{fields},\"embedding\":[")), "{}", printed.stdout);
    assert_eq!(printed.field("embedding"), shell.embed(&["a cat"]).succeeds().field("embedding"));

    let bad_lines = [
        ("a cat", "not a JSON object"),
        (r#"["a cat"]"#, "not a JSON object"),
        (r#"{"text": "a"} {"text": "b"}"#, "not a JSON object on one line: trailing characters (column 15)"),
        (r#"{"Text": "a cat"}"#, r#"the object has no "text"; its fields are ["Text"]"#),
        (r#"{"text": "a", "text": "b"}"#, r#"the object has more than one "text""#),
        (r#"{"text": null}"#, r#""text": invalid type: null, expected a string"#),
    ];
    for (line, cause) in bad_lines {
        shell.write("in.jsonl", format!("\n{line}\n"));
        shell.embed(&["--jsonl", "--file", "in.jsonl"]).fails(&format!("in.jsonl: line 2: {cause}"));
    }
}

#[test]
fn npy_output_has_a_row_for_each_input_and_appears_only_when_whole() {
    let shell = Shell::new();
    let lines: String = (0..600).map(|index| "cat ".repeat(1 + index % 7) + "\n").collect();
    shell.write("in.txt", &lines);
    let rows = shell.embed(&["--file", "in.txt"]).succeeds().field("embedding");
    assert_eq!(shell.embed(&["--file", "in.txt", "--output", "out.npy"]).succeeds().stdout, "");
    let npy = fs::read(shell.path("out.npy")).unwrap();
    assert!(String::from_utf8_lossy(&npy[..128]).contains("'shape': (600, 8)"));
    assert!(npy[128..].iter().copied().eq(rows.iter().flat_map(floats).flat_map(f32::to_le_bytes)));

    shell.write("in.txt", [lines.as_bytes(), b"\xff"].concat());
    shell.embed(&["--file", "in.txt", "--output", "out.npy"]).fails("line 601");
    shell.embed(&["--file", "out.npy", "--output", "./out.npy"]).fails("would overwrite the input");
    for name in ["in.txt", "out.jsonl", "-"] {
        shell.embed(&["--output", name, "a cat"]).fails("must end in .npy");
    }
    assert_eq!(fs::read(shell.path("out.npy")).unwrap(), npy);
    assert_eq!(fs::read_dir(shell.path("")).unwrap().count(), 2);
}

#[test]
fn a_text_that_was_cut_is_reported() {
    let shell = Shell::new();
    shell.write("in.txt", "a cat\n".to_owned() + &("cat ".repeat(50) + "\n").repeat(12));
    let printed = shell.embed(&["--file", "in.txt"]).succeeds();
    assert_eq!(printed.field("truncated")[..2], [Value::Null, true.into()]);
    assert!(printed.stderr.starts_with("warning: in.txt: line 2: truncated to the model's 20 tokens\n"));
    assert!(
        printed.stderr.ends_with(
            "line 11: truncated to the model's 20 tokens\nwarning: 12 texts were truncated in all\n"
        )
    );
}

#[test]
fn the_prompt_is_picked_by_name_or_given() {
    let shell = Shell::new();
    let cases = [
        (["--prompt-name", "query"], "query"),
        (["--prompt-name", "document"], "document"),
        (["--prompt-name", "other"], "embed"),
        (["--prompt", "dog: "], "document"),
    ];
    for (option, case) in cases {
        let vectors = shell.embed(&option).arg("a cat").succeeds().field("embedding");
        let expected = reference("seeded.json", &format!("{case} sentence"));
        assert_close(&floats(&vectors[0]), &floats(&expected["vectors"][0]));
    }
    shell.embed(&["--prompt-name", "title", "a cat"]).fails("no prompt named \"title\"");
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let (reader, writer) = io::pipe().unwrap();
    drop(reader);
    assert_eq!(Shell::new().embed(&["a cat"]).stdout(writer).succeeds().stderr, "");
}

#[test]
fn bad_input_exits_with_1_and_names_the_file_and_the_cause() {
    let shell = Shell::new();
    fs::create_dir(shell.path("model")).unwrap();
    shell.embed(&["--file", "gone.txt"]).fails("gone.txt: No such file");
    shell.embed(&["--file", "model"]).fails("model: Is a directory");
    shell.embed(&["--output", "gone/out.npy", "a"]).fails("gone/out.npy: No such file");
    shell.embed(&["--fiel", "in.txt"]).fails("--file");
    shell.embed(&["a"]).env("TALLOW_THREADS", "many").fails("TALLOW_THREADS");
    shell.tallow(&["embed", "--model", "./gone", "a"]).fails("./gone: No such file");
    shell.tallow(&["embed", "--model", "model", "a"]).fails("model: the model has no config.json");
    shell.write("model/config.json", "{\n  \"model_type\": bert\n}");
    shell.tallow(&["embed", "--model", "model", "a"]).fails("config.json: expected value at line 2");
}

#[test]
fn an_error_that_quotes_a_model_has_no_escape_sequences() {
    let shell = Shell::new();
    shell.write("config.json", r#"{"model_type": "\u001b[2J"}"#);
    shell.tallow(&["embed", "--model", ".", "a cat"]).fails("model type `␛[2J`");
}
