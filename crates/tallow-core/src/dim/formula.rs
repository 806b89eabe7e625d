//! Sizes as plain expression trees, for files.

use std::sync::Arc;

use super::polynomial::{Atom, Operation, Polynomial};
use super::{Dim, Guard};
use crate::Result;

pub(crate) enum Formula {
    Number(i64),
    Name(Arc<str>),
    /// `+`, `*`, `/` (rounding down), `min` or `max`.
    Apply(&'static str, Vec<Formula>),
}

impl Dim {
    pub(crate) fn formula(self) -> Result<Formula> {
        self.polynomial().map(|polynomial| of_polynomial(&polynomial))
    }
}

impl Guard {
    pub fn formula(&self) -> Formula {
        of_polynomial(&self.value)
    }
}

fn joined(function: &'static str, mut operands: Vec<Formula>, if_none: i64) -> Formula {
    if operands.len() > 1 {
        Formula::Apply(function, operands)
    } else {
        operands.pop().unwrap_or(Formula::Number(if_none))
    }
}

fn of_polynomial(polynomial: &Polynomial) -> Formula {
    let term = |(atoms, &coefficient): (&Vec<Atom>, &i128)| {
        let number = (coefficient != 1).then_some(Formula::Number(coefficient as i64));
        joined("*", number.into_iter().chain(atoms.iter().map(of_atom)).collect(), 1)
    };
    joined("+", polynomial.0.iter().rev().map(term).collect(), 0)
}

fn of_atom(atom: &Atom) -> Formula {
    let (operation, operands) = match atom {
        Atom::Symbol(symbol) => return Formula::Name(symbol.name.clone()),
        Atom::Opaque(operation, operands) => (operation, operands.iter().map(of_polynomial).collect()),
    };
    match operation {
        Operation::Min => Formula::Apply("min", operands),
        Operation::Max => Formula::Apply("max", operands),
        _ => Formula::Apply("/", operands),
    }
}
