//! Named sizes, the table that interns expressions over them, and the guards that questions about them leave.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::polynomial::{Operation, Polynomial};
use crate::error::bail;
use crate::{Dim, Result};

/// A named size. It has a value only while the trace that made it is running.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Symbol {
    trace: u64,
    pub name: Arc<str>,
    example: i64,
}

/// An expression's place in the table.
#[derive(Clone, Copy)]
pub(super) struct Handle(pub u64);

/// An answer that a trace relied on, and that must hold for any sizes that reuse the trace.
#[derive(Clone, Debug, PartialEq)]
enum Guard {
    IsZero(Polynomial, bool),
    IsNegative(Polynomial, bool),
}

impl fmt::Display for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::IsZero(value, holds) => write!(f, "{value} {} 0", if *holds { "==" } else { "!=" }),
            Self::IsNegative(value, holds) => write!(f, "{value} {} 0", if *holds { "<" } else { ">=" }),
        }
    }
}

struct Table {
    expressions: Vec<Polynomial>,
    handles: BTreeMap<Polynomial, Handle>,
    /// The guards of each running trace.
    guards: BTreeMap<u64, Vec<Guard>>,
}

fn table() -> MutexGuard<'static, Table> {
    static TABLE: Mutex<Table> =
        Mutex::new(Table { expressions: Vec::new(), handles: BTreeMap::new(), guards: BTreeMap::new() });
    TABLE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `body` on named sizes, each with an example value, and describes the guards that it left.
pub fn with_named_sizes<const N: usize>(sizes: [(&str, i64); N], body: impl FnOnce([Dim; N])) -> Vec<String> {
    static TRACES: AtomicU64 = AtomicU64::new(0);
    let trace = TRACES.fetch_add(1, Ordering::Relaxed);
    table().guards.insert(trace, Vec::new());
    let symbols = sizes.map(|(name, example)| Symbol { trace, name: name.into(), example });
    body(symbols.map(|symbol| Dim::from_polynomial(Polynomial::symbol(symbol))));
    table().guards.remove(&trace).iter().flatten().map(Guard::to_string).collect()
}

pub(super) fn intern(polynomial: Polynomial) -> Handle {
    let Table { expressions, handles, .. } = &mut *table();
    *handles.entry(polynomial).or_insert_with_key(|polynomial| {
        expressions.push(polynomial.clone());
        Handle(expressions.len() as u64 - 1)
    })
}

pub(super) fn look_up(handle: Handle) -> Polynomial {
    table().expressions[handle.0 as usize].clone()
}

/// The value at the sizes being traced, recording the guard that `guard` makes of it.
fn observe(polynomial: &Polynomial, guard: impl FnOnce(i128) -> Result<Guard>) -> Result<i128> {
    let mut table = table();
    let mut traces = Vec::new();
    let value = polynomial.evaluate(&mut |symbol| {
        if !table.guards.contains_key(&symbol.trace) {
            bail!(InvalidInput, "the size `{}` is used after the trace that named it has ended", symbol.name);
        }
        traces.push(symbol.trace);
        Ok(symbol.example)
    })?;
    let guard = guard(value)?;
    for trace in traces {
        let guards = table.guards.entry(trace).or_default();
        if !guards.contains(&guard) {
            guards.push(guard.clone());
        }
    }
    Ok(value)
}

pub(super) fn pin(polynomial: Polynomial) -> Result<i64> {
    let value = observe(&polynomial, |value| {
        let difference =
            Operation::Subtract.on_polynomials(polynomial.clone(), Polynomial::constant(value))?;
        Ok(Guard::IsZero(difference, true))
    })?;
    Dim::number(value).get()
}

pub(super) fn is_zero(polynomial: Polynomial) -> Result<bool> {
    // `a - b` and `b - a` ask the same question, so they must make the same guard.
    let polynomial = polynomial.with_positive_lead();
    Ok(observe(&polynomial, |value| Ok(Guard::IsZero(polynomial.clone(), value == 0)))? == 0)
}

pub(super) fn is_negative(polynomial: Polynomial) -> Result<bool> {
    if polynomial.is_never_negative() {
        return Ok(false);
    }
    Ok(observe(&polynomial, |value| Ok(Guard::IsNegative(polynomial.clone(), value < 0)))? < 0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{DType, Tensor, s};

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
        assert_eq!(guards, ["b - a == 0", "2*a - 8 == 0"]);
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
        assert!(escaped.get().unwrap_err().message().contains("`batch` is used after"));
    }
}
