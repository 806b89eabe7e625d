//! `tallow devices` and `--device`.

use crate::{Run, Shell};

#[test]
fn every_device_that_is_listed_embeds_as_the_cpu_does() {
    let shell = Shell::new();
    let listed = shell.tallow(&["devices"]).succeeds();
    let names: Vec<_> = listed.stdout.lines().filter_map(|line| line.split(' ').next()).collect();
    assert_eq!(names, tallow::devices().iter().map(|info| info.device.to_string()).collect::<Vec<_>>());
    assert_eq!(listed.stderr.contains("unavailable: cuda:0"), !tallow::cuda_is_available());

    let embedding =
        |arguments: &[&str]| crate::floats(&shell.embed(arguments).succeeds().field("embedding")[0]);
    for name in names {
        crate::assert_close(&embedding(&["--device", name, "a cat"]), &embedding(&["a cat"]));
    }
}

#[test]
fn a_device_that_is_not_there_is_refused_before_the_model_is_looked_for() {
    let shell = Shell::new();
    shell.embed(&["--device", "tpu", "a cat"]).fails("\"tpu\" isn't a device");
    for command in [&["embed", "a"][..], &["rerank", "--query", "a", "b"], &["generate", "a"]] {
        for device in ["cuda:99", "gpu:99"] {
            shell.tallow(command).args(["--model", "./absent", "--device", device]).fails(device);
        }
    }
}
