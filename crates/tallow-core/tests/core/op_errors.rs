//! What sorting, patterns, random numbers, products and linear algebra say of bad input.

use tallow::DType::{BF16, Bool, C64, F16, F32, F64, I32};
use tallow::{Key, PadMode, Tensor, grad, s};

use crate::support::counting;

#[test]
fn each_mistake_names_its_op_and_cause() {
    let (x, key, list) = (&counting(&[2, 3]), Key::new(0), &Tensor::new([0, 2]));
    let (z, square) = (&x.cast(C64), &Tensor::ones([2, 2], F32));
    #[rustfmt::skip]
    let mistakes = [
        (x.topk(4, 1).1, "topk: axis 1 of [2, 3] doesn't have 4 elements"),
        (x.partition(3, 1), "partition: index 3 is out of range for an axis of size 3"),
        (counting(&[0]).median(0), "median: the reduced axes of [0] have no elements"),
        (x.cumsum(2), "cumsum: axis 2 is out of range for rank 2"),
        (x.split([1, 1], 1).remove(1), "split: the sizes [1, 1] don't add up to axis 1 of [2, 3]"),
        (x.chunk::<2>(1)[1].clone(), "chunk: axis 1 of [2, 3] has no 2 equal parts"),
        (x.pad(&[(-1, 0)], 0), "pad: the widths (-1, 0) can't be negative"),
        (counting(&[0]).pad_with(&[(1, 0)], PadMode::Edge), "pad_with: axis 0 has no elements to pad with"),
        (x.as_strided([2], [-1], 0), "as_strided: positions -1 to 0 don't lie within 6 elements"),
        (list.tril(0), "tril: expected a matrix, but the shape is [2]"),
        (x.index(&[list, list], [1, 0]), "index: index 2 is out of range for axis 0 of size 2"),
        (x.index(&[list], ..), "index: 1 index tensors don't fit 2 axes"),
        (x.slice_assign(s![0], list), "slice_assign: [2] doesn't broadcast to [3]"),
        (x.view(F64), "view: rows of f32[2, 3] aren't whole f64 elements"),
        (x.view(Bool), "view: most bytes aren't a bool: compare with 0 instead"),
        (grad(|x| x.view(BF16).sum(..), &x.cast(F16)), "view: reading f16 as bf16 has no derivative"),
        (z.sort(0), "sort: not defined for c64"),
        (z.lt(0), "lt: not defined for c64"),
        (z.max(0), "max: not defined for c64"),
        (z.softmax(0), "softmax: not defined for c64"),
        (z.rfft(0), "rfft: not defined for c64"),
        (z.qr().0, "qr: not defined for c64"),
        (counting(&[0]).fft(0), "fft: axis 0 of [0] has no elements"),
        (key.normal([2], I32), "normal: the dtype must be a float, not i32"),
        (key.bernoulli(1.5, [2]), "bernoulli: 1.5 isn't a probability"),
        (key.bernoulli(x, [3]), "bernoulli: [2, 3] doesn't broadcast to [3]"),
        (key.randint(3, 3, [2]), "randint: nothing lies from 3 up to 3"),
        (key.fold_in(0.5).bits([1]), "fold_in: the data must be an integer, not f32"),
        (key.split_stacked(3).bits([1]), "bits: a key is u32[2], not u32[3, 2]: use vmap for stacked keys"),
        (Tensor::einsum("ij,jk", &[x]), "einsum: the equation has 2 operands, but 1 are given"),
        (Tensor::einsum("ij,jk", &[x, x]), "einsum: 'j' has sizes 3 and 2"),
        (Tensor::einsum("ijk", &[x]), "einsum: \"ijk\" doesn't fit the shape [2, 3]"),
        (Tensor::einsum("ij->k", &[x]), "einsum: the output's 'k' is in no operand"),
        (Tensor::einsum("ij->ii", &[x]), "einsum: the output has 'i' twice"),
        (Tensor::einsum("ié", &[x]), "einsum: 'é' is neither a letter from a to z nor part of the one \"...\" of a term"),
        (x.tensordot(x, 0, 1), "tensordot: [2, 3] by [2, 3]: the summed sizes [2] and [3] differ"),
        (x.hadamard_transform(), "hadamard_transform: the last size of [2, 3] isn't a power of two"),
        (x.inv(), "inv: expected a square matrix, but the shape is [2, 3]"),
        (square.solve(&x.t()), "solve: [2, 2] and [3, 2] differ in their rows"),
        (grad(|a| a.det(), &square.zeros_like()), "det: the matrix is singular"),
        (square.inv(), "inv: the matrix is singular"),
        (Tensor::stack(&[&Tensor::eye(2, F32), &-square], 0).cholesky(), "cholesky: matrix 1 of the batch isn't positive definite"),
        ((square / 0).svdvals(), "svdvals: the matrix holds NaN or infinity"),
    ];
    for (mistake, expected) in mistakes {
        assert_eq!(mistake.eval().map_err(|error| error.message().to_owned()), Err(expected.to_owned()));
    }
}

#[test]
fn shapes_broadcast_or_say_why_not() {
    assert_eq!(Tensor::broadcast_shapes([2, 1, 3], [4, 1]).unwrap(), [2, 4, 3].map(tallow::Dim::from));
    assert_eq!(Tensor::broadcast_shapes([2], [3]).unwrap_err().kind(), tallow::ErrorKind::Shape);
}

#[test]
fn flattening_no_axes_leaves_one_of_size_one_in_their_place() {
    let (vector, matrix) = (counting(&[3]), counting(&[2, 3]));
    let flattened = [vector.flatten(..-1), vector.flatten(1..), matrix.flatten(1..matrix.rank() - 1)];
    assert_eq!(flattened.map(|x| x.shape().unwrap()), [vec![1, 3], vec![3, 1], vec![2, 1, 3]]);
}
