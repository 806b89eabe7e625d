//! The functions of `Tallow::NN`.

use tallow::nn::loss::{self, ClassOptions, Reduction};
use tallow::nn::{Activation, Alibi, Rope, SinusoidalPositionalEncoding};
use tallow::{AttentionOptions, ConvOptions, Interpolation, PoolOptions, Tensor};

use super::{Maybe, at_most};
use crate::convert::{Extents, Indices, Name, Padding};
use crate::failure::{Failure, Result};
use crate::table::table;

/// The widest or most-headed encoding of positions. Each takes a table of that length.
const MAX_WIDTH: usize = 1 << 20;

table! { OPS for ["NN.", "Tensor#"] {
    [normalize] (x: Tensor; axis: i64 = "-1") => x.normalize(axis);
    [layer_norm] (x: Tensor; weight: Option<Tensor> = "nil", bias: Option<Tensor> = "nil", eps: f64 = "1e-5")
        => x.layer_norm(weight.as_ref(), bias.as_ref(), eps);
    [rms_norm] (x: Tensor; weight: Option<Tensor> = "nil", eps: f64 = "1e-5")
        => x.rms_norm(weight.as_ref(), eps);
    [batch_norm] (x: Tensor, mean: Tensor, variance: Tensor; weight: Option<Tensor> = "nil",
        bias: Option<Tensor> = "nil", eps: f64 = "1e-5")
        => x.batch_norm(&mean, &variance, weight.as_ref(), bias.as_ref(), eps);
    [channel_moments] (x: Tensor) -> (Tensor, Tensor) => x.channel_moments();
    [linear] (x: Tensor, weight: Tensor; bias: Option<Tensor> = "nil")
        => x.matmul(&weight.t()).maybe(bias, |y, bias| y + bias);
    [embedding] (table: Tensor, ids: Indices; padding_index: Option<usize> = "nil")
        => table.embedding(&ids.0, padding_index);
    [embedding_backward] (cotangent: Tensor, ids: Indices, rows: i64; padding_index: Option<usize> = "nil")
        => cotangent.embedding_backward(&ids.0, rows, padding_index);
    [ctc_loss] (log_probabilities: Tensor, targets: Indices, input_lengths: Indices, target_lengths: Indices;
        blank: usize = "0")
        => log_probabilities.ctc_loss(&targets.0, &input_lengths.0, &target_lengths.0, blank);

    // Attention and positions
    [attention] (queries: Tensor, keys: Tensor, values: Tensor; mask: Option<Tensor> = "nil",
        causal: bool = "false", scale: Option<f64> = "nil", segments: Option<Indices> = "nil") => {
        let options = AttentionOptions::new()
            .causal(causal)
            .maybe(scale, AttentionOptions::scale)
            .maybe(mask.as_ref(), AttentionOptions::mask)
            .maybe(segments.as_ref().map(|segments| &segments.0), AttentionOptions::segments);
        queries.attention(&keys, &values, &options)
    };
    [rotate_pairs] (x: Tensor, cos: Tensor, sin: Tensor; interleaved: bool = "false")
        => x.rotate_pairs(&cos, &sin, interleaved);
    [rope] (x: Tensor; offset: i64 = "0", width: Option<usize> = "nil", base: f64 = "10_000",
        scale: f64 = "1.0", interleaved: bool = "false") => {
        let width = at_most(MAX_WIDTH, width.map_or_else(|| x.dim(-1).size(), Ok)?)?;
        Rope::new(width).base(base).scale(scale).interleaved(interleaved).forward_at(&x, offset)
    };
    [sinusoidal_encoding] (positions: Tensor, width: usize; base: f64 = "10_000",
        interleaved: bool = "false") => {
        SinusoidalPositionalEncoding::new(at_most(MAX_WIDTH, width)?)
            .base(base)
            .interleaved(interleaved)
            .forward(&positions)
    };
    [alibi] (scores: Tensor) => Alibi::new(at_most(MAX_WIDTH, scores.dim(-3).size()?)?).forward(&scores);

    // Convolution
    [conv1d conv2d conv3d] (x: Tensor, weight: Tensor; bias: Option<Tensor> = "nil", stride: Extents = "1",
        padding: Padding = "0", dilation: Extents = "1", groups: usize = "1")
        => this!(Tensor)(&x, &weight, bias.as_ref(), &sliding(stride, padding, dilation).groups(groups));
    [conv_transpose1d conv_transpose2d conv_transpose3d] (x: Tensor, weight: Tensor;
        bias: Option<Tensor> = "nil", stride: Extents = "1", padding: Padding = "0",
        output_padding: Extents = "0", dilation: Extents = "1", groups: usize = "1") => {
        let options = sliding(stride, padding, dilation).groups(groups).output_padding(output_padding.0);
        this!(Tensor)(&x, &weight, bias.as_ref(), &options)
    };
    [conv_general] (x: Tensor, weight: Tensor; input_dilation: Extents = "1", stride: Extents = "1",
        padding: Padding = "0", dilation: Extents = "1", groups: usize = "1")
        => x.conv_general(&weight, input_dilation.0, &sliding(stride, padding, dilation).groups(groups));
    [deform_conv2d] (x: Tensor, offsets: Tensor, weight: Tensor; mask: Option<Tensor> = "nil",
        bias: Option<Tensor> = "nil", stride: Extents = "1", padding: Padding = "0", dilation: Extents = "1",
        groups: usize = "1") => {
        x.deform_conv2d(
            &offsets,
            mask.as_ref(),
            &weight,
            bias.as_ref(),
            &sliding(stride, padding, dilation).groups(groups),
        )
    };
    [unfold_patches] (x: Tensor, kernel: Extents; stride: Extents = "1", padding: Padding = "0",
        dilation: Extents = "1") => x.unfold_patches(kernel.0, &sliding(stride, padding, dilation));
    [fold_patches] (x: Tensor, size: Vec<i64>, kernel: Extents; stride: Extents = "1", padding: Padding = "0",
        dilation: Extents = "1") => x.fold_patches(size, kernel.0, &sliding(stride, padding, dilation));

    // Pooling and resizing
    [max_pool1d max_pool2d max_pool3d] (x: Tensor, kernel: Extents; stride: Option<Extents> = "nil",
        padding: Extents = "0", dilation: Extents = "1", ceil_mode: bool = "false")
        => this!(Tensor)(&x, kernel.0, &pooling(stride, padding, ceil_mode).dilation(dilation.0));
    [max_pool1d_with_indices max_pool2d_with_indices max_pool3d_with_indices] (x: Tensor, kernel: Extents;
        stride: Option<Extents> = "nil", padding: Extents = "0", dilation: Extents = "1",
        ceil_mode: bool = "false") -> (Tensor, Tensor)
        => this!(Tensor)(&x, kernel.0, &pooling(stride, padding, ceil_mode).dilation(dilation.0));
    [avg_pool1d avg_pool2d avg_pool3d] (x: Tensor, kernel: Extents; stride: Option<Extents> = "nil",
        padding: Extents = "0", ceil_mode: bool = "false", count_include_pad: bool = "true") => {
        this!(Tensor)(&x, kernel.0, &pooling(stride, padding, ceil_mode).count_include_pad(count_include_pad))
    };
    [adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d adaptive_avg_pool1d adaptive_avg_pool2d
        adaptive_avg_pool3d] (x: Tensor, size: Extents) => this!(Tensor)(&x, size.0);
    [max_pool_backward] (cotangent: Tensor, indices: Indices, size: Vec<i64>)
        => cotangent.max_pool_backward(&indices.0, size);
    [interpolate] (x: Tensor, size: Vec<i64>; mode: Name = ":nearest", align_corners: bool = "false")
        => x.interpolate(size, interpolation(mode, align_corners)?);
    [interpolate_by] (x: Tensor, factors: Vec<f64>; mode: Name = ":nearest", align_corners: bool = "false")
        => x.interpolate_by(&factors, interpolation(mode, align_corners)?);
}}

