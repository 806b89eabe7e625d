//! GGML's block-quantized matrices, decoded as they are read. Nothing is rounded to 8 bits on the way.

use tallow_kernels::quant::{IQ4_LEVELS, QType};

use super::fold::{Fold, Line};
use super::matmul::{Lines, Sink, Stage, as_one_matrix};
use super::product::{Product, Sizes, THIN};
use super::scalar::Binary;
use super::team::Neighbours;
use crate::language::{Type, Value};
use crate::launch::{Launch, Port};
use crate::{Array, DType, Error, Gpu, Result};

/// How many neighbouring weights a lane of a thin product decodes with one look at their scale.
const RUN: u32 = 8;
/// Twice the values of a float with 2 bits of exponent and 1 of mantissa.
const FP4_LEVELS: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

/// Rows of blocks, whose bytes lie next to each other.
#[derive(Clone, Copy, Hash)]
struct Blocks {
    kind: QType,
    bytes: Port,
    row_stride: Value,
}

/// One block, by the index of its first byte.
#[derive(Clone, Copy)]
struct Block(Port, Value);

impl Block {
    fn byte(self, at: impl Into<Value>) -> Value {
        self.0.load(self.1 + at.into())
    }

    fn half(self, at: u32) -> Value {
        (self.byte(at) | (self.byte(at + 1) << 8)).decode_half()
    }

    /// Number `index + next` of those at `start`, where `stride` bytes hold as many numbers in their lowest `bits`,
    /// the next in the bits above, and so on. Adding `next` must not cross a multiple of `stride`.
    fn planes(self, start: u32, [bits, stride]: [u32; 2], (index, next): (Value, u32)) -> Value {
        let (plane, within) = index.div_rem(stride);
        let (run, shift) = (plane * bits).div_rem(8);
        (self.byte(run * stride + within + (start + next)) >> shift) & ((1 << bits) - 1)
    }

    /// The 6-bit scale (`row` 0) or minimum (1) of a run of 32. The first four have a byte to themselves, and the
    /// others a nibble and those bytes' spare bits.
    fn six_bits(self, row: u32, run: Value) -> Value {
        let (own, shared) = (self.byte((run & 3) + (4 + 4 * row)), self.byte((run & 3) + 12));
        float(run.lt(4).select(own & 63, (own >> 6 << 4) | ((shared >> (4 * row)) & 15)))
    }
}

fn float(code: Value) -> Value {
    code.to(Type::F32)
}

/// `levels[code]`, from four words of literal bytes.
fn level(levels: &[i8; 16], code: Value) -> Value {
    let word = |index: usize| {
        Value::from(u32::from_le_bytes(std::array::from_fn(|at| levels[4 * index + at] as u8)))
    };
    let word = (1..4).fold(word(0), |found, index| (code >> 2).is(index as u32).select(word(index), found));
    float(((word >> ((code & 3) * 8)) & 0xff) ^ 0x80) - 128
}

impl Blocks {
    fn new(launch: &mut Launch, kind: QType, matrix: &Array) -> Result<Blocks> {
        use QType::*;
        if !matches!(
            kind,
            Q4_0 | Q4_1 | Q5_0 | Q5_1 | Q8_0 | Q2_K | Q3_K | Q4_K | Q5_K | Q6_K | IQ4_NL | IQ4_XS | MXFP4
        ) {
            return Err(Error::Unsupported(format!("{kind} blocks")));
        }
        let matrix = launch.gpu.as_matrix(matrix)?;
        Ok(Blocks { kind, bytes: launch.input(&matrix), row_stride: launch.stride(matrix.strides[0]) })
    }

    /// `count` weights of a row from `first` on, which is a multiple of `count`, itself a divisor of [`RUN`].
    fn weights(self, row: Value, first: Value, count: u32) -> Vec<Value> {
        use QType::*;
        let (kind, (block, at)) = (self.kind, first.div_rem(self.kind.block_len() as u32));
        let block = Block(self.bytes, row * self.row_stride + block * kind.block_bytes() as u32);
        let sixes = |low: Value, high: Value| float(low | (high << 4)) - 32;
        let (of_16, of_32) = ((at / 16, 0), (at / 32, 0));
        let (scale, shift) = match kind {
            Q4_1 | Q5_1 => (block.half(0), Some(block.half(2))),
            Q2_K => {
                let both = block.byte(of_16.0);
                (block.half(80) * float(both & 15), Some(-block.half(82) * float(both >> 4)))
            }
            Q3_K => (
                block.half(108) * sixes(block.planes(96, [4, 8], of_16), block.planes(104, [2, 4], of_16)),
                None,
            ),
            Q4_K | Q5_K => (
                block.half(0) * block.six_bits(0, of_32.0),
                Some(-block.half(2) * block.six_bits(1, of_32.0)),
            ),
            Q6_K => (block.half(208) * (float(block.byte(of_16.0 + 192) ^ 0x80) - 128), None),
            IQ4_XS => {
                (block.half(0) * sixes(block.planes(4, [4, 1], of_32), block.planes(2, [2, 1], of_32)), None)
            }
            MXFP4 => {
                let exponent = block.byte(0);
                let subnormal = Value::from(1 << 21) << (exponent & 1);
                (exponent.lt(2).select(subnormal, (exponent - 1) << 23).reinterpret(), None)
            }
            _ => (block.half(0), None),
        };
        let weight = |next: u32| {
            let planes = |start, form| block.planes(start, form, (at, next));
            let five_bits =
                |start: u32| planes(start + 4, [4, 16]) | (block.planes(start, [1, 1], (at + next, 0)) << 4);
            let code = match kind {
                Q4_0 => float(planes(2, [4, 16])) - 8,
                Q4_1 => float(planes(4, [4, 16])),
                Q5_0 => float(five_bits(2)) - 16,
                Q5_1 => float(five_bits(4)),
                Q8_0 => float(block.byte(at + (2 + next)) ^ 0x80) - 128,
                Q2_K => float(planes(16, [2, 32])),
                Q3_K => float(planes(32, [2, 32]) | (planes(0, [1, 32]) << 2)) - 4,
                Q4_K => float(planes(16, [4, 32])),
                Q5_K => float(planes(48, [4, 32]) | (planes(16, [1, 32]) << 4)),
                Q6_K => sixes(planes(0, [4, 64]), planes(128, [2, 32])),
                IQ4_NL => level(&IQ4_LEVELS, planes(2, [4, 16])),
                IQ4_XS => level(&IQ4_LEVELS, planes(8, [4, 16])),
                _ => level(&FP4_LEVELS, planes(1, [4, 16])),
            };
            shift.map_or_else(|| scale * code, |shift| scale.mul_add(code, shift))
        };
        (0..count).map(weight).collect()
    }
}

