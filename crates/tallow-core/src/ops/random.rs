//! Random numbers from explicit keys.

use std::f64::consts::{FRAC_1_SQRT_2, SQRT_2, TAU};

use super::operand::{Operand, Term};
use crate::error::ensure;
use crate::primitive::RandomBits;
use crate::scalar::Scalar;
use crate::sealed::Sealed;
use crate::shape::{Shape, same_sizes, shape_of};
use crate::tensor::op;
use crate::{Axis, DType, Dim, IntoShape, Result, Tensor, Tree};

/// The source of random numbers: the same key gives the same numbers, on every device and thread count.
///
/// A key has no state that advances. For new numbers, make new keys with [`split`](Key::split) or
/// [`fold_in`](Key::fold_in). It is a [`Tree`], so it can be saved, and mapped over with `vmap`. The generator
/// is Threefry-2x32, which isn't meant for secrets.
///
/// ```
/// # use tallow_core::*;
/// let [first, second] = Key::new(7).split();
/// let draw = |key: &Key| key.normal([3], DType::F32).to_vec::<f32>();
/// assert_eq!(draw(&first)?, draw(&first)?);
/// assert_ne!(draw(&first)?, draw(&second)?);
/// # Ok::<(), Error>(())
/// ```
#[derive(Tree, Clone, Debug)]
pub struct Key {
    state: Tensor,
}

// Each use of a key has counters of its own, so that its children are unrelated to each other and to its draws.
const DRAWS: i64 = 0;
const SPLITS: i64 = 1 << 62;
const FOLDS: i64 = -1;

/// The `f32` values that [`Key::uniform`] would give a longer tensor, from its element `skipped` on.
#[track_caller]
pub fn uniform_after(key: &Key, skipped: Dim, shape: &[Dim]) -> Tensor {
    op("uniform", || {
        // A counter stands for two words.
        let (shape, pairs) = (shape_of(shape)?, skipped / 2);
        let (first, odd) = (Tensor::full((), pairs + DRAWS, DType::I64), skipped - pairs * 2);
        let words = key.words(&first, &shape_of([shape.count() + odd])?, true)?;
        words.narrow(0, odd, shape.count()).reshaped(shape)
    })
}

impl Key {
    /// The key for a seed.
    pub fn new(seed: u64) -> Key {
        Key { state: Tensor::new([(seed >> 32) as u32, seed as u32]) }
    }

    fn words(&self, first: &Tensor, shape: &Shape, as_fractions: bool) -> Result<Tensor> {
        let state = self.state.spec()?;
        let is_one_key = state.dtype == DType::U32 && same_sizes(&state.shape, &[Dim::from(2)])?;
        ensure!(is_one_key, Shape, "a key is u32[2], not {state:?}: use vmap for stacked keys");
        shape.validate()?;
        let bits = RandomBits { count: shape.count(), as_fractions };
        Tensor::apply(bits, &[&self.state, first])?.reshaped(shape.clone())
    }

    fn children(&self, first: &Tensor, shape: impl IntoShape) -> Result<Tensor> {
        self.words(first, &shape_of(shape)?, false)
    }

    /// `N` new keys, unrelated to each other and to this one.
    #[track_caller]
    pub fn split<const N: usize>(&self) -> [Key; N] {
        let all = op("split", || Ok(self.split_stacked(N).state));
        std::array::from_fn(|index| Key { state: all.get(0, index) })
    }

    /// The keys of [`split`](Key::split) stacked along a first axis, for `vmap` to map over.
    ///
    /// ```
    /// # use tallow_core::*;
    /// let rows = vmap(|key| key.uniform([3], DType::F32), &Key::new(0).split_stacked(5), 0, 0);
    /// assert_eq!(rows.shape()?, [5, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    #[must_use]
    #[track_caller]
    pub fn split_stacked(&self, count: impl Into<Dim>) -> Key {
        Key { state: op("split_stacked", || self.children(&Tensor::new(SPLITS), (count, 2))) }
    }

