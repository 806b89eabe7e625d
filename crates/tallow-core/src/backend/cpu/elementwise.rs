//! Elementwise primitives.

use smallvec::SmallVec;
use tallow_kernels::map::{self, Source};

use super::lanes::{BLOCK, Lane, Reader, store, with_lane};
use super::split;
use crate::array::{Array, Layout};
use crate::backend::Inputs;
use crate::per_axis::PerAxis;
use crate::primitive::{Binary, Unary};
use crate::{DType, Result};

pub(super) fn vector_unary(function: Unary) -> Option<map::Unary> {
    Some(match function {
        Unary::Neg => map::Unary::Neg,
        Unary::Abs => map::Unary::Abs,
        Unary::Sqrt => map::Unary::Sqrt,
        Unary::Exp => map::Unary::Exp,
        Unary::Log => map::Unary::Log,
        Unary::Tanh => map::Unary::Tanh,
        Unary::Erf => map::Unary::Erf,
        Unary::Sigmoid => map::Unary::Sigmoid,
        Unary::Relu => map::Unary::Relu,
        Unary::Gelu => map::Unary::Gelu,
        Unary::GeluTanh => map::Unary::GeluTanh,
        Unary::Silu => map::Unary::Silu,
        _ => return None,
    })
}

#[inline]
pub(crate) fn vector_binary(function: Binary) -> Option<map::Binary> {
    Some(match function {
        Binary::Add => map::Binary::Add,
        Binary::Sub => map::Binary::Sub,
        Binary::Mul => map::Binary::Mul,
        Binary::Div => map::Binary::Div,
        Binary::Max => map::Binary::Max,
        Binary::Min => map::Binary::Min,
        _ => return None,
    })
}

/// The elementwise functions on blocks of one lane type.
pub(super) trait Arithmetic: Lane {
    fn unary(function: Unary, x: &[Self], out: &mut [Self]);
    fn binary(function: Binary, a: &[Self], b: &[Self], out: &mut [Self]);
}

/// Gives the listed functions a loop each, in which `$function` is a constant that the compiler can vectorise.
macro_rules! specialise {
    ($function:ident: $($listed:ident)|+ => $body:expr) => {
        match $function {
            $(Binary::$listed => { let $function = Binary::$listed; $body })+
            _ => $body,
        }
    };
}

#[inline(always)]
fn zip<L: Copy>(a: &[L], b: &[L], out: &mut [L], function: impl Fn(L, L) -> L) {
    out.iter_mut().zip(a.iter().zip(b)).for_each(|(out, (&a, &b))| *out = function(a, b));
}

impl Arithmetic for f32 {
    fn unary(function: Unary, x: &[f32], out: &mut [f32]) {
        match vector_unary(function) {
            Some(function) => map::unary(function, Source::Slice(x), out),
            None => out.iter_mut().zip(x).for_each(|(out, &x)| *out = function.on_float(x.into()) as f32),
        }
    }

    fn binary(function: Binary, a: &[f32], b: &[f32], out: &mut [f32]) {
        if let Some(function) = vector_binary(function) {
            return map::binary(function, Source::Slice(a), Source::Slice(b), out);
        }
        specialise!(function: Eq | Ne | Lt | Le => zip(a, b, out, |a, b| function.on_floats(a.into(), b.into()) as f32));
    }
}

impl Arithmetic for f64 {
    fn unary(function: Unary, x: &[f64], out: &mut [f64]) {
        out.iter_mut().zip(x).for_each(|(out, &x)| *out = function.on_float(x));
    }

    fn binary(function: Binary, a: &[f64], b: &[f64], out: &mut [f64]) {
        specialise!(function: Add | Sub | Mul | Div | Max | Min | Eq | Ne | Lt | Le => {
            zip(a, b, out, |a, b| function.on_floats(a, b));
        });
    }
}

impl Arithmetic for i64 {
    fn unary(function: Unary, x: &[i64], out: &mut [i64]) {
        out.iter_mut().zip(x).for_each(|(out, &x)| *out = function.on_int(x.into()) as i64);
    }

    fn binary(function: Binary, a: &[i64], b: &[i64], out: &mut [i64]) {
        specialise!(function: Add | Sub | Mul | Max | Min | Eq | Ne | Lt | Le | And | Or | Xor => {
            zip(a, b, out, |a, b| function.on_ints(a.into(), b.into()) as i64);
        });
    }
}

pub(super) fn unary(function: Unary, inputs: &mut Inputs) -> Result<Array> {
    let dtype = inputs[0].dtype;
    if let Some(function) = vector_unary(function)
        && is_plain_f32(inputs)
    {
        return map_plain(inputs, |[x], out| map::unary(function, x, out));
    }
    with_lane!(dtype, L => map_blocks(inputs, dtype, &|[x], out| L::unary(function, x, out)))
}

#[inline]
pub(super) fn binary(function: Binary, inputs: &mut Inputs, dtype: DType) -> Result<Array> {
    if let Some(function) = vector_binary(function)
        && is_plain_f32(inputs)
    {
        return map_plain(inputs, |[a, b], out| map::binary(function, a, b, out));
    }
    with_lane!(inputs[0].dtype, L => map_blocks(inputs, dtype, &|[a, b], out| L::binary(function, a, b, out)))
}

