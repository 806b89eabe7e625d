//! Expressions over named sizes, in a normal form so that equal sums and products compare equal.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::symbols::Symbol;
use crate::error::{bail, ensure};
use crate::{Dim, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Operation {
    Add,
    Subtract,
    Multiply,
    FloorDivide,
    Min,
    Max,
}

/// A factor that arithmetic can't look into.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Atom {
    Symbol(Symbol),
    Opaque(Operation, Arc<[Polynomial; 2]>),
}

/// A sum of terms: each a sorted list of factors, with a coefficient that isn't zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Polynomial(pub BTreeMap<Vec<Atom>, i128>);

impl Operation {
    #[inline]
    pub fn on_numbers(self, a: i128, b: i128) -> Result<i128> {
        Ok(match self {
            Self::Add => a.saturating_add(b),
            Self::Subtract => a.saturating_sub(b),
            Self::Multiply => a.saturating_mul(b),
            Self::FloorDivide if b == 0 => bail!(Shape, "the size {a} is divided by zero"),
            Self::FloorDivide if b < 0 => (-a).div_euclid(-b),
            Self::FloorDivide => a.div_euclid(b),
            Self::Min => a.min(b),
            Self::Max => a.max(b),
        })
    }

    pub fn on_polynomials(self, a: Polynomial, b: Polynomial) -> Result<Polynomial> {
        let opaque = |a, b| Polynomial::from_atom(Atom::Opaque(self, Arc::new([a, b])));
        Ok(match self {
            Self::Add => a.plus(&b, 1),
            Self::Subtract => a.plus(&b, -1),
            Self::Multiply => a.times(&b),
            Self::FloorDivide => {
                ensure!(!b.0.is_empty(), Shape, "the size {a} is divided by zero");
                match a.divide_terms(&b) {
                    (quotient, rest) if rest.0.is_empty() => quotient,
                    (quotient, rest) => match (rest.as_constant(), b.as_constant()) {
                        (Some(a), Some(b)) => quotient.plus(&Polynomial::constant(self.on_numbers(a, b)?), 1),
                        _ => quotient.plus(&opaque(rest, b), 1),
                    },
                }
            }
            Self::Min | Self::Max => {
                let (low, high) = match () {
                    () if b.clone().plus(&a, -1).is_never_negative() => (a, b),
                    () if a.clone().plus(&b, -1).is_never_negative() => (b, a),
                    () => return Ok(if a < b { opaque(a, b) } else { opaque(b, a) }),
                };
                if self == Self::Min { low } else { high }
            }
        })
    }
}

impl Polynomial {
    pub fn constant(value: i128) -> Self {
        let mut constant = Self::default();
        constant.add_term(Vec::new(), value);
        constant
    }

    pub fn symbol(symbol: Symbol) -> Self {
        Self::from_atom(Atom::Symbol(symbol))
    }

    fn from_atom(atom: Atom) -> Self {
        Self(BTreeMap::from([(vec![atom], 1)]))
    }

    pub fn as_constant(&self) -> Option<i128> {
        self.0.keys().all(Vec::is_empty).then(|| self.0.values().sum())
    }

    /// Whether further arithmetic stays exact and quick.
    pub fn is_manageable(&self) -> bool {
        let fits =
            |(atoms, coefficient): (&Vec<Atom>, &i128)| atoms.len() <= 64 && coefficient.abs() < 1 << 56;
        self.0.len() <= 1024 && self.0.iter().all(fits)
    }

    /// Itself or its negation, whichever has a positive last term.
    pub fn with_positive_lead(self) -> Self {
        let sign = self.0.last_key_value().map_or(1, |(_, coefficient)| coefficient.signum());
        Self::default().plus(&self, sign)
    }

    fn add_term(&mut self, atoms: Vec<Atom>, coefficient: i128) {
        let sum = self.0.remove(&atoms).unwrap_or(0) + coefficient;
        if sum != 0 {
            self.0.insert(atoms, sum);
        }
    }

    fn plus(mut self, other: &Self, sign: i128) -> Self {
        for (atoms, coefficient) in &other.0 {
            self.add_term(atoms.clone(), sign * coefficient);
        }
        self
    }

