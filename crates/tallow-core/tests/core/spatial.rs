//! Convolution, pooling and the backward kernels against the reference back end.

use tallow::{
    AttentionOptions, ConvOptions, DType, Device, Interpolation, PoolOptions, Tensor, grad, jvp, vjp, vmap,
};

use crate::support::samples::{Sampler, for_seeds};
use crate::support::{DEVICES, agree, assert_near, counting, values};

/// Checks a function's result and each input's gradient, which comes from a random gradient of the result.
fn agree_with_gradients(
    sampler: &mut Sampler,
    inputs: &[Tensor],
    floor: f64,
    function: impl Fn(&[Tensor]) -> Tensor,
) {
    agree(&inputs.iter().collect::<Vec<_>>(), floor, &function);
    let result = function(inputs);
    let Ok(shape) = result.shape() else { return };
    let cotangent = sampler.tensor(&shape, result.dtype());
    agree(&inputs.iter().chain([&cotangent]).collect::<Vec<_>>(), floor, |all| {
        let (cotangent, inputs) = all.split_last().unwrap();
        let gradients = vjp(|inputs| function(inputs), &inputs.to_vec()).1.call(cotangent);
        Tensor::concat(&gradients.iter().map(|gradient| gradient.flatten(..)).collect::<Vec<_>>(), 0)
    });
}

fn extents(sampler: &mut Sampler, axes: usize, choices: &[usize]) -> Vec<usize> {
    (0..axes).map(|_| sampler.pick(choices)).collect()
}

#[test]
pub fn convolutions_and_their_gradients() {
    type Conv = fn(&Tensor, &Tensor, Option<&Tensor>, &ConvOptions) -> Tensor;
    let plain: [Conv; 3] = [Tensor::conv1d, Tensor::conv2d, Tensor::conv3d];
    let transposed: [Conv; 3] =
        [Tensor::conv_transpose1d, Tensor::conv_transpose2d, Tensor::conv_transpose3d];
    for_seeds(300, |sampler| {
        let (axes, dtype, is_transposed) =
            (sampler.pick(&[1, 1, 2, 2, 3]), sampler.float_dtype(), sampler.0.bool());
        let channels = [
            [1, 1, 1],
            [1, 1, 5],
            [1, 9, 2],
            [1, 3, 4],
            [2, 2, 3],
            [3, 1, 2],
            [9, 1, 1],
            [1, 0, 2],
            [2, 2, 0],
        ];
        let [groups, depth, width] = sampler.pick(&channels);
        let options = ConvOptions::new()
            .stride(extents(sampler, axes, &[1, 1, 2, 3]))
            .uneven_padding(extents(sampler, axes, &[0, 0, 1, 3]), extents(sampler, axes, &[0, 1]))
            .dilation(extents(sampler, axes, &[1, 1, 2]))
            .groups(groups);
        let (taken, given) = if is_transposed { (width, depth) } else { (depth, width) };
        let x = [
            vec![sampler.pick(&[0, 1, 1, 1, 2, 2]), groups * taken],
            extents(sampler, axes, &[1, 2, 3, 5, 8][..6 - axes]),
        ];
        let weight = [vec![groups * width, depth], extents(sampler, axes, &[1, 2, 3])];
        let inputs =
            [x.concat(), weight.concat(), vec![groups * given]].map(|shape| sampler.tensor(&shape, dtype));
        let conv = if is_transposed { transposed } else { plain }[axes - 1];
        agree_with_gradients(sampler, &inputs, 4.0, |x| conv(&x[0], &x[1], Some(&x[2]), &options));
    });
}

