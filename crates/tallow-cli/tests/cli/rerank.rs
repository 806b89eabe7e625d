use serde_json::Value;

use crate::{Run, Shell, assert_close, floats, reference, seeded};

#[test]
fn the_default_model_prints_sentence_transformers_scores_best_first() {
    let case = reference("published.json", "cross-encoder/ms-marco-MiniLM-L6-v2");
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let (query, museums, inhabitants) =
        (text(&case["query"]), text(&case["texts"][0]), text(&case["texts"][1]));
    let shell = Shell::new();
    let printed = shell.tallow(&["rerank", "--query", &query, &museums, &inhabitants]).succeeds();
    assert!(printed.stdout.starts_with(r#"{"index":1,"score":"#), "{}", printed.stdout);
    assert_eq!(printed.field("text"), [&*inhabitants, &*museums]);
    let scores = floats(&case["scores"]);
    assert_close(&floats(&printed.field("score").into()), &[scores[1], scores[0]]);

    shell.write("in.txt", format!("{museums}\r\n\r\n{inhabitants}\r\n"));
    assert_eq!(
        shell.tallow(&["rerank", "--query", &query, "--file", "in.txt"]).succeeds().stdout,
        printed.stdout
    );
}

#[test]
fn a_cut_text_is_reported_and_a_wrong_model_refused() {
    let shell = Shell::new();
    let rerank = |model| {
        let mut command = shell.tallow(&["rerank", "--query", "a cat", &"dog ".repeat(99), "--model"]);
        command.arg(seeded(model));
        command
    };
    let printed = rerank("mpnet").succeeds();
    assert_eq!(printed.field("truncated"), [true]);
    assert_eq!(printed.stderr, "warning: text 1: truncated to the model's 64 tokens\n");
    rerank("sentence").fails("needs a SequenceClassification model");
    shell.tallow(&["rerank", "a dog"]).fails("--query");
}
