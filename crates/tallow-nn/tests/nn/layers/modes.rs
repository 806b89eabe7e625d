//! Training and inference: dropout, running statistics and the context that holds them.

use tallow::{DType, Key, Tensor, Tree, grad, value_and_grad, vmap};
use tallow_nn::*;

use super::{assert_close, by_name, message, values};

fn training() -> Context {
    Context::training(Key::new(0), &())
}

#[test]
fn dropout_keeps_the_mean_and_draws_anew_each_time() {
    let (dropout, ones, context) = (Dropout::new(0.75), Tensor::ones([10_000], DType::F32), &mut training());
    let first = values(&dropout.forward(&ones, context));
    assert!(first.iter().all(|value| [0.0, 4.0].contains(value)));
    assert!((first.iter().sum::<f64>() - 10_000.0).abs() < 700.0, "four standard deviations");
    assert_ne!(first, values(&dropout.forward(&ones, context)));
    assert_eq!(first, values(&grad(|x| dropout.forward(x, &mut training()).sum(..), &ones)));
    assert_eq!(values(&ones), values(&dropout.forward(&ones, &mut context.for_inference())));
    assert_eq!(values(&grad(|x| Dropout::new(1.0).forward(x, context).sum(..), &ones)), [0.0; 10_000]);
    assert!(message(&Dropout::new(1.5).forward(&ones, context)).contains("1.5"));
}

#[test]
fn channel_dropout_drops_whole_channels() {
    let ones = Tensor::ones([4, 8, 2, 2, 2], DType::F32);
    let images = Dropout2d::new(0.5).forward(&ones.flatten(3..), &mut training());
    for dropped in [images, Dropout3d::new(0.5).forward(&ones, &mut training())] {
        let sums = values(&dropped.sum(2..));
        assert!(sums.contains(&0.0) && sums.contains(&16.0) && sums.iter().all(|sum| sum % 16.0 == 0.0));
    }
}

#[test]
fn attention_dropout_is_random_and_gives_a_blind_query_zeros() {
    let layer = MultiHeadAttention::new(4, 2, &Weights::random(0)).unwrap().dropout(0.5);
    let (x, context) = (Key::new(1).normal([2, 3, 4], DType::F32), &mut training());
    assert_ne!(values(&layer.forward(&x, context)), values(&layer.forward(&x, context)));
    let mask = AttentionMask::none().keys(&Tensor::new([[1, 1, 0], [0, 0, 0]]));
    let attend = |x: &Tensor| layer.attend_to_self(x, &mask, context).get(0, 1).square().sum(..);
    let (blind, gradient) = value_and_grad(attend, &x);
    assert_eq!((values(&blind), values(&gradient)), (vec![0.0], vec![0.0; 24]));
}

#[test]
fn a_context_keeps_its_structure_and_its_statistics_reach_the_model() {
    let weights = Weights::random(0).with_dtype(DType::BF16);
    let mut model =
        Sequential::new().then(BatchNorm::new(1, &weights.at("norm")).unwrap()).then(Dropout::new(0.1));
    let x = Tensor::new([[9.0f32], [11.0]]).cast(DType::BF16);
    let structure = |context: &Context| -> Vec<_> {
        by_name(context).into_iter().map(|(name, x)| (name, x.shape(), x.dtype(), x.is_frozen())).collect()
    };
    let mut context = Context::training(Key::new(0), &model);
    let first = structure(&context);
    for _ in 0..2 {
        let (_, gradients) = value_and_grad(|model| model.forward(&x, &mut context).sum(..), &model);
        assert!(by_name(&gradients)["0.running_mean"].is_absent());
        assert_eq!(structure(&context), first);
    }
    let validated = model.forward(&x, &mut context.for_inference());
    context.store_statistics(&mut model);
    assert_eq!(values(&validated), values(&model.forward(&x, &mut Context::inference())));
    assert_close("mean", &by_name(&model)["0.running_mean"], &Tensor::new([1.9]));
    assert_eq!(values(&by_name(&model)["0.num_batches_tracked"]), [2.0]);
    model.freeze(|_| false);
    assert!(by_name(&model)["0.running_var"].is_frozen());
}

#[test]
fn a_pass_in_training_reads_no_values() {
    let weights = Weights::random(0);
    let model = Sequential::new().then(BatchNorm::new(2, &weights).unwrap()).then(Dropout::new(0.5));
    let step = |(x, context): &(Tensor, Context)| {
        let mut context = context.clone();
        (loss::cross_entropy(&model.forward(x, &mut context), &Tensor::new([0, 1, 1])), context)
    };
    let input = (Key::new(1).normal([3, 2], DType::F32), Context::training(Key::new(0), &model));
    let mapped = vmap(step, &input.map_tensors(|tensor| tensor.unsqueeze(0)), 0, 0);
    for ((name, mapped), plain) in mapped.named_tensors().into_iter().zip(step(&input).tensors()) {
        assert_close(&name, &mapped.squeeze(0), plain);
    }
}

#[test]
fn norms_that_share_a_path_are_refused() {
    let norm = BatchNorm::new(1, &Weights::random(0)).unwrap();
    let model = Sequential::new().then(norm.clone()).then(norm);
    let output =
        model.forward(&Tensor::ones([2, 1], DType::F32), &mut Context::training(Key::new(0), &model));
    assert!(message(&output).contains("two layers keep `running_mean`"));
}
