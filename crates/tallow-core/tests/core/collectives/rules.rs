//! Collectives under the transforms.

use tallow::{DType, Group, Tensor, checkpoint, compile, grad, jvp, vmap};

use super::{CASES, assert_own, inputs};

pub fn check(group: &Group) {
    let shape = [group.size() * 2, 3];
    let own = |all: &Tensor| all.get(0, group.rank());
    let [xs, tangents] = [1, 2].map(|seed| inputs(group, seed, &shape, DType::F64) / 10);
    let (x, tangent) = (own(&xs), own(&tangents));
    // Each rank's loss is another, and the derivative is that of their sum.
    let scales = (Tensor::arange(group.size()) + 1).reshape([-1, 1, 1]);
    for (name, collective, together) in CASES {
        let check = |what: &str, actual: &Tensor, all: &Tensor| {
            assert_own(group, &format!("{what} of {name}"), actual, all)
        };
        let apply = |x: &Tensor| collective(group, &x.sin());
        let apply_all = |xs: &Tensor| together(&xs.sin());
        let loss = |x: &Tensor| (apply(x) * own(&scales)).cos().sum(..);
        let total = |xs: &Tensor| (apply_all(xs) * &scales).cos().sum(..);
        let gradients = grad(total, &xs);

        check("jvp", &jvp(apply, &x, &tangent).1, &jvp(apply_all, &xs, &tangents).1);
        check("grad", &grad(loss, &x), &gradients);
        check("a recomputed grad", &grad(|x| checkpoint(loss, x), &x), &gradients);
        check(
            "a second derivative",
            &grad(|x| (grad(loss, x) * &tangent).sum(..), &x),
            &grad(|xs| (grad(total, xs) * &tangents).sum(..), &xs),
        );
        let (batch, results) = (Tensor::stack(&[&x, &tangent], 0), [&xs, &tangents].map(apply_all));
        check("vmap", &vmap(apply, &batch, 0, 0), &Tensor::stack(&results, 1));
        let both = Tensor::stack(&[&gradients, &grad(total, &tangents)], 1);
        check("vmap over grad", &vmap(|x| grad(loss, x), &batch, 0, 0), &both);

        let compiled = compile(|x: Tensor| (apply(&x), grad(loss, &x))).dynamic_axis("", 1, "columns");
        for xs in [xs.clone(), tangents.narrow(2, 0, 2)] {
            let (result, gradient) = compiled.call(own(&xs)).unwrap();
            check("compile", &result, &apply_all(&xs));
            check("a compiled grad", &gradient, &grad(total, &xs));
        }
        assert_eq!(compiled.trace_count(), 1, "{name}");
    }
    check_sharded(group, &xs);
}

/// A model whose ranks hold one weight each, and all compute the one loss.
fn check_sharded(group: &Group, weights: &Tensor) {
    let (weight, x) = (weights.get(0, group.rank()), weights.get(0, 0).cos());
    let sharded = |(weight, x): &(Tensor, Tensor)| {
        let part = (weight * group.sum_gradients(x)).sin();
        (group.sum_partials(&part) * x).cos().sum(..)
            + group.gather_partials(&part, 0).cumsum(0).sin().sum(..)
    };
    let whole = |(weights, x): &(Tensor, Tensor)| {
        let parts = (weights * x).sin();
        (parts.sum(0) * x).cos().sum(..) + parts.flatten(..2).cumsum(0).sin().sum(..)
    };
    let (own, all) = ((weight, x.clone()), (weights.clone(), x));
    let check = |actual: (Tensor, Tensor), expected: (Tensor, Tensor)| {
        assert_own(group, "a sharded weight's gradient", &actual.0, &expected.0);
        assert_own(group, "a shared input's gradient", &actual.1, &super::for_each_rank(weights, expected.1));
    };
    check(grad(sharded, &own), grad(whole, &all));
    check(
        grad(|own| grad(sharded, own).1.square().sum(..), &own),
        grad(|all| grad(whole, all).1.square().sum(..), &all),
    );
}
