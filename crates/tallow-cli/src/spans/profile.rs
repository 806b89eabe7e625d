//! Tables of where the time went.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

use super::Record;

pub struct Profile {
    start: Instant,
    layers: Table,
    kernels: Table,
    stages: Table,
}

/// The total time and the number of calls, by name.
type Table = BTreeMap<String, (Duration, u64)>;

impl Profile {
    pub fn new() -> Self {
        Self { start: Instant::now(), layers: Table::new(), kernels: Table::new(), stages: Table::new() }
    }

    pub(super) fn add(&mut self, span: &Record, time: Duration) {
        let add = |table: &mut Table, name: &str| {
            let (total, calls) = table.entry(name.to_owned()).or_default();
            (*total, *calls) = (*total + time, *calls + 1);
        };
        // A layer's own span only times the building of its graph. Its work is in its kernels' spans.
        match span.metadata.target() {
            "tallow::kernel" => {
                add(
                    &mut self.layers,
                    span.field("layer").filter(|path| !path.is_empty()).unwrap_or("(none)"),
                );
                add(&mut self.kernels, span.name());
            }
            "tallow::stage" => add(&mut self.stages, span.name()),
            _ => {}
        }
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whole = self.start.elapsed();
        for (title, table) in [("layer", &self.layers), ("kernel", &self.kernels), ("stage", &self.stages)] {
            writeln!(f, "{:>10} {:>6} {:>8}  by {title}", "ms", "share", "calls")?;
            let mut rows: Vec<_> = table.iter().collect();
            rows.sort_by_key(|(_, (time, _))| Reverse(*time));
            for (name, (time, calls)) in rows {
                let share = 100.0 * time.div_duration_f64(whole);
                writeln!(f, "{:>10.3} {share:>5.1}% {calls:>8}  {name}", time.as_secs_f64() * 1e3)?;
            }
            writeln!(f)?;
        }
        write!(f, "{:>10.3} ms in all", whole.as_secs_f64() * 1e3)
    }
}
