//! `compile`: when it traces, what it reuses, and how it nests.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tallow::{
    AttentionOptions, ConvOptions, DType, Dim, Error, ErrorKind, LayerPath, PoolOptions, Tensor, Tree,
    compile, grad, jvp, keep, layer_span, s, value_and_grad, vmap,
};

use crate::processes::alone;
use crate::support::allocations::allocated_by;
use crate::support::recorder::spans;
use crate::support::{assert_near, counting, difference, values};

#[derive(Tree, Clone)]
struct Scaled {
    x: Tensor,
    offset: Option<Tensor>,
    #[tree(static)]
    factor: i32,
}

#[test]
fn it_traces_again_only_when_the_signature_changes() {
    let function = compile(|Scaled { x, offset, factor }| x * factor + offset.unwrap_or(Tensor::new(0.0f32)));
    let base = Scaled { x: counting(&[2]), offset: None, factor: 2 };
    let calls = [
        (base.clone(), vec![0., 2.], 1),
        (Scaled { x: counting(&[2]) + 1, ..base.clone() }, vec![2., 4.], 1),
        (Scaled { x: counting(&[3]).flip(0), ..base.clone() }, vec![4., 2., 0.], 2),
        (Scaled { x: Tensor::arange(2), ..base.clone() }, vec![0., 2.], 3),
        (Scaled { factor: 3, ..base.clone() }, vec![0., 3.], 4),
        (Scaled { offset: Some(Tensor::new(1.0f32)), ..base.clone() }, vec![1., 3.], 5),
        (base.clone(), vec![0., 2.], 5),
    ];
    for (argument, expected, traces) in calls {
        assert_eq!((values(&function.call(argument).unwrap()), function.trace_count()), (expected, traces));
    }
}

#[test]
fn the_cache_of_traces_is_bounded() {
    let function = compile(|x: Tensor| x.sum(..));
    (1..=40).chain([40, 1]).for_each(|size| drop(function.call(counting(&[size])).unwrap()));
    assert_eq!(function.trace_count(), 41);
}

#[test]
fn one_shapeless_trace_serves_every_size() {
    let function = |x: Tensor| {
        let [batch, time, _] = x.dims();
        let visible = Tensor::arange(time).unsqueeze(1).ge(Tensor::arange(time));
        let mixed = visible.cast(DType::F32).matmul(&x).slice(s![.., ..;2]);
        (mixed.reshape((batch, -1)).mean(1) + batch, x.flatten(..).slice(s![-2..]))
    };
    let compiled = compile(function).dynamic_axis("", 0, "batch").dynamic_axis("", 1, "time");
    for shape in [[1, 1, 2], [3, 5, 2], [2, 8, 2], [1, 1, 2]] {
        let (actual, expected) = (compiled.call(counting(&shape)).unwrap(), function(counting(&shape)));
        assert_near(&actual.0, &values(&expected.0));
        assert_eq!(values(&actual.1), values(&expected.1));
    }
    assert_eq!(compiled.trace_count(), 1);
}

#[test]
fn a_failed_guard_traces_again() {
    let branches = |x: Tensor| {
        assert!(x.is_shapeless() && x.is_symbolic());
        x.dim(0).min(3).get().map(|size| if size < 3 { -x } else { x })
    };
    let compiled = compile(branches).dynamic_axis("", 0, "n");
    for (size, last, traces) in [(2, -1., 1), (4, 3., 2), (9, 8., 2), (2, -1., 2)] {
        let result = compiled.call(counting(&[size])).unwrap().unwrap();
        assert_eq!((values(&result)[size - 1], compiled.trace_count()), (last, traces));
    }
}

#[test]
fn a_reduction_first_traced_at_length_one_is_kept() {
    let squares = Tensor::new([1.0f32, 4., 9., 16., 25.]);
    let picked = compile(|i: Tensor| [squares.take(&i, 0).sum(..), squares.take(&i, 0).mean(..)])
        .dynamic_axis("", 0, "n");
    for (length, expected) in [(1, [1., 1.]), (3, [14., 4.666667]), (5, [55., 11.])] {
        assert_near(&Tensor::stack(&picked.call(Tensor::arange(length)).unwrap(), 0), &expected);
    }
    assert_eq!(picked.trace_count(), 1);
}

#[test]
fn a_fused_chain_reads_a_reversed_view() {
    let function = compile(|x: Tensor| 2 * x.slice(s![..;-1]) + 1);
    assert_eq!(values(&function.call(counting(&[3, 2])).unwrap()), [9., 11., 5., 7., 1., 3.]);
}

