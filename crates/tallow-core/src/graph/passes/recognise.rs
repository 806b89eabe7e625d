//! Recognising softmax, the norms and attention where they are written out by hand.

use smallvec::smallvec;

use super::rewriter::{Rewriter, rewrite};
use crate::graph::{Graph, Id, Step};
use crate::per_axis::PerAxis;
use crate::primitive::{Attention, Binary, Fused, Primitive, Reduction, Unary, View};
use crate::scalar::Scalar;
use crate::shape::Shape;
use crate::{DType, Dim, Tensor};

pub(super) fn recognise_fused_ops(graph: &mut Graph) {
    rewrite(graph, |rewriter, step| {
        let (&[a, b], &[result]) = (&step.inputs[..], &step.outputs[..]) else { return None };
        // Half types would be rounded in other places, and `f64` has no fused kernels.
        if rewriter.spec(result).dtype != DType::F32 {
            return None;
        }
        let either_order = |rewriter: &mut Rewriter, rule: Rule| {
            rule(rewriter, step, a, b).or_else(|| rule(rewriter, step, b, a))
        };
        Some(smallvec![match step.primitive()? {
            Primitive::Binary(Binary::Div) =>
                softmax(rewriter, step, a, b).or_else(|| norm(rewriter, step, a, rewriter.unbroadcast(b))),
            Primitive::Binary(Binary::Mul) =>
                either_order(rewriter, norm_by_reciprocal).or_else(|| either_order(rewriter, weighted_norm)),
            Primitive::Binary(Binary::Add) => either_order(rewriter, shifted_norm),
            Primitive::Matmul(_) => attention(rewriter, step, a, b),
            _ => None,
        }?])
    });
}

type Rule = fn(&mut Rewriter, &Step, Id, Id) -> Option<Id>;

/// Questions about how a value was made.
impl Rewriter<'_> {
    fn unary(&self, id: Id, wanted: Unary) -> Option<Id> {
        if let (Primitive::Unary(function), &[x]) = self.maker(id)? {
            (*function == wanted).then_some(x)
        } else {
            None
        }
    }

    fn binary(&self, id: Id, wanted: Binary) -> Option<(Id, Id)> {
        if let (Primitive::Binary(function), &[a, b]) = self.maker(id)? {
            (*function == wanted).then_some((a, b))
        } else {
            None
        }
    }

    /// The other operand and the number, of a commutative function with a number on either side.
    fn with_number(&self, id: Id, function: Binary) -> Option<(Id, f64)> {
        let (a, b) = self.binary(id, function)?;
        self.number(b).map(|b| (a, b.float())).or_else(|| Some((b, self.number(a)?.float())))
    }

    /// What a value reduces along its last axis, looking through a broadcast back to the full shape.
    fn reduced_rows(&self, id: Id, wanted: Reduction) -> Option<Id> {
        let (Primitive::Reduce(reduce), &[x]) = self.maker(self.unbroadcast(id))? else { return None };
        let rank = self.spec(x).shape.len();
        (reduce.reduction == wanted && rank > 0 && reduce.axes[..] == [rank - 1]).then_some(x)
    }

    fn averaged_rows(&self, id: Id) -> Option<Id> {
        let (sum, count) = self.binary(self.unbroadcast(id), Binary::Div)?;
        let x = self.reduced_rows(sum, Reduction::Sum)?;
        (self.number(count)?.float() == self.width(x)? as f64).then_some(x)
    }

    fn width(&self, id: Id) -> Option<i64> {
        self.spec(id).shape.last()?.literal()
    }

    /// The vector that a value repeats for every row.
    fn per_feature(&mut self, id: Id) -> Option<Id> {
        let source = self.unbroadcast(id);
        if self.spec(source).shape[..] == [Dim::from(self.width(id)?)] {
            return Some(source);
        }
        let constant = self.constant(id)?;
        let layout = constant.stored().ok()?.layout;
        let row = (1..layout.rank()).fold(constant.clone(), |rows, _| rows.get(0, 0));
        layout.select(0..layout.rank() - 1).is_uniform().then(|| self.add_constant(row))?
    }
}