    fn times(&self, other: &Self) -> Self {
        let mut product = Self::default();
        for (left, a) in &self.0 {
            for (right, b) in &other.0 {
                let mut atoms = [&left[..], right].concat();
                atoms.sort();
                product.add_term(atoms, a * b);
            }
        }
        product
    }

    /// Splits into `quotient * divisor + rest`, as far as whole terms divide.
    fn divide_terms(&self, divisor: &Self) -> (Self, Self) {
        if self == divisor {
            return (Self::constant(1), Self::default());
        }
        let (mut quotient, mut rest) = (Self::default(), Self::default());
        let single_term = divisor.0.first_key_value().filter(|_| divisor.0.len() == 1);
        for (atoms, &coefficient) in &self.0 {
            let divided = single_term
                .filter(|(_, by)| coefficient % **by == 0)
                .and_then(|(factors, by)| Some((without(atoms, factors)?, coefficient / by)));
            match divided {
                Some((atoms, coefficient)) => quotient.add_term(atoms, coefficient),
                None => rest.add_term(atoms.clone(), coefficient),
            }
        }
        (quotient, rest)
    }

    /// Whether the form alone shows that no sizes make this negative.
    pub fn is_never_negative(&self) -> bool {
        let never_negative = |atom: &Atom| match atom {
            Atom::Symbol(_) => true,
            Atom::Opaque(Operation::Max, operands) => operands.iter().any(Self::is_never_negative),
            Atom::Opaque(_, operands) => operands.iter().all(Self::is_never_negative),
        };
        self.0.iter().all(|(atoms, &coefficient)| coefficient > 0 && atoms.iter().all(never_negative))
    }

    /// The value with a size in place of each symbol.
    pub fn substitute(&self, size_of: &mut dyn FnMut(&Symbol) -> Dim) -> Dim {
        let mut factor = |atom: &Atom| match atom {
            Atom::Symbol(symbol) => size_of(symbol),
            Atom::Opaque(operation, operands) => {
                operands[0].substitute(size_of).combine(*operation, operands[1].substitute(size_of))
            }
        };
        self.0
            .iter()
            .map(|(atoms, &coefficient)| {
                atoms.iter().map(&mut factor).product::<Dim>() * Dim::number(coefficient)
            })
            .sum()
    }

    /// The ids of the traces whose symbols appear.
    pub fn traces(&self) -> Vec<u64> {
        let of_atom = |atom: &Atom| match atom {
            Atom::Symbol(symbol) => vec![symbol.trace],
            Atom::Opaque(_, operands) => operands.iter().flat_map(Polynomial::traces).collect(),
        };
        self.0.keys().flatten().flat_map(of_atom).collect()
    }
}

/// `atoms` with each of `factors` taken out once, if all are there.
fn without(atoms: &[Atom], factors: &[Atom]) -> Option<Vec<Atom>> {
    let mut left = atoms.to_vec();
    for factor in factors {
        left.remove(left.iter().position(|atom| atom == factor)?);
    }
    Some(left)
}

impl fmt::Display for Polynomial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return f.write_str("0");
        }
        for (index, (atoms, &coefficient)) in self.0.iter().rev().enumerate() {
            f.write_str(match (index, coefficient < 0) {
                (0, false) => "",
                (0, true) => "-",
                (_, false) => " + ",
                (_, true) => " - ",
            })?;
            let number = (coefficient.abs() != 1 || atoms.is_empty()).then(|| coefficient.abs().to_string());
            let factors: Vec<_> = number.into_iter().chain(atoms.iter().map(Atom::to_string)).collect();
            f.write_str(&factors.join("*"))?;
        }
        Ok(())
    }
}

impl fmt::Display for Atom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (operation, [a, b]) = match self {
            Self::Symbol(symbol) => return f.write_str(&symbol.name),
            Self::Opaque(operation, operands) => (operation, &**operands),
        };
        match operation {
            Operation::Min => write!(f, "min({a}, {b})"),
            Operation::Max => write!(f, "max({a}, {b})"),
            _ => write!(f, "div({a}, {b})"),
        }
    }
}
