use std::fs;
use std::process::Command;

use crate::mock_hub::{COMMIT, MockHub, Reply};
use crate::weight_files::weight_file;
use crate::{Run, Shell, seeded};

/// A hub with the tiny model as `owner/name`, private to the token `secret`.
pub fn private_hub() -> MockHub {
    MockHub::start(|request| {
        if request.headers.get("authorization").is_none_or(|token| token != "Bearer secret") {
            return Reply::status(401);
        }
        let name = request.path.strip_prefix("/owner/name/resolve/").and_then(|rest| rest.split_once('/'));
        let content = name.and_then(|(_, name)| fs::read(seeded("sentence").join(name)).ok());
        content.map_or(Reply::status(404), |content| Reply::file(request, &content))
    })
}

pub fn tallow(shell: &Shell, hub: &MockHub, arguments: &[&str]) -> Command {
    let mut command = shell.tallow(arguments);
    command.env_clear().env("HF_HOME", shell.path("home")).env("HF_ENDPOINT", format!("{}/", hub.url));
    command.env("HF_TOKEN", "secret").envs(std::env::vars_os().filter(|(name, _)| name == "TALLOW_ISA"));
    command
}

#[test]
fn a_downloaded_model_runs_without_the_network_from_the_cache_or_a_folder() {
    let (shell, hub) = (Shell::new(), private_hub());
    let printed = tallow(&shell, &hub, &["download", "owner/name"]).succeeds();
    let snapshot = shell.path("home/hub/models--owner--name/snapshots").join(COMMIT);
    assert_eq!(printed.stdout, format!("{}\n", snapshot.display()));
    assert!(printed.stderr.contains("downloading model.safetensors (27."), "{}", printed.stderr);
    hub.requests();

    let expected = shell.embed(&["a cat"]).succeeds().stdout;
    assert_eq!(tallow(&shell, &hub, &["embed", "-m", "owner/name", "a cat"]).succeeds().stdout, expected);
    tallow(&shell, &hub, &["download", "owner/name", "--to", "copy"]).env("HF_HUB_OFFLINE", "1").succeeds();
    fs::remove_dir_all(shell.path("home")).unwrap();
    assert_eq!(tallow(&shell, &hub, &["embed", "-m", "copy", "a cat"]).succeeds().stdout, expected);
    assert!(hub.requests().is_empty());
}

#[test]
fn a_folder_that_holds_another_model_is_left_alone() {
    let (shell, hub) = (Shell::new(), private_hub());
    let copy = || tallow(&shell, &hub, &["download", "owner/name", "--to", "copy"]);
    copy().succeeds();
    copy().succeeds();
    shell.write("copy/model.safetensors", "fine-tuned");
    copy().fails("copy: it holds another model's model.safetensors");
    assert_eq!(fs::read(shell.path("copy/model.safetensors")).unwrap(), b"fine-tuned");
}

#[test]
fn embed_downloads_its_model_with_progress_on_standard_error_and_the_weights_last() {
    let (shell, hub) = (Shell::new(), private_hub());
    let printed = tallow(&shell, &hub, &["embed", "-m", "owner/name@v1", "a cat"]).succeeds();
    assert_eq!(printed.field("text"), ["a cat"]);
    assert!(printed.stderr.starts_with("downloading config.json"), "{}", printed.stderr);
    let requests = hub.requests();
    assert_eq!(requests[0].path, "/owner/name/resolve/v1/config.json");
    assert_eq!(requests.last().unwrap().path, format!("/owner/name/resolve/{COMMIT}/model.safetensors"));
}

#[test]
fn a_model_that_cannot_be_had_says_why() {
    let (shell, hub) = (Shell::new(), private_hub());
    tallow(&shell, &hub, &["download", "owner/name"]).env_remove("HF_TOKEN").fails("set HF_TOKEN");
    tallow(&shell, &hub, &["download", "owner/other"]).fails("owner/other: the hub has no such model");
    tallow(&shell, &hub, &["embed", "a cat"]).env("HF_HUB_OFFLINE", "1").fails("HF_HUB_OFFLINE");
    tallow(&shell, &hub, &["download", "name"]).fails("most ids have the form `owner/name`");
    tallow(&shell, &hub, &["download", &format!("{}/owner/name", hub.url)]).fails("a URL isn't a hub id");
}

#[test]
fn an_update_that_the_hub_fails_points_to_the_cached_copy() {
    let (shell, broken) = (Shell::new(), MockHub::start(|_| Reply::status(400)));
    tallow(&shell, &broken, &["download", "owner/name"]).fails("config.json isn't in the cache");
    tallow(&shell, &private_hub(), &["download", "owner/name"]).succeeds();
    tallow(&shell, &broken, &["download", "owner/name"]).fails("HF_HUB_OFFLINE=1 uses it as it is");
}

/// A hub whose every model has these files of the tests of tallow-io, and `{}` for each of `settings`.
fn hub_with(folder: &'static str, settings: &'static [&str]) -> MockHub {
    MockHub::start(move |request| match request.path.rsplit('/').next().unwrap() {
        name if settings.contains(&name) => Reply::file(request, b"{}"),
        name => fs::read(weight_file(folder).join(name))
            .map_or(Reply::status(404), |file| Reply::file(request, &file)),
    })
}

#[test]
fn download_fetches_what_each_kind_of_model_needs() {
    let settings = &[
        "config.json",
        "generation_config.json",
        "chat_template.jinja",
        "tool_use.jinja",
        "preprocessor_config.json",
    ];
    let cases = [
        (hub_with("split", &["config.json"]), "owner/name@v1:model-00001-of-00002.gguf", 2),
        (hub_with("pytorch/sharded", settings), "owner/name", 8),
        (hub_with("none", &["adapter_config.json", "adapter_model.safetensors"]), "owner/name", 2),
    ];
    for (hub, model, count) in cases {
        let shell = Shell::new();
        tallow(&shell, &hub, &["download", model, "--to", "copy"]).succeeds();
        assert_eq!(fs::read_dir(shell.path("copy")).unwrap().count(), count, "{model}");
    }
}