/// `exp(x - max(x))` over its sum. Without the shift it overflows where the fused op doesn't, so that form stays.
fn softmax(rewriter: &mut Rewriter, step: &Step, weights: Id, total: Id) -> Option<Id> {
    let (x, largest) = rewriter.binary(rewriter.unary(weights, Unary::Exp)?, Binary::Sub)?;
    let fits = rewriter.reduced_rows(total, Reduction::Sum)? == weights
        && rewriter.reduced_rows(largest, Reduction::Max)? == x;
    fits.then(|| rewriter.emit(step, Fused::Softmax, &[x]))?
}

/// `x / sqrt(mean(x²) + eps)`, which is a layer norm if `x` is something less its mean.
fn norm(rewriter: &mut Rewriter, step: &Step, x: Id, root: Id) -> Option<Id> {
    let (mean_square, eps) = rewriter.with_number(rewriter.unary(root, Unary::Sqrt)?, Binary::Add)?;
    if rewriter.binary(rewriter.averaged_rows(mean_square)?, Binary::Mul)? != (x, x) {
        return None;
    }
    let (width, uncentred) = (rewriter.width(x)?, rewriter.binary(x, Binary::Sub));
    let weight = rewriter.add_constant(Tensor::ones([width], DType::F32))?;
    match uncentred.filter(|&(source, mean)| rewriter.averaged_rows(mean) == Some(source)) {
        Some((source, _)) => {
            let bias = rewriter.add_constant(Tensor::zeros([width], DType::F32))?;
            rewriter.emit(step, Fused::LayerNorm { eps }, &[source, weight, bias])
        }
        None => rewriter.emit(step, Fused::RmsNorm { eps }, &[x, weight]),
    }
}

fn norm_by_reciprocal(rewriter: &mut Rewriter, step: &Step, x: Id, reciprocal: Id) -> Option<Id> {
    let (one, root) = rewriter.binary(rewriter.unbroadcast(reciprocal), Binary::Div)?;
    (rewriter.number(one)? == Scalar::Float(1.0)).then(|| norm(rewriter, step, x, root))?
}

fn weighted_norm(rewriter: &mut Rewriter, step: &Step, normed: Id, weight: Id) -> Option<Id> {
    let (&Primitive::Fused(fused @ (Fused::LayerNorm { .. } | Fused::RmsNorm { .. })), inputs) =
        rewriter.maker(normed)?
    else {
        return None;
    };
    let is_plain = inputs[1..]
        .iter()
        .zip([1.0, 0.0])
        .all(|(&id, plain)| rewriter.number(id) == Some(Scalar::Float(plain)));
    let mut inputs = (is_plain && rewriter.has_one_reader(normed)).then(|| inputs.to_vec())?;
    inputs[1] = rewriter.per_feature(weight)?;
    rewriter.emit(step, fused, &inputs)
}

fn shifted_norm(rewriter: &mut Rewriter, step: &Step, normed: Id, bias: Id) -> Option<Id> {
    let (&Primitive::Fused(fused @ Fused::LayerNorm { .. }), &[x, weight, zero]) = rewriter.maker(normed)?
    else {
        return None;
    };
    let is_plain = rewriter.number(zero)? == Scalar::Float(0.0) && rewriter.has_one_reader(normed);
    let bias = is_plain.then(|| rewriter.per_feature(bias))??;
    rewriter.emit(step, fused, &[x, weight, bias])
}

