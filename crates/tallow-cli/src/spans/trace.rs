//! Spans in Chrome's trace event format, which Perfetto reads. They are written as they close.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};
use std::path::Path;
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use serde_json::json;
use tallow::{Error, Result};
use tallow_io::AtomicFile;

use super::Record;

pub struct Trace {
    file: AtomicFile,
    start: Instant,
    threads: HashMap<ThreadId, usize>,
    /// A subscriber can't fail, so the first failure waits here.
    written: io::Result<()>,
}

impl Trace {
    pub fn create(path: &Path) -> Result<Self> {
        let mut file = AtomicFile::create(path)?;
        let process = json!({"name": "process_name", "ph": "M", "pid": 1, "args": {"name": "tallow"}});
        let written = write!(file, "{{\"traceEvents\":[\n{process}");
        Ok(Self { file, start: Instant::now(), threads: HashMap::new(), written })
    }

    pub(super) fn add(&mut self, span: &Record, time: Duration) {
        let microseconds = |time: Duration| time.as_nanos() as f64 / 1e3;
        let next_thread = self.threads.len() + 1;
        let event = json!({
            "name": span.name(),
            "cat": span.metadata.target(),
            "ph": "X",
            "ts": microseconds(span.start - self.start),
            "dur": microseconds(time),
            "pid": 1,
            "tid": *self.threads.entry(thread::current().id()).or_insert(next_thread),
            "args": span.fields.iter().cloned().collect::<BTreeMap<_, _>>(),
        });
        if self.written.is_ok() {
            self.written = write!(self.file, ",\n{event}");
        }
    }

    pub fn finish(mut self) -> Result<()> {
        let written = self.written.and_then(|()| self.file.write_all(b"\n]}\n"));
        written.map_err(|cause| Error::io(self.file.path(), cause))?;
        self.file.commit()
    }
}
