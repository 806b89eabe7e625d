//! The fused primitives' kernels. They work in `f32`, so half types are widened on the way in.

use tallow_kernels::attention::{self, Strided};
use tallow_kernels::rows;

use super::dense_copy;
use super::elementwise::cast;
use crate::array::Array;
use crate::backend::Inputs;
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
    };
    cast(result?, dtype)
}

/// The backward pass by a kernel of its own, where there is one.
pub(super) fn backward(_: &Backward, _: &mut Inputs) -> Option<Result<Vec<Array>>> {
    None
}

/// Runs a row kernel, in place if the first input has no other owner.
fn by_rows(
    inputs: &mut Inputs,
    kernel: impl Fn(Option<&[f32]>, &[&[f32]], usize, &mut [f32]),
) -> Result<Array> {
    let dense = inputs.drain(..).map(|input| dense_copy(cast(input, DType::F32)?));
    let mut inputs = dense.collect::<Result<Inputs>>()?;
    let mut x = inputs.remove(0);
    let affine = [0, 1].map(|index| inputs.get(index).and_then(Array::as_dense).unwrap_or_default());
    let width = x.shape()[x.layout.rank() - 1];
    if x.count() == 0 || !x.is_writable() {
        return Array::build(DType::F32, x.shape(), |out| kernel(x.as_dense(), &affine, width, out));
    }
    kernel(None, &affine, width, x.elements_mut());
    Ok(x)
}

fn attend(options: &Attention, inputs: &[Array]) -> Result<Array> {
    let boundaries = options.boundaries(inputs)?;
    let widened = |input: &Array| cast(input.clone(), DType::F32);
    let (q, k, v) = (widened(&inputs[0])?, widened(&inputs[1])?, widened(&inputs[2])?);
    let bias = options.bias(inputs).map(widened).transpose()?;
    let problem = attention::Attention {
        batch: q.shape()[0],
        heads: q.shape()[1],
        kv_heads: k.shape()[1],
        queries: q.shape()[2],
        keys: k.shape()[2],
        depth: q.shape()[3],
        value_depth: v.shape()[3],
        q: strided(&q),
        k: strided(&k),
        v: strided(&v),
        bias: bias.as_ref().map(strided),
        scale: options.scale as f32,
        causal: options.causal,
        segments: boundaries.as_deref(),
    };
    // Heads lie side by side in memory, so joining them for the output projection is a view.
    let stored = [problem.batch, problem.queries, problem.heads, problem.value_depth];
    let result = Array::build(DType::F32, &stored, |out| attention::attention(&problem, out))?;
    Ok(result.viewed(|layout| layout.select([0, 2, 1, 3])))
}

fn strided(x: &Array) -> Strided<'_> {
    Strided {
        data: x.data(),
        offset: x.layout.offset,
        strides: std::array::from_fn(|axis| x.layout.strides[axis]),
    }
}
