//! The interpreter that runs a [`Program`], a tile at a time.

use std::mem::MaybeUninit;
use std::num::NonZero;
use std::ops::Range;

use super::{Input, Instruction, MAX_OPERANDS, MAX_OUTPUTS, Program};
use crate::block::steps;
use crate::map::Unary;
use crate::math;
use crate::simd::{Pair, Simd, inlined, prefetch};

/// Shorter runs are blocks that were just gathered, or small tensors, and so in cache already.
const PREFETCH_FROM: usize = 4096;

/// Half of AVX2's registers, which leaves the rest to the functions. Twice as many were no faster with AVX-512.
const REGISTERS: usize = 8;

type Tile<V> = [V; REGISTERS];

/// The tile that starts at an element lies that far from `first`, once the distance is masked.
#[derive(Clone, Copy)]
struct Operand {
    first: *const f32,
    mask: usize,
}

const STREAM: usize = usize::MAX;
const TEMPORARY: usize = 0;
/// Marks a single element, which is loaded once for all the registers.
const SPLAT: usize = 1;

struct Machine<V> {
    /// A tile for each operand, and then one for each output.
    scratch: *mut Tile<V>,
    /// Set for all that the program has.
    operands: [MaybeUninit<Operand>; MAX_OPERANDS],
    /// A bit for each operand that moves through memory.
    streams: u64,
    targets: [*mut f32; MAX_OUTPUTS],
}

/// The program must have these inputs and outputs.
#[inline(always)]
pub(super) fn run<V: Simd>(program: &Program, inputs: &[Input], outputs: &mut [&mut [f32]]) {
    let (length, width) = (outputs.first().map_or(0, |output| output.len()), REGISTERS * V::LANES);
    let mut scratch = MaybeUninit::<[Tile<V>; MAX_OPERANDS + MAX_OUTPUTS]>::uninit();
    let mut machine = Machine::<V> {
        scratch: scratch.as_mut_ptr().cast(),
        operands: [MaybeUninit::uninit(); MAX_OPERANDS],
        streams: 0,
        targets: [std::ptr::null_mut(); MAX_OUTPUTS],
    };
    for (target, output) in machine.targets.iter_mut().zip(outputs.iter_mut()) {
        assert!(output.len() == length, "the outputs differ in length");
        *target = output.as_mut_ptr();
    }
    for operand in 0..program.operands {
        let (first, mask) = match inputs.get(operand) {
            Some(Input::Slice(slice)) => {
                assert!(slice.len() == length, "an input and the outputs differ in length");
                (slice.as_ptr(), STREAM)
            }
            Some(&Input::Output(output)) => (machine.targets[..outputs.len()][output].cast_const(), STREAM),
            Some(Input::Splat(value)) => (std::ptr::from_ref(value), SPLAT),
            None => (machine.scratch.wrapping_add(operand).cast_const().cast(), TEMPORARY),
        };
        machine.operands[operand].write(Operand { first, mask });
        machine.streams |= u64::from(mask == STREAM) << operand;
    }
    let whole = length - length % width;
    for start in (0..length).step_by(width) {
        // SAFETY: the streams and the targets hold `length` elements, or are tiles of the scratch space from
        // `whole` on. `Program::new` checked the instructions.
        unsafe {
            if start == whole {
                machine.move_to_scratch(whole..length, outputs.len());
            }
            machine.run_tile(&program.instructions, start);
        }
        if length > PREFETCH_FROM {
            machine.ask_ahead(outputs.len(), start);
        }
    }
    if whole < length {
        for (output, target) in outputs.iter_mut().zip(machine.targets) {
            // SAFETY: the target is a tile of the scratch space, and `Program::new` checked that it is stored to.
            let last = unsafe { std::slice::from_raw_parts(target.wrapping_add(whole), length - whole) };
            output[whole..].copy_from_slice(last);
        }
    }
}

#[inline(always)]
fn set_bits(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = NonZero::new(bits)?.trailing_zeros() as usize;
        bits &= bits - 1;
        Some(lowest)
    })
}

impl<V: Simd> Machine<V> {
    #[inline(always)]
    fn first_of(&self, stream: usize) -> *const f32 {
        // SAFETY: only operands that are set have a bit in `streams`.
        unsafe { self.operands[stream].assume_init().first }
    }

    /// Asks for a later tile of all the memory. The program touches each in one burst, which would stall it.
    #[inline(always)]
    fn ask_ahead(&self, outputs: usize, start: usize) {
        const AHEAD: usize = 1024;
        let ask = inlined!(|all: *const f32| {
            let tile = all.wrapping_add(start + AHEAD);
            (0..REGISTERS * V::LANES / 16).for_each(|line| prefetch(tile.wrapping_add(16 * line)));
        });
        set_bits(self.streams).for_each(|stream| ask(self.first_of(stream)));
        self.targets[..outputs].iter().for_each(|&target| ask(target));
    }

