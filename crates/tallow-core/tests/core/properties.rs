//! The tuned back end against the reference one, over random shapes, views and dtypes.

use tallow::{AttentionOptions, DType, Index, Tensor, keep};

use crate::support::agree;
use crate::support::samples::{Sampler, for_seeds};

fn some_axes(sampler: &mut Sampler, rank: usize) -> Vec<usize> {
    (0..rank).filter(|_| sampler.0.bool()).collect()
}

#[test]
pub fn unary_ops() {
    #[rustfmt::skip]
    let ops: &[fn(&Tensor) -> Tensor] = &[
        |x| -x, |x| !x, Tensor::abs, Tensor::sign, Tensor::round, Tensor::sqrt, Tensor::exp, Tensor::log, Tensor::sin,
        Tensor::tanh, Tensor::erf, Tensor::sigmoid, Tensor::relu, Tensor::gelu, Tensor::gelu_tanh, Tensor::silu,
    ];
    for_seeds(500, |sampler| {
        let (shape, dtype, op) = (sampler.shape(0..=4), sampler.dtype(), sampler.pick(ops));
        agree(&[&sampler.awkward_tensor(&shape, dtype)], 0.1, |x| op(&x[0]));
    });
}

#[test]
pub fn binary_ops() {
    #[rustfmt::skip]
    let ops: &[fn(&Tensor, &Tensor) -> Tensor] = &[
        |a, b| a + b, |a, b| a - b, |a, b| a * b, |a, b| a / b, |a, b| a % b, |a, b| a & b, |a, b| a ^ b, |a, b| a << b,
        |a, b| a >> b, |a, b| a.pow(b), |a, b| a.floor_divide(b), |a, b| a.maximum(b), |a, b| a.minimum(b),
        |a, b| a.eq(b), |a, b| a.lt(b), |a, b| a.ge(b), |a, b| a.gt(0).select(a, b), |a, b| (a * 2 + b) * a - 1,
    ];
    for_seeds(1000, |sampler| {
        let (shape, dtype, op) = (sampler.shape(0..=4), sampler.dtype(), sampler.pick(ops));
        let [a, b] = [dtype, if sampler.0.bool() { dtype } else { sampler.dtype() }].map(|dtype| {
            let shape = sampler.broadcastable(&shape);
            sampler.awkward_tensor(&shape, dtype)
        });
        agree(&[&a, &b], 0.1, |x| op(&x[0], &x[1]));
    });
}

#[test]
fn casts_between_all_dtypes() {
    for_seeds(3, |sampler| {
        for (&from, &to) in DType::ALL.iter().flat_map(|from| DType::ALL.iter().map(move |to| (from, to))) {
            let shape = sampler.shape(0..=3);
            agree(&[&sampler.awkward_tensor(&shape, from)], 0.0, |x| x[0].cast(to));
        }
    });
}

#[test]
pub fn reductions() {
    #[rustfmt::skip]
    let ops: &[fn(&Tensor, &[usize]) -> Tensor] = &[
        |x, axes| x.sum(axes), |x, axes| x.mean(keep(axes)), |x, axes| x.max(axes), |x, axes| x.min(axes),
        |x, axes| x.argmax(axes), |x, axes| x.argmin(axes), |x, axes| x.any(axes), |x, axes| x.sign().prod(axes),
    ];
    for_seeds(700, |sampler| {
        let (shape, dtype, op) = (sampler.shape(0..=4), sampler.dtype(), sampler.pick(ops));
        let axes = some_axes(sampler, shape.len());
        let x = if sampler.0.bool() {
            sampler.tensor(&shape, dtype)
        } else {
            sampler.awkward_tensor(&shape, dtype)
        };
        agree(&[&x], 4.0, |x| op(&x[0], &axes));
    });
}

#[test]
pub fn chains_of_views() {
    for_seeds(600, |sampler| {
        let (shape, dtype, seed) = (sampler.shape(0..=4), sampler.dtype(), sampler.0.u64(..));
        agree(&[&sampler.tensor(&shape, dtype)], 0.0, |x| {
            let mut sampler = Sampler::new(seed);
            (0..4).fold(x[0].clone(), |x, _| random_view(&mut sampler, &x))
        });
    });
}

