//! Elementwise functions, on the calling thread.
//!
//! An element's result depends on its value alone, never on its position or on the slice's length.

use crate::math;
use crate::simd::{Pair, Simd, Vector, dispatch, enter, inlined};

/// Where an operand's elements come from.
#[derive(Clone, Copy, Debug)]
pub enum Source<'a> {
    /// A slice as long as the output.
    Slice(&'a [f32]),
    /// One value for every element.
    Splat(f32),
    /// What the output holds before the call.
    Output,
}

/// A function of one operand. NaN, infinities, subnormals and overflow behave as in PyTorch.
///
/// Errors are against the exact result, on every instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unary {
    /// -x.
    Neg,
    /// |x|.
    Abs,
    /// √x, correctly rounded.
    Sqrt,
    /// eˣ, within 1.5 ULP.
    Exp,
    /// The natural logarithm, within 1.5 ULP.
    Log,
    /// The hyperbolic tangent, within 3 ULP.
    Tanh,
    /// The error function, within 2 ULP.
    Erf,
    /// 1 / (1 + e⁻ˣ), within 3 ULP until e⁻ˣ overflows at x = -88.7, and then 0.
    Sigmoid,
    /// max(x, 0), keeping NaN.
    Relu,
    /// x Φ(x), within 2e-7 |x|.
    Gelu,
    /// The tanh approximation of GELU, within 2e-7 |x| of its formula.
    GeluTanh,
    /// x / (1 + e⁻ˣ), within 4 ULP until e⁻ˣ overflows at x = -88.7, and then 0.
    Silu,
}

/// A function of two operands, correctly rounded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    /// a + b.
    Add,
    /// a - b.
    Sub,
    /// a × b.
    Mul,
    /// a / b.
    Div,
    /// The greater one, or NaN if either is.
    Max,
    /// The lesser one, or NaN if either is.
    Min,
}

/// Sets `out[i] = op(x[i])`.
pub fn unary(op: Unary, x: Source, out: &mut [f32]) {
    dispatch!(V => unary_with::<V>(op, x, out))
}

/// Sets `out[i] = op(a[i], b[i])`.
pub fn binary(op: Binary, a: Source, b: Source, out: &mut [f32]) {
    dispatch!(V => enter!(V, binary_with::<Pair<V>>(op, [a, b], out)))
}

pub(crate) fn unary_with<V: Simd>(op: Unary, x: Source, out: &mut [f32]) {
    // Each function is compiled on its own, so that a cheap one does not pay for another's stack frame.
    macro_rules! apply {
        ($function:expr) => {
            enter!(V, transform([x], out, inlined!(|[x]: [Pair<Pair<V>>; 1]| $function(x))))
        };
    }
    match op {
        Unary::Neg => apply!(Vector::negated),
        Unary::Abs => apply!(Vector::abs),
        Unary::Sqrt => apply!(Vector::sqrt),
        Unary::Exp => apply!(math::exp),
        Unary::Log => apply!(math::log),
        Unary::Tanh => apply!(math::tanh),
        Unary::Erf => apply!(math::erf),
        Unary::Sigmoid => apply!(math::sigmoid),
        Unary::Relu => apply!(math::relu),
        Unary::Gelu => enter!(V, gelu::<Pair<V>>(x, out)),
        Unary::GeluTanh => apply!(math::gelu_tanh),
        Unary::Silu => apply!(math::silu),
    }
}

/// Takes each piece through two loops: as one, the chain of dependent steps is too long for the
/// processor to overlap iterations.
#[inline(always)]
fn gelu<V: Vector>(x: Source, out: &mut [f32]) {
    const PIECE: usize = 128;
    if let Source::Slice(x) = x {
        assert!(x.len() == out.len(), "an operand and the output differ in length");
    }
    let mut tails = [0.0; PIECE];
    for (index, out) in out.chunks_mut(PIECE).enumerate() {
        let tails = &mut tails[..out.len()];
        let x = if let Source::Slice(x) = x { Source::Slice(&x[index * PIECE..][..out.len()]) } else { x };
        let input = if let Source::Output = x { Source::Slice(out) } else { x };
        transform([input], tails, inlined!(|[x]: [V; 1]| math::log_normal_tail(x)));
        transform([x, Source::Slice(tails)], out, inlined!(|[x, tail]: [V; 2]| math::gelu(x, tail)));
    }
}

#[inline(always)]
fn binary_with<V: Vector>(op: Binary, sources: [Source; 2], out: &mut [f32]) {
    match op {
        Binary::Add => transform(sources, out, inlined!(|[a, b]: [V; 2]| a + b)),
        Binary::Sub => transform(sources, out, inlined!(|[a, b]: [V; 2]| a - b)),
        Binary::Mul => transform(sources, out, inlined!(|[a, b]: [V; 2]| a * b)),
        Binary::Div => transform(sources, out, inlined!(|[a, b]: [V; 2]| a / b)),
        Binary::Max => transform(sources, out, inlined!(|[a, b]: [V; 2]| a.maximum(b))),
        Binary::Min => transform(sources, out, inlined!(|[a, b]: [V; 2]| a.minimum(b))),
    }
}

/// Fills `out` with `function` of the sources, a vector at a time.
#[inline(always)]
pub(crate) fn transform<V: Vector, const N: usize>(
    sources: [Source; N],
    out: &mut [f32],
    function: impl Fn([V; N]) -> V,
) {
    let (len, out) = (out.len(), out.as_mut_ptr());
    // One loop serves every kind of source: a splat is a vector in memory whose index is masked to 0.
    let mut splats = [V::zero(); N];
    let mut inputs = [(out.cast_const(), usize::MAX); N];
    for ((source, input), splat) in sources.iter().zip(&mut inputs).zip(&mut splats) {
        match *source {
            Source::Slice(slice) => {
                assert!(slice.len() == len, "an operand and the output differ in length");
                input.0 = slice.as_ptr();
            }
            Source::Splat(value) => {
                *splat = V::splat(value);
                *input = (std::ptr::from_ref(splat).cast(), 0);
            }
            Source::Output => {}
        }
    }
    let whole = len - len % V::LANES;
    let mut operands = [V::zero(); N];
    // SAFETY: `out` and each input hold `len` elements, except a splat, which holds a vector's worth.
    unsafe {
        for start in (0..whole).step_by(V::LANES) {
            for (operand, &(input, mask)) in operands.iter_mut().zip(&inputs) {
                *operand = V::load(input.add(start & mask));
            }
            function(operands).store(out.add(start));
        }
        if whole < len {
            for (operand, &(input, mask)) in operands.iter_mut().zip(&inputs) {
                *operand = V::load_partial(input.add(whole & mask), len - whole);
            }
            function(operands).store_partial(out.add(whole), len - whole);
        }
    }
}
