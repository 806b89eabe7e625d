//! `--profile` and `--trace`: a `tracing` subscriber that times the library's spans.

mod profile;
mod trace;

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use clap::Args;
use clap::builder::{PathBufValueParser, TypedValueParser};
use tallow::Result;
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id};
use tracing::{Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

use crate::output::note;
use crate::ranks;
use profile::Profile;
use trace::Trace;

#[derive(Args)]
#[command(next_help_heading = "Timing")]
pub struct SpanOptions {
    /// Print the time by layer and by kernel on standard error
    #[arg(long, global = true)]
    profile: bool,
    /// Write every span to a file that ui.perfetto.dev opens
    #[arg(long, global = true, value_name = "OUT.json", value_parser = PathBufValueParser::new().try_map(trace_file))]
    trace: Option<PathBuf>,
}

/// Keeps a slip from replacing an input with the trace.
fn trace_file(path: PathBuf) -> Result<PathBuf, &'static str> {
    let is_json = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
    if is_json || !path.is_file() {
        Ok(path)
    } else {
        Err("the file exists, and its name doesn't end in .json")
    }
}

impl SpanOptions {
    /// Starts listening to spans, if an option asks for them.
    pub fn record(&self) -> Result<Recording> {
        let trace = self.trace.as_deref().map(Trace::create).transpose()?;
        let recording =
            Recording(Arc::new(Mutex::new(Sinks { profile: self.profile.then(Profile::new), trace })));
        if self.profile || self.trace.is_some() {
            let subscriber = tracing_subscriber::registry().with(recording.clone());
            tracing::subscriber::set_global_default(subscriber).expect("the program sets one subscriber");
        }
        Ok(recording)
    }
}

#[derive(Clone)]
pub struct Recording(Arc<Mutex<Sinks>>);

#[derive(Default)]
struct Sinks {
    profile: Option<Profile>,
    trace: Option<Trace>,
}

impl Recording {
    /// Prints the profile and completes the trace.
    pub fn finish(&self) -> Result<()> {
        let Sinks { profile, trace } = std::mem::take(&mut *self.sinks());
        profile.into_iter().for_each(note);
        // Ranks would replace each other's file.
        trace.filter(|_| !ranks::is_silent()).map_or(Ok(()), Trace::finish)
    }

    fn sinks(&self) -> MutexGuard<'_, Sinks> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Recording {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let mut record =
            Record { metadata: attributes.metadata(), fields: Vec::new(), start: Instant::now() };
        attributes.record(&mut record);
        if let Some(span) = context.span(id) {
            span.extensions_mut().insert(record);
        }
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        let Some(record) = context.span(&id).and_then(|span| span.extensions_mut().remove::<Record>()) else {
            return;
        };
        let time = record.start.elapsed();
        let Sinks { profile, trace } = &mut *self.sinks();
        profile.iter_mut().for_each(|profile| profile.add(&record, time));
        trace.iter_mut().for_each(|trace| trace.add(&record, time));
    }
}

/// A span as it was opened.
struct Record {
    metadata: &'static Metadata<'static>,
    fields: Vec<(&'static str, String)>,
    start: Instant,
}

impl Record {
    fn field(&self, name: &str) -> Option<&str> {
        self.fields.iter().find(|(key, _)| *key == name).map(|(_, value)| value.as_str())
    }

    /// A kernel's op, or another span's name.
    fn name(&self) -> &str {
        self.field("op").unwrap_or(self.metadata.name())
    }
}

impl Visit for Record {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.fields.push((field.name(), value.to_owned()));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.fields.push((field.name(), format!("{value:?}")));
    }
}
