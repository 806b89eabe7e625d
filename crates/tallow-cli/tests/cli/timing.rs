use std::fs;

use serde_json::Value;

use crate::{Run, Shell, seeded};

const QUERY_LAYER: &str = "transformer.layer.1.attention.q_lin";

#[test]
fn the_profile_lists_time_by_layer_and_by_kernel_and_leaves_the_results_alone() {
    let shell = Shell::new();
    let printed = shell.embed(&["--profile", "a cat"]).succeeds();
    assert_eq!(printed.stdout, shell.embed(&["a cat"]).succeeds().stdout);
    let tables: Vec<_> = printed.stderr.split("\n\n").collect();
    let expected = [("by layer", QUERY_LAYER), ("by kernel", "matmul"), ("by stage", "tokenize")];
    for (index, (title, row)) in expected.into_iter().enumerate() {
        assert!(tables[index].contains(title) && tables[index].contains(row), "{}", printed.stderr);
    }
}

#[test]
fn the_trace_holds_complete_events_for_layers_and_kernels() {
    let shell = Shell::new();
    shell.embed(&["--trace", "trace.json", "a cat"]).succeeds();
    let trace: Value = serde_json::from_slice(&fs::read(shell.path("trace.json")).unwrap()).unwrap();
    for (name, field) in [("linear", "path"), ("matmul", "layer")] {
        let mut events = trace["traceEvents"].as_array().unwrap().iter();
        let event =
            events.find(|event| event["name"] == name && event["args"][field] == QUERY_LAYER).unwrap();
        assert_eq!(event["ph"], "X");
        assert!(["ts", "dur", "pid", "tid"].iter().all(|key| event[key].is_number()), "{event}");
    }
    shell.embed(&["--trace", "gone/trace.json", "a cat"]).fails("gone/trace.json: No such file");
    shell.write("in.txt", "a cat");
    shell.embed(&["--file", "in.txt", "--trace", "in.txt"]).fails("doesn't end in .json");
}

#[test]
fn every_command_takes_both_options() {
    let shell = Shell::new();
    let model = seeded("mpnet");
    for command in [["download"].as_slice(), &["rerank", "--query", "a", "b", "--model"]] {
        let printed =
            shell.tallow(&["--profile"]).args(command).arg(&model).args(["--trace", "t.json"]).succeeds();
        assert!(printed.stderr.contains("by kernel"));
        serde_json::from_slice::<Value>(&fs::read(shell.path("t.json")).unwrap()).unwrap();
        fs::remove_file(shell.path("t.json")).unwrap();
    }
}