fn random_view(sampler: &mut Sampler, x: &Tensor) -> Tensor {
    let mut shape = x.shape().unwrap();
    let Some(axis) = sampler.0.choice(0..shape.len()) else { return x.unsqueeze(0) };
    match sampler.0.u8(..6) {
        0 => x.moveaxis(axis, sampler.0.usize(..shape.len())),
        1 => {
            let mut indices = vec![Index::from(..); axis];
            indices.push(
                Index::from(sampler.0.i32(-9..3)..sampler.0.i32(-3..40)).step(sampler.pick(&[1, 2, 3])),
            );
            x.slice(indices).flip(some_axes(sampler, shape.len()))
        }
        2 => x.unfold(axis, shape[axis].min(2), sampler.0.usize(1..3)),
        3 => x.unsqueeze(axis).broadcast_to([&shape[..axis], &[2], &shape[axis..]].concat()),
        4 => x.flatten(axis..),
        _ => {
            sampler.0.shuffle(&mut shape);
            x.reshape(shape)
        }
    }
}

#[test]
pub fn gathers_and_joins() {
    for_seeds(400, |sampler| {
        let (mut shape, dtype) = (sampler.shape(1..=4), sampler.dtype());
        let (x, axis) = (sampler.tensor(&shape, dtype), sampler.0.usize(..shape.len()));
        // Now and then an index is out of range, and both back ends must name the same one.
        let reach = shape[axis] as f64 + if sampler.0.u8(..10) == 0 { 2.0 } else { 0.0 };
        let index_dtype = sampler.pick(&[DType::I64, DType::I32, DType::I8]);
        let index = |rng: &mut fastrand::Rng| (rng.f64() * 2.0 - 1.0) * reach;
        let list_shape = vec![sampler.0.usize(..4); sampler.0.usize(..3)];
        agree(&[&x, &sampler.filled(&list_shape, index_dtype, index)], 0.0, |x| x[0].take(&x[1], axis));
        shape[axis] = sampler.0.usize(..4);
        agree(&[&x, &sampler.filled(&shape, index_dtype, index)], 0.0, |x| x[0].take_along_axis(&x[1], axis));
        agree(&[&x, &sampler.tensor(&shape, dtype), &x], 0.0, |parts| Tensor::concat(parts, axis));
    });
}

#[test]
pub fn scatters_and_slice_updates() {
    for_seeds(300, |sampler| {
        let (mut shape, dtype) = (sampler.shape(1..=3), sampler.dtype());
        let (x, axis) = (sampler.tensor(&shape, dtype), sampler.0.usize(..shape.len()));
        let size = shape[axis];
        shape[axis] = sampler.0.usize(..=size.min(5));
        let (values, start) = (sampler.tensor(&shape, dtype), sampler.0.usize(..=size - shape[axis]));
        agree(&[&x, &values], 0.0, |x| x[0].slice_update(axis, start, &x[1]));
        let indices = sampler.filled(&shape, DType::I32, |rng| rng.usize(..size) as f64);
        agree(&[&x, &indices, &values], 0.0, |x| x[0].put_along_axis(&x[1], &x[2], axis));
        agree(&[&x, &indices, &values], 2.0, |x| x[0].scatter_add(&x[1], &x[2], axis));
        agree(&[&x, &indices, &values], 1.0, |x| x[0].scatter_mul(&x[1], &x[2], axis));
        agree(&[&x, &indices, &values], 0.0, |x| x[0].scatter_max(&x[1], &x[2], axis));
        agree(&[&x, &indices, &values], 0.0, |x| x[0].scatter_min(&x[1], &x[2], axis));
    });
}

#[test]
pub fn scans_and_sorts() {
    #[rustfmt::skip]
    let ops: &[fn(&Tensor, usize) -> Tensor] = &[
        |x, axis| x.cumsum(axis), |x, axis| x.cumprod(axis), |x, axis| x.cummax(axis), |x, axis| x.cummin(axis),
        |x, axis| x.logcumsumexp(axis), |x, axis| x.argsort(axis), |x, axis| x.argsort_descending(axis),
        |x, axis| x.topk(2, axis).1, |x, _| x.sort(-1).searchsorted(x), |x, _| x.flatten(..).sort(0).searchsorted_right(x),
    ];
    for_seeds(400, |sampler| {
        let (shape, dtype, op) = (sampler.shape(1..=2), sampler.dtype(), sampler.pick(ops));
        let axis = sampler.0.usize(..shape.len());
        agree(&[&sampler.awkward_tensor(&shape, dtype)], 0.1, |x| op(&x[0], axis));
    });
}

#[test]
pub fn bit_level_views() {
    for_seeds(200, |sampler| {
        let (shape, from, to) = (sampler.shape(0..=3), sampler.dtype(), sampler.pick(DType::ALL));
        agree(&[&sampler.tensor(&shape, from)], 0.0, |x| x[0].view(to).view(DType::U8));
    });
}

