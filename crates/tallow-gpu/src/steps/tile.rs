//! A group's tile of a matrix product, with both operands staged through shared memory.
//!
//! The lanes stand in a square, and each keeps a few rows by a few columns of totals in registers. Its rows and
//! its columns are a side of the square apart, so that neighbouring lanes touch neighbouring elements.

use super::fold::Line;
use crate::language::{Place, Type, Value, Variable, barrier, for_range, shared};

/// The side of the square of lanes, and how many terms are staged at once.
pub(super) const SIDE: u32 = 16;

/// How many rows and columns each lane has.
#[derive(Clone, Copy, Hash)]
pub(super) struct TileShape(pub u32, pub u32);

impl TileShape {
    pub fn rows(self) -> u32 {
        self.0 * SIDE
    }

    pub fn columns(self) -> u32 {
        self.1 * SIDE
    }

    /// The shared memory that a [`Tile`] of this shape takes.
    pub fn shared_bytes(self, ty: Type) -> usize {
        (SIDE * (self.rows() + 1 + self.columns() + 1)) as usize * ty.size()
    }

    /// How many tiles cover a matrix, down and across.
    pub fn covering(self, rows: usize, columns: usize) -> [usize; 2] {
        [rows.div_ceil(self.rows() as usize), columns.div_ceil(self.columns() as usize)]
    }

    /// The rows of the tile that this lane has.
    pub fn own_rows(self) -> Vec<Value> {
        (0..self.0).map(|row| Value::LANE / SIDE + row * SIDE).collect()
    }

    pub fn own_columns(self) -> Vec<Value> {
        (0..self.1).map(|column| (Value::LANE & (SIDE - 1)) + column * SIDE).collect()
    }
}

/// A lane's totals, by row and column.
pub(super) type Totals = Vec<Vec<Variable>>;

/// The lines of one operand that a tile needs: rows on the left, and columns on the right.
pub(super) struct Operand<'a> {
    /// Gives a line by its place in the tile.
    pub line: &'a dyn Fn(Value) -> Line<'a>,
    /// 1 if a line's terms lie next to each other in memory, and 0 if its neighbours' do.
    pub runs_along_lines: Value,
}

impl<'a> Operand<'a> {
    pub fn along(line: &'a dyn Fn(Value) -> Line<'a>) -> Self {
        Operand { line, runs_along_lines: 1.into() }
    }
}

pub(super) struct Tile {
    shape: TileShape,
    ty: Type,
    /// Each is `[SIDE, lines]`, with one to spare in each row, which spreads a column over the memory's banks.
    staged: [(Place, u32); 2],
}

impl Tile {
    pub fn new(shape: TileShape, ty: Type) -> Tile {
        let staged = [shape.rows(), shape.columns()].map(|lines| (shared(ty, SIDE * (lines + 1)), lines + 1));
        Tile { shape, ty, staged }
    }

    pub fn zeros(&self) -> Totals {
        (0..self.shape.0)
            .map(|_| (0..self.shape.1).map(|_| Variable::new(self.ty.zero())).collect())
            .collect()
    }

    /// Adds the products of the terms in `start..end`. Every lane must get here, with the same range.
    pub fn accumulate(&self, totals: &Totals, [start, end]: [Value; 2], operands: [Operand; 2]) {
        let (far, near) = Value::LANE.div_rem(SIDE);
        let mut fetches = Vec::new();
        for (operand, (place, pitch)) in operands.iter().zip(self.staged) {
            let is_along = operand.runs_along_lines.gt(0);
            let (term, first) = (is_along.select(near, far), is_along.select(far, near));
            for line in (0..pitch / SIDE).map(|index| first + index * SIDE) {
                fetches.push((place, term * pitch + line, term, (operand.line)(line)));
            }
        }
        let own = [self.shape.own_rows(), self.shape.own_columns()];
        for_range(start, end, SIDE, |first| {
            for (place, index, term, line) in &fetches {
                let term = first + *term;
                place.store(*index, term.lt(end).select(line(term.min(end - 1)), 0));
            }
            barrier();
            for_range(0, SIDE, 1, |term| {
                let [left, right] = [0, 1].map(|side| {
                    let (place, pitch) = self.staged[side];
                    own[side].iter().map(|&line| place.load(term * pitch + line)).collect::<Vec<_>>()
                });
                for (row, &a) in totals.iter().zip(&left) {
                    row.iter().zip(&right).for_each(|(total, &b)| total.set(a.mul_add(b, total.get())));
                }
            });
            barrier();
        });
    }
}
