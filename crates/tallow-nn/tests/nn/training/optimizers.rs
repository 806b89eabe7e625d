use tallow_core::{DType, Tensor, Tree, eval, grad, vmap};
use tallow_nn::optim::*;

use super::{Named, assert_close, assert_fails, expected};

const STEPS: i32 = 12;

fn case(name: &str) -> Named {
    expected("optimizers.safetensors", name)
}

fn gradients(weights: &Named, step: i32) -> Named {
    weights.map_tensors(|weight| (weight * 3 + step).cos())
}

fn trained(start: &Named, optimizer: impl Optimizer) -> Named {
    let structure = |tree: &dyn Tree| -> Vec<_> {
        tree.named_tensors().into_iter().map(|(name, x)| (name, x.dtype(), x.shape().unwrap())).collect()
    };
    let first = structure(&optimizer);
    let (weights, optimizer) = (0..STEPS).fold((start.clone(), optimizer), |(weights, optimizer), step| {
        let gradients = gradients(&weights, step);
        optimizer.update(weights, &gradients)
    });
    assert_eq!(structure(&optimizer), first);
    weights
}

#[track_caller]
fn check(name: &str, optimizer: impl Optimizer) {
    let start = case("start");
    assert_close(name, &trained(&start, optimizer.clone()), &case(name), 1e-5);

    // Nothing can be read under `vmap`, so this also shows that an update reads nothing.
    let traced = vmap(|weights| trained(weights, optimizer), &start.map_tensors(|x| x.unsqueeze(0)), 0, 0);
    assert_close(name, &traced.map_tensors(|x| x.squeeze(0)), &case(name), 1e-5);
}

#[test]
fn optimizers_follow_pytorch() {
    let w = &case("start");
    check("sgd", Sgd::new(0.05, w));
    check("sgd_damped", Sgd::new(0.05, w).momentum(0.9).dampening(0.3).weight_decay(0.1));
    check("sgd_nesterov", Sgd::new(0.05, w).momentum(0.9).nesterov(true));
    check("rmsprop", RmsProp::new(0.01, w));
    check(
        "rmsprop_set",
        RmsProp::new(0.01, w).alpha(0.9).eps(1e-2).momentum(0.5).centered(true).weight_decay(0.1),
    );
    check("adagrad", Adagrad::new(0.05, w));
    check("adagrad_set", Adagrad::new(0.05, w).eps(1e-2).weight_decay(0.1));
    check("adadelta", Adadelta::new(1.0, w));
    check("adadelta_set", Adadelta::new(0.5, w).rho(0.8).eps(1e-3).weight_decay(0.1));
    check("adafactor", Adafactor::new(0.01, w));
    let fast = Adafactor::new(0.4, w).beta2_decay(-0.5).min_scale(0.02).clip_threshold(1.1).weight_decay(0.1);
    assert_close("adafactor_set", &trained(&w.map_tensors(|x| x / 50), fast), &case("adafactor_set"), 1e-6);
    check("adam", Adam::new(0.05, w));
    check("adam_set", Adam::new(0.05, w).beta1(0.0).beta2(0.7).eps(1e-2).weight_decay(0.1).amsgrad(true));
    check("adamw", AdamW::new(0.05, w));
    check("adamw_set", AdamW::new(0.05, w).beta1(0.8).beta2(0.7).eps(1e-2).weight_decay(0.2).amsgrad(true));
    check("adamax", Adamax::new(0.05, w));
    check("adamax_set", Adamax::new(0.05, w).beta1(0.8).beta2(0.7).eps(1e-2).weight_decay(0.1));
    check("scheduled", AdamW::new(Schedule::cosine_decay(0.05, 0.01, 12), w));
}

#[test]
fn lion_and_muon_follow_mlx() {
    let w = &case("start");
    check("lion", Lion::new(0.01, w));
    check("lion_set", Lion::new(0.01, w).beta1(0.5).beta2(0.8).weight_decay(0.3));
    check("muon", Muon::new(0.02, w).weight_decay(0.0));
    check("muon_set", Muon::new(0.02, w).momentum(0.8).weight_decay(0.0).nesterov(false).iterations(3));
}

#[test]
fn muon_decays_weights_as_pytorch_does_up_to_its_bf16_rounding() {
    let start = case("start").split_off("matrix");
    assert_close("muon", &trained(&start, Muon::new(0.02, &start)), &case("muon_bf16"), 4e-3);
}

