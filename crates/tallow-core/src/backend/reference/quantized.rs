//! Blocks, a whole tensor at a time. The codecs are the kernels' own, which are tested against GGML's.

use tallow_kernels::quant;

use super::indices;
use crate::array::Array;
use crate::backend::Kernel;
use crate::primitive::Quantized;
use crate::{QType, Result};

pub(super) fn run(quantized: Quantized, kernel: &Kernel, inputs: &[Array]) -> Result<Array> {
    let Kernel { dtype, shape, .. } = *kernel;
    let product = |qtype, weight_at: fn([usize; 2], usize) -> usize| {
        let (x, weights) = (floats(&inputs[0]), decoded(qtype, &inputs[1]));
        let (inner, outer) = (inputs[0].shape()[shape.len() - 1], shape[shape.len() - 1]);
        let width = weights.len() / inputs[1].shape()[0].max(1);
        Array::build(dtype, shape, |out: &mut [f32]| {
            for (index, out) in out.iter_mut().enumerate() {
                let term = |step| {
                    f64::from(x[index / outer * inner + step])
                        * f64::from(weights[weight_at([index % outer, step], width)])
                };
                *out = (0..inner).map(term).sum::<f64>() as f32;
            }
        })
    };
    match quantized {
        Quantized::Encode(qtype) => {
            Array::build(dtype, shape, |out| quant::encode(qtype, &floats(&inputs[0]), out))
        }
        Quantized::Decode(qtype) => {
            Array::build(dtype, shape, |out| out.copy_from_slice(&decoded(qtype, &inputs[0])))
        }
        Quantized::Project(qtype) => product(qtype, |[output, step], width| output * width + step),
        Quantized::BackProject(qtype) => product(qtype, |[output, step], width| step * width + output),
    }
}

fn floats(x: &Array) -> Vec<f32> {
    indices(x.shape()).map(|index| x.get(&index).float() as f32).collect()
}

fn decoded(qtype: QType, blocks: &Array) -> Vec<f32> {
    let bytes: Vec<_> = indices(blocks.shape()).map(|index| blocks.get(&index).int() as u8).collect();
    let mut values = vec![0.0; bytes.len() / qtype.block_bytes() * qtype.block_len()];
    quant::decode(qtype, &bytes, &mut values);
    values
}