    /// A new key for each integer, such as a step count. It may be a number or a tensor with one element.
    #[must_use]
    #[track_caller]
    pub fn fold_in(&self, data: impl Operand) -> Key {
        let state = op("fold_in", || {
            let data = data.term(Sealed);
            ensure!(data.dtype()?.is_integer(), DType, "the data must be an integer, not {}", data.dtype()?);
            let counter = match data {
                Term::Number(value, _) => Tensor::new(value.int() as i64),
                Term::Tensor(tensor) => tensor.reshape(()).cast(DType::I64),
                Term::Size(size) => Tensor::full((), size, DType::I64),
            };
            Key { state: self.children(&Tensor::new(FOLDS), [2])? }.children(&counter, [2])
        });
        Key { state }
    }

    /// Random `u32` words.
    #[track_caller]
    pub fn bits(&self, shape: impl IntoShape) -> Tensor {
        op("bits", || self.words(&Tensor::new(DRAWS), &shape_of(shape)?, false))
    }

    /// Random `i64` values of 63 bits.
    fn wide_bits(&self, shape: &Shape) -> Tensor {
        self.bits([&shape[..], &[2.into()]].concat()).view(DType::I64).squeeze(-1) & i64::MAX
    }

    /// Floats spread evenly over `[0, 1)`.
    #[track_caller]
    pub fn uniform(&self, shape: impl IntoShape, dtype: DType) -> Tensor {
        op("uniform", || {
            let (shape, steps) = (shape_of(shape)?, steps_of(dtype)?);
            if dtype == DType::F64 {
                return Ok((self.wide_bits(&shape) >> 10).cast(dtype) / steps);
            }
            let fractions = self.words(&Tensor::new(DRAWS), &shape, true)?;
            // Rounding to the nearest half would reach 1.
            Ok(if dtype.is_half() { ((fractions * steps).floor() / steps).cast(dtype) } else { fractions })
        })
    }

    /// Floats spread evenly over `(0, 1)` and around ½, in at least single precision.
    fn open_uniform(&self, shape: impl IntoShape, dtype: DType) -> Result<Tensor> {
        let (uniform, steps) = (self.uniform(shape, dtype.widened()), steps_of(dtype.widened())? / 2.0);
        Ok(((uniform * steps).floor() + 0.5) / steps)
    }

    /// Floats from the normal distribution with mean 0 and variance 1.
    #[track_caller]
    pub fn normal(&self, shape: impl IntoShape, dtype: DType) -> Tensor {
        op("normal", || {
            // The Box-Muller transform.
            let pairs = self.open_uniform([&[2.into()], &shape_of(shape)?[..]].concat(), dtype)?;
            Ok(((-2 * pairs.get(0, 0).log()).sqrt() * (pairs.get(0, 1) * TAU).cos()).cast(dtype))
        })
    }

    /// Like [`normal`](Key::normal), but only between two bounds, which broadcast to `shape`.
    #[track_caller]
    pub fn truncated_normal(
        &self,
        low: impl Operand,
        high: impl Operand,
        shape: impl IntoShape,
        dtype: DType,
    ) -> Tensor {
        op("truncated_normal", || {
            let (shape, low, high) = (shape_of(shape)?, low.term(Sealed), high.term(Sealed));
            steps_of(dtype)?;
            check_bounds(low, high)?;
            let (low, high) = (parameter(low, DType::F64, &shape)?, parameter(high, DType::F64, &shape)?);
            let [from, to] = [&low, &high].map(|bound| (bound * FRAC_1_SQRT_2).erf());
            let levels = &from + self.open_uniform(&shape, DType::F64)? * (to - &from);
            // Far out in a tail the levels round to ±1. The nearer bound is where the mass is.
            let values = levels.abs().lt(1).select(levels.erfinv() * SQRT_2, 0);
            Ok(values.clip(low, high).cast(dtype))
        })
    }

    /// Vectors from the normal distribution with a `mean` of `[.., n]` and a positive definite
    /// `covariance` of `[.., n, n]`, whose leading axes broadcast to `shape`. The result is `[shape.., n]`.
    #[track_caller]
    pub fn multivariate_normal(&self, mean: &Tensor, covariance: &Tensor, shape: impl IntoShape) -> Tensor {
        op("multivariate_normal", || {
            let shape = [&shape_of(shape)?[..], &[mean.dim(-1)]].concat();
            let noise = self.normal(&shape, mean.dtype().promote(covariance.dtype()).or_f32());
            let spread = noise.unsqueeze(-2).matmul(&covariance.cholesky().t()).squeeze(-2);
            Ok((mean + spread).broadcast_to(shape))
        })
    }

