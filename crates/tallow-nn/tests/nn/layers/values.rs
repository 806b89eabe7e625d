//! Every layer against PyTorch.

use tallow::{Interpolation, Key, PoolOptions, Result, Tensor, Tree};
use tallow_nn::*;

use super::{assert_close, by_name, check, check_function, expected};

/// Checks a module in training, and the statistics that it then saves.
#[track_caller]
fn check_module<M: Module + Clone>(case: &str, build: impl FnOnce(&Weights) -> Result<M>) {
    check(case, build, |module, x| {
        let mut context = Context::training(Key::new(0), module);
        let (output, mut updated) = (module.forward(&x[0], &mut context), module.clone());
        context.store_statistics(&mut updated);
        for (name, statistic) in expected(case, "after") {
            assert_close(&format!("{case}.after.{name}"), &by_name(&updated)[&name], &statistic);
        }
        output
    });
}

#[test]
fn dense_layers() {
    check_module("linear", |w| Linear::new(3, 4, w));
    check_module("linear_without_bias", |w| Linear::without_bias(3, 4, w));
    check("bilinear", |w| Bilinear::new(2, 3, 4, w), |layer, x| layer.forward(&x[0], &x[1]));
    check_module("embedding", |w| Embedding::with_padding(4, 3, 1, w));
    check_module("sequential", |w| {
        let features =
            Sequential::new().then(Conv2d::new(1, 2, [2, 2], &w.at(0))?).then(BatchNorm::new(2, &w.at(1))?);
        Ok(features.then(Activation::Tanh).then(Flatten).then(Linear::new(8, 3, &w.at(4))?))
    });
}

#[test]
fn norms() {
    check_module("layer_norm", |w| LayerNorm::new(5, 1e-5, w));
    check_module("rms_norm", |w| RmsNorm::new(5, 1e-5, w));
    check_module("group_norm", |w| GroupNorm::new(2, 6, 1e-5, w));
    check_module("instance_norm", |w| InstanceNorm::new(2, 1e-5, w));
    check_module("instance_norm_plain", |w| InstanceNorm::without_affine(2, 1e-5, w));
    check_module("batch_norm", |w| Ok(BatchNorm::new(3, w)?.eps(0.01).momentum(0.3)));
    check_module("batch_norm_plain", |w| BatchNorm::without_affine(3, w));
    check(
        "batch_norm_inference",
        |w| BatchNorm::new(2, w),
        |norm, x| norm.forward(&x[0], &mut Context::inference()),
    );
}

#[test]
fn convolutions() {
    check_module("conv1d", |w| Ok(Conv1d::new(2, 3, [3], w)?.same_padding().dilation(2)));
    check_module("conv2d", |w| Ok(Conv2d::grouped(4, 6, [3, 2], 2, true, w)?.stride([2, 1]).padding(1)));
    check_module("conv3d", |w| Conv3d::without_bias(2, 1, [2; 3], w));
    check_module("conv_transpose1d", |w| {
        Ok(ConvTranspose1d::new(2, 3, [3], w)?.stride(2).padding(1).output_padding(1))
    });
    check_module("conv_transpose2d", |w| ConvTranspose2d::grouped(4, 2, [2, 2], 2, true, w));
    check_module("conv_transpose3d", |w| ConvTranspose3d::new(2, 1, [1, 2, 2], w));
}

#[test]
fn pools_and_upsampling() {
    let overlapping = || PoolOptions::new().stride(2).padding(1);
    check_module("max_pool1d", |_| Ok(MaxPool1d::with_options([3], overlapping())));
    check_module("max_pool2d", |_| Ok(MaxPool2d::new([2, 2])));
    check_module("max_pool3d", |_| Ok(MaxPool3d::with_options([2; 3], PoolOptions::new().ceil_mode(true))));
    check_module("avg_pool1d", |_| Ok(AvgPool1d::with_options([3], overlapping())));
    check_module("avg_pool2d", |_| Ok(AvgPool2d::new([2, 3])));
    check_module("avg_pool3d", |_| Ok(AvgPool3d::new([2; 3])));
    check_module("upsample", |_| {
        Ok(Upsample::new([1.5, 2.0], Interpolation::Linear { align_corners: false }))
    });
}

