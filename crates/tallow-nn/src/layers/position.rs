//! Ways to tell attention where a token stands. Positions and angles are never held in a half type.

use std::sync::Arc;

use tallow_core::internal::op;
use tallow_core::{DType, Dim, Result, Tensor, Tree};

use crate::checks::ensure;
use crate::module::{pathless_span, stateless_modules};
use crate::precision::{in_full_precision, wide_dtype, widened};

/// `width / 2` angles for each position, and where their two parts go.
#[derive(Clone, Debug, PartialEq)]
struct Waves {
    width: usize,
    frequencies: Frequencies,
    pairing: Pairing,
}

#[derive(Clone, Debug, PartialEq)]
enum Frequencies {
    /// Falling powers of a base.
    Geometric(f64),
    Given(Arc<[f64]>),
}

impl Waves {
    fn new(width: usize) -> Waves {
        Waves { width, frequencies: Frequencies::Geometric(10_000.0), pairing: Pairing::Halves }
    }

    fn with_base(self, base: f64) -> Waves {
        Waves { frequencies: Frequencies::Geometric(base), ..self }
    }

    fn interleaved(self, is_interleaved: bool) -> Waves {
        Waves { pairing: if is_interleaved { Pairing::Neighbours } else { Pairing::Halves }, ..self }
    }

    fn angles(&self, positions: &Tensor) -> Result<Tensor> {
        let width = self.width;
        ensure!(width.is_multiple_of(2), InvalidInput, "a width of {width} doesn't split into pairs");
        let frequencies = match &self.frequencies {
            Frequencies::Geometric(base) => {
                table(width / 2, |pair| base.powf(-((2 * pair) as f64) / width as f64))?
            }
            Frequencies::Given(frequencies) => frequencies.to_vec(),
        };
        Ok(positions.unsqueeze(-1) * Tensor::from_vec(frequencies, [width / 2]).cast(positions.dtype()))
    }
}

/// The first `count` entries. A count that can't be held is an error, where `collect` would end the program.
fn table<T>(count: usize, entry: impl Fn(usize) -> T) -> Result<Vec<T>> {
    let mut entries = Vec::new();
    ensure!(entries.try_reserve_exact(count).is_ok(), OutOfMemory, "{count} values don't fit in memory");
    entries.extend((0..count).map(entry));
    Ok(entries)
}

/// Which features of the last axis make a pair.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Pairing {
    Halves,
    Neighbours,
}

impl Pairing {
    fn join(self, parts: [Tensor; 2]) -> Tensor {
        Tensor::stack(&parts, if self == Pairing::Neighbours { -1 } else { -2 }).flatten([-2, -1])
    }
}

/// Rotary position embedding: turns pairs of features of `[.., positions, depth]` by angles that grow with
/// the position.
#[derive(Tree, Clone, Debug)]
#[must_use]
pub struct Rope {
    #[tree(static)]
    waves: Waves,
    #[tree(static)]
    scale: f64,
    #[tree(static)]
    magnitude: f64,
}

impl Rope {
    /// Turns the first `width` features, pairing feature `i` with `i + width / 2` as Llama does.
    pub fn new(width: usize) -> Rope {
        Rope { waves: Waves::new(width), scale: 1.0, magnitude: 1.0 }
    }

    /// Turns pair `i` by `frequencies[i]` radians for each position, as scalings for long contexts need.
    pub fn from_frequencies(frequencies: impl IntoIterator<Item = f64>) -> Rope {
        let given: Arc<[f64]> = frequencies.into_iter().collect();
        let rope = Rope::new(2 * given.len());
        Rope { waves: Waves { frequencies: Frequencies::Given(given), ..rope.waves }, ..rope }
    }

    /// Pair `i` turns by `base^(-2i / width)` for each position. The default is 10,000.
    pub fn base(self, base: f64) -> Rope {
        Rope { waves: self.waves.with_base(base), ..self }
    }

    /// Pairs neighbouring features instead, as GPT-J does.
    pub fn interleaved(self, is_interleaved: bool) -> Rope {
        Rope { waves: self.waves.interleaved(is_interleaved), ..self }
    }

