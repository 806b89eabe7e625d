use tallow::internal::mark_as_weight;
use tallow::{CustomOp, DType, Dim, Ellipsis, NewAxis, Result, Tensor, checkpoint, custom_jvp, custom_vjp, s};

/// Has only a backward rule, and doesn't take batches.
struct ProductAndSum;

impl CustomOp for ProductAndSum {
    fn name(&self) -> &'static str {
        "product_and_sum"
    }

    fn output_types(&self, inputs: &[(Vec<Dim>, DType)]) -> Result<Vec<(Vec<Dim>, DType)>> {
        Ok(inputs.to_vec())
    }

    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let (a, b) = (inputs[0].to_vec::<f64>()?, inputs[1].to_vec::<f64>()?);
        let (products, sums): (Vec<_>, Vec<_>) = a.iter().zip(b).map(|(a, b)| (a * b, a + b)).unzip();
        Ok([products, sums].map(|values| Tensor::from_vec(values, inputs[0].all_dims()).cast(inputs[0].dtype())).into())
    }

    fn vjp(&self, inputs: &[Tensor], _: &[Tensor], cotangents: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(inputs.iter().rev().map(|other| &cotangents[0] * other + &cotangents[1]).collect())
    }
}

rows! {
    "slice_update" => |x, values| x.slice_update(1, -3, values),
    "put_along_axis" => |x, indices, values| x.put_along_axis(indices, values, 1),
    "scatter_add" => |x, indices, values| x.scatter_add(indices, values, 0),
    "index_add" => |x, indices, values| x.index_add(indices, values, 1),
    "scatter_mul" => |x, indices, values| x.scatter_mul(indices, values, 0),
    "scatter_max" => |x, indices, values| x.scatter_max(indices, values, 0),
    "scatter_min" => |x, indices, values| x.scatter_min(indices, values, 0),
    "slice_assign" => |x, values| (x.slice_assign(s![1.., -1, ..;2], values), x.slice_assign(s![Ellipsis, NewAxis, 1], 7)),
    "index" => |x, i, j| (x.index(&[i, j], [1, 2]), x.index(&[i, j], [0, 2])),
    "index_put" => |x, i, j, values| (x.index_put(&[i, j], values, [0, 2]), x.index_put_add(&[i, j], values, [0, 2])),
    "pieces" => |x| x.get(0, 0) * x.get(0, 1) + x.slice(s![..2]).sum(0) * x.take(&Tensor::new([2, 0]), 0).prod(0),
    "stop_gradient" => |x| x.stop_gradient() * x,
    "depends" => |x, other| x.depends(&[&other.exp()]) * other,
    "weight" => |x, weight| x.matmul(&mark_as_weight(weight).t()),
    "checkpoint" => |x, captured| checkpoint(|x| x.matmul(captured).tanh().softmax(-1), x),
    "custom_jvp" => |a, b| {
        custom_jvp(|(a, b)| a.sin() * b, |(a, b), _, (da, db)| da * a.cos() * b + a.sin() * db, &(a.clone(), b.clone()))
    },
    "custom_vjp" => |a, b| {
        custom_vjp(|(a, b)| a.sin() * b, |(a, b), _, dy| (dy * a.cos() * b, dy * a.sin()), &(a.clone(), b.clone()))
    },
    "custom_op" => |a, b| ProductAndSum.apply(&[a, b]),
}
