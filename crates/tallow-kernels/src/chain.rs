//! A chain of elementwise functions in one pass over memory, on the calling thread.
//!
//! The chain is a program for a machine with one accumulator, which holds a tile of elements in registers.
//! Decoding an instruction is paid once a tile, and memory streams in behind the arithmetic, so a long
//! chain costs about what a compiled loop would. Results are those of [`map`](crate::map), bit for bit.

use std::mem::MaybeUninit;

use crate::map::Unary;
use crate::math;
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

/// A function of two operands. A comparison gives 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Function {
    Add,
    Sub,
    Mul,
    Div,
    Max,
    Min,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
}

/// One step of a program. Its numbers are operands, except in `Store`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Instruction {
    /// Sets the accumulator.
    Load(u8),
    /// Applies a function to the accumulator.
    Unary(Unary),
    /// Applies a function to the accumulator and an operand.
    Binary(Function, u8),
    /// Applies a function to an operand and the accumulator.
    Reversed(Function, u8),
    /// Takes the first operand where the accumulator isn't zero, and the second elsewhere.
    Select(u8, u8),
    /// Copies the accumulator to a temporary.
    Keep(u8),
    /// Copies the accumulator to an output.
    Store(u8),
}

/// Instructions that read no temporary before it is written.
#[derive(Clone, Debug)]
pub struct Program {
    instructions: Vec<Instruction>,
    inputs: usize,
    outputs: usize,
}

impl Program {
    /// Panics if an instruction names an operand or an output that isn't there.
    pub fn new(instructions: Vec<Instruction>, inputs: usize, outputs: usize) -> Program {
        let mut is_set = [false; MAX_OPERANDS];
        is_set[..inputs].fill(true);
        for &instruction in &instructions {
            let is_sound = match instruction {
                Instruction::Unary(_) => true,
                Instruction::Load(a) | Instruction::Binary(_, a) | Instruction::Reversed(_, a) => {
                    is_set[a as usize]
                }
                Instruction::Select(a, b) => is_set[a as usize] && is_set[b as usize],
                Instruction::Keep(to) => !std::mem::replace(&mut is_set[to as usize], true),
                Instruction::Store(to) => (to as usize) < outputs,
            };
            assert!(is_sound, "{instruction:?} is out of place");
        }
        Program { instructions, inputs, outputs }
    }

    /// Whether `input` is read for the last time before `output` is stored, so that they can share memory.
    pub fn can_overwrite(&self, input: usize, output: usize) -> bool {
        let later = self.instructions.iter().skip_while(|&&step| step != Instruction::Store(output as u8));
        !later.into_iter().any(|step| match *step {
            Instruction::Load(a) | Instruction::Binary(_, a) | Instruction::Reversed(_, a) => {
                a as usize == input
            }
            Instruction::Select(a, b) => a as usize == input || b as usize == input,
            _ => false,
        })
    }

    /// Runs the program for each element of `outputs`, which have one length.
    pub fn run(&self, inputs: &[Input], outputs: &mut [&mut [f32]]) {
        assert!(
            inputs.len() == self.inputs && outputs.len() == self.outputs && outputs.len() <= MAX_OPERANDS
        );
        dispatch!(V => enter!(V, self.run_with::<V>(inputs, outputs)))
    }

    #[inline(always)]
    fn run_with<V: Simd>(&self, inputs: &[Input], outputs: &mut [&mut [f32]]) {
        let (length, width) = (outputs.first().map_or(0, |output| output.len()), REGISTERS * V::LANES);
        let mut targets = [std::ptr::null_mut(); MAX_OPERANDS];
        for (target, output) in targets.iter_mut().zip(outputs.iter_mut()) {
            assert!(output.len() == length, "the outputs differ in length");
            *target = output.as_mut_ptr();
        }
        let mut scratch = MaybeUninit::<[Tile<V>; MAX_OPERANDS]>::uninit();
        let mut machine = Machine::<V> {
            scratch: scratch.as_mut_ptr().cast(),
            streams: [std::ptr::null(); MAX_OPERANDS],
            targets,
        };
        for (operand, input) in inputs.iter().enumerate() {
            match *input {
                Input::Slice(slice) => {
                    assert!(slice.len() == length, "an input and the outputs differ in length");
                    machine.streams[operand] = slice.as_ptr();
                }
                Input::Output(output) => machine.streams[operand] = targets[..outputs.len()][output],
                // SAFETY: the scratch space has a tile for each operand.
                Input::Splat(value) => unsafe {
                    machine.scratch.add(operand).write([V::splat(value); REGISTERS])
                },
            }
        }
        for start in (0..length).step_by(width) {
            let count = width.min(length - start);
            // SAFETY: the streams and targets hold `length` elements, and `new` checked the instructions.
            unsafe {
                if count < width {
                    machine.pad_streams(inputs.len(), start, count);
                }
                if length > PREFETCH_FROM {
                    machine.prefetch(inputs.len(), start);
                }
                machine.run_tile(&self.instructions, start, count);
            }
        }
    }
}

/// Shorter runs are blocks that were just gathered, or small tensors, and so in cache already.
const PREFETCH_FROM: usize = 2048;

/// Half of AVX2's registers, which leaves the rest to the functions.
const REGISTERS: usize = 8;

type Tile<V> = [V; REGISTERS];

struct Machine<V> {
    /// A tile for each operand that isn't a stream.
    scratch: *mut Tile<V>,
    /// Where each operand's elements start, or null if it is in the scratch space.
    streams: [*const f32; MAX_OPERANDS],
    targets: [*mut f32; MAX_OPERANDS],
}