#[test]
fn activations_at_their_kinks_and_extremes() {
    use Activation::*;
    let cases = [
        ("identity", Identity),
        ("relu", Relu),
        ("relu2", Relu2),
        ("relu6", Relu6),
        ("leaky_relu", LeakyRelu { slope: 0.2 }),
        ("elu", Elu { alpha: 0.7 }),
        ("celu", Celu { alpha: 0.7 }),
        ("selu", Selu),
        ("gelu", Gelu),
        ("gelu_tanh", GeluTanh),
        ("gelu_sigmoid", GeluSigmoid),
        ("silu", Silu),
        ("mish", Mish),
        ("sigmoid", Sigmoid),
        ("log_sigmoid", LogSigmoid),
        ("tanh", Tanh),
        ("softplus", Softplus),
        ("softsign", Softsign),
        ("softshrink", Softshrink { lambda: 0.5 }),
        ("hardshrink", Hardshrink { lambda: 0.5 }),
        ("hardtanh", Hardtanh { low: -1.0, high: 3.0 }),
        ("hardsigmoid", Hardsigmoid),
        ("hardswish", Hardswish),
        ("step", Step { threshold: 0.5 }),
        ("glu", Glu { axis: -1 }),
        ("softmax", Softmax { axis: 0 }),
        ("log_softmax", LogSoftmax { axis: -1 }),
        ("softmin", Softmin { axis: 0 }),
    ];
    cases.into_iter().for_each(|(case, activation)| check_module(case, |_| Ok(activation)));
    check_module("prelu", |w| Prelu::new(1, w));
    check_module("prelu_channels", |w| Prelu::new(3, w));
}

#[test]
fn recurrent_layers() {
    fn joined(results: impl Tree) -> Tensor {
        Tensor::concat(&results.tensors().iter().map(|part| part.flatten(..)).collect::<Vec<_>>(), 0)
    }
    let plain = RecurrentOptions::new(3, 2);
    let deep = plain.layers(2).bidirectional(true);
    check_module("rnn", |w| Rnn::new(&plain, w));
    let relu = |w: &Weights| Ok(Rnn::new(&plain.bias(false), w)?.activation(Activation::Relu));
    check("rnn_relu", relu, |rnn, x| joined(rnn.forward_from(&x[0], None)));
    check("gru", |w| Gru::new(&deep, w), |gru, x| joined(gru.forward_from(&x[0], Some(&x[1]))));
    check(
        "lstm",
        |w| Lstm::new(&deep, w),
        |lstm, x| joined(lstm.forward_from(&x[0], Some(&(x[1].clone(), x[2].clone())))),
    );
}

#[test]
fn attention_with_and_without_stored_scores() {
    // Too rare to drop anything, but it takes the path that dropout needs.
    for dropout in [0.0, 1e-12] {
        let context = &mut Context::training(Key::new(0), &());
        let build = |w: &Weights| Ok(MultiHeadAttention::new(4, 2, w)?.dropout(dropout));
        check("self_attention", build, |layer, x| {
            layer.attend_to_self(&x[0], &AttentionMask::causal(), context)
        });
        let build = |w: &Weights| Ok(MultiHeadAttention::with_widths([4, 3, 2], 2, w)?.dropout(dropout));
        check("cross_attention", build, |layer, x| {
            layer.attend(&x[0], &x[1], &x[2], &AttentionMask::none().keys(&x[3]).pairs(&x[4]), context)
        });
    }
}

#[test]
fn transformers() {
    let (options, causal) = (TransformerOptions::new(4, 2, 6), AttentionMask::causal());
    let context = &mut Context::inference();
    check_module("encoder_layer", |w| TransformerEncoderLayer::new(&options.clone().dropout(0.0), w));
    let modern = options.clone().norm_first(true).activation(Activation::Gelu).bias(false).eps(0.1);
    check(
        "encoder",
        |w| TransformerEncoder::new(2, &modern, w),
        |encoder, x| encoder.encode(&x[0], &causal, context),
    );
    check(
        "transformer",
        |w| Transformer::new(1, 1, &options, w),
        |model, x| model.forward(&x[0], &AttentionMask::none().keys(&x[2]), &x[1], &causal, context),
    );
}

#[test]
fn positions() {
    check_function("rope", |x| Rope::new(6).base(100.0).scale(0.5).forward_at(&x[0], 7));
    check_module("rope_interleaved", |_| Ok(Rope::new(4).interleaved(true)));
    check_module("sinusoidal", |_| Ok(SinusoidalPositionalEncoding::new(6)));
    check_module("alibi", |_| Ok(Alibi::new(6)));
}
