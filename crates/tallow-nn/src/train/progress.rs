//! Progress on standard error: a bar on a terminal, and plain lines anywhere else.

use std::fmt;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::Scores;

const TEMPLATE: &str = "{bar:24} {pos}/{len}, {eta} left  {wide_msg}";
/// How long a reader of the plain lines waits for the next.
const PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Progress {
    /// There is none in a quiet run.
    bar: Option<ProgressBar>,
    total: u64,
    last_line: Instant,
}

impl Progress {
    pub fn start(done: u64, total: u64, is_quiet: bool) -> Progress {
        let bar = (!is_quiet).then(|| {
            let style = ProgressStyle::with_template(TEMPLATE).expect("the template is a constant");
            let bar = ProgressBar::new(total)
                .with_style(style)
                .with_finish(ProgressFinish::AndClear)
                .with_position(done);
            bar.reset_eta();
            bar
        });
        Progress { bar, total, last_line: Instant::now() }
    }

    pub fn advance(&mut self, step: u64, scores: &Scores) {
        let Some(bar) = &self.bar else { return };
        let total = self.total;
        if !bar.is_hidden() {
            bar.set_message(scores.to_string());
            bar.set_position(step);
        } else if self.last_line.elapsed() >= PATIENCE {
            self.note(format_args!("step {step}/{total}: {scores}"));
        }
    }

    /// Writes a line that stays.
    pub fn note(&mut self, line: fmt::Arguments) {
        if let Some(bar) = &self.bar {
            // A closed pipe is no reason to stop training.
            let _ = bar.suspend(|| writeln!(io::stderr(), "{line}"));
        }
        self.last_line = Instant::now();
    }
}
