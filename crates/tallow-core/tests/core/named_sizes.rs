//! Named axes and `Dim` arguments, which don't tie a trace to their values.

use tallow::DType::F32;
use tallow::{Dim, ErrorKind, Key, PadMode, Tensor, Tree, compile, grad, s, vmap};

use crate::support::allocations::allocated_by;
use crate::support::{counting, values};

#[test]
fn ops_leave_no_guard_that_fixes_a_size() {
    let function = compile(|sized: Tensor| {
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

#[derive(Tree, Clone)]
struct Cache {
    rows: Tensor,
    length: Dim,
}

impl Cache {
    fn starting_at(length: usize) -> Cache {
        Cache { rows: Tensor::zeros([8, 1], F32), length: length.into() }
    }

    /// The mean of the rows so far, after `row` has joined them.
    fn append(&mut self, row: &Tensor) -> Tensor {
        (self.rows, self.length) = (self.rows.slice_update(0, self.length, row), self.length + row.dim(0));
        self.rows.narrow(0, 0, self.length).mean(..)
    }
}

#[test]
fn one_trace_serves_every_length_of_a_cache() {
    let step = compile(|(mut caches, row): (Vec<Cache>, Tensor)| {
        (caches.iter_mut().map(|cache| cache.append(&row)).collect::<Vec<_>>(), caches)
    });
    let (mut means, mut caches);
    caches = vec![Cache::starting_at(0); 3];
    for length in 1..=8 {
        (means, caches) = step.call((caches, Tensor::new([[2.0f32]]) * length)).unwrap();
        assert_eq!((values(&means[2]), caches[2].length.get()), (vec![length as f32 + 1.0], Ok(length)));
    }
    assert_eq!(step.trace_count(), 1);
    assert_eq!(
        step.call((caches, counting(&[1, 1]))).err().map(|error| error.kind()),
        Some(ErrorKind::Index)
    );

    let (means, caches) =
        step.call(([0, 1, 3].map(Cache::starting_at).into(), Tensor::new([[4.0f32]]))).unwrap();
    assert_eq!((values(&Tensor::stack(&means, 0)), caches[1].length.get()), (vec![4., 2., 1.], Ok(2)));
}

#[test]
fn a_size_that_is_read_or_negative_traces_again() {
    let function = compile(|(a, b): (Dim, Dim)| (Tensor::new(0i64) + a.max(0), Dim::from(b.get().unwrap())));
    for (a, b, traces) in [(1, 5, 1), (5, 5, 1), (2, 6, 2), (-3, 6, 3), (-4, 6, 4), (0, 5, 4)] {
        let (clipped, read) = function.call((a.into(), b.into())).unwrap();
        assert_eq!((clipped.item(), read.get(), function.trace_count()), (Ok(a.max(0)), Ok(b), traces));
    }
    assert!(function.call((Dim::from(1) / 0, 5.into())).unwrap_err().message().contains("divided by zero"));
}

#[test]
fn sizes_pass_through_the_other_transforms_and_nested_compiles() {
    let head = compile(|Cache { rows, length }| rows.narrow(0, 0, length).sum(..));
    let cache = Cache { rows: counting(&[2, 3]), length: 1.into() };
    let gradient = grad(|cache| head.call(cache.clone()), &cache);
    assert_eq!((values(&gradient.rows), gradient.length), (vec![1., 1., 1., 0., 0., 0.], cache.length));
    assert_eq!(values(&vmap(|cache| head.call(cache.clone()), &cache, 0, 0).unwrap()), [0., 3.]);

    let outer = compile(|length: Dim| {
        let captures = compile(|rows: Tensor| (rows.narrow(0, 0, length).sum(..), length + 1));
        (head.call(Cache { rows: counting(&[4]), length }), captures.call(counting(&[4])))
    });
    for (length, sum) in [(2, 1.0), (4, 6.0)] {
        let (passed, captured) = outer.call(length.into()).unwrap();
        let (captured, next) = captured.unwrap();
        assert_eq!((passed.unwrap().item(), captured.item(), next.get()), (Ok(sum), Ok(sum), Ok(length + 1)));
    }
    assert_eq!(outer.trace_count(), 1);
    #[cfg(feature = "export")]
    assert_eq!(head.export(&cache).unwrap_err().kind(), ErrorKind::Unsupported);
}

#[test]
fn a_call_with_new_sizes_allocates_only_its_result() {
    let weights: Vec<_> = (0..50).map(|layer| counting(&[1, 1]) + layer).collect();
    let step = compile(|(mut cache, row): (Cache, Tensor)| {
        let mean = cache.append(&row);
        let scores = cache.rows.narrow(0, 0, cache.length) * mean;
        (weights.iter().fold(scores, |x, weight| (x.matmul(&weight.t()) + 1).softmax(0)).sum(..), cache)
    });
    let (mut cache, row) = (Some(Cache { rows: counting(&[100, 1]), length: 20.into() }), counting(&[1, 1]));
    let mut call = || cache = Some(step.call((cache.take().unwrap(), row.clone())).unwrap().1);
    (0..3).for_each(|_| call());
    // One node for each of the two tensors in the result.
    (0..50).for_each(|_| assert_eq!(allocated_by(&mut call).calls, 2));
}

#[test]
fn sizes_whose_names_print_alike_stay_apart() {
    let function = compile(|(x, n): (Tensor, Dim)| [x.dim(0), n].map(|size| Tensor::arange(size).sum(..)));
    let sums = function.dynamic_axis("0", 0, "input.1").call((counting(&[3]), 5.into())).unwrap();
    assert_eq!(sums.map(|sum| sum.item()), [Ok(3), Ok(10)]);
}