#[test]
pub fn pools_and_their_gradients() {
    for_seeds(200, |sampler| {
        let shape =
            [vec![sampler.pick(&[1, 2]), sampler.pick(&[1, 2, 3, 9])], extents(sampler, 2, &[1, 2, 4, 5, 7])]
                .concat();
        let (dtype, kernel) = (sampler.float_dtype(), extents(sampler, 2, &[1, 2, 2, 3, 3]));
        let options = PoolOptions::new()
            .stride(extents(sampler, 2, &[1, 2, 3]))
            .uneven_padding(extents(sampler, 2, &[0, 0, 1]), extents(sampler, 2, &[0, 0, 1]))
            .ceil_mode(sampler.0.bool())
            .count_include_pad(sampler.0.bool());
        let dilated = options.clone().dilation(extents(sampler, 2, &[1, 1, 2]));
        let x = [sampler.awkward_tensor(&shape, dtype)];
        agree(&[&x[0]], 0.0, |x| x[0].max_pool2d_with_indices(&kernel, &dilated).1);
        match sampler.0.u8(..5) {
            0 => agree_with_gradients(sampler, &x, 2.0, |x| x[0].avg_pool2d(&kernel, &options)),
            1 => agree_with_gradients(sampler, &x, 2.0, |x| x[0].adaptive_avg_pool2d(&kernel)),
            2 => agree_with_gradients(sampler, &x, 2.0, |x| x[0].adaptive_max_pool2d(&kernel)),
            _ => agree_with_gradients(sampler, &x, 2.0, |x| x[0].max_pool2d(&kernel, &dilated)),
        }
    });
}

#[test]
pub fn resampling_and_its_gradients() {
    for_seeds(40, |sampler| {
        let (shape, size) = (extents(sampler, 4, &[1, 2, 3]), extents(sampler, 2, &[1, 2, 5]));
        let (x, align_corners) = ([sampler.tensor(&shape, DType::F32)], sampler.0.bool());
        let modes = [
            Interpolation::Nearest,
            Interpolation::Linear { align_corners },
            Interpolation::Cubic { align_corners },
        ];
        let (mode, options) = (sampler.pick(&modes), ConvOptions::new().padding(1));
        agree_with_gradients(sampler, &x, 2.0, |x| x[0].interpolate(&size, mode));
        agree_with_gradients(sampler, &x, 2.0, |x| {
            x[0].unfold_patches(2, &options).fold_patches(&shape[2..], 2, &options)
        });
    });
}

#[test]
pub fn ctc_and_its_gradient() {
    for_seeds(30, |sampler| {
        let (time, longest) = (sampler.0.usize(..7), sampler.0.usize(..4));
        let mut integers = |shape: &[usize], low: i64, high: usize| {
            Tensor::from_vec(
                (0..shape.iter().product()).map(|_| sampler.0.i64(low..=high as i64)).collect(),
                shape,
            )
        };
        let (targets, frames, lengths) =
            (integers(&[2, longest], 1, 2), integers(&[2], 0, time), integers(&[2], 0, longest));
        let x = [sampler.tensor(&[time, 2, 3], DType::F32)];
        let loss = |x: &Tensor| x.log_softmax(-1).ctc_loss(&targets, &frames, &lengths, 0);
        agree_with_gradients(sampler, &x, 2.0, |x| loss(&x[0]));
        assert!(values(&grad(|x| loss(x).sum(..), &x[0])).iter().all(|slope| slope.is_finite()));
    });
}

#[test]
pub fn gradients_of_softmax_and_the_norms() {
    for_seeds(120, |sampler| {
        let (shape, dtype) = (sampler.shape(1..=2), sampler.float_dtype());
        let inputs = [&shape[..], &shape[shape.len() - 1..], &shape[shape.len() - 1..]]
            .map(|shape| sampler.tensor(shape, dtype));
        match sampler.0.u8(..4) {
            0 => agree_with_gradients(sampler, &inputs[..1], 2.0, |x| x[0].softmax(0)),
            1 => agree_with_gradients(sampler, &inputs[..1], 4.0, |x| x[0].log_softmax(-1)),
            2 => agree_with_gradients(sampler, &inputs[..2], 4.0, |x| x[0].rms_norm(Some(&x[1]), 0.1)),
            _ => agree_with_gradients(sampler, &inputs, 4.0, |x| {
                x[0].layer_norm(Some(&x[1]), Some(&x[2]), 0.1)
            }),
        }
    });
}

