//! Named sizes, the table that interns expressions over them, and the guards that questions about them leave.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::polynomial::{Operation, Polynomial};
use crate::trace::Traces;
use crate::{Dim, Error, ErrorKind, Result};

/// A named size. It has a value only while the trace that named it is running.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Symbol {
    pub trace: u64,
    pub name: Arc<str>,
    /// Its place among its trace's names.
    number: usize,
    example: i64,
}

/// An expression's key in the table.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Handle(pub u64);

/// An answer that a trace relied on, and that must be the same for any sizes that reuse the trace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Guard {
    pub(super) value: Polynomial,
    /// Whether the question is "is it negative?", and not "is it zero?".
    asks_sign: bool,
    answer: bool,
}

impl Guard {
    /// Whether the answer is the same with these sizes for the names, by their numbers.
    pub fn holds(&self, sizes: &[usize]) -> bool {
        let value = value_at(&self.value, sizes).literal();
        value.is_some_and(|value| self.answer == if self.asks_sign { value < 0 } else { value == 0 })
    }

    /// How the value compares with zero.
    #[cfg(any(test, feature = "export"))]
    pub fn relation(&self) -> &'static str {
        [["!=", "=="], [">=", "<"]][usize::from(self.asks_sign)][usize::from(self.answer)]
    }
}

/// A size over the names of one trace, which can be computed after that trace has ended.
pub(crate) struct Expression(Polynomial);

impl Expression {
    pub fn of(size: Dim) -> Result<Expression> {
        size.polynomial().map(Expression)
    }

    /// The value with these sizes for the names, by their numbers.
    pub fn at(&self, sizes: &[usize]) -> Dim {
        value_at(&self.0, sizes)
    }
}

fn value_at(polynomial: &Polynomial, sizes: &[usize]) -> Dim {
    polynomial.substitute(&mut |symbol| sizes[symbol.number].into())
}

struct Table {
    expressions: BTreeMap<Handle, Polynomial>,
    handles: BTreeMap<Polynomial, Handle>,
    interned: u64,
    running: BTreeMap<u64, Running>,
}

struct Running {
    owner: Traces,
    guards: std::collections::BTreeSet<Guard>,
}

fn table() -> MutexGuard<'static, Table> {
    static TABLE: Mutex<Table> = Mutex::new(Table {
        expressions: BTreeMap::new(),
        handles: BTreeMap::new(),
        interned: 0,
        running: BTreeMap::new(),
    });
    TABLE.lock().unwrap_or_else(PoisonError::into_inner)
}

static RUNNING_COUNT: AtomicUsize = AtomicUsize::new(0);

/// Whether any shapeless trace is running, on any thread.
#[inline]
pub(crate) fn are_any_named() -> bool {
    RUNNING_COUNT.load(Ordering::Relaxed) > 0
}

/// The named sizes of one trace. Expressions over them stay in the table until this is dropped.
pub(crate) struct Symbols {
    trace: u64,
    owner: Option<Traces>,
    named: Vec<Symbol>,
}

impl Symbols {
    pub fn start(owner: Traces) -> Symbols {
        static TRACES: AtomicU64 = AtomicU64::new(0);
        Symbols { trace: TRACES.fetch_add(1, Ordering::Relaxed), owner: Some(owner), named: Vec::new() }
    }

    /// A new size that has the value `example` in this trace, and its number.
    pub fn add(&mut self, name: &str, example: i64) -> (usize, Dim) {
        if let Some(owner) = self.owner.take() {
            table().running.insert(self.trace, Running { owner, guards: Default::default() });
            RUNNING_COUNT.fetch_add(1, Ordering::Relaxed);
        }
        let number = self.named.len();
        self.named.push(Symbol { trace: self.trace, name: name.into(), number, example });
        (number, Dim::from_polynomial(Polynomial::symbol(self.named[number].clone())))
    }

    /// The value that each name has in this trace.
    pub fn examples(&self) -> impl ExactSizeIterator<Item = usize> {
        self.named.iter().map(|symbol| symbol.example as usize)
    }

    /// Whether `size` depends on a size that another trace named.
    pub fn is_foreign(&self, size: Dim) -> bool {
        let is_foreign =
            |expression: Polynomial| expression.traces().iter().any(|&trace| trace != self.trace);
        size.literal().is_none() && size.polynomial().is_ok_and(is_foreign)
    }

    /// Ends the trace, after which its sizes have no values, and gives the guards that it left.
    pub fn finish(&self) -> Vec<Guard> {
        let Some(running) = (!self.named.is_empty()).then(|| table().running.remove(&self.trace)).flatten()
        else {
            return Vec::new();
        };
        RUNNING_COUNT.fetch_sub(1, Ordering::Relaxed);
        running.guards.into_iter().collect()
    }
}

impl Drop for Symbols {
    fn drop(&mut self) {
        self.finish();
        if !self.named.is_empty() {
            let Table { expressions, handles, .. } = &mut *table();
            handles.retain(|expression, handle| {
                !expression.traces().contains(&self.trace) || expressions.remove(handle).is_none()
            });
        }
    }
}

fn stale(name: &str) -> Error {
    Error::new(
        ErrorKind::Transform,
        format!("the size `{name}` is used after the trace that named it has ended"),
    )
}

