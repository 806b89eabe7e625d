//! The fused primitives' kernels. They work in `f32`, so half types are widened on the way in.

use smallvec::{SmallVec, smallvec};
use tallow_kernels::attention::{self, Gradients, Strided};
use tallow_kernels::rows;

use super::copy::writable;
use super::dense_copy;
use super::elementwise::cast;
use super::matmul::elements;
use super::rotate::rotate;
use crate::array::{Array, Layout};
use crate::backend::{Inputs, Outputs};
use crate::per_axis::PerAxis;
use crate::primitive::{Attention, Backward, Fused};
use crate::{DType, Result};

pub(super) fn run(fused: &Fused, inputs: &mut Inputs) -> Result<Array> {
    let dtype = inputs[0].dtype;
    let result = match *fused {
        Fused::Softmax => by_rows(inputs, |x, _, width, out| rows::softmax(x, width, out)),
        Fused::LogSoftmax => by_rows(inputs, |x, _, width, out| rows::log_softmax(x, width, out)),
        Fused::LayerNorm { eps } => {
            by_rows(inputs, |x, affine, _, out| rows::layer_norm(x, affine[0], affine[1], eps as f32, out))
        }
        Fused::RmsNorm { eps } => {
            by_rows(inputs, |x, affine, _, out| rows::rms_norm(x, affine[0], eps as f32, out))
        }
        Fused::Attention(options) => attend(&options, inputs),
        Fused::Rotate { interleaved } => rotate(inputs, interleaved),
    };
    cast(result?, dtype)
}

/// The backward pass by a kernel of its own, where there is one.
pub(super) fn backward(backward: &Backward, inputs: &mut Inputs) -> Option<Result<Outputs>> {
    if inputs[0].dtype.widened() != DType::F32 || matches!(backward.of, Fused::Rotate { .. }) {
        return None;
    }
    let (cotangent, output) = (inputs.pop()?, inputs.pop()?);
    let zeros = |input: &Array| Array::uniform(&[0; 8], DType::F32, input.shape());
    let all = match backward.of {
        _ if cotangent.count() == 0 => inputs.iter().take(4).map(zeros).collect(),
        Fused::Attention(options) => attend_backward(&options, inputs, cotangent, backward.wants(3)),
        fused => rows_backward(fused, inputs, output, cotangent),
    };
    let wanted = |all: Outputs| {
        let wanted = all.into_iter().enumerate().filter(|&(input, _)| backward.wants(input));
        wanted.map(|(input, cotangent)| cast(cotangent, inputs[input].dtype)).collect()
    };
    Some(all.and_then(wanted))
}

fn dense(x: Array) -> Result<Array> {
    dense_copy(cast(x, DType::F32)?)
}

/// Runs a row kernel, in place if the first input has no other owner.
fn by_rows(
    inputs: &mut Inputs,
    kernel: impl Fn(Option<&[f32]>, &[&[f32]], usize, &mut [f32]),
) -> Result<Array> {
    let mut inputs = inputs.drain(..).map(dense).collect::<Result<Inputs>>()?;
    let mut x = inputs.remove(0);
    let affine = [0, 1].map(|index| inputs.get(index).and_then(Array::as_dense).unwrap_or_default());
    let width = x.shape()[x.layout.rank() - 1];
    if x.count() == 0 || !x.is_writable() {
        return Array::build(DType::F32, x.shape(), |out| kernel(x.as_dense(), &affine, width, out));
    }
    kernel(None, &affine, width, x.elements_mut());
    Ok(x)
}

/// The cotangents of all of a row kernel's inputs.
fn rows_backward(fused: Fused, inputs: &[Array], output: Array, cotangent: Array) -> Result<Outputs> {
    let mut result = writable(cast(cotangent, DType::F32)?)?;
    let width = result.shape()[result.layout.rank() - 1];
    let out = result.elements_mut();
    let (Fused::LayerNorm { eps } | Fused::RmsNorm { eps }) = fused else {
        let kernel =
            if fused == Fused::Softmax { rows::softmax_backward } else { rows::log_softmax_backward };
        kernel(dense(output)?.as_dense().unwrap_or_default(), width, out);
        return Ok(smallvec![result]);
    };
    let (x, weight, count) = (dense(inputs[0].clone())?, dense(inputs[1].clone())?, inputs.len() - 1);
    let [x, weight] = [&x, &weight].map(|dense| dense.as_dense().unwrap_or_default());
    let kernel = if count == 2 { rows::layer_norm_backward } else { rows::rms_norm_backward };
    let sums = Array::build(DType::F32, &[count, width], |sums| kernel(x, weight, eps as f32, out, sums))?;
    let parameter = |index| sums.clone().viewed(|layout| layout.slice(0, index, 1, 1).select([1]));
    Ok([result].into_iter().chain((0..count).map(parameter)).collect())
}