    /// Lets the scratch space stand in for the `last` elements of the streams and the targets, so that whole tiles
    /// can be read and written. The streams must hold them, and they must be fewer than a tile.
    #[inline(always)]
    unsafe fn move_to_scratch(&mut self, last: Range<usize>, outputs: usize) {
        let tile_at = |index: usize| self.scratch.wrapping_add(index).cast::<f32>();
        for stream in set_bits(self.streams) {
            let (from, tile) = (self.first_of(stream).wrapping_add(last.start), tile_at(stream));
            // SAFETY: the scratch space has a tile for each operand.
            unsafe { tile.cast::<Tile<V>>().write([V::zero(); REGISTERS]) };
            for lanes in steps(0..last.len(), V::LANES) {
                // SAFETY: the caller vouches for these elements.
                unsafe { V::load_partial(from.add(lanes.start), lanes.len()).store(tile.add(lanes.start)) };
            }
            self.operands[stream].write(Operand { first: tile, mask: TEMPORARY });
        }
        for output in 0..outputs {
            self.targets[output] = tile_at(MAX_OPERANDS + output).wrapping_sub(last.start);
        }
    }

    /// Combines `tile` with the operand's tile at `start`, which a stream must hold. A temporary must have been kept.
    #[inline(always)]
    unsafe fn combine(&self, tile: &mut Tile<V>, operand: u8, start: usize, function: impl Fn(V, V) -> V) {
        // SAFETY: a splat is one element, and the caller vouches for the others.
        unsafe {
            let Operand { first, mask } = self.operands[usize::from(operand) % MAX_OPERANDS].assume_init();
            if mask == SPLAT {
                let value = V::splat(*first);
                tile.iter_mut().for_each(inlined!(|x: &mut V| *x = function(*x, value)));
            } else {
                let from = first.wrapping_add(start & mask);
                for (register, x) in tile.iter_mut().enumerate() {
                    *x = function(*x, V::load(from.add(register * V::LANES)));
                }
            }
        }
    }

    /// Each stream and each target must hold a whole tile from `start`.
    #[inline(always)]
    unsafe fn run_tile(&self, instructions: &[Instruction], start: usize) {
        let mut tile = [V::zero(); REGISTERS];
        macro_rules! each {
            (|$x:ident| $value:expr) => {
                for x in &mut tile {
                    let $x = *x;
                    *x = $value;
                }
            };
            ($(|$x:pat_param, $operand:ident| $value:expr);+) => {{$(
                // SAFETY: the caller vouches for the streams, and `Program::new` for the temporaries.
                unsafe { self.combine(&mut tile, $operand, start, inlined!(|$x: V, $operand: V| $value)) };
            )+}};
        }
        let (zero, one) = (V::zero(), V::splat(1.0));
        for instruction in instructions {
            match *instruction {
                Instruction::Load(y) => each!(|_, y| y),
                Instruction::Unary(Unary::Neg) => each!(|x| x.negated()),
                Instruction::Unary(Unary::Abs) => each!(|x| x.abs()),
                Instruction::Unary(Unary::Sqrt) => each!(|x| x.sqrt()),
                Instruction::Unary(Unary::Relu) => each!(|x| math::relu(x)),
                Instruction::Unary(function) => tile = transcendental(function, tile),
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
                Instruction::LoadMul(y, z) => each!(|_, y| y; |x, z| x * z),
                Instruction::MulMul(y, z) => each!(|x, y| x * y; |x, z| x * z),
                Instruction::MulAdd(y, z) => each!(|x, y| x * y; |x, z| x + z),
                Instruction::AddMul(y, z) => each!(|x, y| x + y; |x, z| x * z),
                Instruction::Select(y, z) => {
                    let conditions = tile;
                    each!(|_, z| z);
                    let otherwise = tile;
                    each!(|_, y| y);
                    for ((x, condition), z) in tile.iter_mut().zip(conditions).zip(otherwise) {
                        *x = condition.if_equal(zero, z, *x);
                    }
                }
                // SAFETY: the scratch space has a tile for each operand.
                Instruction::Keep(operand) => unsafe { self.scratch.add(operand.into()).write(tile) },
                // SAFETY: the target holds a tile from `start`.
                Instruction::Store(output) => unsafe {
                    let to = self.targets[output as usize % MAX_OUTPUTS].wrapping_add(start);
                    to.cast::<Tile<V>>().write_unaligned(tile);
                },
            }
        }
    }
}

/// Applies a function with a long formula to four registers at a time, which leaves it enough others.
#[inline(always)]
fn transcendental<V: Simd>(function: Unary, [a, b, c, d, e, f, g, h]: Tile<V>) -> Tile<V> {
    macro_rules! apply {
        ($function:expr) => {{
            let Pair(Pair(a, b), Pair(c, d)) = $function(Pair(Pair(a, b), Pair(c, d)));
            let Pair(Pair(e, f), Pair(g, h)) = $function(Pair(Pair(e, f), Pair(g, h)));
            [a, b, c, d, e, f, g, h]
        }};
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
