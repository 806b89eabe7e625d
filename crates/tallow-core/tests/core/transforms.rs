//! The transforms over trees, nested, and on several threads. The op table checks each op's rules.

use tallow::{
    CustomOp, DType, Dim, Error, ErrorKind, Result, Tensor, Tree, checkpoint, custom_vjp, eval, grad,
    hessian, hessian_blocks, jacobian, jacobian_blocks, jvp, value_and_grad, vjp, vmap,
};

use crate::support::recorder::kernels;
use crate::support::{assert_near, counting, values};

#[derive(Tree, Clone)]
struct Model {
    weight: Tensor,
    bias: Tensor,
    unused: Tensor,
    steps: Tensor,
    #[tree(static)]
    power: i32,
}

impl Model {
    fn new() -> Model {
        let (weight, bias) = (Tensor::new([1.0f32, 2.0]), Tensor::new(3.0f32));
        Model { weight, bias, unused: counting(&[2]), steps: Tensor::new(7), power: 2 }
    }

    fn loss(&self) -> Tensor {
        self.weight.pow(self.power).sum(..) * &self.bias
    }
}

fn message(tensor: &Tensor) -> String {
    tensor.eval().unwrap_err().message().to_string()
}

#[test]
fn the_gradient_of_a_model_is_a_model() {
    let ((loss, extra), grads) = value_and_grad(|model| (model.loss(), model.bias.exp()), &Model::new());
    assert_eq!((values(&loss), values(&extra)), (vec![15.0], vec![3f32.exp()]));
    assert_eq!(
        [&grads.weight, &grads.bias, &grads.unused].map(values),
        [vec![6., 12.], vec![5.], vec![0., 0.]]
    );
    assert!(grads.steps.is_absent() && (&grads.steps * 2).is_absent());
    assert_eq!((eval(&grads), grads.steps.item::<i32>().unwrap_err().kind()), (Ok(()), ErrorKind::Absent));
}

#[test]
fn frozen_tensors_get_no_gradient_until_thawed() {
    let mut model = Model::new();
    model.freeze(|name| name == "weight");
    let grads = grad(Model::loss, &model);
    assert!(grads.weight.is_absent() && values(&grads.bias) == [5.0]);
    model.freeze(|_| false);
    assert_eq!(values(&grad(Model::loss, &model).weight), [6.0, 12.0]);
}

#[test]
fn an_error_in_the_loss_reaches_every_gradient() {
    let refusal = Error::new(ErrorKind::InvalidInput, "no data");
    let (returned, grads) = value_and_grad(|_| Err::<Tensor, _>(refusal.clone()), &Model::new());
    assert_eq!(returned.unwrap_err(), refusal);
    let failures = [
        (grads, "no data"),
        (grad(|model| model.weight.sum(4), &Model::new()), "sum: axis 4 is out of range for rank 1"),
        (
            grad(|model| model.weight.clone(), &Model::new()),
            "grad: the loss must have one element, but its shape is [2]",
        ),
        (grad(|model| model.steps.clone(), &Model::new()), "grad: the loss must be a float, not i32"),
    ];
    for (grads, expected) in failures {
        assert!(grads.tensors().into_iter().all(|tensor| message(tensor).ends_with(expected)), "{expected}");
    }
}

#[test]
fn reading_a_value_under_grad_keeps_the_graph() {
    let function = |x: &Tensor| -> Result<Tensor> {
        assert!(x.is_differentiated() && !x.is_symbolic() && !x.is_shapeless());
        let y = x.exp() * x;
        assert_eq!(format!("{y:.1}"), "2.7");
        Ok(if y.item::<f32>()? > 0.0 { y.square() } else { y })
    };
    let (value, slope) = value_and_grad(function, &Tensor::new(1.0f32));
    assert_near(&slope, &[4.0 * 2f32.exp()]);
    assert!(!value.unwrap().is_differentiated());
}

#[test]
fn nested_derivatives_keep_their_perturbations_apart() {
    let one = Tensor::new(1.0f32);
    assert_eq!(values(&grad(|x| x * grad(|y| x + y, &one), &one)), [1.0]);
    assert_eq!(values(&jvp(|x| x * jvp(|y| x * y, x, &one).1, &(&one * 3), &one).1), [6.0]);
    let fourth = |x: &Tensor| grad(|x| jvp(|x| grad(|x| grad(|x| x.pow(5), x), x), x, &one).1, x);
    assert_eq!(values(&vmap(fourth, &counting(&[3]), 0, 0)), [0.0, 120.0, 240.0]);
}

