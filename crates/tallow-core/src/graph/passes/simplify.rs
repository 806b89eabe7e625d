//! Algebra that holds for every float. `x * 0`, `x - x` and `x + 0` stay, because of NaN, infinity and -0.

use smallvec::smallvec;

use super::rewriter::{Rewriter, rewrite};
use crate::graph::{Graph, Id, Op, Step};
use crate::primitive::{Binary, Identity, Multi, Primitive, Unary, View};
use crate::scalar::Scalar;

pub(super) fn simplify(graph: &mut Graph) {
    rewrite(graph, |rewriter, step| match &step.op {
        Op::Several(Multi::Overridden(overridden)) => Some(step.inputs[overridden.input_count..].into()),
        Op::One(primitive) => Some(smallvec![simplified(rewriter, step, primitive)?]),
        _ => None,
    });
}

fn simplified(rewriter: &mut Rewriter, step: &Step, primitive: &Primitive) -> Option<Id> {
    match (primitive, &step.inputs[..]) {
        (Primitive::Identity(Identity::Alias | Identity::StopGradient), &[x]) => Some(x),
        (Primitive::Unary(Unary::Neg), &[x]) => negated(rewriter, x),
        (Primitive::Binary(function), &[a, b]) => binary(rewriter, step, *function, a, b),
        (Primitive::Select(_), &[condition, a, b]) if a != b => {
            Some(if rewriter.number(condition)?.is_true() { a } else { b })
        }
        (Primitive::View(view), &[x]) => merged_view(rewriter, step, view, x),
        _ => None,
    }
}

/// What `id` is the negation of.
fn negated(rewriter: &Rewriter, id: Id) -> Option<Id> {
    if let (Primitive::Unary(Unary::Neg), &[x]) = rewriter.maker(id)? { Some(x) } else { None }
}

fn binary(rewriter: &mut Rewriter, step: &Step, function: Binary, a: Id, b: Id) -> Option<Id> {
    let is = |id, wanted: f64| match rewriter.number(id) {
        Some(Scalar::Float(number)) => number.to_bits() == wanted.to_bits(),
        Some(Scalar::Int(number)) => number == wanted as i128,
        _ => false,
    };
    match function {
        Binary::Mul | Binary::Div if is(b, 1.0) => Some(a),
        Binary::Mul if is(a, 1.0) => Some(b),
        Binary::Add if is(b, -0.0) => Some(a),
        Binary::Add if is(a, -0.0) => Some(b),
        Binary::Sub if is(b, 0.0) => Some(a),
        Binary::Add => rewriter.emit(step, Binary::Sub, &[a, negated(rewriter, b)?]),
        Binary::Sub => rewriter.emit(step, Binary::Add, &[a, negated(rewriter, b)?]),
        _ => None,
    }
}

/// One view, or none, in place of two of a kind.
fn merged_view(rewriter: &mut Rewriter, step: &Step, outer: &View, x: Id) -> Option<Id> {
    let (Primitive::View(inner), &[source]) = rewriter.maker(x)? else { return None };
    let merged = match (inner, outer) {
        (View::Reshape(_), View::Reshape(shape)) if *shape == rewriter.spec(source).shape => {
            return Some(source);
        }
        (View::Reshape(_), View::Reshape(_)) | (View::Broadcast(_), View::Broadcast(_)) => outer.clone(),
        (View::Permute(first), View::Permute(second)) => {
            let order: crate::per_axis::PerAxis<_> = second.iter().map(|&axis| first[axis]).collect();
            if order.is_sorted() {
                return Some(source);
            }
            View::Permute(order)
        }
        _ => return None,
    };
    rewriter.emit(step, merged, &[source])
}

#[cfg(test)]
mod tests {
    use super::super::testing::{after, traced};
    use super::*;
    use crate::Tensor;

    #[test]
    fn only_identities_that_hold_for_every_float_are_used() {
        type Function = fn(&Tensor) -> Tensor;
        let cases: [(Function, &str); 8] = [
            (|x| (1 * x.stop_gradient() / 1 - 0 + -0.0).exp(), "exp"),
            (|x| -(-x) + -x.exp(), "exp sub"),
            (|x| x.t().t().reshape([6]).reshape([2, 3]).exp(), "exp"),
            (|x| x.reshape([6]).reshape([3, 2]), "reshape"),
            (|x| Tensor::new(false).select(x.exp(), x.sin()), "sin"),
            (|x| x * 0.0, "mul"),
            (|x| x + 0, "add"),
            (|x| x - x.clone(), "sub"),
        ];
        for (function, expected) in cases {
            assert_eq!(after(&[simplify], traced(&[&[2, 3]], |x| function(&x[0]))), expected);
        }
    }
}