#[derive(Hash)]
struct Projection {
    x: Lines,
    blocks: Blocks,
    /// Whether the product is by the matrix itself, and not by its transpose.
    is_backward: bool,
    columns: Value,
    sink: Sink,
}

impl Product for Projection {
    const NAMES: [&str; 2] = ["qmatmul", "qmatmul_thin"];

    fn dtype(&self) -> DType {
        DType::F32
    }

    fn left(&self, _: Value, row: Value) -> Line<'_> {
        self.x.line(0.into(), row, DType::F32)
    }

    fn right(&self, _: Value, column: Value) -> Line<'_> {
        Box::new(move |term| {
            let (row, first) = if self.is_backward { (term, column) } else { (column, term) };
            self.blocks.weights(row, first, 1)[0]
        })
    }

    fn store(&self, [_, row, column]: [Value; 3], total: Value) {
        self.sink.store(row * self.columns + column, total);
    }
}

/// A projection of few rows, as in decoding. Each term is a run of weights.
#[derive(Hash)]
struct ByRuns(Projection);

impl Fold for ByRuns {
    const NAME: &str = "qmatvec";

    fn operator(&self) -> (Binary, DType) {
        (Binary::Add, DType::F32)
    }

    fn terms(&self, output: Value) -> Line<'_> {
        let (row, column) = output.div_rem(self.0.columns);
        let x = self.0.left(0.into(), row);
        Box::new(move |run| {
            let first = run * RUN;
            let products = self.0.blocks.weights(column, first, RUN).into_iter().zip(0u32..);
            products.fold(Type::F32.zero(), |sum, (weight, next)| weight.mul_add(x(first + next), sum))
        })
    }

    fn finish(&self, output: Value, total: Value) {
        self.0.sink.store(output, total);
    }
}

impl Gpu {
    /// All of `x`'s rows as one matrix whose rows have no gaps, which takes a copy if the layout isn't so.
    fn as_matrix(&'static self, x: &Array) -> Result<Array> {
        match as_one_matrix(x) {
            Some(matrix) if matrix.strides[1] == 1 => Ok(matrix),
            _ => Ok(as_one_matrix(&self.copy(x)?).expect("a copy is row-major")),
        }
    }

    /// The `F32` values that rows of `U8` blocks encode.
    pub fn dequantize(&'static self, kind: QType, blocks: &Array) -> Result<Array> {
        let (mut launch, width) =
            (Launch::new(self), blocks.axis_from_end(0).0 / kind.block_bytes() * kind.block_len());
        let source = Blocks::new(&mut launch, kind, blocks)?;
        let result = self.array(DType::F32, &[&blocks.outer(1).shape[..], &[width]].concat())?;
        let arguments = (source, launch.size(width), launch.output(&result));
        launch.run_each("dequantize", result.count(), arguments, |&(blocks, width, out), position| {
            let (row, column) = position.div_rem(width);
            out.store(position, blocks.weights(row, column, 1)[0]);
        })?;
        Ok(result)
    }

    /// `F32` rows times the transpose of the matrix that `blocks` encode, or if `is_backward` times that matrix.
    pub fn project(
        &'static self,
        kind: QType,
        [x, blocks]: [&Array; 2],
        is_backward: bool,
        stages: &[Stage],
    ) -> Result<Array> {
        let (mut launch, width) =
            (Launch::new(self), blocks.shape[1] / kind.block_bytes() * kind.block_len());
        let (terms, columns) = if is_backward { (blocks.shape[0], width) } else { (width, blocks.shape[0]) };
        let blocks = Blocks::new(&mut launch, kind, blocks)?;
        let result = self.array(DType::F32, &[&x.outer(1).shape[..], &[columns]].concat())?;
        let (rows, x) = (x.outer(1).count(), Lines::new(&mut launch, &self.as_matrix(x)?));
        let sink = Sink::new(&mut launch, &result, stages);
        let projection = Projection { x, blocks, is_backward, columns: launch.size(columns), sink };
        if rows <= THIN && !is_backward {
            ByRuns(projection).run(launch, result.count(), terms / RUN as usize, Neighbours::Members)?;
        } else {
            projection.run(
                launch,
                Sizes { batch: 1, rows, columns, terms, runs_along_terms: [true, !is_backward] },
            )?;
        }
        Ok(result)
    }
}