#[test]
pub fn matrix_products_and_their_epilogues() {
    for_seeds(300, |sampler| {
        let ([m, k, n], dtype) = ([(); 3].map(|()| sampler.size()), sampler.dtype());
        let batch = vec![sampler.0.usize(1..3); sampler.0.usize(..3)];
        let shapes = [[m, k], [k, n]].map(|matrix| [&sampler.broadcastable(&batch)[..], &matrix].concat());
        let [a, b] = shapes.map(|shape| sampler.tensor(&shape, dtype));
        agree(&[&a, &b], 4.0, |x| x[0].matmul(&x[1]));
        let Ok(shape) = a.matmul(&b).shape() else { return };
        let [c, d] = [(); 2].map(|()| {
            let shape = sampler.broadcastable(&shape);
            sampler.tensor(&shape, dtype)
        });
        agree(&[&a, &b, &c, &d], 8.0, |x| &x[3] + (x[0].matmul(&x[1]) + &x[2]).relu());
    });
}

#[test]
pub fn softmax_and_norms() {
    for_seeds(200, |sampler| {
        let (shape, dtype) = (sampler.shape(1..=3), sampler.float_dtype());
        let (x, axis) = (sampler.tensor(&shape, dtype), sampler.0.usize(..shape.len()));
        let [weight, bias] = [(); 2].map(|()| sampler.tensor(&shape[shape.len() - 1..], dtype));
        agree(&[&x], 0.01, |x| x[0].softmax(axis));
        agree(&[&x], 1.0, |x| (&x[0] * 2).log_softmax(axis));
        agree(&[&x, &weight, &bias], 2.0, |x| x[0].layer_norm(Some(&x[1]), Some(&x[2]), 1e-2));
        agree(&[&x, &weight], 1.0, |x| (&x[0] + 1).rms_norm(Some(&x[1]), 1e-5));
    });
}

#[test]
pub fn attention() {
    for_seeds(150, |sampler| {
        let [batch, kv_heads, group] = [(); 3].map(|()| sampler.0.usize(1..3));
        let [queries, keys, depth, value_depth] = [(); 4].map(|()| sampler.size().min(17));
        let (dtype, packed, causal) = (sampler.float_dtype(), sampler.0.u8(..3) == 0, sampler.0.bool());
        let keys = if packed { queries } else { keys };
        let q = sampler.tensor(&[batch, kv_heads * group, queries, depth], dtype);
        let [k, v] = [depth, value_depth].map(|depth| sampler.tensor(&[batch, kv_heads, keys, depth], dtype));
        let mut options = AttentionOptions::new().causal(causal);
        if let Some(mask_dtype) = sampler.pick(&[None, Some(DType::Bool), Some(dtype)]) {
            let shape = sampler.broadcastable(&[batch, kv_heads * group, queries, keys]);
            options = options.mask(&sampler.filled(&shape, mask_dtype, |rng| f64::from(rng.u8(..3))));
        }
        if packed {
            options = options.segments(&Tensor::new([0, sampler.0.usize(..=keys) as i64, keys as i64]));
        }
        agree(&[&q, &k, &v], 1.0, |x| x[0].attention(&x[1], &x[2], &options));
    });
}

/// Past these sizes the work is split between threads, and long reductions into parts.
#[test]
fn sizes_that_use_the_pool() {
    for_seeds(6, |sampler| {
        let shape = sampler.pick(&[[3, 17001], [17001, 3], [301, 170], [70, 700]]);
        let dtype = sampler.pick(&[DType::F32, DType::F32, DType::BF16, DType::I32]);
        let (x, row) = (sampler.tensor(&shape, dtype), sampler.tensor(&shape[1..], dtype));
        agree(&[&x, &row], 1.0, |x| (&x[0] + &x[1]).abs() * 2);
        agree(&[&x], 0.0, |x| Tensor::concat(&[x[0].t().contiguous(), x[0].t()], 1));
        for (axis, size) in shape.into_iter().enumerate() {
            let picks = sampler.filled(&[size], DType::U32, |rng| rng.usize(..size) as f64);
            agree(&[&x, &picks], 0.0, |x| x[0].take(&x[1], axis));
            agree(&[&x], 50.0, |x| x[0].sum(axis));
            agree(&[&x], 0.0, |x| x[0].argmax(axis));
        }
        // The reference back end reads a whole row for each element, so these get short ones.
        let rows = x.flatten(..).narrow(0, 0, 40_000).reshape([-1, 5]);
        agree(&[&rows], 1.0, |x| x[0].cumsum(1) + x[0].argsort(1));
    });
}
