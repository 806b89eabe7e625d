//! Ops whose shapes follow from named sizes without tying a trace to their values.

use tallow::DType::F32;
use tallow::{Key, PadMode, Tensor, s};

#[test]
fn ops_leave_no_guard_that_fixes_a_size() {
    let function = tallow::compile(|sized: Tensor| {
        let n = sized.dim(0);
        let (x, square, key) = (&Tensor::ones((n, 4), F32), &Tensor::eye(n, F32), Key::new(0));
        #[rustfmt::skip]
        let results = [
            x.cumsum(0), x.sort(0), x.topk(2, 0).0, x.median(0), x.tril(0), x.diagonal(1), x.roll(1, 0), x.tile([2, 1]),
            x.repeat(2, 0), x.pad(&[(1, 2), (0, 0)], 0), x.pad_with(&[(1, 2), (0, 0)], PadMode::Reflect),
            x.slice_assign(s![1.., 0], 0), x.index(&[&Tensor::arange(n)], 0), x.kron(x), x.rfft(0).irfft(n, 0),
            Tensor::einsum("ij,jk,kl", &[square, square, x]), square.solve(x), x.svd().0, Tensor::hanning(n, F32),
            key.normal([n], F32), key.permutation(n), key.categorical(x, 0),
        ];
        results
    });
    let function = function.dynamic_axis("", 0, "n");
    [6, 7, 9].into_iter().for_each(|n| drop(function.call(Tensor::arange(n)).unwrap()));
    assert_eq!(function.trace_count(), 1);
}