#[test]
pub fn gradients_of_attention_alone_and_mapped() {
    for_seeds(60, |sampler| {
        let [batch, kv_heads, sharing] = [(); 3].map(|()| sampler.pick(&[1, 2]));
        let [queries, keys, depth] = [(); 3].map(|()| sampler.pick(&[0, 1, 2, 3, 3, 5, 5]));
        let (heads, dtype) = (kv_heads * sharing, sampler.float_dtype());
        let shapes = [
            &[2, batch, heads, queries, depth][..],
            &[batch, kv_heads, keys, depth],
            &[batch, kv_heads, keys, 2],
            &[queries, keys],
        ];
        let (inputs, causal) = (shapes.map(|shape| sampler.tensor(shape, dtype)), sampler.0.bool());
        agree_with_gradients(sampler, &inputs, 4.0, |x| {
            let attend =
                |q: &Tensor| q.attention(&x[1], &x[2], &AttentionOptions::new().causal(causal).mask(&x[3]));
            if causal { attend(&x[0].get(0, 0)) } else { vmap(attend, &x[0], 0, 0) }
        });
    });
}

fn on_each_device(test: impl Fn(&dyn Fn(&[usize]) -> Tensor, Device)) {
    for device in DEVICES {
        test(&|shape| counting(shape).to_device(device), device);
    }
}

#[test]
fn equal_channels_height_and_width_are_not_confused() {
    on_each_device(|counting, _| {
        let x = counting(&[1, 3, 3, 3]);
        let stored_channels_last = x.permute([0, 2, 3, 1]).contiguous().permute([0, 3, 1, 2]);
        for x in [x, stored_channels_last] {
            assert_near(
                &x.conv2d(&counting(&[1, 3, 2, 2]), None, &ConvOptions::new()),
                &[1035., 1101., 1233., 1299.],
            );
        }
    });
}

#[test]
fn a_row_that_a_stride_skips_gets_no_gradient() {
    on_each_device(|counting, _| {
        let conv = |(x, weight): &(Tensor, Tensor)| x.conv2d(weight, None, &ConvOptions::new().stride(2));
        let inputs = (counting(&[1, 1, 4, 5]), counting(&[1, 1, 3, 3]));
        let (of_x, of_weight) = grad(|inputs| conv(inputs).sum(..), &inputs);
        assert_near(&conv(&inputs), &[312., 384.]);
        let rows = [[0., 1., 2., 1., 2.], [3., 4., 8., 4., 5.], [6., 7., 14., 7., 8.], [0.; 5]];
        assert_near(&of_x, rows.as_flattened());
        assert_near(&of_weight, &[2., 4., 6., 12., 14., 16., 22., 24., 26.]);
    });
}

#[test]
fn ceil_mode_makes_no_window_of_padding_alone() {
    on_each_device(|counting, _| {
        let pooled = counting(&[1, 1, 5, 5]).max_pool2d(2, &PoolOptions::new().padding(1).ceil_mode(true));
        assert_near(&pooled, &[0., 2., 4., 10., 12., 14., 20., 22., 24.]);
    });
}

#[test]
fn the_padding_row_of_a_table_gets_no_gradient() {
    on_each_device(|counting, _| {
        let (ids, upstream) = (Tensor::new([2, 0, 2, 1]), counting(&[4, 2]));
        for (padding_index, first) in [(None, [2., 3.]), (Some(0), [0., 0.])] {
            let expected = [first, [6., 7.], [4., 6.], [0., 0.]];
            let pullback = vjp(|table| table.embedding(&ids, padding_index), &counting(&[4, 2])).1;
            assert_near(&pullback.call(&upstream), expected.as_flattened());
            assert_near(&upstream.embedding_backward(&ids, 4, padding_index), expected.as_flattened());
        }
    });
}

#[test]
fn the_first_of_a_tie_wins_a_pool_in_both_modes() {
    on_each_device(|counting, device| {
        let (ones, pool) = (Tensor::ones([1, 1, 2, 2], DType::F32).to_device(device), |x: &Tensor| {
            x.max_pool2d(2, &PoolOptions::new())
        });
        assert_near(&grad(|x| pool(x).sum(..), &ones), &[1., 0., 0., 0.]);
        assert_near(&jvp(pool, &ones, &(counting(&[1, 1, 2, 2]) + 5)).1, &[5.]);
    });
}