#[test]
fn clipping_accumulation_and_sharing_out_follow_pytorch() {
    let w = &case("start");
    check("clip_norm", Clipped::new(Sgd::new(0.05, w), 4.5));
    check("accumulated", Accumulated::new(Clipped::new(AdamW::new(0.05, w), 1.0), 3, w));
    let nesterov = |rest: &Named| Sgd::new(0.05, rest).momentum(0.9).nesterov(true);
    check(
        "multi",
        MultiOptimizer::new(w, |name, _| name == "matrix", |chosen| AdamW::new(0.05, chosen), nesterov),
    );

    let (clipped, _) = (0..STEPS).fold((w.clone(), Sgd::new(0.05, w)), |(weights, sgd), step| {
        let gradients = clip_grad_value(&gradients(&weights, step), 0.5);
        sgd.update(weights, &gradients)
    });
    assert_close("clip_value", &clipped, &case("clip_value"), 1e-5);
}

#[test]
fn schedules_follow_mlx() {
    let joined = Schedule::linear(0.0, 0.5, 3).then(3, Schedule::cosine_decay(0.5, 0.0, 4)).then(9, 0.2);
    for (name, schedule) in [
        ("linear", Schedule::linear(0.1, 0.5, 7)),
        ("cosine", Schedule::cosine_decay(0.5, 0.1, 9)),
        ("exponential", Schedule::exponential_decay(0.5, 0.9)),
        ("step", Schedule::step_decay(0.5, 0.3, 4)),
        ("joined", joined),
    ] {
        assert_close(name, &schedule.at(&Tensor::arange(STEPS)), &case("schedule")[name], 1e-6);
    }
}

#[test]
fn a_new_learning_rate_keeps_the_momentum() {
    let one = Tensor::new(1.0f32);
    let (x, mut sgd) = Sgd::new(0.5, &one).momentum(0.5).update(one.clone(), &one);
    sgd.set_learning_rate(2.0);
    assert_eq!(sgd.learning_rate().item::<f32>().unwrap(), 2.0);
    assert_eq!(sgd.update(x, &one).0.item::<f32>().unwrap(), 1.0 - 0.5 - 2.0 * 1.5);
}

#[test]
fn bf16_weights_move_by_steps_too_small_for_bf16() {
    let start = Tensor::ones([2], DType::BF16);
    let descend =
        |state, steps| (0..steps).fold(state, |(weight, sgd): (Tensor, Sgd), _| sgd.update(weight, &start));
    let (weight, sgd) = descend((start.clone(), Sgd::new(1e-3, &start)), 250);
    assert_eq!((weight.dtype(), weight.to_vec::<f32>().unwrap()), (DType::BF16, vec![0.75, 0.75]));

    let set_by_hand = weight * Tensor::new([1.0f32, 0.0]).cast(DType::BF16);
    assert_eq!(descend((set_by_hand, sgd), 250).0.to_vec::<f32>().unwrap(), [0.5, -0.25]);
}

#[test]
fn frozen_and_integer_tensors_stay_and_get_no_state() {
    let model = [Tensor::new(1.0f32), Tensor::new(2.0f32).frozen(true), Tensor::new(3)];
    let adam = AdamW::new(0.5, &model).weight_decay(1.0);
    let names: Vec<_> = adam.named_tensors().into_iter().map(|(name, _)| name).collect();
    assert_eq!(names, ["steps", "learning_rate", "state.0.mean", "state.0.square"]);

    let gradients = grad(|[a, b, c]| a * b * c, &model);
    let (after, _) = Accumulated::new(Clipped::new(adam, 1.0), 1, &model).update(model, &gradients);
    assert_close("", &after, &[0.0f32, 2.0, 3.0].map(Tensor::new), 1e-6);
    assert_eq!((after[1].is_frozen(), after[2].dtype()), (true, DType::I32));
}

#[test]
fn mistakes_reach_the_weights() {
    let x = Tensor::ones([2], DType::F32);
    let step = |sgd: Sgd, gradient: &Tensor| sgd.update(x.clone(), gradient).0.eval();
    assert_fails(step(Sgd::new(-1.0, &x), &x), &["learning rate -1"]);
    assert_fails(step(Sgd::new(0.1, &x).dampening(2.0), &x), &["Sgd", "dampening is 2"]);
    assert_fails(step(Sgd::new(Schedule::linear(1.0, 0.0, 0), &x), &x), &["at least one step"]);
    assert_fails(step(Sgd::new(0.1, &x), &x.sum(..)), &["shape [2]", "[]"]);
    assert_fails(step(Sgd::new(0.1, &x), &x.reshape([3])), &["reshape"]);
    assert_fails(step(Sgd::new(0.1, &x.frozen(true)), &x), &["was frozen"]);
    assert_fails(clip_grad_norm(&x, -1.0).0.eval(), &["clipped to -1"]);
    assert_fails(Accumulated::new(Sgd::new(0.1, &x), 0, &x).update(x.clone(), &x).0.eval(), &["not 0"]);
    let pair = vec![x.clone(), x.clone()];
    assert_fails(eval(&Sgd::new(0.1, &pair).update(pair, &vec![x])), &["2 weights", "1 gradients"]);
}