#[test]
fn a_pullback_can_be_called_again_and_checks_its_argument() {
    let (_, pullback) = vjp(|x| (x * 2, x.square()), &counting(&[2]));
    let ones = Tensor::ones([2], DType::F32);
    assert_eq!(values(&pullback.call(&(ones.clone(), ones.clone()))), [2.0, 4.0]);
    assert_eq!(values(&pullback.call(&(Tensor::absent(), ones.clone()))), [0.0, 2.0]);
    let expected = "vjp: a tensor of shape [2] is given a derivative of shape [3]";
    assert_eq!(message(&pullback.call(&(ones, counting(&[3])))), expected);
}

#[test]
fn vmap_nests_and_takes_axes_for_each_argument() {
    let (a, b) = (counting(&[2]) + 1, counting(&[3]));
    let outer = vmap(|a| vmap(|b| a * b, &b, 0, 0), &a, 0, 1);
    assert_eq!((outer.shape(), values(&outer)), (Ok(vec![3, 2]), vec![0., 0., 1., 2., 2., 4.]));

    let arguments = (a.clone(), (counting(&[2, 3]), counting(&[3, 2])));
    let (sums, same, spread) =
        vmap(|(a, (b, c))| (a + b * c, a.clone(), a.sum(..)), &arguments, (None, (1, 0)), (1, None, 0));
    assert_eq!(values(&sums), [1., 3., 9., 5., 14., 27.]);
    assert_eq!((values(&same), values(&spread)), (vec![1., 2.], vec![3.; 3]));
}

#[test]
fn vmap_batches_instead_of_looping() {
    let (weight, examples) = (counting(&[4, 3]) / 10, counting(&[50, 4]) / 100);
    eval(&(weight.clone(), examples.clone())).unwrap();
    let per_example = vmap(|x| grad(|w| x.matmul(w).tanh().sum(..), &weight), &examples, 0, 0);
    assert_eq!(per_example.shape(), Ok(vec![50, 4, 3]));
    assert_eq!(kernels(|| per_example.eval().unwrap()).iter().filter(|op| *op == "matmul").count(), 2);
}

#[test]
fn mapped_half_weights_get_gradients_of_their_own_dtype() {
    let (x, weights) = (counting(&[1, 2]), counting(&[3, 2, 1]).cast(DType::BF16));
    let gradient = grad(|weights| vmap(|weight| x.matmul(weight), weights, 0, 0).sum(..), &weights);
    assert_eq!((gradient.dtype(), values(&gradient)), (DType::BF16, vec![0., 1., 0., 1., 0., 1.]));
}

#[test]
fn vmap_says_what_is_wrong() {
    let (pair, mut escaped) = ((counting(&[2]), counting(&[3])), None);
    let read = vmap(|x| x.item::<f32>().map(|_| x.clone()), &pair.0, 0, 0);
    assert!(read.unwrap_err().message().contains("arguments of vmap has no value to read"));
    drop(vmap(|x| escaped.insert(x.exp()).clone(), &pair.0, 0, 0));
    let beside_escaped = (escaped.clone().unwrap(), counting(&[2]));
    assert_eq!(values(&checkpoint(|(_, x)| x.flip(0), &beside_escaped)), [1., 0.]);
    let cases = [
        (escaped.unwrap() + 1, "add: this tensor escaped from vmap, and has no value outside it"),
        (vmap(|(a, b)| a + b, &pair, 0, 0), "vmap: the mapped axes have sizes 2 and 3"),
        (vmap(|(a, b)| a + b, &pair, None, 0), "vmap: no input has a mapped axis"),
        (
            vmap(|(a, b)| a + b, &pair, [0], 0),
            "vmap: a list of axes doesn't have an item for each part of its argument",
        ),
        (vmap(|x| x + 1, &pair.0, 1, 0), "vmap: axis 1 is out of range for rank 1"),
        (vmap(|x| x + 1, &pair.0, 0, None), "vmap: an output with no axis depends on the mapped inputs"),
    ];
    for (tensor, expected) in cases {
        assert_eq!(message(&tensor), expected);
    }
}