table! { ACTIVATIONS for ["NN.", "Tensor#"] {
    [relu sigmoid silu gelu gelu_tanh tanh] (x: Tensor) => this!(Tensor)(&x);
    [softmax log_softmax] (x: Tensor; axis: i64 = "-1") => this!(Tensor)(&x, axis);
    [softmin] (x: Tensor; axis: isize = "-1") => Activation::Softmin { axis }.forward(&x);
    [glu] (x: Tensor; axis: isize = "-1") => Activation::Glu { axis }.forward(&x);
    [relu2] (x: Tensor) => Activation::Relu2.forward(&x);
    [relu6] (x: Tensor) => Activation::Relu6.forward(&x);
    [selu] (x: Tensor) => Activation::Selu.forward(&x);
    [gelu_sigmoid] (x: Tensor) => Activation::GeluSigmoid.forward(&x);
    [mish] (x: Tensor) => Activation::Mish.forward(&x);
    [log_sigmoid] (x: Tensor) => Activation::LogSigmoid.forward(&x);
    [softplus] (x: Tensor) => Activation::Softplus.forward(&x);
    [softsign] (x: Tensor) => Activation::Softsign.forward(&x);
    [hardsigmoid] (x: Tensor) => Activation::Hardsigmoid.forward(&x);
    [hardswish] (x: Tensor) => Activation::Hardswish.forward(&x);
    [leaky_relu] (x: Tensor; slope: f64 = "0.01") => Activation::LeakyRelu { slope }.forward(&x);
    [elu] (x: Tensor; alpha: f64 = "1.0") => Activation::Elu { alpha }.forward(&x);
    [celu] (x: Tensor; alpha: f64 = "1.0") => Activation::Celu { alpha }.forward(&x);
    [softshrink] (x: Tensor; lambda: f64 = "0.5") => Activation::Softshrink { lambda }.forward(&x);
    [hardshrink] (x: Tensor; lambda: f64 = "0.5") => Activation::Hardshrink { lambda }.forward(&x);
    [hardtanh] (x: Tensor; low: f64 = "-1.0", high: f64 = "1.0")
        => Activation::Hardtanh { low, high }.forward(&x);
    [step] (x: Tensor; threshold: f64 = "0.0") => Activation::Step { threshold }.forward(&x);
}}