#[test]
fn a_dropped_function_takes_its_plans_with_it() {
    for k in 0..100 {
        let captured = Arc::new(k);
        let freed = Arc::downgrade(&captured);
        let function = compile(move |x: Tensor| x + *captured);
        assert_eq!(values(&function.call(counting(&[1])).unwrap()), [k as f32]);
        std::thread::spawn(move || drop(function)).join().unwrap();
        assert_eq!(freed.strong_count(), 0);
    }
}

#[test]
fn a_failed_trace_is_not_kept() {
    let (is_first, refusal) = (AtomicBool::new(true), Error::new(ErrorKind::InvalidInput, "not yet"));
    let function =
        compile(
            |x: Tensor| {
                if is_first.swap(false, Ordering::Relaxed) { Err(refusal.clone()) } else { Ok(x + 1) }
            },
        );
    assert_eq!(function.call(Tensor::new([1.0f32])).unwrap_err(), refusal);
    assert_eq!(values(&function.call(Tensor::new([1.0f32])).unwrap().unwrap()), [2.0]);
}

#[test]
fn mistakes_name_their_cause() {
    let message = |result: tallow::Result<Tensor>| result.unwrap_err().message().to_string();
    let (pick, pair) = (compile(|i: Tensor| counting(&[2]).take(&i, 0)), (counting(&[2]), counting(&[3])));
    assert_eq!(message(pick.call(Tensor::new(2))), "take: index 2 is out of range for axis 0 of size 2");
    assert_eq!(values(&pick.call(Tensor::new(1)).unwrap()), [1.0]);
    let reads = compile(|x: Tensor| x.item::<f32>().map_or_else(Tensor::from, Tensor::new));
    assert!(message(reads.call(counting(&[]))).contains("arguments of compile has no value"));
    let first = || compile(|(a, _): (Tensor, Tensor)| a);
    assert_eq!(
        message(first().dynamic_axis("", 0, "n").call(pair.clone())),
        "compile: axes named `n` have sizes 2 and 3"
    );
    assert_eq!(
        message(first().dynamic_axis("x", 0, "n").call(pair)),
        "compile: the argument has no tensor at `x` for the axis `n`"
    );
}

#[test]
fn it_nests_with_the_other_transforms_in_both_orders() {
    let (x, cube) = (counting(&[3]), compile(|x: Tensor| x.pow(3)));
    let cubed = |x: &Tensor| cube.call(x.clone()).unwrap();
    type Slope = fn(&dyn Fn(&Tensor) -> Tensor, &Tensor) -> Tensor;
    let slopes: [Slope; 3] = [
        |f, x| grad(|x| f(x).sum(..), x),
        |f, x| jvp(f, x, &x.ones_like()).1,
        |f, x| vmap(|x| grad(f, x), x, 0, 0),
    ];
    for slope in slopes {
        assert_eq!(values(&slope(&cubed, &x)), [0., 3., 12.]);
        let outer = compile(|x: Tensor| slope(&cubed, &x)).dynamic_axis("", 0, "n");
        assert_eq!(values(&outer.call(counting(&[2])).unwrap()), [0., 3.]);
        assert_eq!((values(&outer.call(x.clone()).unwrap()), outer.trace_count()), (vec![0., 3., 12.], 1));
    }
    let captures_tracer = |w: &Tensor| compile(|x: Tensor| (x * w).sum(..)).call(x.clone());
    assert_eq!(values(&grad(captures_tracer, &x.ones_like())), [0., 1., 2.]);
}

#[test]
fn frozen_and_absent_tensors_pass_through() {
    let step = compile(|pair: (Tensor, Tensor)| (grad(|(a, b)| a * b, &pair), pair));
    let ((da, db), (a, _)) = step.call((Tensor::new(2.0f32).frozen(true), Tensor::new(3.0f32))).unwrap();
    assert!(da.is_absent() && a.is_frozen() && values(&db) == [2.0]);
}

#[test]
fn a_replay_allocates_only_its_outputs_and_reuses_consumed_arguments() {
    let allocations = |layers: usize| {
        let step = compile(move |(w, x): (Tensor, Tensor)| {
            let loss =
                |w: &Tensor| (0..layers).fold(x.clone(), |x, _| (x.matmul(w) + 1).tanh()).square().mean(..);
            let (loss, gradient) = value_and_grad(loss, &w);
            (w - gradient * 0.1, loss)
        });
        let (mut w, x) = (counting(&[64, 64]) / 4096, counting(&[8, 64]));
        for _ in 0..3 {
            w = step.call((w, x.clone())).unwrap().0;
        }
        allocated_by(|| drop(step.call((w, x)).unwrap()))
    };
    let (shallow, deep) = (allocations(1), allocations(10));
    assert!(deep.calls <= shallow.calls && deep.calls < 10, "{shallow:?} {deep:?}");
    // The new weights alone would take this much, had they not taken the place of the old.
    assert!(deep.bytes < 64 * 64 * 4, "{deep:?}");
}