#[test]
fn mistakes_are_named() {
    let (x, w) = (counting(&[1, 4, 5, 5]), counting(&[6, 4, 3, 3]));
    let (conv, pool, one) = (ConvOptions::new, PoolOptions::new, Tensor::new([1]));
    let ctc = |label: i64, frames: i64| {
        counting(&[3, 1, 4]).ctc_loss(&Tensor::new([[label]]), &Tensor::new([frames]), &one, 0)
    };
    #[rustfmt::skip]
    let cases = [
        (x.conv1d(&w, None, &conv()), "conv1d: the input [1, 4, 5, 5] isn't [batch, channels, length]"),
        (x.conv2d(&w, None, &conv().groups(2)), "the input has 4 channels, but the weight [6, 4, 3, 3] takes 8"),
        (x.conv2d(&w, None, &conv().groups(4)), "doesn't split into 4 groups"),
        (x.conv2d(&w, None, &conv().groups(0)), "there are no groups"),
        (x.conv2d(&w, Some(&one), &conv()), "the bias [1] doesn't match 6 output channels"),
        (x.conv2d(&w, None, &conv().stride(0)), "the stride [0] must be from 1"),
        (x.conv2d(&w, None, &conv().padding(usize::MAX)), "must be from 0 to 1073741824"),
        (x.conv2d(&w, None, &conv().stride([1, 1, 1])), "a number for each of 2 axes"),
        (x.conv2d(&w, None, &conv().dilation(3)), "a window of 7 doesn't fit a padded size of 5"),
        (x.conv2d(&w, None, &conv().output_padding(1)), "only a transposed convolution"),
        (x.conv_transpose2d(&w.transpose(0, 1), None, &conv().output_padding(1)), "below the stride or the dilation"),
        (x.conv_transpose2d(&w.transpose(0, 1), None, &conv().padding(4)), "the padding leaves a size of -1"),
        (x.deform_conv2d(&x, None, &w, None, &conv()), "the offsets [1, 4, 5, 5] should be like [1, 18, 3, 3]"),
        (x.max_pool2d(2, &pool().padding(2)), "max_pool2d: the padding 2 would fill a window of 2"),
        (x.max_pool2d(2, &pool().dilation(6).padding(1)), "a dilation of 6 steps over a size of 5"),
        (x.avg_pool2d(2, &pool().dilation(2)), "only max pooling takes a dilation"),
        (x.narrow(2, 0, 0).adaptive_avg_pool2d(1), "nothing to pool"),
        (x.interpolate_by(&[f64::NAN], Interpolation::Nearest), "must be positive"),
        (x.interpolate_by(&[1e30], Interpolation::Nearest), "too large"),
        (x.fold_patches([3, 3], 2, &conv()), "isn't [batch, channels * 4, 4]"),
        (x.embedding(&one, None), "isn't [rows, width]"),
        (counting(&[2, 2]).embedding(&one, Some(2)), "the padding index 2 is out of range for 2 rows"),
        (x.batch_norm(&one, &one, None, None, 0.1), "the variance [1] doesn't match axis 1"),
        (ctc(4, 3), "ctc_loss: index 4 is out of range"),
        (ctc(-1, 3), "out of range"),
        (ctc(1, 4), "out of range"),
        (ctc(1, -1), "out of range"),
    ];
    for (result, expected) in cases {
        let error = result.eval().expect_err(expected);
        assert!(error.message().contains(expected), "{error}");
    }
}

#[test]
fn batch_and_time_stay_names() {
    let function = tallow::compile(|x: Tensor| {
        let (batch, weight) = (x.dim(0), counting(&[4, 2, 3]));
        let (options, lengths) = (ConvOptions::new().stride(2).groups(2), Tensor::ones([batch], DType::I64));
        let loss = |(x, weight): &(Tensor, Tensor)| {
            let y = x.conv1d(weight, None, &options).max_pool1d(2, &PoolOptions::new().ceil_mode(true));
            let y = y.avg_pool1d(2, &PoolOptions::new()).conv_transpose1d(weight, None, &options);
            let y = y.interpolate_by(&[2.0], Interpolation::Linear { align_corners: false });
            y.permute([2, 0, 1]).ctc_loss(&lengths.unsqueeze(1), &lengths, &lengths, 0).sum(..)
        };
        grad(loss, &(x, weight))
    });
    let function = function.dynamic_axis("", 0, "batch").dynamic_axis("", 2, "time");
    for shape in [[2, 4, 40], [3, 4, 53]] {
        assert_eq!(function.call(Tensor::ones(shape, DType::F32)).unwrap().0.shape().unwrap(), shape);
    }
    assert_eq!(function.trace_count(), 1);
}
