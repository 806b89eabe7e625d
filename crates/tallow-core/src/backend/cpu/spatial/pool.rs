//! Pooling and its transposes.

use tallow_kernels::pooling::{self, Real};

use super::{build_images, channels_last, elements, resolved};
use crate::array::Array;
use crate::backend::Inputs;
use crate::primitive::spatial::{Pool, Pooling};
use crate::{DType, Result};

pub(super) fn run(pool: &Pool, shape: &[usize], inputs: &[Array]) -> Result<Array> {
    let (batch, channels, slides) = (shape[0], shape[1], resolved(&pool.slides)?);
    let problem = pooling::Pooling { batch, channels, slides, is_adaptive: pool.is_adaptive };
    let inputs = inputs.iter().map(channels_last).collect::<Result<Inputs>>()?;
    match inputs[0].dtype {
        DType::F64 => run_as::<f64>(&problem, pool.pooling, shape, &inputs),
        _ => run_as::<f32>(&problem, pool.pooling, shape, &inputs),
    }
}

fn run_as<T: Real + bytemuck::Pod>(
    problem: &pooling::Pooling,
    pooling: Pooling,
    shape: &[usize],
    inputs: &[Array],
) -> Result<Array> {
    let (dtype, x, values) = (inputs[0].dtype, elements::<T>(&inputs[0]), inputs.get(1).map(elements::<T>));
    match (pooling, values) {
        (Pooling::ArgMax, _) => build_images(DType::I64, shape, |out| T::argmax(problem, x, out)),
        (Pooling::Sum, _) => build_images(dtype, shape, |out| T::sum_pool(problem, x, out)),
        (Pooling::SumBackward, _) => build_images(dtype, shape, |out| T::sum_backward(problem, x, out)),
        (_, None) => build_images(dtype, shape, |out| T::max_pool(problem, x, out)),
        (Pooling::Max, Some(values)) => build_images(dtype, shape, |out| T::pick(problem, x, values, out)),
        (Pooling::MaxBackward, Some(values)) => {
            build_images(dtype, shape, |out| T::max_backward(problem, x, values, out))
        }
    }
}