/// Asserts that the loss and all its gradients allocate nothing but the node of their total.
fn assert_only_the_result_is_allocated<const N: usize>(
    shapes: [&[usize]; N],
    loss: fn(&[Tensor; N]) -> Tensor,
) {
    let step = compile(move |weights: [Tensor; N]| {
        let (loss, gradients) = value_and_grad(loss, &weights);
        gradients.iter().fold(loss, |total, gradient| total + gradient.square().sum(..))
    });
    let weights = shapes.map(|shape| counting(shape).sin() / 8);
    let call = || drop(step.call(weights.clone()).unwrap());
    (0..4).for_each(|_| call());
    assert_eq!(allocated_by(call).calls, 1);
}

#[test]
fn training_a_cnn_or_a_transformer_allocates_only_the_result() {
    // On one thread, which is the one that counts.
    alone(&[("TALLOW_THREADS", "1")], || {
        assert_only_the_result_is_allocated(
            [&[4, 1, 12, 12], &[8, 1, 3, 3], &[8], &[8, 1, 3, 3], &[16, 4, 3, 3], &[64, 10]],
            |[x, first, bias, depthwise, grouped, head]| {
                let padded = ConvOptions::new().padding(1);
                let x = x.conv2d(first, Some(bias), &padded).relu().max_pool2d(2, &PoolOptions::new());
                let x = x.conv2d(depthwise, None, &padded.clone().groups(8));
                let x = x.conv2d(grouped, None, &padded.groups(2).stride(2)).adaptive_avg_pool2d(2);
                -x.flatten(1..).matmul(head).log_softmax(-1).mean(..)
            },
        );
        assert_only_the_result_is_allocated(
            [&[50, 32], &[32], &[32], &[32, 32]],
            |[table, gain, bias, mixer]| {
                let ids = (Tensor::arange(48) * 7 % 50).reshape([2, 24]);
                let x = table.embedding(&ids, None).layer_norm(Some(gain), Some(bias), 1e-5);
                let heads = x.matmul(mixer).reshape([2, 24, 4, 8]).transpose(1, 2);
                let mixed = heads.attention(&heads, &heads, &AttentionOptions::new().causal(true));
                let x = mixed.transpose(1, 2).flatten(2..).matmul(mixer).gelu() + x;
                -x.matmul(&table.t()).log_softmax(-1).take_along_axis(&ids.unsqueeze(-1), -1).mean(..)
            },
        );
    });
}

#[test]
fn long_lists_of_axes_parts_operands_and_stages_allocate_nothing() {
    assert_only_the_result_is_allocated([&[2; 10]], |[x]| (x.transpose(0, 7) * x).softmax(3).max(..));
    assert_only_the_result_is_allocated([&[9, 20]], |[x]| Tensor::stack(&[x; 30], 1).sin().mean(..));
    assert_only_the_result_is_allocated([&[40, 20]], |[x]| {
        (0..40).fold(x.get(0, 0), |sum, row| sum * x.get(0, row)).sum(..)
    });
    assert_only_the_result_is_allocated([&[9, 9]], |[x]| (0..9).fold(x.matmul(x), |sum, _| sum + x).max(..));
}

#[test]
fn an_argument_that_is_still_held_is_never_overwritten() {
    let (function, held) = (compile(|x: Tensor| (x * 2 + 1).softmax(-1)), counting(&[4, 40]));
    let results = [(); 2].map(|()| function.call(held.clone()).unwrap());
    assert_eq!((values(&held), values(&results[0])), (values(&counting(&[160])), values(&results[1])));
}

#[test]
fn threads_share_a_compiled_function() {
    let function = |x: Tensor| x.matmul(&x.t()).sum(keep(0)).sqrt().matmul(&x);
    let compiled = compile(function).dynamic_axis("", 0, "n");
    std::thread::scope(|scope| {
        for rows in 1..6 {
            let (compiled, x) = (&compiled, counting(&[rows * 7, 20]) / 100);
            scope.spawn(move || {
                (0..50).for_each(|_| {
                    assert_near(&compiled.call(x.clone()).unwrap(), &values(&function(x.clone())))
                })
            });
        }
    });
}

