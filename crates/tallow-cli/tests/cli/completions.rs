//! `tallow completions`.

use crate::{Run, Shell};

#[test]
fn each_script_knows_the_commands_and_their_options() {
    let shell = Shell::new();
    for name in ["bash", "zsh", "fish", "elvish", "powershell"] {
        let script = shell.tallow(&["completions", name]).succeeds().stdout;
        assert!(script.contains("transcribe") && script.contains("beam-size"), "{name}: {script}");
    }
    shell.tallow(&["completions", "csh"]).fails("possible values: bash");
}

#[test]
#[cfg(target_os = "linux")]
fn bash_completes_with_the_script() {
    let shell = Shell::new();
    shell.write("script", shell.tallow(&["completions", "bash"]).succeeds().stdout);
    let press_tab = r#"source "$0"; COMP_WORDS=(tallow transcribe --format s); COMP_CWORD=3
        _tallow tallow s --format; echo "${COMPREPLY[@]}""#;
    let mut bash = std::process::Command::new("bash");
    assert_eq!(bash.args(["-c", press_tab]).arg(shell.path("script")).succeeds().stdout, "srt\n");
}