table! { LOSSES for ["NN."] {
    [cross_entropy] (logits: Tensor, targets: Indices; axis: isize = "-1",
        class_weights: Option<Tensor> = "nil", ignore_label: i64 = "-100", label_smoothing: f64 = "0.0",
        reduction: Reduction = ":mean") => {
        let options = classes(axis, class_weights, ignore_label, reduction).label_smoothing(label_smoothing);
        loss::cross_entropy_with(&logits, &targets.0, &options)
    };
    [nll_loss] (log_probabilities: Tensor, targets: Indices; axis: isize = "-1",
        class_weights: Option<Tensor> = "nil", ignore_label: i64 = "-100",
        reduction: Reduction = ":mean") => {
        loss::nll_loss_with(
            &log_probabilities,
            &targets.0,
            &classes(axis, class_weights, ignore_label, reduction),
        )
    };
    [binary_cross_entropy binary_cross_entropy_with_logits hinge_loss kl_div_loss mse_loss l1_loss
        log_cosh_loss cosine_similarity_loss]
        (predictions: Tensor, targets: Tensor; reduction: Reduction = ":mean")
        => this!(loss)(&predictions, &targets, reduction);
    [huber_loss] (predictions: Tensor, targets: Tensor; delta: f64 = "1.0", reduction: Reduction = ":mean")
        => loss::huber_loss(&predictions, &targets, delta, reduction);
    [smooth_l1_loss] (predictions: Tensor, targets: Tensor; beta: f64 = "1.0", reduction: Reduction = ":mean")
        => loss::smooth_l1_loss(&predictions, &targets, beta, reduction);
    [gaussian_nll_loss] (means: Tensor, targets: Tensor, variances: Tensor; reduction: Reduction = ":mean")
        => loss::gaussian_nll_loss(&means, &targets, &variances, reduction);
    [margin_ranking_loss] (first: Tensor, second: Tensor, targets: Tensor; margin: f64 = "0.0",
        reduction: Reduction = ":mean")
        => loss::margin_ranking_loss(&first, &second, &targets, margin, reduction);
    [triplet_loss] (anchors: Tensor, positives: Tensor, negatives: Tensor; margin: f64 = "1.0",
        reduction: Reduction = ":mean")
        => loss::triplet_loss(&anchors, &positives, &negatives, margin, reduction);
}}

fn sliding(stride: Extents, padding: Padding, dilation: Extents) -> ConvOptions {
    let options = ConvOptions::new().stride(stride.0).dilation(dilation.0);
    match padding {
        Padding::Same => options.same_padding(),
        Padding::Each(sizes) => options.padding(sizes),
    }
}

fn pooling(stride: Option<Extents>, padding: Extents, ceil_mode: bool) -> PoolOptions {
    let options = PoolOptions::new().padding(padding.0).ceil_mode(ceil_mode);
    options.maybe(stride.map(|stride| stride.0), PoolOptions::stride)
}

fn interpolation(mode: Name, align_corners: bool) -> Result<Interpolation> {
    match mode.0.as_str() {
        "nearest" => Ok(Interpolation::Nearest),
        "nearest_exact" => Ok(Interpolation::NearestExact),
        "linear" | "bilinear" | "trilinear" => Ok(Interpolation::Linear { align_corners }),
        "cubic" | "bicubic" => Ok(Interpolation::Cubic { align_corners }),
        other => Err(Failure::Argument(format!(
            "mode: {other:?} isn't :nearest, :nearest_exact, :linear or :cubic"
        ))),
    }
}

fn classes(axis: isize, weights: Option<Tensor>, ignored: i64, reduction: Reduction) -> ClassOptions {
    let options = ClassOptions::new().axis(axis).ignore_label(ignored).reduction(reduction);
    options.maybe(weights.as_ref(), ClassOptions::class_weights)
}
