//! Collectives run once each, in the order that they were made, however differently the ranks use them.

use tallow::{DType, ErrorKind, Group, Tensor, compile, grad};

use crate::support::ranks::on_ranks;
use crate::support::values;

/// Three collectives of one shape, of which rank 0 wants the last and the first, and rank 1 the second.
fn lopsided(world: &Group, x: &Tensor) -> Vec<Tensor> {
    let [first, second, third] = [1, 10, 100].map(|scale| world.all_sum(&(x * scale)));
    if world.rank() == 0 { vec![third, first] } else { vec![second] }
}

#[test]
fn reading_dropping_sharing_and_folding_change_nothing() {
    on_ranks(&[2], |world| {
        let (is_first, one) = (world.rank() == 0, Tensor::new([1.0f32]));
        let read = |results: Vec<Tensor>| results.iter().flat_map(values).collect::<Vec<_>>();
        let expected = if is_first { vec![200.0, 2.0] } else { vec![20.0] };
        assert_eq!(read(lopsided(world, &one)), expected);
        assert_eq!(read(compile(|x: Tensor| lopsided(world, &x)).call(one.clone()).unwrap()), expected);

        // On rank 0 the inputs are constants, and equal.
        let inner = compile(|x: Tensor| world.all_sum(&x));
        assert_eq!(values(&inner.call(one.clone()).unwrap()), [2.0]);
        let step = compile(|x: Tensor| {
            let [a, b] = if is_first { [one.clone(), one.clone()] } else { [x.clone(), &x * 2] };
            let sent = if is_first { world.recv_like(&one, 1) } else { world.send(&x, 0) };
            let mut results = vec![world.all_sum(&a), world.all_sum(&b), inner.call(a).unwrap()];
            results.extend(is_first.then_some(sent));
            results
        });
        for x in [3.0f32, 5.0] {
            let results = read(step.call(Tensor::new([x])).unwrap());
            assert_eq!(results, [x + 1.0, 2.0 * x + 1.0, x + 1.0, x][..4 - world.rank()]);
        }

        // Only rank 0's loss depends on the collective, and both ranks' inputs get a gradient from it.
        let loss = |x: &Tensor| {
            let all = world.all_gather(x, 0);
            if is_first { (all * Tensor::new([3.0f32, 4.0])).sum(..) } else { x.sum(..) }
        };
        assert_eq!(values(&grad(loss, &one)), [if is_first { 3.0 } else { 5.0 }]);

        let step = compile(|x: Tensor| world.all_sum(&x));
        assert!(step.plan(&one).unwrap().to_string().contains("all_sum(%0)"));
        let sent = world.bytes_sent();
        step.call(Tensor::ones([5], DType::F16)).unwrap().eval().unwrap();
        assert_eq!(world.bytes_sent() - sent, 10);
        #[cfg(feature = "export")]
        assert_eq!(step.export(&one).unwrap_err().kind(), ErrorKind::Unsupported);
        assert_eq!(world.sum_scatter(&one, 0).check().unwrap_err().kind(), ErrorKind::Shape);
    });
}
