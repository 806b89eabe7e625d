//! Mistakes become errors that name the call, and flow to wherever a result is read.

use tallow::{AttentionOptions, DType, Device, Dim, ErrorKind, Tensor, eval, s};

use crate::support::{DEVICES, counting};

#[test]
fn an_error_names_the_op_the_shapes_and_the_line() {
    let (mistake, line) = (counting(&[2, 3]).matmul(&counting(&[4, 5])), line!());
    let error = mistake.check().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Shape);
    let expected = format!("matmul: [2, 3] by [4, 5]: inner sizes 3 and 4 differ (at {}:{line})", file!());
    assert_eq!(error.to_string(), expected);
}

#[test]
fn an_error_flows_through_ops_sizes_and_reads() {
    let mistake = counting(&[2]) + counting(&[3]);
    let error = mistake.check().unwrap_err();
    let [rows, _] = mistake.dims();
    let later = [
        (1 - mistake.relu().sum(0)).softmax(-1).to_device(Device::Reference),
        Tensor::concat(&[&counting(&[2]), &mistake], 0),
        counting(&[6]).reshape((rows * 2, -1)),
        counting(&[6]).slice(s![..mistake.dim(0)]),
        counting(&[6]) / mistake.count(),
        Tensor::zeros(mistake.all_dims(), DType::F32),
        Tensor::arange(rows),
    ];
    for tensor in later {
        assert_eq!(tensor.check(), Err(error.clone()));
    }
    assert_eq!(mistake.shape(), Err(error.clone()));
    assert_eq!(mistake.to_vec::<f32>(), Err(error.clone()));
    assert_eq!(mistake.item::<f32>(), Err(error.clone()));
    assert_eq!(rows.get(), Err(error.clone()));
    assert_eq!(eval(&(counting(&[1]), mistake)), Err(error));
}

#[test]
fn a_bad_index_fails_at_evaluation_and_names_its_call() {
    for device in DEVICES {
        let (picked, line) = (counting(&[3, 2]).to_device(device).take(&Tensor::new([0, 3]), 0), line!());
        let (sound, later) = (counting(&[2]) + 1, picked.exp().sum(..));
        assert_eq!(later.check(), Ok(()));
        let error = eval(&(later, sound.clone())).unwrap_err();
        assert_eq!(error.message(), "take: index 3 is out of range for axis 0 of size 3");
        assert_eq!((error.kind(), error.location().unwrap().line()), (ErrorKind::Index, line));
        assert_eq!(sound.to_vec(), Ok(vec![1.0f32, 2.0]));
    }
}

#[test]
fn each_mistake_says_what_is_wrong() {
    let (x, heads, options) = (counting(&[2, 3]), counting(&[1, 2, 3, 4]), AttentionOptions::new);
    let cases = [
        (&x + counting(&[2]), "add: [2, 3] and [2] don't broadcast: sizes 3 and 2 differ"),
        (x.mean(2), "mean: axis 2 is out of range for rank 2"),
        (x.sum([0, -2]), "sum: axis 0 is given twice"),
        (counting(&[0]).max(0), "max: the reduced axes of [0] have no elements"),
        (x.reshape([4]), "reshape: [2, 3] has 6 elements, but [4] has 4"),
        (x.reshape([4, -1]), "reshape: no size in place of the -1 gives [4, -1] the elements of [2, 3]"),
        (x.reshape([-1, -1]), "reshape: only one size of [-1, -1] can be -1"),
        (x.permute([0]), "permute: the order [0] doesn't cover [2, 3]"),
        (x.squeeze(0), "squeeze: axis 0 of [2, 3] doesn't have size 1"),
        (x.broadcast_to([3]), "broadcast_to: [2, 3] doesn't broadcast to [3]"),
        (x.slice(s![2]), "slice: index 2 is out of range for an axis of size 2"),
        (x.slice(s![0, 0, 0]), "slice: 3 indices are too many for [2, 3]"),
        (x.slice(s![..;0]), "slice: the step is zero"),
        (x.narrow(1, 2, 2), "narrow: 2 elements from 2 don't fit axis 1 of [2, 3]"),
        (x.unfold(0, 3, 1), "unfold: a window of 3 doesn't fit axis 0 of [2, 3]"),
        (x.take(&x, 0), "take: indices must be integers, not f32"),
        (x.select(1, 2), "select: the condition must be bool, not f32"),
        (&x & &x, "bitand: not defined for f32"),
        (Tensor::new([1u8]) + 300, "add: 300 doesn't fit u8"),
        (Tensor::concat(&[&x, &x.t()], 0), "concat: [2, 3] and [3, 2] differ on an axis other than 0"),
        (Tensor::concat(&[&x; 0], 0), "concat: there are no tensors"),
        (Tensor::new(vec![vec![1], vec![2, 3]]), "new: ragged data: axis 1 has lengths 1 and 2"),
        (Tensor::from_slice(&[1, 2], [3]), "from_slice: 2 elements can't fill the shape [3]"),
        (Tensor::zeros([-2], DType::F32), "zeros: the shape [-2] has a negative size"),
        (
            Tensor::ones([1u64 << 40; 2], DType::U8),
            "ones: the shape [1099511627776, 1099511627776] has too many",
        ),
        (Tensor::arange(usize::MAX), "arange: the size 18446744073709551615 is too large"),
        (Tensor::arange(Dim::from(1) / 0), "arange: the size 1 is divided by zero"),
        (Tensor::arange(x.dims::<3>()[0]), "dims: expected 3 axes, but the shape is [2, 3]"),
        (
            x.layer_norm(Some(&counting(&[2])), None, 1e-5),
            "layer_norm: the weight [2] doesn't match the last axis",
        ),
        (
            x.attention(&x, &x, &options()),
            "attention: the queries [2, 3] aren't [batch, heads, positions, depth]",
        ),
        (
            heads.attention(&heads, &heads, &options().mask(&Tensor::new(1))),
            "attention: the mask must be bool or",
        ),
        (
            heads.attention(&heads, &heads, &options().segments(&Tensor::new([0, 2]))),
            "attention: segment bound",
        ),
        (Tensor::ones([1u64 << 55], DType::F32) + 1, "add: can't allocate"),
    ];
    for (tensor, expected) in cases {
        let error = tensor.eval().unwrap_err();
        assert!(error.message().starts_with(expected), "{error} doesn't start with {expected}");
        assert_eq!(error.location().unwrap().file(), file!(), "{error}");
    }
}
