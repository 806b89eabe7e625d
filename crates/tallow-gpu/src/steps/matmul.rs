//! The matrix product, and what may follow any product in the same kernel.

use super::fold::Line;
use super::product::{Product, Sizes, THIN};
use super::scalar::{Unary, cast, unary};
use crate::driver::{Gemm, GemmOperand};
use crate::language::Value;
use crate::launch::{Launch, Port, Walk};
use crate::{Array, DType, Gpu, Result, Source};

/// Something done to each element of a product before it is rounded and stored.
#[derive(Clone)]
pub enum Stage {
    /// Adds an array of the result's shape.
    Add(Array),
    /// Applies a function.
    Apply(Unary),
}

/// Where a product's totals go, through its stages.
#[derive(Hash)]
pub(super) struct Sink {
    /// `None` adds the next addend.
    stages: Vec<Option<Unary>>,
    addends: Vec<Port>,
    walk: Walk,
    out: Port,
}

impl Sink {
    /// `result` is row-major.
    pub fn new(launch: &mut Launch, result: &Array, stages: &[Stage]) -> Sink {
        let (mut functions, mut addends, mut strides) = (Vec::new(), Vec::new(), Vec::new());
        for stage in stages {
            functions.push(match stage {
                Stage::Apply(function) => Some(*function),
                Stage::Add(addend) => {
                    addends.push(launch.input(addend));
                    strides.push(&addend.strides[..]);
                    None
                }
            });
        }
        Sink {
            stages: functions,
            addends,
            walk: launch.walk(&result.shape, &strides),
            out: launch.output(result),
        }
    }

    pub fn dtype(&self) -> DType {
        self.out.dtype.wide()
    }

    pub fn store(&self, position: Value, total: Value) {
        let mut addends = self.addends.iter().zip(self.walk.indices(position));
        let result = self.stages.iter().fold(total, |total, stage| match *stage {
            Some(function) => unary(function, total, self.dtype()),
            None => addends.next().map_or(total, |(addend, index)| total + addend.load(index)),
        });
        self.out.store(position, result);
    }
}

/// A batch of matrices, seen as lines of terms.
#[derive(Hash)]
pub(super) struct Lines {
    port: Port,
    matrices: Walk,
    line_stride: Value,
    term_stride: Value,
}

impl Lines {
    /// The rows of `x`.
    pub fn new(launch: &mut Launch, x: &Array) -> Lines {
        let ([line_stride, term_stride], batch) =
            ([1, 0].map(|after| launch.stride(x.axis_from_end(after).1)), x.outer(2));
        Lines {
            port: launch.input(x),
            matrices: launch.walk(&batch.shape, &[&batch.strides]),
            line_stride,
            term_stride,
        }
    }

    pub fn runs_along_rows(x: &Array) -> bool {
        let ((rows, row_stride), (_, stride)) = (x.axis_from_end(1), x.axis_from_end(0));
        rows == 1 || stride.abs() <= row_stride.abs()
    }

    /// Where a matrix starts.
    pub fn matrix(&self, batch: Value) -> Value {
        self.matrices.indices(batch)[0]
    }

    pub fn line(&self, matrix: Value, line: Value, dtype: DType) -> Line<'_> {
        let start = matrix + line * self.line_stride;
        Box::new(move |term| cast(self.port.load(start + term * self.term_stride), self.port.dtype, dtype))
    }
}

#[derive(Hash)]
struct Matmul {
    operands: [Lines; 2],
    rows: Value,
    columns: Value,
    sink: Sink,
}

impl Product for Matmul {
    const NAMES: [&str; 2] = ["matmul", "matvec"];

    fn dtype(&self) -> DType {
        self.sink.dtype()
    }

    fn left(&self, batch: Value, row: Value) -> Line<'_> {
        self.operands[0].line(self.operands[0].matrix(batch), row, self.dtype())
    }

    fn right(&self, batch: Value, column: Value) -> Line<'_> {
        self.operands[1].line(self.operands[1].matrix(batch), column, self.dtype())
    }

    fn store(&self, [batch, row, column]: [Value; 3], total: Value) {
        self.sink.store((batch * self.rows + row) * self.columns + column, total);
    }
}

