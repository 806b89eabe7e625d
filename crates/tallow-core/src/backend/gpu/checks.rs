//! Errors that only the device can find, such as a computed index out of range, without waiting for it.
//!
//! A launch writes its findings to a table on the device. Each array carries the verdict on all the checks that it
//! depends on, and a read settles the open verdicts first. So an error reaches just what was computed from it.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use tallow_gpu::{DType, Gpu, Rule, Source};

use super::Stop;
use super::context::described;
use crate::{Device, Error, Result};

/// When the table is full, or this many verdicts are open, they are settled without a read.
const ROWS: usize = 4096;
const MAX_OPEN: usize = 64 << 10;
/// A check takes a row, and a group on the device, for each so many elements, up to a limit.
const ELEMENTS_PER_ROW: usize = 4096;
const MAX_ROWS_PER_CHECK: usize = 64;

/// `None` if there is nothing to check.
#[derive(Clone, Default)]
pub(super) struct Verdict(Option<Arc<OnceLock<Result<()>>>>);

enum Grounds {
    /// Rows of the table, and the error for the first element that they name.
    Findings(Range<usize>, Box<dyn Fn(i64) -> Error + Send>),
    AllOf(Vec<Verdict>),
}

pub(super) struct Ledger {
    device: Device,
    gpu: &'static Gpu,
    open: Mutex<Open>,
}

#[derive(Default)]
struct Open {
    table: Option<tallow_gpu::Array>,
    rows: usize,
    /// Each comes after those that it rests on.
    verdicts: Vec<(Arc<OnceLock<Result<()>>>, Grounds)>,
}

impl Verdict {
    fn settled(&self) -> Option<Result<()>> {
        self.0.as_ref().map_or(Some(Ok(())), |outcome| outcome.get().cloned())
    }
}

impl Ledger {
    pub fn new(device: Device, gpu: &'static Gpu) -> Ledger {
        Ledger { device, gpu, open: Mutex::default() }
    }

    pub fn device(&self) -> Device {
        self.device
    }

    /// The open verdicts, with room for one more that takes `rows`.
    fn with_room(&self, rows: usize) -> Result<MutexGuard<'_, Open>> {
        let mut open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        if open.rows + rows > ROWS || open.verdicts.len() == MAX_OPEN {
            open.settle().map_err(|error| described(self.device, error))?;
        }
        Ok(open)
    }

    /// Has the device look for an element of `x` that breaks the rule.
    pub fn check(
        &self,
        x: &tallow_gpu::Array,
        (rule, size): (Rule, usize),
        error: impl Fn(i64) -> Error + Send + 'static,
    ) -> Result<Verdict, Stop> {
        let distinct: usize =
            x.shape.iter().zip(&x.strides).filter(|axis| *axis.1 != 0).map(|axis| axis.0).product();
        let rows = (distinct / ELEMENTS_PER_ROW).clamp(1, MAX_ROWS_PER_CHECK);
        let mut open = self.with_room(rows)?;
        let table = open.table.clone().map_or_else(|| self.gpu.array(DType::I64, &[ROWS, 2]), Ok)?;
        let first = open.rows;
        self.gpu.check(x, rule, size, &open.table.insert(table).slice(0, first, rows, 1))?;
        open.rows += rows;
        Ok(open.add(Grounds::Findings(first..first + rows, Box::new(error))))
    }

    /// The verdict that is the first error among these, if any.
    pub fn all_of(&self, mut verdicts: Vec<Verdict>) -> Result<Verdict> {
        verdicts.retain(|verdict| verdict.settled() != Some(Ok(())));
        verdicts.dedup_by_key(|verdict| verdict.0.as_ref().map(Arc::as_ptr));
        if verdicts.len() <= 1 {
            return Ok(verdicts.pop().unwrap_or_default());
        }
        Ok(self.with_room(0)?.add(Grounds::AllOf(verdicts)))
    }

    /// Waits for the device if the verdict is still open.
    pub fn outcome(&self, verdict: &Verdict) -> Result<()> {
        verdict.settled().unwrap_or_else(|| {
            let mut open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
            open.settle().map_err(|error| described(self.device, error))?;
            verdict.settled().expect("no verdict is open now")
        })
    }
}

impl Open {
    fn add(&mut self, grounds: Grounds) -> Verdict {
        let outcome = Arc::new(OnceLock::new());
        self.verdicts.push((outcome.clone(), grounds));
        Verdict(Some(outcome))
    }

    fn settle(&mut self) -> tallow_gpu::Result<()> {
        let mut table = vec![[0i64; 2]; self.rows];
        if let Some(Source::Memory(memory)) = self.table.as_ref().map(|table| &table.source) {
            memory.read(0..size_of_val(&table[..]), bytemuck::cast_slice_mut(&mut table))?;
        }
        self.rows = 0;
        for (outcome, grounds) in self.verdicts.drain(..) {
            outcome.get_or_init(|| match grounds {
                Grounds::Findings(rows, error) => table[rows]
                    .iter()
                    .find(|[is_found, _]| *is_found != 0)
                    .map_or(Ok(()), |&[_, element]| Err(error(element))),
                Grounds::AllOf(verdicts) => verdicts.iter().filter_map(Verdict::settled).collect(),
            });
        }
        Ok(())
    }
}