/// `softmax(q · kᵀ * scale + bias) · v`, when nothing else needs the scores.
fn attention(rewriter: &mut Rewriter, step: &Step, weights: Id, v: Id) -> Option<Id> {
    let (Primitive::Fused(Fused::Softmax), &[scores]) = rewriter.maker(weights)? else { return None };
    let biased = |(scores, bias)| Some((scaled_product(rewriter, scores)?, Some(bias)));
    let ((q, keys, scale), bias) = match rewriter.binary(scores, Binary::Add) {
        Some((a, b)) => biased((a, b)).or_else(|| biased((b, a)))?,
        None => (scaled_product(rewriter, scores)?, None),
    };
    let rank = rewriter.spec(q).shape.len();
    let same_ranks = [keys, v].iter().all(|&id| rewriter.spec(id).shape.len() == rank);
    if rank > 4 || !same_ranks || !rewriter.has_one_reader(weights) || !rewriter.has_one_reader(scores) {
        return None;
    }
    let mut inputs = Vec::new();
    for id in [q, keys, v].into_iter().chain(bias) {
        let shape: Shape =
            std::iter::repeat_n(Dim::ONE, 4 - rank).chain(rewriter.spec(id).shape.iter().copied()).collect();
        inputs.push(if rank == 4 { id } else { rewriter.emit(step, View::Reshape(shape), &[id])? });
    }
    inputs[1] = rewriter.emit(step, View::Permute(PerAxis::from_slice(&[0, 1, 3, 2])), &inputs[1..2])?;
    let options = Attention { scale, causal: false, has_bias: bias.is_some(), has_segments: false };
    let (mixed, shape) = (
        rewriter.emit(step, Fused::Attention(options), &inputs)?,
        rewriter.spec(step.outputs[0]).shape.clone(),
    );
    if rank == 4 { Some(mixed) } else { rewriter.emit(step, View::Reshape(shape), &[mixed]) }
}

/// The two sides of a product that only one step reads, and the number that it is scaled by.
fn scaled_product(rewriter: &Rewriter, id: Id) -> Option<(Id, Id, f64)> {
    let divided =
        || rewriter.binary(id, Binary::Div).and_then(|(a, b)| Some((a, 1.0 / rewriter.number(b)?.float())));
    let (product, scale) = rewriter.with_number(id, Binary::Mul).or_else(divided).unwrap_or((id, 1.0));
    let (Primitive::Matmul(_), &[q, keys]) = rewriter.maker(product)? else { return None };
    (scale.is_normal() && rewriter.has_one_reader(product) && rewriter.has_one_reader(id))
        .then_some((q, keys, scale))
}

#[cfg(test)]
mod tests {
    use super::super::common::share_common_steps;
    use super::super::simplify::simplify;
    use super::super::testing::{after, traced};
    use super::*;
    use crate::keep;

    fn by_hand(x: &Tensor) -> Tensor {
        let weights = (x - x.max(keep(-1))).exp();
        &weights / weights.sum(-1).unsqueeze(-1)
    }

    #[test]
    fn hand_written_forms_become_fused_ops_and_near_misses_do_not() {
        type Function = fn(&[Tensor]) -> Tensor;
        let cases: [(Function, &str); 7] = [
            (|x| by_hand(&x[0]), "softmax"),
            (|x| &x[1] * (&x[0] * (x[0].pow(2).mean(keep(-1)) + 1e-6).rsqrt()), "rms_norm"),
            (
                |x| {
                    (&x[0] - x[0].mean(keep(-1))) / (x[0].var(keep(-1), 0) + 1e-5).sqrt() * &x[1]
                        + Tensor::range(0, 4, 1.0)
                },
                "layer_norm",
            ),
            (|x| by_hand(&(x[0].matmul(&x[0].t()) / 2 + &x[2])).matmul(&x[0]), "broadcast attention"),
            (|x| x[0].exp() / x[0].exp().sum(keep(-1)), "exp sum broadcast div"),
            (|x| &x[0] / (x[0].square().mean(keep(2)) + 1e-6).sqrt(), "mul sum div add sqrt broadcast div"),
            (
                |x| x[0].matmul(&x[0].t()).softmax(-1).pow(2).matmul(&x[0]),
                "permute[0, 1, 3, 2] matmul softmax mul matmul",
            ),
        ];
        for (function, expected) in cases {
            let graph = traced(&[&[1, 2, 3, 4], &[4], &[3, 3]], function);
            assert_eq!(
                after(
                    &[simplify, share_common_steps, recognise_fused_ops, recognise_fused_ops, simplify],
                    graph
                ),
                expected
            );
        }
    }
}
