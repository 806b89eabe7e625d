//! A `tracing` subscriber that lists the spans opened on one thread.

use std::cell::RefCell;
use std::sync::Once;

use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

thread_local! {
    static SPANS: RefCell<Option<Vec<Vec<String>>>> = const { RefCell::new(None) };
}

/// The name and then the fields' values of each span that `work` opens.
pub fn spans(work: impl FnOnce()) -> Vec<Vec<String>> {
    // One global subscriber, since scoped ones on several threads race over which spans are enabled.
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| tracing::subscriber::set_global_default(Recorder).unwrap());
    SPANS.set(Some(Vec::new()));
    work();
    SPANS.take().unwrap()
}

/// The op of each kernel that `work` runs.
pub fn kernels(work: impl FnOnce()) -> Vec<String> {
    spans(work).into_iter().filter(|span| span[0] == "kernel").map(|span| span[1].clone()).collect()
}

struct Recorder;

struct Fields(Vec<String>);

impl Visit for Fields {
    fn record_str(&mut self, _: &Field, value: &str) {
        self.0.push(value.to_string());
    }

    fn record_debug(&mut self, _: &Field, value: &dyn std::fmt::Debug) {
        self.0.push(format!("{value:?}"));
    }
}

impl Subscriber for Recorder {
    fn enabled(&self, _: &Metadata) -> bool {
        true
    }

    fn new_span(&self, span: &Attributes) -> Id {
        SPANS.with_borrow_mut(|spans| {
            if let Some(spans) = spans {
                let mut fields = Fields(vec![span.metadata().name().to_string()]);
                span.record(&mut fields);
                spans.push(fields.0);
            }
        });
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn event(&self, _: &Event) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