#[test]
fn jacobians_and_hessians_cover_trees() {
    let matrix = jacobian(|x| x.matmul(&counting(&[2, 3])), &counting(&[1, 2]));
    assert_eq!((matrix.shape(), values(&matrix)), (Ok(vec![1, 3, 1, 2]), vec![0., 3., 1., 4., 2., 5.]));
    assert_eq!(values(&hessian(|x| x.pow(3).sum(..), &(counting(&[2]) + 1))), [6., 0., 0., 12.]);

    let blocks = hessian_blocks(Model::loss, &Model::new());
    assert_eq!(
        [&blocks[0].weight, &blocks[0].bias, &blocks[1].weight].map(values),
        [vec![6., 0., 0., 6.], vec![2., 4.], vec![2., 4.]]
    );
    assert!(blocks[0].steps.is_absent() && blocks[3].weight.is_absent());
    assert_eq!(
        jacobian_blocks(|x| (x.clone(), x.sum(..)), &counting(&[2])).iter().map(values).collect::<Vec<_>>(),
        [vec![1., 0., 0., 1.], vec![1., 1.]]
    );
}

#[test]
fn checkpoint_computes_its_function_again_just_before_its_backward_pass() {
    let x = counting(&[3]);
    x.eval().unwrap();
    let results = value_and_grad(|x| checkpoint(|x| x.tanh(), &checkpoint(|x| x.exp(), x)).sum(..), &x);
    let ran = kernels(|| eval(&results).unwrap());
    let order: Vec<_> = ran.iter().filter(|op| ["exp", "tanh", "sub"].contains(&op.as_str())).collect();
    assert_eq!(order, ["exp", "tanh", "tanh", "sub", "exp"]);
}

#[test]
fn a_custom_derivative_takes_a_tree_with_absent_tensors() {
    let tripled = |pair: &[Tensor; 2]| custom_vjp(Clone::clone, |_, _, dy| dy.map_tensors(|dy| dy * 3), pair);
    let pair = [Tensor::new(2.0f32), Tensor::absent()];
    for (result, expected) in [(tripled(&pair), 2.0), (grad(tripled, &pair), 3.0)] {
        assert_eq!((values(&result[0]), result[1].is_absent()), (vec![expected], true));
    }
}

#[test]
fn a_missing_derivative_is_an_error_and_never_a_zero() {
    struct Opaque(Option<Tensor>);

    impl CustomOp for Opaque {
        fn name(&self) -> &'static str {
            "opaque"
        }

        fn output_types(&self, inputs: &[(Vec<Dim>, DType)]) -> Result<Vec<(Vec<Dim>, DType)>> {
            Ok(inputs.to_vec())
        }

        fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
            Ok(vec![self.0.as_ref().unwrap_or(&inputs[0]).clone()])
        }
    }

    let (x, opaque) = (Tensor::new(1.0f32), |x: &Tensor| Opaque(None).apply(&[x]).unwrap().remove(0));
    assert_eq!(message(&grad(opaque, &x)), "opaque: it has no derivative");
    assert_eq!(message(&jvp(opaque, &x, &x).1), "opaque: it has no derivative");
    assert_eq!(values(&grad(|x| opaque(&x.stop_gradient()) * x, &x)), [1.0]);
    let captures = grad(|x| custom_vjp(|y| y * x, |_, _, dy| dy.clone(), x), &x);
    assert!(message(&captures).contains("captures a tensor that is being differentiated"));

    let wrong_shape = Opaque(Some(counting(&[2]))).apply(&[&x]).unwrap();
    assert_eq!(message(&wrong_shape[0]), "opaque: it gives [f32[2]], but declares [f32[]]");
    let pending = x.unsqueeze(0).sum(0).exp();
    let reads_pending = Opaque(Some(pending.clone())).apply(&[&x]).unwrap().remove(0);
    assert!(
        message(&(reads_pending + pending)).contains("reads a pending tensor that isn't one of its inputs")
    );
}

#[test]
fn transforms_run_on_several_threads_and_across_them() {
    let shared = counting(&[4]).exp();
    std::thread::scope(|scope| {
        for power in 1..5 {
            let shared = &shared;
            scope.spawn(move || {
                // Part of the traced function runs, and is evaluated, on yet another thread.
                let elsewhere = |x: &Tensor| {
                    let work = || Some(x.pow(power) * shared).inspect(|y| y.eval().unwrap()).unwrap();
                    std::thread::scope(|scope| scope.spawn(work).join().unwrap()).sum(..)
                };
                assert_near(&(grad(elsewhere, &Tensor::ones([4], DType::F32)) / shared), &[power as f32; 4]);
            });
        }
    });
}
