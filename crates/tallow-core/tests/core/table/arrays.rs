use tallow::{DType, Ellipsis, NewAxis, Tensor, keep, s};

/// A reduction over the last axis, over two kept ones, and over all.
macro_rules! three_ways {
    ($x:ident.$method:ident) => {
        ($x.$method(-1), $x.$method(keep([0, 1])), $x.$method(..))
    };
}

rows! {
    "fill" => |x| (x.zeros_like(), x.ones_like(), Tensor::full([2], 2.5, DType::F32)),
    "range" => | | (Tensor::arange(4), Tensor::range(7, -2, -3), Tensor::range(0.5, 2, 0.4)),
    "reshape" => |x| (x.reshape([4, -1]), x.flatten(1..), x.flatten(..), x.unflatten(2, [2, -1])),
    "squeeze" => |x| (x.squeeze(1), x.unsqueeze(-1), x.unsqueeze(0)),
    "permute" => |x| (x.permute([2, 0, 1]), x.transpose(0, -1), x.t(), x.moveaxis(0, 2)),
    "contiguous" => |x| x.t().contiguous(),
    "broadcast_to" => |x| x.broadcast_to([2, 3, 2]),
    "flip" => |x| x.flip([0, 1]),
    "narrow" => |x| (x.narrow(2, 1, 2), x.narrow(1, -2, 2), x.narrow(0, 2, 0), x.get(1, -1)),
    "unfold" => |x| (x.unfold(1, 3, 1), x.unfold(1, 2, 3), x.unfold(0, 2, 1)),
    "slice" => |x| x.slice(s![-1, 1.., ..-1;2]),
    "slice_backwards" => |x| x.slice(s![..;-1, 5..0;-1, -2..-9;-2]),
    "slice_past_ends" => |x| x.slice(s![-9..9, 2..1]),
    "slice_new_axes" => |x| x.slice(s![NewAxis, Ellipsis, 1, NewAxis]),
    "concat" => |a, b| Tensor::concat(&[a, b, a], 1),
    "stack" => |a, b| Tensor::stack(&[a, b], -1),
    "take" => |x, indices| x.take(indices, 1),
    "take_along_axis" => |x, indices| x.take_along_axis(indices, 1),
    "sum" => |x| three_ways!(x.sum),
    "mean" => |x| three_ways!(x.mean),
    "max" => |x| three_ways!(x.max),
    "min" => |x| three_ways!(x.min),
    "any" => |x| three_ways!(x.any),
    "all" => |x| three_ways!(x.all),
    "logsumexp" => |x| three_ways!(x.logsumexp),
    "prod" => |x| (x.prod(1), x.prod(..)),
    "var" => |x| (x.var(-1, 0), x.std(keep([0, 2]), 1)),
    "argmax" => |x| (x.argmax(-1), x.argmax(keep(1)), x.argmax(..)),
    "argmin" => |x| (x.argmin(-1), x.argmin(keep(1)), x.argmin(..)),
}
