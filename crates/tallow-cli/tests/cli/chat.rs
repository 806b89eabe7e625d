use std::fs::File;
use std::process::Command;

use tallow::LanguageModel;
use tallow::models::{GenerationOptions, Message};

use crate::generate::{greedy, with_model};
use crate::{Run, Shell, seeded};

fn chat(shell: &Shell, lines: &str, arguments: &[&str]) -> Command {
    shell.write("lines", lines);
    let mut command = with_model(shell, "chat", arguments);
    command.stdin(File::open(shell.path("lines")).unwrap());
    command
}

#[test]
fn each_line_of_a_pipe_is_answered_in_the_light_of_those_before() {
    let messages = [Message::user("the red fox"), Message::assistant(greedy(2)), Message::user("a dog")];
    let model = LanguageModel::load(seeded("chat")).unwrap();
    let second = model.chat(&messages, &GenerationOptions::new().max_tokens(24)).unwrap().text;

    let lines = "\u{feff}the red fox\r\n\r\na dog\r\n/clear\r\nthe red fox\r\n/exit\r\na cat\r\n";
    let printed = chat(&Shell::new(), lines, &["-n", "24"]).succeeds();
    assert_eq!(printed.stdout, format!("{0}\n{second}\n{0}\n", greedy(2)));
}

#[test]
fn a_full_context_forgets_the_oldest_turns_but_one_message_must_fit() {
    let shell = Shell::new();
    let arguments = ["--regex", "[a-z]{3}", "-n", "10", "--system", "Be kind"];
    let printed = chat(&shell, &("1".repeat(130) + "\n").repeat(6), &arguments).succeeds();
    assert_eq!(printed.stdout.lines().count(), 6);
    assert_eq!(printed.stderr, "note: the model's context was full, so it forgot 3 of 4 earlier turns\n");

    let printed = chat(&shell, &format!("a\n{}\na\n", "1".repeat(700)), &arguments).fails("context of 640");
    assert_eq!(printed.stdout.lines().count(), 1);
}
