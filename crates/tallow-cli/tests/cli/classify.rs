use std::fs::{self, File};
use std::process::Command;

use serde_json::json;
use tallow::ImageClassifier;
use tallow::io::Image;

use crate::mock_hub::{MockHub, Reply};
use crate::weight_files::weight_file;
use crate::{Run, Shell, assert_close, floats, seeded};

/// A folder with two images, one of them under a misleading name.
fn shell() -> Shell {
    let shell = Shell::new();
    shell.write("a.jpg", fs::read(weight_file("images/turned.jpg")).unwrap());
    shell.write("b \"2\".txt", fs::read(weight_file("images/alpha.png")).unwrap());
    shell
}

fn classify(shell: &Shell, arguments: &[&str]) -> Command {
    let mut command = shell.tallow(&["classify", "--model"]);
    command.arg(seeded("resnet")).args(arguments);
    command
}

#[test]
fn each_image_gets_a_line_of_its_best_labels() {
    let shell = shell();
    let printed = classify(&shell, &["--top", "2", "a.jpg", "b \"2\".txt"]).succeeds();
    assert!(printed.stdout.starts_with(r#"{"file":"a.jpg","labels":[{"label":""#), "{}", printed.stdout);
    assert_eq!(printed.field("file"), ["a.jpg", "b \"2\".txt"]);
    assert_eq!(printed.stderr, "");

    let classifier = ImageClassifier::load(seeded("resnet")).unwrap();
    let best = classifier.classify(&[Image::open(shell.path("a.jpg")).unwrap()], 2).unwrap().remove(0);
    let labels = &printed.field("labels")[0];
    assert_eq!(
        json!([labels[0]["label"], labels[1]["label"], labels[2]]),
        json!([best[0].name, best[1].name, null])
    );
    assert_close(&floats(&json!([labels[0]["score"], labels[1]["score"]])), &[best[0].score, best[1].score]);

    let piped =
        classify(&shell, &["--top", "2", "-"]).stdin(File::open(shell.path("a.jpg")).unwrap()).succeeds();
    assert_eq!(piped.lines(), [json!({"file": "-", "labels": labels})]);
}

#[test]
fn a_bad_file_is_reported_and_the_rest_still_run() {
    let shell = shell();
    shell.write("cut.jpg", &fs::read(shell.path("a.jpg")).unwrap()[..300]);
    let printed = classify(&shell, &["cut.jpg", "a.jpg", "no\x1b.png", ".", "a.jpg"]).fails("3 of 5 images");
    assert_eq!(printed.field("file"), ["a.jpg", "a.jpg"]);
    let start = "error: cut.jpg: the JPEG file is cut off\nerror: no␛.png: ";
    assert!(printed.stderr.starts_with(start), "{}", printed.stderr);

    let alone = shell.tallow(&["classify", "--model", "./absent", "-"]).exits_with(1);
    assert_eq!(alone.stderr, "error: standard input: the file is empty\n");
    classify(&shell, &["--top", "0", "a.jpg"]).fails("1 or more");
    classify(&shell, &[]).fails("<IMAGE>");
}

#[test]
fn a_downloaded_model_classifies_without_the_network() {
    let hub = MockHub::start(|request| {
        let content = fs::read(seeded("resnet").join(request.path.rsplit('/').next().unwrap()));
        content.map_or(Reply::status(404), |content| Reply::file(request, &content))
    });
    let shell = shell();
    let mut download = shell.tallow(&["download", "owner/name", "--to", "copy"]);
    download.env_clear().env("HF_HOME", shell.path("home")).env("HF_ENDPOINT", &hub.url).succeeds();
    let copied = shell.tallow(&["classify", "--model", "copy", "a.jpg"]).succeeds();
    assert_eq!(copied.stdout, classify(&shell, &["a.jpg"]).succeeds().stdout);
}
