//! Scaled dot-product attention, a fused primitive.

use super::fused::{Fused, row_max};
use crate::array::Array;
use crate::error::ensure;
use crate::shape::Spec;
use crate::{DType, Dim, Error, ErrorKind, Result, Tensor, keep};

/// Takes queries, keys and values as `[batch, heads, positions, depth]`, then the optional inputs in order.
/// Under `vmap` there are more batch axes, which need not merge and so are never copied.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Attention {
    pub scale: f64,
    pub causal: bool,
    /// Whether there is a `[batch, heads, queries, keys]` input to add to the scores.
    pub has_bias: bool,
    /// Whether there is an input with the boundaries of packed sequences.
    pub has_segments: bool,
}

impl Attention {
    pub fn bias<'a, T>(&self, inputs: &'a [T]) -> Option<&'a T> {
        inputs.get(3).filter(|_| self.has_bias)
    }

    pub fn segments<'a, T>(&self, inputs: &'a [T]) -> Option<&'a T> {
        inputs.last().filter(|_| self.has_segments)
    }

    pub(super) fn infer(&self, inputs: &[&Spec]) -> Result<Spec> {
        let outer = inputs[0].shape.len() - 4;
        let [q, k, v] = [0, 1, 2].map(|input| &inputs[input].shape[outer..]);
        let shapes = || format!("queries {q:?}, keys {k:?} and values {v:?}");
        ensure!(q[0].equals(k[0])? && k[0].equals(v[0])?, Shape, "{} differ in batch size", shapes());
        ensure!(q[3].equals(k[3])?, Shape, "{}: queries and keys differ in depth", shapes());
        let pair_up = k[1].equals(v[1])? && k[2].equals(v[2])?;
        ensure!(pair_up, Shape, "{}: keys and values differ in heads or length", shapes());
        let share_evenly = q[1] == k[1] || (k[1] != Dim::ZERO && (q[1] % k[1]).equals(Dim::ZERO)?);
        ensure!(share_evenly, Shape, "{}: the keys' heads must divide the queries'", shapes());
        if let Some(Spec { shape, dtype }) = self.segments(inputs) {
            let is_list = shape.len() == 1 && dtype.is_integer();
            ensure!(is_list, Shape, "segments must be a list of integers, not {dtype}{shape}");
            ensure!(q[2].equals(k[2])?, Shape, "{}: segments need as many queries as keys", shapes());
        }
        let shape = inputs[0].shape.with(outer + 3, v[3]);
        shape.validate()?;
        Ok(Spec { shape, dtype: inputs[0].dtype })
    }

    /// The segment boundaries among computed inputs as dense `u64`, once they are seen to be sound.
    pub fn boundaries(&self, inputs: &[Array]) -> Result<Option<Array>> {
        let Some(segments) = self.segments(inputs) else { return Ok(None) };
        let (segments, length) =
            (segments.clone().on_host()?, inputs[0].shape()[inputs[0].layout.rank() - 2]);
        let boundaries = Array::build(DType::U64, segments.shape(), |out: &mut [u64]| {
            // A negative one wraps around, and so is out of order.
            out.iter_mut().enumerate().for_each(|(index, out)| *out = segments.get(&[index]).int() as u64);
        })?;
        let values = boundaries.as_dense::<u64>().unwrap_or_default();
        let spans_all = values.first() == Some(&0) && values.last() == Some(&(length as u64));
        if spans_all && values.is_sorted() {
            Ok(Some(boundaries))
        } else {
            Err(Self::unsound_boundaries(length))
        }
    }

    pub fn unsound_boundaries(length: usize) -> Error {
        Error::new(ErrorKind::Index, format!("segment boundaries must ascend from 0 to {length}"))
    }

    /// `result`, or the error for unsound boundaries. Only the kernel checks them, so it is given some zeros.
    pub(super) fn with_checked_segments(self, result: Tensor, inputs: &[&Tensor]) -> Result<Tensor> {
        let Some(segments) = self.segments(inputs) else { return Ok(result) };
        let zeros = Tensor::zeros([Dim::ONE, Dim::ONE, result.dim(-2), Dim::ONE], DType::F32);
        let check = Fused::Attention(Attention { has_bias: false, ..self });
        let zero = Tensor::apply(check, &[&zeros, &zeros, &zeros, segments])?.sum(..).cast(result.dtype());
        Ok(result - zero)
    }

    pub(super) fn decompose(&self, inputs: &[Tensor]) -> Tensor {
        let (q, k, v) = (&inputs[0], &inputs[1], &inputs[2]);
        let (heads, kv_heads, queries, keys) = (q.dim(-3), k.dim(-3), q.dim(-2), k.dim(-2));
        let per_query_head = |x: &Tensor| {
            if heads == kv_heads {
                return x.clone();
            }
            let mut repeated = x.all_dims();
            repeated.insert(x.rank() - 2, heads / kv_heads);
            x.unsqueeze(-3).broadcast_to(repeated).flatten([-4, -3])
        };
        let mut scores = q.matmul(&per_query_head(k).t()) * self.scale;
        if let Some(bias) = self.bias(inputs) {
            scores += bias;
        }
        let (query, key) = (Tensor::arange(queries).unsqueeze(1), Tensor::arange(keys));
        if self.causal {
            scores = key.le(&query + (keys - queries)).select(scores, f64::NEG_INFINITY);
        }
        if let Some(boundaries) = self.segments(inputs) {
            let segment = query.ge(boundaries).sum(-1);
            scores = segment.unsqueeze(1).eq(&segment).select(scores, f64::NEG_INFINITY);
        }
        // A query that sees no key gets zeros, where a plain softmax would give NaN.
        let largest = row_max(&scores);
        let sees_nothing = largest.eq(f64::NEG_INFINITY);
        let weights = (scores - sees_nothing.select(0, largest)).exp();
        (&weights / sees_nothing.select(1, weights.sum(keep(-1)))).matmul(&per_query_head(v))
    }
}
