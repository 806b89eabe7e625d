//! Workloads on bare tensors.

use tallow::prelude::*;

use crate::{Run, device};

fn normal(seed: u64, shape: &[usize]) -> Result<Tensor> {
    let tensor = Key::new(seed).normal(shape, DType::F32).to_device(device());
    tensor.eval().map(|()| tensor)
}

pub fn sgemm() -> Result<Run> {
    let a = normal(0, &[1024, 1024])?;
    Ok(Box::new(move || a.matmul(&a).eval()))
}

pub fn small_ops() -> Result<Run> {
    let small = normal(0, &[16])?;
    Ok(Box::new(move || (0..1000).fold(small.clone(), |value, _| value + &small).eval()))
}

pub fn fused_map() -> Result<Run> {
    let inputs = (normal(0, &[4096, 1024])?, normal(1, &[4096, 1024])?);
    let fused = compile(|(x, y): (Tensor, Tensor)| {
        0.5 * &x * (1 + (0.7978846 * (&x + 0.044715 * &x * &x * &x)).tanh()) * &y + &y
    });
    Ok(Box::new(move || fused.call(inputs.clone()).map(drop)))
}

pub fn per_example_grad() -> Result<Run> {
    let inputs = ([normal(0, &[256, 128])? * 0.05, normal(1, &[128, 10])? * 0.05], normal(2, &[128, 256])?);
    let loss = |w: &[Tensor; 2], x: &Tensor| x.matmul(&w[0]).tanh().matmul(&w[1]).pow(2).sum(..);
    let gradients = compile(move |inputs| vmap(|(w, x)| grad(|w| loss(w, x), w), &inputs, (None, 0), 0));
    Ok(Box::new(move || gradients.call(inputs.clone()).map(drop)))
}

/// Traces and optimises a graph of this many nodes, which alternates products, views and elementwise ops.
pub fn compile_nodes(nodes: usize) -> Result<Run> {
    let x = normal(0, &[8, 8])?;
    let function =
        move |x: Tensor| (0..nodes / 5).fold(x.clone(), |y, _| (y.matmul(&x).t() * &y + &x).tanh());
    Ok(Box::new(move || compile(function).plan(&x).map(drop)))
}
