//! Every loss against PyTorch, and its edge cases.

use tallow::{DType, Tensor, grad};
use tallow_nn::loss::Reduction::{self, Mean, Sum};
use tallow_nn::loss::*;

use super::{check_function, message, values};

const EACH: Reduction = Reduction::None;

#[test]
fn classification() {
    let weighted = ClassOptions::new().class_weights(&Tensor::new([0.5, 2.0, 1.25]));
    let smoothed = weighted.clone().label_smoothing(0.2);
    let by_position = ClassOptions::new().axis(1).ignore_label(1).reduction(EACH);
    check_function("cross_entropy", |x| cross_entropy(&x[0], &x[1]));
    check_function("cross_entropy_weighted", |x| cross_entropy_with(&x[0], &x[1], &smoothed));
    check_function("cross_entropy_shares", |x| cross_entropy_with(&x[0], &x[1], &smoothed));
    check_function("cross_entropy_axis", |x| cross_entropy_with(&x[0], &x[1], &by_position));
    check_function("nll", |x| nll_loss_with(&x[0], &x[1], &weighted.reduction(Sum)));
    check_function("binary", |x| binary_cross_entropy(&x[0], &x[1], Mean));
    check_function("binary_logits", |x| binary_cross_entropy_with_logits(&x[0], &x[1], EACH));
    check_function("kl_div", |x| kl_div_loss(&x[0], &x[1], Mean));
    check_function("hinge", |x| hinge_loss(&x[0], &x[1], Mean));
}

#[test]
fn regression_and_ranking() {
    check_function("mse", |x| mse_loss(&x[0], &x[1], Mean));
    check_function("l1", |x| l1_loss(&x[0], &x[1], Sum));
    check_function("huber", |x| huber_loss(&x[0], &x[1], 1.5, EACH));
    check_function("smooth_l1", |x| smooth_l1_loss(&x[0], &x[1], 1.5, EACH));
    check_function("log_cosh", |x| log_cosh_loss(&x[0], &x[1], EACH));
    check_function("gaussian_nll", |x| gaussian_nll_loss(&x[0], &x[1], &x[2], EACH));
    check_function("cosine", |x| cosine_similarity_loss(&x[0], &x[1], EACH));
    check_function("margin_ranking", |x| margin_ranking_loss(&x[0], &x[1], &x[2], 0.0, EACH));
    check_function("triplet", |x| triplet_loss(&x[0], &x[1], &x[2], 1.5, EACH));
}

#[test]
fn gradients_are_finite_where_a_formula_has_a_pole() {
    let (certain, zeros) = (Tensor::new([0.0f32, 1.0]), Tensor::zeros([2], DType::F32));
    let losses: [fn(&Tensor, &Tensor) -> Tensor; 5] = [
        |x, y| binary_cross_entropy(x, y, Mean),
        |x, y| binary_cross_entropy(x, &(1 - y), Mean),
        |x, y| kl_div_loss(x, y, Mean),
        |x, y| cosine_similarity_loss(x, y, Mean),
        |x, y| triplet_loss(x, y, y, 1.0, Mean),
    ];
    for (index, loss) in losses.into_iter().enumerate() {
        for x in [&certain, &zeros] {
            let (dx, dy) = grad(|(x, y)| loss(x, y), &(x.clone(), x.clone()));
            assert!([loss(x, x), dx, dy].iter().flat_map(values).all(f64::is_finite), "loss {index}");
        }
    }
}

#[test]
fn masked_classes_and_ignored_rows_get_no_gradient() {
    let logits = Tensor::new([[0.0, 0.0, f32::NEG_INFINITY]]);
    assert_eq!(values(&grad(|x| cross_entropy(x, &Tensor::new([0u8])), &logits)), [-0.5, 0.5, 0.0]);
    assert_eq!(values(&grad(|x| cross_entropy(x, &Tensor::new([-100])), &logits)), [0.0; 3]);
}

#[test]
fn mistakes_are_errors() {
    let logits = Tensor::zeros([2, 3], DType::BF16);
    assert_eq!(cross_entropy(&logits, &Tensor::new([0, 2])).dtype(), DType::F32);
    for labels in [[0, 3], [-1, 0]] {
        assert!(message(&cross_entropy(&logits, &Tensor::new(labels))).contains("out of range"));
    }
    assert!(message(&cross_entropy(&logits, &Tensor::new([0]))).contains("[2] examples have labels of [1]"));
    assert!(
        message(&cross_entropy(&logits, &Tensor::new([0.0, 1.0])))
            .contains("float targets are probabilities")
    );
    let column = Tensor::zeros([2, 1], DType::F32);
    assert_eq!(
        message(&mse_loss(&column, &column.flatten(..), Mean)),
        "mse_loss: the shapes [2, 1] and [2] differ"
    );
}

#[test]
fn a_complex_input_is_refused_and_not_cut_to_its_real_part() {
    let real = Tensor::ones([2, 2], DType::F32);
    let complex = Tensor::complex(&real, &real);
    assert_eq!(message(&mse_loss(&real, &complex, Mean)), "mse_loss: c64 would lose its imaginary part");
    for result in [
        cross_entropy(&complex, &real),
        cross_entropy(&real, &complex.get(0, 0)),
        tallow_nn::Activation::Softplus.forward(&complex),
        tallow_nn::optim::clip_grad_norm(&complex, 1.0).1,
    ] {
        assert!(message(&result).contains("imaginary"), "{}", message(&result));
    }
}

#[test]
fn accuracy_takes_the_batches_that_the_loss_takes() {
    let score =
        tallow::compile(|(logits, labels): (Tensor, Tensor)| tallow_nn::train::accuracy(&logits, &labels));
    let (score, logits) = (score.dynamic_axis("0", 0, "batch"), Tensor::new([[1.0f32, 0.0], [1.0, 0.0]]));
    assert_eq!(values(&score.call((logits.clone(), Tensor::new([0, 1]))).unwrap()), [0.5]);
    assert!(score.call((logits, Tensor::new([[0], [1]]))).is_err());
}