    /// Floats from the standard Gumbel distribution.
    #[track_caller]
    pub fn gumbel(&self, shape: impl IntoShape, dtype: DType) -> Tensor {
        op("gumbel", || Ok((-(-self.open_uniform(shape, dtype)?.log()).log()).cast(dtype)))
    }

    /// Floats from the Laplace distribution with mean 0 and scale 1.
    #[track_caller]
    pub fn laplace(&self, shape: impl IntoShape, dtype: DType) -> Tensor {
        op("laplace", || {
            let centred = self.open_uniform(shape, dtype)? * 2 - 1;
            Ok((-centred.sign() * (1 - centred.abs()).log()).cast(dtype))
        })
    }

    /// Booleans that are true with a probability, which broadcasts to `shape`.
    #[track_caller]
    pub fn bernoulli(&self, probability: impl Operand, shape: impl IntoShape) -> Tensor {
        op("bernoulli", || {
            let (shape, probability) = (shape_of(shape)?, probability.term(Sealed));
            if let Term::Number(value, _) = probability {
                ensure!((0.0..=1.0).contains(&value.float()), InvalidInput, "{value} isn't a probability");
            }
            Ok(self.uniform(&shape, DType::F32).lt(parameter(probability, DType::F32, &shape)?))
        })
    }

    /// `i64` values from `low` up to, but not including, `high`. The bounds broadcast to `shape`, and
    /// only plain numbers are checked to be in order.
    ///
    /// The values are 63 random bits modulo the range, so no value is favoured by more than `range / 2⁶³`.
    #[track_caller]
    pub fn randint(&self, low: impl Operand, high: impl Operand, shape: impl IntoShape) -> Tensor {
        op("randint", || {
            let (shape, low, high) = (shape_of(shape)?, low.term(Sealed), high.term(Sealed));
            let dtype = low.promote(high)?;
            ensure!(dtype.is_integer(), DType, "the bounds must be integers, not {dtype}");
            check_bounds(low, high)?;
            if let (Term::Number(low, _), Term::Number(high, _)) = (low, high) {
                let fits = high.int() - low.int() <= i64::MAX.into();
                ensure!(fits, InvalidInput, "the range from {low} to {high} needs more than 63 bits");
            }
            let (low, high) = (parameter(low, DType::I64, &shape)?, parameter(high, DType::I64, &shape)?);
            Ok(self.wide_bits(&shape) % (high - &low) + low)
        })
    }

    /// The `i64` values below `length` in random order. [`take`](Tensor::take) shuffles a tensor with them.
    #[track_caller]
    pub fn permutation(&self, length: impl Into<Dim>) -> Tensor {
        op("permutation", || Ok(self.wide_bits(&shape_of([length.into()])?).argsort(0)))
    }

    /// `i64` positions along an axis, drawn with the probabilities `logits.softmax(axis)`.
    #[track_caller]
    pub fn categorical(&self, logits: &Tensor, axis: impl Axis) -> Tensor {
        op("categorical", || {
            let noise = self.gumbel(logits.sizes()?, logits.dtype().or_f32().widened());
            Ok((logits + noise).argmax(logits.axis(axis)?))
        })
    }
}

/// How many evenly spaced values of a float dtype lie in `[0, 1)`.
fn steps_of(dtype: DType) -> Result<f64> {
    ensure!(dtype.is_float(), DType, "the dtype must be a float, not {dtype}");
    Ok(2.0 / dtype.epsilon())
}

fn check_bounds(low: Term, high: Term) -> Result<()> {
    let (Term::Number(low, _), Term::Number(high, _)) = (low, high) else { return Ok(()) };
    let is_ordered = match (low, high) {
        (Scalar::Int(low), Scalar::Int(high)) => low < high,
        _ => low.float() < high.float(),
    };
    ensure!(is_ordered, InvalidInput, "nothing lies from {low} up to {high}");
    Ok(())
}

/// A distribution's parameter, known to broadcast to `shape` but left at its own size.
fn parameter(term: Term, dtype: DType, shape: &Shape) -> Result<Tensor> {
    let Term::Tensor(tensor) = term else {
        return Ok(term.to_tensor(dtype, &Shape::default())?.into_owned());
    };
    tensor.broadcast_to(shape).check()?;
    Ok(tensor.cast(dtype))
}