/// The size and stride of the one axis that all of `x`'s can be taken as, if there is one.
fn as_one_axis(x: &Array) -> Option<(usize, isize)> {
    let mut axes = x.shape.iter().zip(&x.strides).rev().filter(|&(&size, _)| size != 1);
    let Some((&size, &stride)) = axes.next() else { return Some((1, 0)) };
    let size = axes
        .try_fold(size, |inner, (size, &outer)| (outer == stride * inner as isize).then_some(inner * size))?;
    Some((size, stride))
}

/// All of `x`'s rows as one matrix, if its layout allows that.
pub(super) fn as_one_matrix(x: &Array) -> Option<Array> {
    let (rows, columns) = (as_one_axis(&x.outer(1))?, x.axis_from_end(0));
    Some(Array { shape: vec![rows.0, columns.0], strides: vec![rows.1, columns.1], ..x.clone() })
}

impl Gpu {
    /// `[.., m, k]` by `[.., k, n]`, or by one `[k, n]` matrix, summed in the wide form of `dtype`.
    pub fn matmul(&'static self, a: &Array, b: &Array, dtype: DType, stages: &[Stage]) -> Result<Array> {
        let ((terms, _), (columns, _)) = (a.axis_from_end(0), b.axis_from_end(0));
        let result = self.array(dtype, &[&a.outer(1).shape[..], &[columns]].concat())?;
        let a = as_one_matrix(a).filter(|_| b.rank() == 2).unwrap_or_else(|| a.clone());
        let (batch, rows) = (a.outer(2), a.axis_from_end(1).0);
        let operands = [a, b.transposed().broadcast(&[&batch.shape[..], &[columns, terms]].concat())];
        let runs_along_terms = operands.each_ref().map(Lines::runs_along_rows);
        let sizes = Sizes { batch: batch.count(), rows, columns, terms, runs_along_terms };

        let gemm = described(&operands, dtype, sizes).filter(|gemm| self.has_gemm(gemm));
        if let (Some(gemm), []) = (gemm, stages) {
            return self.gemm(gemm, [&operands[0], &operands[1], &result]).map(|()| result);
        }
        let mut launch = Launch::new(self);
        let matmul = Matmul {
            operands: operands.each_ref().map(|x| Lines::new(&mut launch, x)),
            rows: launch.size(rows),
            columns: launch.size(columns),
            sink: Sink::new(&mut launch, &result, stages),
        };
        let Some(gemm) = gemm else { return matmul.run(launch, sizes).map(|()| result) };
        let totals = self.array(dtype, &result.shape)?;
        self.gemm(gemm, [&operands[0], &operands[1], &totals])?;
        matmul.store_all(launch, sizes, &totals).map(|()| result)
    }
}

/// The product as a library takes it, if it is one that a library is better at.
fn described(operands: &[Array; 2], dtype: DType, sizes: Sizes) -> Option<Gemm> {
    let Sizes { batch, rows, columns, terms, .. } = sizes;
    let operand = |x: &Array| {
        let ((lines, line_stride), (_, term_stride)) = (x.axis_from_end(1), x.axis_from_end(0));
        let (is_along_terms, pitch) =
            match (usize::try_from(line_stride).ok()?, usize::try_from(term_stride).ok()?) {
                (pitch, 1) if pitch >= terms => (true, pitch),
                (1, pitch) if pitch >= lines => (false, pitch),
                _ => return None,
            };
        let batch_stride = as_one_axis(&x.outer(2))?.1.try_into().ok()?;
        let alignment = Gemm::alignment((x.offset | batch_stride) * dtype.size());
        (x.dtype == dtype && matches!(x.source, Source::Memory(_))).then_some(GemmOperand {
            is_along_terms,
            pitch,
            batch_stride,
            alignment,
        })
    };
    let operands = [operand(&operands[0])?, operand(&operands[1])?];
    (dtype.is_float() && rows.min(columns) > THIN && terms > 0).then_some(Gemm {
        dtype,
        batch,
        rows,
        columns,
        terms,
        operands,
    })
}
