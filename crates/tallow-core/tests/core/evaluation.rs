//! When nodes are computed, how often, and what they keep.

use std::sync::{Arc, Barrier};

use tallow::internal::{SharedBytes, tensor_from_shared};
use tallow::{DType, Tensor, eval};

use crate::support::recorder::kernels;
use crate::support::{counting, values};

fn computed(shape: &[usize]) -> Tensor {
    let tensor = counting(shape);
    tensor.eval().unwrap();
    tensor
}

#[test]
fn nothing_runs_until_a_read_and_nothing_runs_twice() {
    let (x, mut shared) = (computed(&[400]), None);
    assert!(kernels(|| shared = Some(x.exp())).is_empty());
    let shared = shared.unwrap();
    assert_eq!(kernels(|| eval(&(shared.sin(), shared.cos())).unwrap()), ["exp", "sin", "cos"]);
    assert_eq!(kernels(|| shared.tanh().eval().unwrap()), ["tanh"]);
}

#[test]
fn a_tiny_elementwise_op_on_computed_tensors_runs_at_once() {
    let (x, pending) = (computed(&[4]), counting(&[4]));
    assert_eq!(kernels(|| drop((x.exp() * &x + &pending).sin())), ["exp", "mul"]);
}

#[test]
fn a_computed_tensor_lets_go_of_its_inputs() {
    struct Owner(Vec<u8>);

    impl SharedBytes for Owner {
        fn bytes(&self) -> &[u8] {
            &self.0
        }
    }

    let owner = Arc::new(Owner(vec![1; 400]));
    let doubled = tensor_from_shared(owner.clone(), 0..400, DType::U8, &[400]).unwrap() * 2;
    assert_eq!(Arc::strong_count(&owner), 2);
    doubled.eval().unwrap();
    assert_eq!(Arc::strong_count(&owner), 1);
}

#[test]
fn an_unread_graph_evaluates_itself_past_a_fixed_size() {
    let x = computed(&[400]);
    let mut total = x.clone();
    let ran = kernels(|| (0..10_000).for_each(|_| total += &x)).len();
    assert!((5_000..10_000).contains(&ran), "{ran} of the additions ran");
    assert_eq!(values(&total)[..2], [0.0, 10_001.0]);
}

#[test]
fn bias_activation_and_residual_run_inside_the_product() {
    let (x, weight, bias) = (computed(&[3, 3]), computed(&[3, 3]), computed(&[3]));
    let fused = &x + (x.matmul(&weight) + &bias).tanh();
    assert_eq!(kernels(|| fused.eval().unwrap()), ["matmul"]);

    let held = x.matmul(&weight);
    let separate = &x + (&held + &bias).tanh();
    assert_eq!(kernels(|| separate.eval().unwrap()), ["matmul", "add", "tanh", "add"]);
    assert_eq!(values(&fused), values(&separate));
}

#[test]
fn reusing_buffers_never_changes_a_tensor_that_is_still_held() {
    let x = computed(&[2, 8]);
    let view = (&x + 1).reshape([16]);
    let results = (view.exp(), x.clone().softmax(-1), -x.t(), (&view * &view).sqrt());
    eval(&results).unwrap();
    assert_eq!(values(&x), values(&counting(&[16])));
    assert_eq!(values(&view), values(&results.3));
}

#[test]
fn threads_that_share_pending_nodes_compute_each_once() {
    for _ in 0..50 {
        let x = computed(&[2000]) / 2000;
        let (a, b, start) = (x.sin(), x.cos(), Barrier::new(4));
        // Half the threads need the two nodes in the opposite order, which would deadlock plain locks.
        let work = |thread: usize| {
            let (first, second) = if thread.is_multiple_of(2) { (&a, &b) } else { (&b, &a) };
            let one = first.square() + second.square();
            start.wait();
            kernels(|| assert!(values(&one).iter().all(|one| (one - 1.0).abs() < 1e-6)))
        };
        let ran: Vec<_> = std::thread::scope(|scope| {
            let threads: Vec<_> = (0..4).map(|thread| scope.spawn(move || work(thread))).collect();
            threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
        });
        assert_eq!(ran.iter().filter(|op| *op == "sin" || *op == "cos").count(), 2);
    }
}

#[test]
fn a_weight_gives_the_same_bits_before_and_after_it_is_packed() {
    for (rows, depth, columns) in [(2, 384, 1), (2, 384, 3), (1, 100, 70), (9, 3, 40)] {
        let x = counting(&[rows, depth]).sin();
        let weight = tallow::internal::mark_as_weight(&counting(&[columns, depth]).cos());
        let [first, _, third] = [(); 3].map(|()| values(&x.matmul(&weight.t())));
        assert_eq!(first, third, "{rows} by {depth} by {columns}");
    }
}
