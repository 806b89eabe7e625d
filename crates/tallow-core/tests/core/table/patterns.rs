use tallow::DType::{F32, F64, I32};
use tallow::{Key, PadMode, Tensor, Tree};

rows! {
    "linspace" => | | [5, 1, 0].map(|count| Tensor::linspace(-1.0, 0.3, count, F64)),
    "eye" => | | (Tensor::eye(2, F32), Tensor::eye_offset(2, 3, 1, I32), Tensor::tri(3, 2, -1, F32)),
    "windows" => | | [6, 1].map(|n| [Tensor::bartlett(n, F32), Tensor::hanning(n, F32), Tensor::hamming(n, F32), Tensor::blackman(n, F32)]),
    "meshgrid" => |a, b| Tensor::meshgrid([a, b]),
    "triangles" => |x| (x.tril(0), x.triu(1), x.tril(-1)),
    "diagonal" => |x| ([0, 1, -1, 5].map(|diagonal| x.diagonal(diagonal)), x.trace(), x.get(0, 0).diag(1)),
    "diag_embed" => |x| (x.diag_embed(0), x.diag_embed(-1), x.get(0, 0).diag(1)),
    "split" => |x| (x.split([1, 0, 3], 1), x.chunk::<2>(-1), x.unstack(0)),
    "broadcast_arrays" => |a, b| (Tensor::broadcast_arrays([a, b]), a.atleast(1), b.atleast(2)),
    "repeat" => |x| (x.repeat(2, 0), x.tile([2]), x.tile([2, 1, 2])),
    "roll" => |x| (x.roll(1, 0), x.roll(-4, 1)),
    "pad" => |x| (x.pad(&[(1, 0), (0, 2)], 3), x.pad(&[(1, 1)], 0)),
    "pad_with" => |x| [PadMode::Edge, PadMode::Reflect, PadMode::Symmetric, PadMode::Wrap].map(|mode| x.pad_with(&[(2, 7)], mode)),
    "as_strided" => |x| x.as_strided([2, 3], [1, 2], 1),
    "random_bits" => |state| Key::new(0).map_tensors(|_| state.clone()).bits([3, 3]),
}
