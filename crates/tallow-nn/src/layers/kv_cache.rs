//! The keys and values that one attention layer has seen.

use tallow_core::internal::op;
use tallow_core::{DType, Dim, Tensor, Tree};

use crate::checks::{are_equal, ensure, sizes};

/// The axis of the buffers along which positions lie.
const POSITIONS: usize = 2;

/// The keys and values of earlier positions, for one attention layer.
///
/// They lie at the start of two `[batch, heads, capacity, depth]` buffers, which double when they are full.
/// [`append`](KvCache::append) takes the cache by value and writes in place, unless a clone of it or a view
/// from [`keys`](KvCache::keys) or [`values`](KvCache::values) is still held.
///
/// ```
/// # use tallow_core::*;
/// # use tallow_nn::*;
/// let mut cache = KvCache::new(1, 2, 8, DType::F16);
/// for _ in 0..3 {
///     let x = Tensor::ones([1, 2, 1, 8], DType::F32);
///     cache = cache.append(&x, &x);
///     x.attention(&cache.keys(), &cache.values(), &AttentionOptions::new().causal(true)).eval()?;
/// }
/// assert_eq!(cache.keys().shape()?, [1, 2, 3, 8]);
/// # Ok::<(), Error>(())
/// ```
///
/// In the argument of a compiled function the length is a run-time size. Make axis 2 of the buffers dynamic
/// too, and the number of traces doesn't grow with the cache.
#[derive(Tree, Clone, Debug)]
#[must_use]
pub struct KvCache {
    keys: Tensor,
    values: Tensor,
    length: Dim,
}

impl KvCache {
    /// An empty cache that stores `dtype`. `F16` takes half the memory of `F32`.
    pub fn new(batch: usize, heads: usize, depth: usize, dtype: DType) -> KvCache {
        let [keys, values] = [(); 2].map(|()| Tensor::zeros([batch, heads, 0, depth], dtype));
        KvCache { keys, values, length: 0.into() }
    }

    /// The dtype that it stores.
    pub fn dtype(&self) -> DType {
        self.keys.dtype()
    }

    /// How many positions it holds.
    pub fn length(&self) -> Dim {
        self.length
    }

    /// How many positions it has room for.
    pub fn capacity(&self) -> Dim {
        self.keys.dim(POSITIONS)
    }

    /// A view of the keys, `[batch, heads, length, depth]`.
    #[track_caller]
    pub fn keys(&self) -> Tensor {
        self.keys.narrow(POSITIONS, 0, self.length)
    }

    /// A view of the values, `[batch, heads, length, depth]`.
    #[track_caller]
    pub fn values(&self) -> Tensor {
        self.values.narrow(POSITIONS, 0, self.length)
    }

    /// The cache with room for `count` more positions. If it has to grow, it at least doubles.
    #[track_caller]
    pub fn reserve(self, count: impl Into<Dim>) -> KvCache {
        let (needed, capacity) = (self.length + count.into(), self.capacity());
        // Reading only whether it fits leaves a shapeless trace good for all the sizes that do.
        if (needed - capacity).max(0).min(1).get() == Ok(0) {
            return self;
        }
        let grown = |held: Tensor| {
            let [batch, heads, _, depth] = held.dims();
            let buffer = Tensor::zeros([batch, heads, needed.max(2 * capacity), depth], held.dtype());
            buffer.slice_update(POSITIONS, 0, &held)
        };
        KvCache { keys: grown(self.keys()), values: grown(self.values()), ..self }
    }

    /// The cache with more positions at its end. Both tensors are `[batch, heads, positions, depth]`.
    #[track_caller]
    pub fn append(self, keys: &Tensor, values: &Tensor) -> KvCache {
        let count = keys.dim(POSITIONS);
        let KvCache { keys: key_buffer, values: value_buffer, length } = self.reserve(count);
        let written = |buffer: &Tensor, new: &Tensor| {
            let ([batch, heads, _, depth], given) = (buffer.dims(), sizes(new)?);
            let wanted = [batch, heads, count, depth];
            buffer.check()?;
            ensure!(are_equal(&given, &wanted)?, Shape, "the cache takes {wanted:?}, not {given:?}");
            Ok(buffer.slice_update(POSITIONS, length, new))
        };
        KvCache {
            keys: op("append", || written(&key_buffer, keys)),
            values: op("append", || written(&value_buffer, values)),
            length: length + count,
        }
    }

    /// The cache with at most its first `length` positions. It keeps its room.
    pub fn truncated(self, length: impl Into<Dim>) -> KvCache {
        KvCache { length: self.length.min(length), ..self }
    }
}