#[test]
fn a_plan_prints_as_text_and_as_graphviz_and_its_kernels_keep_their_layers() {
    let function = compile(|(x, w): (Tensor, Tensor)| {
        let _span = layer_span!("dense", &LayerPath::from("a \"b\""));
        (x.matmul(&w).relu() * 2).exp()
    });
    let argument = (counting(&[2, 3]), counting(&[3, 4]));
    let recorded = spans(|| drop(function.call(argument.clone()).unwrap()));
    assert!(
        recorded.ends_with(&["matmul", "chain"].map(|op| vec!["kernel".into(), op.into(), "a \"b\"".into()])),
        "{recorded:?}"
    );

    let plan = function.plan(&argument).unwrap();
    let expected = "# 2 steps, peak memory 32 bytes
input %0: f32[2, 3]
input %1: f32[3, 4]
%3: f32[2, 4] = matmul+relu(%0, %1)  # a \"b\"
%6: f32[2, 4] = chain[mul exp](%3, 2.0)  # a \"b\"
return %6";
    assert_eq!((plan.to_string().as_str(), plan.peak_memory()), (expected, 32));
    assert!(
        plan.to_dot().contains("s0 [label=\"matmul+relu\\n%3: f32[2, 4]\\na \\\"b\\\"\"];\n  v0 -> s0;"),
        "{}",
        plan.to_dot()
    );
}

#[test]
fn a_bad_index_spoils_only_the_results_of_a_chain_that_depend_on_it() {
    let sound = counting(&[4096]).exp() * 0.0;
    let spoiled = &sound + counting(&[2]).take(&Tensor::arange(4096), 0);
    assert_eq!(spoiled.eval().unwrap_err().kind(), ErrorKind::Index);
    assert_eq!(values(&sound)[0], 0.0);
}

#[test]
fn a_shapeless_batch_norm_folds_into_its_convolution() {
    let (filters, channels) = (counting(&[3, 2, 3, 3]).sin(), counting(&[3]) + 0.5);
    let network = |x: Tensor| {
        let image = x.conv2d(&filters, Some(&channels), &ConvOptions::new().padding(1));
        (0.5 * image.batch_norm(&channels, &channels, Some(&channels), Some(&channels), 0.1)).relu()
    };
    let compiled = compile(network).dynamic_axis("", 0, "batch").dynamic_axis("", 2, "height");
    for x in [counting(&[1, 2, 4, 4]).cos(), counting(&[3, 2, 7, 4]).cos()] {
        assert_near(&compiled.call(x.clone()).unwrap(), &values(&network(x.clone())));
        let plan = compiled.plan(&x).unwrap().to_string();
        assert!(plan.starts_with("# 1 steps") && plan.contains("conv+relu"), "{plan}");
    }
    assert_eq!(compiled.trace_count(), 1);
}

#[test]
fn odd_functions_and_sizes_give_what_they_do_uncompiled() {
    type Function = fn(Tensor) -> Vec<Tensor>;
    let functions: [Function; 6] = [
        |_| vec![],
        |x| vec![x.clone(), x.t(), x, counting(&[2])],
        |x| vec![x.zeros_like().exp() + 1, (x.ones_like() * x.dim(0) + 1).sum(0)],
        |x| vec![(x.sum(..) * 2 + 1).broadcast_to(x.all_dims()).exp() * -1],
        |x| vec![(&x * x.sum(keep(..)) - x.count()).t().relu().sum(1), (x.gt(1) & x.lt(4)).sum(..)],
        |x| vec![(x.t().tanh() * x.mean(..) + 1).t().cast(DType::F16), x.softmax(0).matmul(&x.t())],
    ];
    for function in functions {
        let compiled = compile(function).dynamic_axis("", 0, "rows").dynamic_axis("", 1, "columns");
        for shape in [[1, 1], [0, 3], [2, 0], [70, 3], [1, 1]] {
            let x = || counting(&shape) / 200;
            let (actual, expected) = (compiled.call(x()).unwrap(), function(x()));
            assert_eq!(actual.len(), expected.len());
            actual.iter().zip(&expected).for_each(|(a, b)| assert_eq!(difference(a, b, 1e-5, 1.0), None));
        }
    }
}

#[test]
fn a_size_that_no_tensor_can_have_is_an_error_and_spoils_no_later_call() {
    let square = compile(|n: Dim| Tensor::ones([n, n], DType::F32).cumsum(0).sum(..) + 12 / n);
    assert_eq!(values(&square.call(2.into()).unwrap()), [12.0]);
    for (size, kind) in
        [(0, ErrorKind::Shape), (1 << 25, ErrorKind::OutOfMemory), (1i64 << 40, ErrorKind::Shape)]
    {
        assert_eq!(square.call(size.into()).unwrap_err().kind(), kind);
        assert_eq!(values(&square.call(3.into()).unwrap()), [22.0]);
    }
}
