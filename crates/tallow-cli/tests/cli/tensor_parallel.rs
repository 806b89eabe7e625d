//! `--tensor-parallel` under `mpirun`.

use std::fs::File;
use std::process::{Command, Output};

use crate::ranks::{SHARED_MEMORY, TCP, finish, mpirun};
use crate::{Printed, Run, Shell, seeded};

const SMOLLM2: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

fn job(shell: &Shell, ranks: usize, transport: &str, arguments: &[&str]) -> Command {
    let mut job = mpirun(ranks, transport);
    job.arg(env!("CARGO_BIN_EXE_tallow")).args(arguments).arg("--tensor-parallel").current_dir(&shell.0);
    job
}

#[track_caller]
fn printed(job: &mut Command, code: i32) -> Printed {
    let Output { status, stdout, stderr } = finish(job);
    let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(status.code(), Some(code), "{stderr}");
    Printed { stdout, stderr }
}

#[test]
fn two_to_four_ranks_print_one_process_tokens_once() {
    let shell = Shell::new();
    shell.tallow(&["quantize", SMOLLM2, "small.gguf", "--type", "q4_0"]).succeeds();
    for model in [SMOLLM2, "small.gguf"] {
        let arguments = ["generate", "--model", model, "-n", "32", "Why is the sky blue?"];
        let alone = shell.tallow(&arguments).succeeds();
        for (ranks, transport) in [(2, TCP), (3, SHARED_MEMORY), (4, SHARED_MEMORY)] {
            let together = printed(&mut job(&shell, ranks, transport, &arguments), 0);
            assert_eq!(together.stdout, alone.stdout, "{model} on {ranks} ranks");
            assert_eq!(together.stderr.matches("tokens/s; 32 new").count(), 1, "{}", together.stderr);
        }
    }
}

#[test]
fn every_device_that_is_listed_gives_one_process_perplexity() {
    let (shell, model) = (Shell::new(), seeded("chat").display().to_string());
    shell.write("text", "the red fox and a cat nap. ".repeat(8));
    let arguments = ["perplexity", "--model", &model, "--context", "16", "--chunks", "2", "text"];
    let value = |printed: Printed| printed.stdout.trim().parse::<f64>().unwrap();
    let alone = value(shell.tallow(&arguments).succeeds());
    for device in tallow::devices().iter().map(|info| info.device.to_string()) {
        let together = printed(job(&shell, 2, SHARED_MEMORY, &arguments).args(["--device", &device]), 0);
        assert_eq!(together.stderr.matches("tokens scored").count(), 1, "{}", together.stderr);
        assert!((value(together) / alone - 1.0).abs() < 1e-5, "on {device}");
    }
}

#[test]
fn the_first_rank_reads_the_input_and_reports_mistakes() {
    let (shell, model) = (Shell::new(), seeded("chat").display().to_string());
    shell.write("lines", "the red fox\n/clear\na dog\nand a cat\n");
    let input = || File::open(shell.path("lines")).unwrap();
    for command in ["chat", "generate"] {
        let arguments = [command, "--model", &model, "--seed", "1", "--regex", "[a-z ]{20}"];
        let alone = shell.tallow(&arguments).arg("--tensor-parallel").stdin(input()).succeeds();
        assert_eq!(printed(job(&shell, 2, SHARED_MEMORY, &arguments).stdin(input()), 0).stdout, alone.stdout);
    }
    let mistakes: [(_, &[_], _); 4] = [
        (2, &["-"], "error: the prompt is empty"),
        (3, &["a cat"], "2 attention heads can't be split among 3 ranks"),
        (2, &["--colour", "a cat"], "error: unexpected argument '--colour'"),
        (2, &["--trace", "absent/trace.json", "a cat"], "error: absent/trace.json"),
    ];
    let reports_once = |job: &mut Command, cause: &str| {
        let stderr = printed(job, 1).stderr;
        assert!(stderr.contains(cause) && stderr.matches("error: ").count() == 1, "{stderr}");
    };
    let generate = ["generate", "--model", &model];
    for (ranks, arguments, cause) in mistakes {
        reports_once(job(&shell, ranks, SHARED_MEMORY, &generate).args(arguments), cause);
    }
    let mut mixed = job(&shell, 1, SHARED_MEMORY, &generate);
    mixed.args(["a cat", ":", "-n", "1", env!("CARGO_BIN_EXE_tallow")]).args(generate);
    reports_once(mixed.args(["--tensor-parallel", "--colour"]), "unexpected argument '--colour'");
}
