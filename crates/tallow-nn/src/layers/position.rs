//! Ways to tell attention where a token stands. Positions and angles are never held in a half type.

use tallow_core::internal::op;
use tallow_core::{DType, Dim, Tensor, Tree};

use crate::checks::{ensure, in_full_precision, widened};
use crate::module::{pathless_span, stateless_modules};

/// `width / 2` angles for each position, which turn ever more slowly, and where their two parts go.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Waves {
    width: usize,
    base: f64,
    is_interleaved: bool,
}

impl Waves {
    fn new(width: usize) -> Waves {
        Waves { width, base: 10_000.0, is_interleaved: false }
    }

    fn angles(self, positions: &Tensor) -> tallow_core::Result<Tensor> {
        let Waves { width, base, .. } = self;
        ensure!(width.is_multiple_of(2), InvalidInput, "a width of {width} doesn't split into pairs");
        let frequencies = (0..width).step_by(2).map(|index| base.powf(-(index as f64) / width as f64));
        Ok(positions.unsqueeze(-1)
            * Tensor::from_vec(frequencies.collect(), [width / 2]).cast(positions.dtype()))
    }

    /// Where a pair lies once the last axis is split in two.
    fn pair_axis(self) -> isize {
        if self.is_interleaved { -1 } else { -2 }
    }

    fn split(self, x: &Tensor) -> [Tensor; 2] {
        let half = self.width / 2;
        let pairs = x.unflatten(-1, if self.is_interleaved { [half, 2] } else { [2, half] });
        [0, 1].map(|part| pairs.get(self.pair_axis(), part))
    }

    fn join(self, parts: [Tensor; 2]) -> Tensor {
        Tensor::stack(&parts, self.pair_axis()).flatten([-2, -1])
    }
}

/// Rotary position embedding: turns pairs of features of `[.., positions, depth]` by angles that grow with
/// the position.
#[derive(Tree, Clone, Copy, Debug)]
#[must_use]
pub struct Rope {
    #[tree(static)]
    waves: Waves,
    #[tree(static)]
    scale: f64,
}

impl Rope {
    /// Turns the first `width` features, pairing feature `i` with `i + width / 2` as Llama does.
    pub fn new(width: usize) -> Rope {
        Rope { waves: Waves::new(width), scale: 1.0 }
    }

    /// Pair `i` turns by `base^(-2i / width)` for each position. The default is 10,000.
    pub fn base(self, base: f64) -> Rope {
        Rope { waves: Waves { base, ..self.waves }, ..self }
    }

    /// Pairs neighbouring features instead, as GPT-J does.
    pub fn interleaved(self, is_interleaved: bool) -> Rope {
        Rope { waves: Waves { is_interleaved, ..self.waves }, ..self }
    }

    /// Multiplies the positions by `scale`.
    pub fn scale(self, scale: f64) -> Rope {
        Rope { scale, ..self }
    }

    /// Turns `x`, whose first position is 0.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        self.forward_at(x, 0)
    }

    /// Turns `x`, whose first position is `offset`.
    #[track_caller]
    pub fn forward_at(&self, x: &Tensor, offset: impl Into<Dim>) -> Tensor {
        let _span = pathless_span!("rope");
        op("rope", || {
            let (width, depth) = (self.waves.width, x.dim(-1).size()?);
            ensure!(width <= depth, Shape, "{width} features can't be turned in a depth of {depth}");
            let dtype = if x.dtype() == DType::F64 { DType::F64 } else { DType::F32 };
            let angles =
                self.waves.angles(&((Tensor::arange(x.dim(-2)) + offset.into()).cast(dtype) * self.scale))?;
            let (sin, cos) = (angles.sin(), angles.cos());
            let turned = in_full_precision(&x.narrow(-1, 0, width), |x| {
                let [a, b] = self.waves.split(x);
                self.waves.join([&a * &cos - &b * &sin, a * sin + b * cos])
            });
            Ok(if width == depth {
                turned
            } else {
                Tensor::concat(&[turned, x.narrow(-1, width, depth - width)], -1)
            })
        })
    }
}

/// Maps positions of any shape to `[.., width]`: their sines at `width / 2` frequencies, then their cosines.
#[derive(Tree, Clone, Copy, Debug)]
#[must_use]
pub struct SinusoidalPositionalEncoding(#[tree(static)] Waves);

impl SinusoidalPositionalEncoding {
    /// An encoding of `width` features.
    pub fn new(width: usize) -> Self {
        Self(Waves::new(width))
    }

    /// Frequency `i` is `base^(-2i / width)`. The default is 10,000.
    pub fn base(self, base: f64) -> Self {
        Self(Waves { base, ..self.0 })
    }

    /// Puts each cosine right after its sine instead.
    pub fn interleaved(self, is_interleaved: bool) -> Self {
        Self(Waves { is_interleaved, ..self.0 })
    }

    /// The encoding of integer or float `positions`, as `f32` unless they are `f64`.
    #[track_caller]
    pub fn forward(&self, positions: &Tensor) -> Tensor {
        let _span = pathless_span!("sinusoidal");
        op("sinusoidal", || {
            self.0.angles(&widened(positions)).map(|angles| self.0.join([angles.sin(), angles.cos()]))
        })
    }
}

/// Attention with linear biases: each head lowers a score in proportion to the distance from query to key.
#[derive(Tree, Clone, Copy, Debug)]
pub struct Alibi {
    #[tree(static)]
    heads: usize,
}

impl Alibi {
    /// Biases for this many heads.
    pub fn new(heads: usize) -> Alibi {
        Alibi { heads }
    }

    /// The `[heads, queries, keys]` biases, as a mask for attention. The queries are the last positions.
    #[track_caller]
    pub fn bias(&self, queries: impl Into<Dim>, keys: impl Into<Dim>) -> Tensor {
        let (queries, keys) = (queries.into(), keys.into());
        op("alibi", || {
            ensure!(self.heads > 0, InvalidInput, "there are no heads");
            // The slopes fall evenly to 2^-8 over a power of two of heads. Further heads go in between.
            let even = 1 << self.heads.ilog2();
            let slope = |head: usize| {
                let step = if head < even { (head + 1) as f32 } else { (head - even) as f32 + 0.5 };
                -(-8.0 * step / even as f32).exp2()
            };
            let slopes = Tensor::from_vec((0..self.heads).map(slope).collect(), [self.heads, 1, 1]);
            let distances = Tensor::arange(keys) - (Tensor::arange(queries) + (keys - queries)).unsqueeze(1);
            Ok(slopes * distances.abs().cast(DType::F32))
        })
    }

    /// Adds the biases to scores of `[.., heads, queries, keys]`.
    #[track_caller]
    pub fn forward(&self, scores: &Tensor) -> Tensor {
        let _span = pathless_span!("alibi");
        op("alibi", || {
            Ok(in_full_precision(scores, |scores| scores + self.bias(scores.dim(-2), scores.dim(-1))))
        })
    }
}

stateless_modules!(Rope, SinusoidalPositionalEncoding, Alibi);
