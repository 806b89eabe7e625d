//! A chain of elementwise functions in one pass over memory, on the calling thread.
//!
//! The chain is a program for a machine with one accumulator, which holds a tile of elements in registers.
//! Decoding an instruction is paid once a tile, and memory streams in behind the arithmetic, so a long
//! chain costs about what a compiled loop would. Results are those of [`map`](crate::map), bit for bit.

use std::mem::MaybeUninit;

use crate::block::steps;
use crate::map::Unary;
use crate::math;
use crate::pool::MAX_SLICES as MAX_OUTPUTS;
use crate::simd::{Pair, Simd, Vector, dispatch, enter, inlined, prefetch};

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
    /// Panics if an instruction names an operand or an output that isn't there.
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
        let read_after = read_after.into_iter().map(Option::unwrap_or_default).collect();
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
        dispatch!(V => enter!(V, self.run_with::<V>(inputs, outputs)))
    }

    #[inline(always)]
    fn run_with<V: Simd>(&self, inputs: &[Input], outputs: &mut [&mut [f32]]) {
        let (length, width) = (outputs.first().map_or(0, |output| output.len()), REGISTERS * V::LANES);
        let mut scratch = MaybeUninit::<[Tile<V>; MAX_OPERANDS]>::uninit();
        let mut machine = Machine::<V> {
            scratch: scratch.as_mut_ptr().cast(),
            operands: [std::ptr::null(); MAX_OPERANDS],
            streams: 0,
            targets: [std::ptr::null_mut(); MAX_OUTPUTS],
        };
        for (target, output) in machine.targets.iter_mut().zip(outputs.iter_mut()) {
            assert!(output.len() == length, "the outputs differ in length");
            *target = output.as_mut_ptr();
        }
        for operand in 0..self.operands {
            let tile = machine.scratch.wrapping_add(operand);
            machine.operands[operand] = match inputs.get(operand) {
                Some(Input::Slice(slice)) => {
                    assert!(slice.len() == length, "an input and the outputs differ in length");
                    slice.as_ptr()
                }
                Some(&Input::Output(output)) => machine.targets[..outputs.len()][output],
                Some(&Input::Splat(value)) => {
                    // SAFETY: the scratch space has a tile for each operand.
                    unsafe { tile.write([V::splat(value); REGISTERS]) };
                    tile.cast()
                }
                None => tile.cast(),
            };
            machine.streams |= u64::from(machine.operands[operand] != tile.cast()) << operand;
        }
        for start in (0..length).step_by(width) {
            let count = width.min(length - start);
            // SAFETY: the streams have `count` elements left, the targets hold `length`, and `new` checked
            // the instructions.
            unsafe {
                if count < width {
                    machine.pad_streams(count);
                }
                machine.run_tile(&self.instructions, start, count);
            }
            if length > PREFETCH_FROM {
                machine.ask_ahead(outputs.len(), start);
            }
            machine.for_each_stream(|stream, _| *stream = stream.wrapping_add(width));
        }
    }
}

/// Shorter runs are blocks that were just gathered, or small tensors, and so in cache already.
const PREFETCH_FROM: usize = 4096;

/// Half of AVX2's registers, which leaves the rest to the functions. Twice as many were no faster with AVX-512.
const REGISTERS: usize = 8;

type Tile<V> = [V; REGISTERS];

struct Machine<V> {
    /// A tile for each operand that isn't a stream.
    scratch: *mut Tile<V>,
    /// Where each operand's current tile is.
    operands: [*const f32; MAX_OPERANDS],
    /// A bit for each operand that moves through memory.
    streams: u64,
    targets: [*mut f32; MAX_OUTPUTS],
}

impl<V: Simd> Machine<V> {
    #[inline(always)]
    fn for_each_stream(&mut self, mut visit: impl FnMut(&mut *const f32, *mut Tile<V>)) {
        let mut left = self.streams;
        while left != 0 {
            let operand = left.trailing_zeros() as usize;
            visit(&mut self.operands[operand], self.scratch.wrapping_add(operand));
            left &= left - 1;
        }
    }

    /// Asks for a later tile of all the memory. The program touches each in one burst, which would stall it.
    #[inline(always)]
    fn ask_ahead(&mut self, outputs: usize, start: usize) {
        const AHEAD: usize = 1024;
        let ask = inlined!(|tile: *const f32| {
            (0..REGISTERS * V::LANES / 16).for_each(|line| prefetch(tile.wrapping_add(AHEAD + 16 * line)));
        });
        self.for_each_stream(inlined!(|stream: &mut *const f32, _| ask(*stream)));
        self.targets[..outputs].iter().for_each(|target| ask(target.wrapping_add(start)));
    }

    /// Moves the last `count` elements of each stream into the scratch space, so that whole tiles can be read.
    #[inline(always)]
    unsafe fn pad_streams(&mut self, count: usize) {
        self.for_each_stream(inlined!(|stream: &mut *const f32, tile: *mut Tile<V>| {
            // SAFETY: the caller says that `count` elements are left, and they are fewer than a tile holds.
            unsafe {
                tile.write([V::zero(); REGISTERS]);
                for lanes in steps(0..count, V::LANES) {
                    let vector = V::load_partial(stream.add(lanes.start), lanes.len());
                    vector.store(tile.cast::<f32>().add(lanes.start));
                }
            }
            *stream = tile.cast();
        }));
    }

