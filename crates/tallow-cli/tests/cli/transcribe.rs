//! `tallow transcribe`.

use std::fs::{self, File};
use std::process::Command;

use crate::{Run, Shell, reference, seeded};

/// A shell with a clip of English in `talk.ogg`, and the clip's text.
fn with_a_talk() -> (Shell, String) {
    let shell = Shell::new();
    shell.write("talk.ogg", fs::read(seeded("../speech/english.ogg")).unwrap());
    (shell, reference("speech/whisper.json", "english")["text"].as_str().unwrap().to_owned())
}

fn transcribe(shell: &Shell, arguments: &[&str]) -> Command {
    let mut command = shell.tallow(&["transcribe", "--model", "openai/whisper-tiny"]);
    command.args(arguments);
    command
}

#[test]
fn a_pipe_is_transcribed_by_a_downloaded_folder() {
    let (shell, text) = with_a_talk();
    shell.tallow(&["download", "openai/whisper-tiny", "--to", "model"]).succeeds();
    let mut command = shell.tallow(&["transcribe", "--model", "model", "--quantize", "q8_0", "-"]);
    assert_eq!(command.stdin(File::open(shell.path("talk.ogg")).unwrap()).succeeds().stdout, text + "\n");
}

#[test]
fn subtitles_have_numbers_or_a_header_and_times() {
    let (shell, _) = with_a_talk();
    for (format, start) in
        [("srt", "1\n00:00:00,000 --> 00:00:0"), ("vtt", "WEBVTT\n\n00:00:00.000 --> 00:00:0")]
    {
        let printed =
            transcribe(&shell, &["--format", format, "--language", "en", "talk.ogg"]).succeeds().stdout;
        assert!(printed.starts_with(start) && printed.ends_with("today.\n\n"), "{printed}");
    }
}

#[test]
fn a_bad_file_is_reported_and_the_rest_still_run() {
    let (shell, text) = with_a_talk();
    shell.write("notes.wav", "these are notes, and not audio");
    let printed =
        transcribe(&shell, &["--format", "json", "notes.wav", "talk.ogg", "absent.mp3"]).fails("2 of 3");
    assert!(printed.stderr.contains("notes.wav: it isn't WAV") && printed.stderr.contains("absent.mp3: "));
    let [line] = &printed.lines()[..] else { panic!("{}", printed.stdout) };
    assert_eq!([&line["file"], &line["language"], &line["text"]], ["talk.ogg", "en", &text]);
    assert_eq!(line["segments"][0]["start"], 0.0);
}

#[test]
fn mistakes_are_refused() {
    let (shell, _) = with_a_talk();
    transcribe(&shell, &["-"]).fails("standard input: the file is empty");
    transcribe(&shell, &["no\x1bsuch.wav"]).fails("error: no␛such.wav: ");
    transcribe(&shell, &["--language", "xx", "talk.ogg"]).fails("doesn't know the language \"xx\"");
    transcribe(&shell, &["--quantize", "q9", "talk.ogg"]).fails("such as q8_0");
}
