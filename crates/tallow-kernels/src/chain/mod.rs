//! A chain of elementwise functions in one pass over memory, on the calling thread.
//!
//! The chain is a program for a machine with one accumulator, which holds a tile of elements in registers.
//! Decoding an instruction is paid once a tile, and memory streams in behind the arithmetic, so a long
//! chain costs about what a compiled loop would. Results are those of [`map`](crate::map), bit for bit.

mod machine;

use crate::map::Unary;
use crate::pool::MAX_SLICES as MAX_OUTPUTS;
use crate::simd::{dispatch, enter};

/// The most operands that a program can have: its inputs, and then its temporaries.
pub const MAX_OPERANDS: usize = 64;

/// Where an input's elements come from.
#[derive(Clone, Copy, Debug)]
pub enum Input<'a> {
    /// A slice as long as the outputs.
    Slice(&'a [f32]),
    /// One value for every element.
    Splat(f32),
    /// What this output holds, until the program stores to it.
    Output(usize),
}

/// One step of a program. Its numbers are operands, except in `Store`.
///
/// A function of two takes the accumulator first, and a comparison gives 0 or 1. The list is flat so that
/// decoding an instruction takes one jump.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
#[repr(u8, align(4))]
pub enum Instruction {
    /// Sets the accumulator.
    Load(u8),
    /// Applies a function to the accumulator.
    Unary(Unary),
    Add(u8),
    Sub(u8),
    /// Subtracts the accumulator from the operand.
    SubFrom(u8),
    Mul(u8),
    Div(u8),
    /// Divides the operand by the accumulator.
    DivInto(u8),
    Max(u8),
    Min(u8),
    Equal(u8),
    NotEqual(u8),
    Less(u8),
    LessOrEqual(u8),
    /// Two instructions in one, each rounded. [`Program::new`] makes these of the pairs that are most common.
    LoadMul(u8, u8),
    MulMul(u8, u8),
    MulAdd(u8, u8),
    AddMul(u8, u8),
    /// Takes the first operand where the accumulator isn't zero, and the second elsewhere.
    Select(u8, u8),
    /// Copies the accumulator to a temporary.
    Keep(u8),
    /// Copies the accumulator to an output.
    Store(u8),
}

impl Instruction {
    /// A bit for each operand that it reads. Panics if one is past [`MAX_OPERANDS`].
    pub fn reads(self) -> u64 {
        use Instruction::*;
        match self {
            Load(a) | Add(a) | Sub(a) | SubFrom(a) | Mul(a) | Div(a) | DivInto(a) | Max(a) | Min(a) => bit(a),
            Equal(a) | NotEqual(a) | Less(a) | LessOrEqual(a) => bit(a),
            LoadMul(a, b) | MulMul(a, b) | MulAdd(a, b) | AddMul(a, b) | Select(a, b) => bit(a) | bit(b),
            Unary(_) | Keep(_) | Store(_) => 0,
        }
    }

    fn joined_with(self, next: Instruction) -> Option<Instruction> {
        use Instruction::*;
        Some(match (self, next) {
            (Load(a), Mul(b)) => LoadMul(a, b),
            (Mul(a), Mul(b)) => MulMul(a, b),
            (Mul(a), Add(b)) => MulAdd(a, b),
            (Add(a), Mul(b)) => AddMul(a, b),
            _ => return None,
        })
    }
}

fn bit(operand: u8) -> u64 {
    1u64.checked_shl(operand.into()).expect("an operand is below the limit")
}

/// Instructions that read no temporary before it is written.
#[derive(Clone, Debug)]
pub struct Program {
    instructions: Vec<Instruction>,
    inputs: usize,
    /// The inputs and the temporaries.
    operands: usize,
    /// For each output, a bit for each operand that is read after it is stored.
    read_after: Vec<u64>,
}

impl Program {
    /// Panics if an instruction names an operand or an output that isn't there, or if an output isn't stored.
    pub fn new(mut instructions: Vec<Instruction>, inputs: usize, outputs: usize) -> Program {
        assert!(inputs < MAX_OPERANDS && outputs <= MAX_OUTPUTS);
        let (mut set, mut read_after) = ((1u64 << inputs) - 1, vec![None; outputs]);
        for &instruction in &instructions {
            assert!(instruction.reads() & !set == 0, "{instruction:?} reads what isn't set");
            read_after.iter_mut().flatten().for_each(|read| *read |= instruction.reads());
            match instruction {
                Instruction::Keep(to) => {
                    assert!(set & bit(to) == 0, "{instruction:?} sets an operand again");
                    set |= bit(to);
                }
                Instruction::Store(to) => _ = read_after[usize::from(to)].get_or_insert(0),
                _ => {}
            }
        }
        instructions.dedup_by(|next, first| first.joined_with(*next).map(|both| *first = both).is_some());
        let read_after = read_after.into_iter().map(|read| read.expect("every output is stored")).collect();
        Program { instructions, inputs, operands: MAX_OPERANDS - set.leading_zeros() as usize, read_after }
    }

    /// Whether `input` is read for the last time before `output` is stored, so that they can share memory.
    #[inline]
    pub fn can_overwrite(&self, input: usize, output: usize) -> bool {
        self.read_after[output] >> input & 1 == 0
    }

    /// Runs the program for each element of `outputs`, which have one length.
    pub fn run(&self, inputs: &[Input], outputs: &mut [&mut [f32]]) {
        assert!(inputs.len() == self.inputs && outputs.len() == self.read_after.len());
        dispatch!(V => enter!(V, machine::run::<V>(self, inputs, outputs)))
    }
}
