//! Workloads on bare tensors.

use tallow::prelude::*;

use crate::Run;

pub fn normal(shape: &[usize]) -> Result<Tensor> {
    let tensor =
        Tensor::from_vec((0..shape.iter().product()).map(|_| fastrand::f32() * 2.0 - 1.0).collect(), shape);
    tensor.eval().map(|()| tensor)
}

pub fn sgemm() -> Result<Run> {
    let a = normal(&[1024, 1024])?;
    Ok(Box::new(move || a.matmul(&a).eval()))
}

pub fn small_ops() -> Result<Run> {
    let small = normal(&[16])?;
    Ok(Box::new(move || (0..1000).fold(small.clone(), |value, _| value + &small).eval()))
}