pub(super) fn intern(polynomial: Polynomial) -> Handle {
    let Table { expressions, handles, interned, .. } = &mut *table();
    *handles.entry(polynomial).or_insert_with_key(|polynomial| {
        *interned += 1;
        expressions.insert(Handle(*interned), polynomial.clone());
        Handle(*interned)
    })
}

pub(super) fn look_up(handle: Handle) -> Result<Polynomial> {
    table().expressions.get(&handle).cloned().ok_or_else(|| stale("?"))
}

pub(super) fn owners(polynomial: &Polynomial) -> Vec<Traces> {
    let table = table();
    polynomial.traces().iter().filter_map(|trace| Some(table.running.get(trace)?.owner.clone())).collect()
}

/// The value at the sizes being traced.
fn example(polynomial: &Polynomial) -> Result<i64> {
    let table = table();
    let mut value_of = |symbol: &Symbol| match table.running.contains_key(&symbol.trace) {
        true => Dim::from(symbol.example),
        false => Dim::failed(stale(&symbol.name)),
    };
    polynomial.substitute(&mut value_of).get()
}

/// Answers a question about the sizes being traced, and leaves the answer as a guard.
fn ask(value: Polynomial, asks_sign: bool) -> Result<bool> {
    let answer = example(&value).map(|example| if asks_sign { example < 0 } else { example == 0 })?;
    let (guard, mut table) = (Guard { value, asks_sign, answer }, table());
    for trace in guard.value.traces() {
        if let Some(running) = table.running.get_mut(&trace) {
            running.guards.insert(guard.clone());
        }
    }
    Ok(answer)
}

pub(super) fn pin(polynomial: Polynomial) -> Result<i64> {
    let value = example(&polynomial)?;
    is_zero(Operation::Subtract.on_polynomials(polynomial, Polynomial::constant(value.into()))?)
        .map(|_| value)
}

pub(super) fn is_zero(polynomial: Polynomial) -> Result<bool> {
    // `a - b` and `b - a` ask the same question, so they must make the same guard.
    ask(polynomial.with_positive_lead(), false)
}

pub(super) fn is_negative(polynomial: Polynomial) -> Result<bool> {
    if polynomial.is_never_negative() { Ok(false) } else { ask(polynomial, true) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{DType, Tensor, s};

    /// Runs `body` on named sizes, each with an example value, and describes the guards that it left.
    fn with_named_sizes<const N: usize>(sizes: [(&str, i64); N], body: impl FnOnce([Dim; N])) -> Vec<String> {
        let mut symbols = Symbols::start(Traces::default());
        body(sizes.map(|(name, example)| symbols.add(name, example).1));
        symbols.finish().iter().map(|guard| format!("{} {} 0", guard.value, guard.relation())).collect()
    }

    #[test]
    fn equal_expressions_are_one_dim() {
        let guards = with_named_sizes([("a", 3), ("b", 5)], |[a, b]| {
            assert_eq!((a + b) * (a - b), a * a - b * b);
            assert_eq!(a * b * 12 / (b * 4), 3 * a);
            assert_eq!((2 * a + 3) / 2, a + 1);
            assert_eq!(a - a, Dim::ZERO);
            assert_eq!(a.max(0), a);
            assert_eq!(a.min(b), b.min(a));
            assert_eq!((a.div_ceil(2) + a.min(4)).to_string(), "min(4, a) + div(a + 1, 2)");
        });
        assert_eq!(guards, [""; 0]);
    }

    #[test]
    fn shape_rules_keep_sizes_symbolic() {
        let guards = with_named_sizes([("batch", 1), ("time", 7)], |[batch, time]| {
            let x = Tensor::zeros((batch, time, 12), DType::F32);
            let heads = x.reshape((batch, time, 3, -1)).transpose(1, 2);
            let scores = heads.matmul(&heads.transpose(2, 3)).softmax(-1) + Tensor::arange(time);
            assert_eq!(scores.dims(), [batch, 3.into(), time, time]);
            assert_eq!(scores.mean(1).flatten(..).dims(), [batch * time * time]);
            assert_eq!(x.slice(s![.., ..;2]).dim(1), time.div_ceil(2));
        });
        assert_eq!(guards, [""; 0]);
    }

    #[test]
    fn sizes_that_meet_or_are_read_leave_guards() {
        let guards = with_named_sizes([("a", 4), ("b", 4)], |[a, b]| {
            (Tensor::zeros([a], DType::F32) + Tensor::zeros([b], DType::F32)).check().unwrap();
            assert_eq!((a * 2).get(), Ok(8));
        });
        assert_eq!(guards, ["2*a - 8 == 0", "b - a == 0"]);
    }

    #[test]
    fn only_a_literal_one_broadcasts() {
        with_named_sizes([("a", 1)], |[a]| {
            assert!((Tensor::zeros([a], DType::F32) + Tensor::zeros([3], DType::F32)).check().is_err());
        });
    }

    #[test]
    fn a_stale_size_gives_no_value() {
        let mut escaped = Dim::ZERO;
        with_named_sizes([("batch", 2)], |[batch]| escaped = batch + 1);
        assert!(escaped.get().unwrap_err().message().contains("is used after the trace"));
    }
}