impl<V: Simd> Machine<V> {
    /// Asks for a later tile of each stream. An input that is read late in the program would otherwise stall it.
    #[inline(always)]
    fn prefetch(&self, inputs: usize, start: usize) {
        const AHEAD: usize = 512;
        for stream in self.streams[..inputs].iter().filter(|stream| !stream.is_null()) {
            (0..REGISTERS * V::LANES)
                .step_by(16)
                .for_each(|line| prefetch(stream.wrapping_add(start + AHEAD + line)));
        }
    }

    /// Moves the last `count` elements of each stream into the scratch space, so that whole tiles can be read.
    #[inline(always)]
    unsafe fn pad_streams(&mut self, inputs: usize, start: usize, count: usize) {
        for (operand, stream) in
            self.streams[..inputs].iter_mut().enumerate().filter(|(_, stream)| !stream.is_null())
        {
            // SAFETY: the caller says that `count` elements are left, and they are fewer than a tile holds.
            unsafe {
                self.scratch.add(operand).write([V::splat(1.0); REGISTERS]);
                stream.add(start).copy_to_nonoverlapping(self.scratch.add(operand).cast(), count);
            }
            *stream = std::ptr::null();
        }
    }

    /// The streams must hold a whole tile from `start`, and the targets `count` elements.
    #[inline(always)]
    unsafe fn run_tile(&self, instructions: &[Instruction], start: usize, count: usize) {
        let address = inlined!(|operand: u8| match self.streams[operand as usize % MAX_OPERANDS] {
            stream if stream.is_null() => self.scratch.wrapping_add(operand.into()).cast_const().cast(),
            stream => stream.wrapping_add(start),
        });
        // SAFETY: an operand is a stream, or a tile that has been written.
        let load =
            inlined!(|from: *const f32, register: usize| unsafe { V::load(from.add(register * V::LANES)) });
        let mut tile = [V::zero(); REGISTERS];
        macro_rules! each {
            (|$x:pat_param, $register:pat_param| $value:expr) => {
                for (register, x) in tile.iter_mut().enumerate() {
                    let ($x, $register) = (*x, register);
                    *x = $value;
                }
            };
        }
        macro_rules! binary {
            ($function:ident, $operand:ident, $is_reversed:literal) => {{
                let (from, one, zero) = (address($operand), V::splat(1.0), V::zero());
                match $function {
                    Function::Add => binary!(from, $is_reversed, |a, b| a + b),
                    Function::Sub => binary!(from, $is_reversed, |a, b| a - b),
                    Function::Mul => binary!(from, $is_reversed, |a, b| a * b),
                    Function::Div => binary!(from, $is_reversed, |a, b| a / b),
                    Function::Max => binary!(from, $is_reversed, |a, b| a.maximum(b)),
                    Function::Min => binary!(from, $is_reversed, |a, b| a.minimum(b)),
                    Function::Equal => binary!(from, $is_reversed, |a, b| a.if_equal(b, one, zero)),
                    Function::NotEqual => binary!(from, $is_reversed, |a, b| a.if_equal(b, zero, one)),
                    Function::Less => binary!(from, $is_reversed, |a, b| a.if_less(b, one, zero)),
                    Function::LessOrEqual => {
                        binary!(from, $is_reversed, |a, b| a.if_less(b, one, a.if_equal(b, one, zero)))
                    }
                }
            }};
            ($from:ident, $is_reversed:literal, |$a:ident, $b:ident| $value:expr) => {
                each!(|x, register| {
                    let other = load($from, register);
                    let ($a, $b) = if $is_reversed { (other, x) } else { (x, other) };
                    $value
                })
            };
        }
        for &instruction in instructions {
            match instruction {
                Instruction::Load(operand) => {
                    let from = address(operand);
                    each!(|_, register| load(from, register));
                }
                Instruction::Unary(Unary::Neg) => each!(|x, _| x.negated()),
                Instruction::Unary(Unary::Abs) => each!(|x, _| x.abs()),
                Instruction::Unary(Unary::Sqrt) => each!(|x, _| x.sqrt()),
                Instruction::Unary(Unary::Relu) => each!(|x, _| math::relu(x)),
                Instruction::Unary(function) => {
                    // A copy, so that the accumulator itself never needs an address.
                    let mut spilled = tile;
                    transcendental::<V>(function, &mut spilled);
                    tile = spilled;
                }
                Instruction::Binary(function, operand) => binary!(function, operand, false),
                Instruction::Reversed(function, operand) => binary!(function, operand, true),
                Instruction::Select(a, b) => {
                    let (a, b) = (address(a), address(b));
                    each!(|x, register| x.if_equal(V::zero(), load(b, register), load(a, register)));
                }
                // SAFETY: the scratch space has a tile for each operand.
                Instruction::Keep(operand) => unsafe { self.scratch.add(operand.into()).write(tile) },
                // SAFETY: the target holds `count` elements from `start`.
                Instruction::Store(output) => unsafe {
                    let to = self.targets[output as usize % MAX_OPERANDS].add(start);
                    if count == REGISTERS * V::LANES {
                        to.cast::<Tile<V>>().write_unaligned(tile);
                    } else {
                        let spilled = tile;
                        spilled.as_ptr().cast::<f32>().copy_to_nonoverlapping(to, count);
                    }
                },
            }
        }
    }
}

/// Applies a function with a long formula to half the tile at a time, which is what the registers hold.
#[inline(always)]
fn transcendental<V: Simd>(function: Unary, tile: &mut Tile<V>) {
    macro_rules! apply {
        ($function:expr) => {
            for half in V::as_floats(tile).chunks_exact_mut(4 * V::LANES) {
                $function(Pair::<Pair<V>>::read(half)).write(half);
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