    /// Multiplies the positions by `scale`.
    pub fn scale(self, scale: f64) -> Rope {
        Rope { scale, ..self }
    }

    /// Multiplies the turned features by `magnitude`, as YaRN does.
    pub fn magnitude(self, magnitude: f64) -> Rope {
        Rope { magnitude, ..self }
    }

    /// The turns at integer or float `positions`, to apply in every layer of a forward pass.
    ///
    /// ```
    /// # use tallow_core::*;
    /// # use tallow_nn::*;
    /// let rotation = Rope::new(8).at(&Tensor::new([5, 6, 0]));
    /// let queries = Tensor::ones([1, 4, 3, 8], DType::F32);
    /// assert_eq!(rotation.apply(&queries).shape()?, [1, 4, 3, 8]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn at(&self, positions: &Tensor) -> Rotation {
        let _span = pathless_span!("rope");
        let angles = op("rope", || self.waves.angles(&(widened(positions) * self.scale)));
        let (cos, sin) = (angles.cos() * self.magnitude, angles.sin() * self.magnitude);
        Rotation { cos, sin, pairing: self.waves.pairing }
    }

    /// Turns `x`, whose first position is 0.
    #[track_caller]
    pub fn forward(&self, x: &Tensor) -> Tensor {
        self.forward_at(x, 0)
    }

    /// Turns `x`, whose first position is `offset`.
    #[track_caller]
    pub fn forward_at(&self, x: &Tensor, offset: impl Into<Dim>) -> Tensor {
        op("rope", || {
            Ok(self.at(&(Tensor::arange(x.dim(-2)) + offset.into()).cast(wide_dtype(x.dtype()))).apply(x))
        })
    }
}

/// The cosines and sines of a [`Rope`] at some positions. Made by [`Rope::at`].
#[derive(Tree, Clone, Debug)]
#[must_use]
pub struct Rotation {
    /// `[.., positions, pairs]`, as is `sin`.
    cos: Tensor,
    sin: Tensor,
    #[tree(static)]
    pairing: Pairing,
}

impl Rotation {
    /// Turns `x`, which is `[.., positions, depth]`. The positions' shape broadcasts with all but its depth.
    #[track_caller]
    pub fn apply(&self, x: &Tensor) -> Tensor {
        let _span = pathless_span!("rope");
        let Rotation { cos, sin, pairing } = self;
        op("rope", || {
            let (width, depth) = (2 * cos.dim(-1).size()?, x.dim(-1).size()?);
            ensure!(width <= depth, Shape, "{width} features can't be turned in a depth of {depth}");
            let turned = x.narrow(-1, 0, width).rotate_pairs(cos, sin, *pairing == Pairing::Neighbours);
            Ok(if width == depth {
                turned
            } else {
                Tensor::concat(&[turned, x.narrow(-1, width, depth - width)], -1)
            })
        })
    }
}

/// Maps positions of any shape to `[.., width]`: their sines at `width / 2` frequencies, then their cosines.
#[derive(Tree, Clone, Debug)]
#[must_use]
pub struct SinusoidalPositionalEncoding(#[tree(static)] Waves);

impl SinusoidalPositionalEncoding {
    /// An encoding of `width` features.
    pub fn new(width: usize) -> Self {
        Self(Waves::new(width))
    }

    /// Frequency `i` is `base^(-2i / width)`. The default is 10,000.
    pub fn base(self, base: f64) -> Self {
        Self(self.0.with_base(base))
    }

    /// Puts each cosine right after its sine instead.
    pub fn interleaved(self, is_interleaved: bool) -> Self {
        Self(self.0.interleaved(is_interleaved))
    }

    /// The encoding of integer or float `positions`, as `f32` unless they are `f64`.
    #[track_caller]
    pub fn forward(&self, positions: &Tensor) -> Tensor {
        let _span = pathless_span!("sinusoidal");
        op("sinusoidal", || {
            self.0.angles(&widened(positions)).map(|angles| self.0.pairing.join([angles.sin(), angles.cos()]))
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
            let slopes = Tensor::from_vec(table(self.heads, slope)?, [self.heads, 1, 1]);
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