pub(super) fn select(inputs: &[Array]) -> Result<Array> {
    with_lane!(inputs[1].dtype, L => map_blocks(inputs, inputs[1].dtype, &|[condition, a, b], out: &mut [L]| {
        for (out, (&condition, (&a, &b))) in out.iter_mut().zip(condition.iter().zip(a.iter().zip(b))) {
            *out = if condition != L::default() { a } else { b };
        }
    }))
}

pub(super) fn cast(x: Array, dtype: DType) -> Result<Array> {
    if x.dtype == dtype {
        return Ok(x);
    }
    let shape = PerAxis::from_slice(x.shape());
    let distinct = [x.viewed(Layout::unbroadcast)];
    let converted = with_lane!(distinct[0].dtype, L => {
        map_blocks(&distinct, dtype, &|[x], out: &mut [L]| out.copy_from_slice(x))?
    });
    Ok(converted.viewed(|layout| layout.broadcast(&shape)))
}

/// Whether the vector kernels can read every input where it lies.
#[inline]
fn is_plain_f32(inputs: &[Array]) -> bool {
    inputs
        .iter()
        .all(|x| x.dtype == DType::F32 && (x.layout.dense_range().is_some() || x.layout.is_uniform()))
}

/// Runs a vector kernel on whole inputs, writing over one of them if it has no other owner.
#[inline]
fn map_plain<const N: usize>(
    inputs: &mut Inputs,
    kernel: impl Fn([Source; N], &mut [f32]) + Sync,
) -> Result<Array> {
    let fill = |others: &[Array], reused: Option<usize>, out: &mut [f32]| {
        let mut others = others.iter().filter_map(Array::as_source);
        let sources: [_; N] = std::array::from_fn(|input| {
            if reused == Some(input) { Source::Output } else { others.next().unwrap_or(Source::Output) }
        });
        split(out, 1, 1, |start, out| {
            let piece = |source| match source {
                Source::Slice(elements) => Source::Slice(&elements[start..][..out.len()]),
                other => other,
            };
            kernel(sources.map(piece), out);
        });
    };
    let Some(reused) = inputs.iter().position(Array::is_writable) else {
        return Array::build(DType::F32, inputs[0].shape(), |out| fill(inputs, None, out));
    };
    let mut result = inputs.remove(reused);
    fill(inputs, Some(reused), result.elements_mut());
    Ok(result)
}

type BlockFunction<'a, L, const N: usize> = dyn Fn([&[L]; N], &mut [L]) + Sync + 'a;

/// Runs `function` on blocks of inputs of any layout and dtype.
///
/// The result takes the memory order of the first input that has one, so transposed inputs are read in order.
fn map_blocks<L: Lane, const N: usize>(
    inputs: &[Array],
    dtype: DType,
    function: &BlockFunction<L, N>,
) -> Result<Array> {
    let leader = inputs.iter().find(|x| !x.layout.is_broadcast());
    let order = leader.filter(|x| x.layout.dense_range().is_none()).map(|x| x.layout.memory_order());
    let Some(order) = order else {
        let readers = std::array::from_fn(|input| Reader::new(&inputs[input], &inputs[input].layout));
        return map_readers(&readers, inputs[0].shape(), dtype, function);
    };
    let ordered = |x: &Array| x.layout.select(order.iter().copied());
    let readers = std::array::from_fn(|input| Reader::new(&inputs[input], &ordered(&inputs[input])));
    let result = map_readers(&readers, &ordered(&inputs[0]).shape, dtype, function)?;
    Ok(result.viewed(|layout| layout.unselect(&order)))
}

fn map_readers<L: Lane, const N: usize>(
    readers: &[Reader; N],
    shape: &[usize],
    dtype: DType,
    function: &BlockFunction<L, N>,
) -> Result<Array> {
    Array::build(dtype, shape, |out: &mut [u8]| {
        split(out, dtype.size(), 1, |start, out| {
            // Only as much as is needed is cleared, since that would take longer than a small op does.
            let (mut space, block) = (SmallVec::<[L; 4 * BLOCK]>::new(), BLOCK.min(out.len() / dtype.size()));
            space.resize((N + 1) * block, L::default());
            let (results, scratch) = space.split_at_mut(block);
            for (index, out) in out.chunks_mut(BLOCK * dtype.size()).enumerate() {
                let (length, mut scratch) = (out.len() / dtype.size(), scratch.chunks_mut(block));
                let blocks = readers.each_ref().map(|reader| {
                    (scratch.next())
                        .map_or(&[][..], |scratch| reader.view(start + index * BLOCK, &mut scratch[..length]))
                });
                if dtype == L::DTYPE {
                    function(blocks, bytemuck::cast_slice_mut(out));
                } else {
                    function(blocks, &mut results[..length]);
                    store(&results[..length], dtype, out);
                }
            }
        });
    })
}
