use tallow::Interpolation::{Cubic, Linear, Nearest, NearestExact};
use tallow::{ConvOptions, ConvolveMode, PoolOptions};

fn conv() -> ConvOptions {
    ConvOptions::new()
}

fn pool() -> PoolOptions {
    PoolOptions::new()
}

rows! {
    "conv1d" => |x, w, b| x.conv1d(w, Some(b), &conv().stride(2).padding(2).dilation(2)),
    "conv1d_padded" => |x, w| [conv().uneven_padding(3, 0), conv().same_padding()].map(|padded| x.conv1d(w, None, &padded.groups(2))),
    "conv2d" => |x, w, b| x.conv2d(w, Some(b), &conv().stride([2, 1]).padding([1, 0]).groups(2)),
    "conv3d" => |x, w| x.conv3d(w, None, &conv().padding([1, 0, 0])),
    "conv_transpose1d" => |x, w, b| x.conv_transpose1d(w, Some(b), &conv().stride(3).padding(1).output_padding(2).dilation(2)),
    "conv_transpose2d" => |x, w| x.conv_transpose2d(w, None, &conv().stride([2, 1]).padding([1, 0]).groups(2)),
    "conv_transpose3d" => |x, w| x.conv_transpose3d(w, None, &conv().stride([2, 1, 2])),
    "conv_general" => |x, w| x.conv_general(w, [2, 1], &conv().stride([1, 2]).padding(1)),
    "convolve" => |a, b| [ConvolveMode::Full, ConvolveMode::Same, ConvolveMode::Valid].map(|mode| a.convolve(b, mode)),
    "deform_conv2d" => |x, offsets, mask, w, b| x.deform_conv2d(offsets, Some(mask), w, Some(b), &conv().stride(2).padding(1)),
    "max_pool1d" => |x| x.max_pool1d_with_indices(3, &pool().stride(2).padding(1).dilation(2).ceil_mode(true)),
    "max_pool2d" => |x| (x.max_pool2d(2, &pool()), x.max_pool2d_with_indices([3, 2], &pool().stride(2).padding(1).ceil_mode(true))),
    "max_pool3d" => |x| x.max_pool3d_with_indices(2, &pool().stride(1)),
    "max_pool_backward" => |x, gradient| gradient.max_pool_backward(&x.max_pool2d_with_indices(2, &pool().stride(1)).1, [3, 3]),
    "avg_pool1d" => |x| x.avg_pool1d(2, &pool()),
    "avg_pool2d" => |x| [true, false].map(|pad| x.avg_pool2d(3, &pool().stride(2).padding(1).ceil_mode(true).count_include_pad(pad))),
    "avg_pool3d" => |x| x.avg_pool3d([2, 1, 2], &pool().stride(1)),
    "adaptive_pool1d" => |x| (x.adaptive_avg_pool1d(4), x.adaptive_max_pool1d(4)),
    "adaptive_pool2d" => |x| (x.adaptive_avg_pool2d([3, 2]), x.adaptive_max_pool2d([3, 2])),
    "adaptive_pool3d" => |x| (x.adaptive_avg_pool3d(1), x.adaptive_max_pool3d(1)),
    "interpolate_nearest" => |x| [Nearest, NearestExact].map(|mode| x.interpolate([3, 7], mode)),
    "interpolate_linear" => |x| [false, true].map(|align_corners| x.interpolate(&[5, 1, 2][..x.rank() - 2], Linear { align_corners })),
    "interpolate_cubic" => |x| [false, true].map(|align_corners| x.interpolate([5, 3], Cubic { align_corners })),
    "interpolate_by" => |x| [Nearest, Linear { align_corners: false }].map(|mode| x.interpolate_by(&[2.0, 1.7], mode)),
    "unfold_patches" => |x| x.unfold_patches(2, &conv().dilation([1, 2]).padding([1, 0]).stride(2)),
    "fold_patches" => |x| x.fold_patches([2, 3], 2, &conv().padding([1, 0])),
    "embedding" => |table, ids| table.embedding(ids, None),
    "embedding_padded" => |table, ids| table.embedding(ids, Some(1)),
    "embedding_backward" => |gradient, ids| gradient.embedding_backward(ids, 4, Some(1)),
    "ctc_loss" => |x, targets, frames, lengths| x.log_softmax(-1).ctc_loss(targets, frames, lengths, 1),
    "batch_norm" => |x, mean, variance, w, b| {
        let batch = x.channel_moments();
        (x.batch_norm(mean, variance, Some(w), Some(b), 1e-5), x.batch_norm(&batch.0, &batch.1, None, None, 0.1))
    },
}
