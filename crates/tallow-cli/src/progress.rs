//! Progress on standard error: bars on a terminal, and plain lines in a log.

use std::sync::{Mutex, PoisonError};

use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use tallow::io::{DownloadProgress, Hub, ModelSource};

use crate::output::note;

/// The model that the user named, with progress shown for whatever it has to download.
pub fn model_source(name: &str) -> ModelSource {
    let current = Mutex::new(None::<ProgressBar>);
    let show = move |DownloadProgress { file, done, total, .. }: DownloadProgress<'_>| {
        let mut current = current.lock().unwrap_or_else(PoisonError::into_inner);
        current.take_if(|bar| bar.message() != file);
        let bar = current.get_or_insert_with(|| download_bar(file, total));
        bar.set_position(done);
        if done == total {
            bar.finish_and_clear();
        }
    };
    ModelSource::from(name).with_hub(Hub::from_env().on_progress(show))
}

/// A running count of texts.
pub fn text_counter() -> ProgressBar {
    ProgressBar::no_length().with_style(style("{human_pos} texts in {elapsed}"))
}

/// The share of a job that is done, after a message. It shows once it has a position.
pub fn share_bar() -> ProgressBar {
    ProgressBar::no_length().with_style(style("{msg} {wide_bar} {percent}%, {eta} left"))
}

/// The seconds of a recording that are done, out of its `duration` if that is known.
pub fn audio_bar(file: &str, duration: Option<f64>) -> ProgressBar {
    let bar = match duration {
        Some(seconds) => ProgressBar::new(seconds.ceil() as u64)
            .with_style(style("{msg} {wide_bar} {pos}/{len} s, {eta} left")),
        None => ProgressBar::no_length().with_style(style("{msg} {pos} s in {elapsed}")),
    };
    bar.set_message(file.replace(char::is_control, " "));
    bar
}

fn download_bar(file: &str, size: u64) -> ProgressBar {
    let bar = ProgressBar::new(size)
        .with_style(style("{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left"))
        .with_message(file.to_owned());
    if bar.is_hidden() {
        note(format_args!("downloading {file} ({})", HumanBytes(size)));
    }
    bar
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the templates are constants")
}