    /// Each input must have a whole tile left, and the targets `count` elements from `start`.
    #[inline(always)]
    unsafe fn run_tile(&self, instructions: &[Instruction], start: usize, count: usize) {
        let address = inlined!(|operand: u8| self.operands[operand as usize % MAX_OPERANDS]);
        // SAFETY: an operand is a stream, or a tile that has been written.
        let load =
            inlined!(|from: *const f32, register: usize| unsafe { V::load(from.add(register * V::LANES)) });
        let mut tile = [V::zero(); REGISTERS];
        macro_rules! each {
            (|$x:pat_param $(, $operand:ident)*| $value:expr) => {{
                $(let $operand = address($operand);)*
                for (_register, x) in tile.iter_mut().enumerate() {
                    let $x = *x;
                    $(let $operand = load($operand, _register);)*
                    *x = $value;
                }
            }};
        }
        let (zero, one) = (V::zero(), V::splat(1.0));
        for instruction in instructions {
            match *instruction {
                Instruction::Load(y) => each!(|_, y| y),
                Instruction::Unary(Unary::Neg) => each!(|x| x.negated()),
                Instruction::Unary(Unary::Abs) => each!(|x| x.abs()),
                Instruction::Unary(Unary::Sqrt) => each!(|x| x.sqrt()),
                Instruction::Unary(Unary::Relu) => each!(|x| math::relu(x)),
                Instruction::Unary(function) => {
                    // A copy, so that the accumulator itself never needs an address.
                    let mut spilled = tile;
                    transcendental::<V>(function, &mut spilled);
                    tile = spilled;
                }
                Instruction::Add(y) => each!(|x, y| x + y),
                Instruction::Sub(y) => each!(|x, y| x - y),
                Instruction::SubFrom(y) => each!(|x, y| y - x),
                Instruction::Mul(y) => each!(|x, y| x * y),
                Instruction::Div(y) => each!(|x, y| x / y),
                Instruction::DivInto(y) => each!(|x, y| y / x),
                Instruction::Max(y) => each!(|x, y| x.maximum(y)),
                Instruction::Min(y) => each!(|x, y| x.minimum(y)),
                Instruction::Equal(y) => each!(|x, y| x.if_equal(y, one, zero)),
                Instruction::NotEqual(y) => each!(|x, y| x.if_equal(y, zero, one)),
                Instruction::Less(y) => each!(|x, y| x.if_less(y, one, zero)),
                Instruction::LessOrEqual(y) => each!(|x, y| x.if_less(y, one, x.if_equal(y, one, zero))),
                Instruction::LoadMul(y, z) => each!(|_, y, z| y * z),
                Instruction::MulMul(y, z) => each!(|x, y, z| x * y * z),
                Instruction::MulAdd(y, z) => each!(|x, y, z| x * y + z),
                Instruction::AddMul(y, z) => each!(|x, y, z| (x + y) * z),
                Instruction::Select(y, z) => each!(|x, y, z| x.if_equal(zero, z, y)),
                // SAFETY: the scratch space has a tile for each operand.
                Instruction::Keep(operand) => unsafe { self.scratch.add(operand.into()).write(tile) },
                // SAFETY: the target holds `count` elements from `start`.
                Instruction::Store(output) => unsafe {
                    let to = self.targets[output as usize % MAX_OUTPUTS].add(start);
                    if count == REGISTERS * V::LANES {
                        to.cast::<Tile<V>>().write_unaligned(tile);
                    } else {
                        let spilled = tile;
                        for (vector, lanes) in spilled.iter().zip(steps(0..count, V::LANES)) {
                            vector.store_partial(to.add(lanes.start), lanes.len());
                        }
                    }
                },
            }
        }
    }
}

/// Applies a function with a long formula to four registers at a time, which leaves it enough others.
#[inline(always)]
fn transcendental<V: Simd>(function: Unary, tile: &mut Tile<V>) {
    macro_rules! apply {
        ($function:expr) => {
            for part in V::as_floats(tile).chunks_exact_mut(4 * V::LANES) {
                $function(Pair::<Pair<V>>::read(part)).write(part);
            }
        };
    }
    match function {
        Unary::Exp => apply!(math::exp),
        Unary::Log => apply!(math::log),
        Unary::Tanh => apply!(math::tanh),
        Unary::Erf => apply!(math::erf),
        Unary::Sigmoid => apply!(math::sigmoid),
        Unary::Gelu => apply!(inlined!(|x| math::gelu(x, math::log_normal_tail(x)))),
        Unary::GeluTanh => apply!(math::gelu_tanh),
        Unary::Silu => apply!(math::silu),
        Unary::Neg | Unary::Abs | Unary::Sqrt | Unary::Relu => unreachable!("these stay in registers"),
    }
}