fn attend(options: &Attention, inputs: &[Array]) -> Result<Array> {
    let heads = Heads::new(options, inputs, None)?;
    let (mut shape, last) = (PerAxis::from_slice(inputs[0].shape()), inputs[0].layout.rank() - 1);
    shape[last] = inputs[2].shape()[last];
    let result = Array::build(DType::F32, &shape, |out: &mut [f32]| {
        for (part, out) in out.chunks_mut(out.len() / heads.parts()).enumerate() {
            attention::attention(&heads.problem(part), out);
        }
    })?;
    Ok(result.viewed(|_| heads_side_by_side(&shape)))
}

/// The cotangents of the queries, keys and values, and of the bias if that is wanted.
fn attend_backward(
    options: &Attention,
    inputs: &[Array],
    cotangent: Array,
    wants_bias: bool,
) -> Result<Outputs> {
    let heads = Heads::new(options, inputs, Some(cotangent))?;
    let like = |x: &Array| Array::stale(DType::F32, &[x.count()]);
    let mut results = inputs[..3 + usize::from(wants_bias)].iter().map(like).collect::<Result<Outputs>>()?;
    for part in 0..heads.parts() {
        let mut outs = results.iter_mut().map(|result| {
            let len = result.count() / heads.parts();
            &mut result.elements_mut()[part * len..][..len]
        });
        let [q, k, v] = [(); 3].map(|()| outs.next().unwrap_or_default());
        let cotangent = heads.view(heads.arrays.len() - 1, part);
        attention::attention_backward(
            &heads.problem(part),
            cotangent,
            Gradients { q, k, v, bias: outs.next() },
        );
    }
    let shaped = |(index, (flat, input)): (usize, (Array, &Array))| match index {
        3 => flat.viewed(|_| Layout::row_major(input.shape())),
        _ => flat.viewed(|_| heads_side_by_side(input.shape())),
    };
    Ok(results.into_iter().zip(inputs).enumerate().map(shaped).collect())
}

/// `[.., heads, positions, depth]` stored with the heads of a position together, so that joining them for a
/// projection is a view.
fn heads_side_by_side(shape: &[usize]) -> Layout {
    let rank = shape.len();
    let order = || (0..rank - 3).chain([rank - 2, rank - 3, rank - 1]);
    Layout::row_major(&order().map(|axis| shape[axis]).collect::<PerAxis<_>>()).select(order())
}

/// Attention's inputs as the kernels' problems. Batch axes that strides can't merge make several parts.
struct Heads<'a> {
    options: &'a Attention,
    /// The queries, keys, values, any bias and any cotangent.
    arrays: SmallVec<[Array; 5]>,
    boundaries: Option<Array>,
}

impl<'a> Heads<'a> {
    fn new(options: &'a Attention, inputs: &[Array], cotangent: Option<Array>) -> Result<Self> {
        let floats = inputs[..3 + usize::from(options.has_bias)].iter().cloned().chain(cotangent);
        // The kernels widen keys and values as they read them.
        let widened = |(index, x)| if let 1 | 2 = index { Ok(x) } else { cast(x, DType::F32) };
        let mut arrays = floats.enumerate().map(widened).collect::<Result<SmallVec<[_; 5]>>>()?;
        let merged = |x: &Array| {
            let (batch, rest) = x.shape().split_at(x.layout.rank() - 3);
            let layout = x.layout.reshape(&[batch.iter().product(), rest[0], rest[1], rest[2]])?;
            Some(x.clone().viewed(|_| layout))
        };
        if inputs[0].layout.rank() > 4
            && let Some(merged) = arrays.iter().map(merged).collect()
        {
            arrays = merged;
        }
        Ok(Heads { options, arrays, boundaries: options.boundaries(inputs)? })
    }

    fn outer_axes(&self) -> usize {
        self.arrays[0].layout.rank() - 4
    }

    fn parts(&self) -> usize {
        self.arrays[0].shape()[..self.outer_axes()].iter().product()
    }

    fn view(&self, array: usize, part: usize) -> Strided<&[f32]> {
        self.view_of(array, part, Array::data)
    }

    fn view_of<'s, Data>(&'s self, array: usize, part: usize, data: fn(&'s Array) -> Data) -> Strided<Data> {
        let (x, outer) = (&self.arrays[array], self.outer_axes());
        let offset = x.layout.select(0..outer).offset_at(part);
        Strided { data: data(x), offset, strides: std::array::from_fn(|axis| x.layout.strides[outer + axis]) }
    }

    fn problem(&self, part: usize) -> attention::Attention<'_> {
        let [q, k, v] = [0, 1, 2].map(|array| &self.arrays[array].shape()[self.outer_axes()..]);
        attention::Attention {
            batch: q[0],
            heads: q[1],
            kv_heads: k[1],
            queries: q[2],
            keys: k[2],
            depth: q[3],
            value_depth: v[3],
            q: self.view(0, part),
            k: self.view_of(1, part, elements),
            v: self.view_of(2, part, elements),
            bias: self.options.has_bias.then(|| self.view(3, part)),
            scale: self.options.scale as f32,
            causal: self.options.causal,
            segments: self.boundaries.as_ref().and_then(Array::as_dense),
        }
    }
}
