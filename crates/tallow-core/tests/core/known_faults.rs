//! Faults that other tensor libraries have shipped, each with the value that PyTorch or NumPy gives.

use tallow::{AttentionOptions, DType, Tensor, grad, jvp, s, value_and_grad, vjp, vmap};

use crate::support::trial::devices;
use crate::support::{assert_near, counting, values};

#[test]
pub fn matmul_reads_a_broadcast_batch() {
    for device in devices() {
        let a = counting(&[1, 2, 2]).to_device(device).broadcast_to([2, 2, 2]);
        let b = counting(&[2, 2, 2]);
        assert_eq!(values(&a.matmul(&b)), [2., 3., 6., 11., 6., 7., 26., 31.]);
        assert_eq!(values(&b.t().matmul(&a)), [4., 6., 6., 10., 12., 22., 14., 26.]);
    }
}

#[test]
pub fn elementwise_ops_read_a_reversed_view() {
    for device in devices() {
        let x = counting(&[3, 2]).to_device(device);
        assert_eq!(values(&(2 * x.slice(s![..;-1]) + 1)), [9., 11., 5., 7., 1., 3.]);
    }
}

#[test]
pub fn half_precision_sums_keep_growing() {
    for device in devices() {
        let ones = |shape: &[usize], dtype| Tensor::ones(shape, dtype).to_device(device).contiguous();
        assert_eq!(values(&ones(&[1024], DType::BF16).sum(..)), [1024.]);
        assert_eq!(values(&ones(&[1024], DType::BF16).mean(..)), [1.]);
        assert_eq!(values(&ones(&[1024, 2], DType::BF16).sum(0)), [1024., 1024.]);
        assert_eq!(values(&ones(&[70000], DType::F16).mean(..)), [1.]);
    }
}

#[test]
fn single_precision_sums_keep_growing() {
    assert_eq!(values(&Tensor::ones([20_000_000], DType::F32).sum(..)), [2e7]);
}

#[test]
pub fn argmax_and_max_agree_about_nan() {
    for device in devices() {
        let x = Tensor::new([2., f32::NAN, 7., f32::NAN, -1.]).to_device(device);
        assert!(x.max(..).item::<f32>().unwrap().is_nan());
        assert_eq!((x.argmax(..).item(), x.argmin(..).item()), (Ok(1), Ok(1)));
    }
}

#[test]
pub fn a_query_with_every_key_masked_gives_zeros() {
    for device in devices() {
        let q = counting(&[1, 1, 2, 2]).to_device(device);
        let options = AttentionOptions::new().mask(&Tensor::new([[true, true], [false, false]]));
        assert_near(&q.attention(&q, &(&q + 1), &options), &[2.60886, 3.60886, 0., 0.]);
    }
}

#[test]
fn a_long_chain_drops_and_evaluates_on_a_small_stack() {
    // The views keep it lazy, which tiny additions alone wouldn't be.
    let chain = || (0..200_000).fold(Tensor::new([0.5f32]), |x, _| x.flip(0).contiguous() + 1);
    let work = move || {
        drop(chain());
        values(&chain())
    };
    let thread = std::thread::Builder::new().stack_size(128 << 10).spawn(work).unwrap();
    assert_eq!(thread.join().unwrap(), [200_000.5]);
}

#[test]
fn comparisons_with_a_number_outside_the_dtype_are_right() {
    let bytes = Tensor::new([0u8, 255]);
    assert_eq!(bytes.eq(-1).to_vec(), Ok(vec![false, false]));
    assert_eq!(bytes.lt(300).to_vec(), Ok(vec![true, true]));
    assert_eq!(Tensor::new([u64::MAX, 1]).gt(2).to_vec(), Ok(vec![true, false]));
}

/// The gradient of `function`'s elements, weighted by `upstream`.
fn pulled(function: impl FnOnce(&Tensor) -> Tensor, x: &Tensor, upstream: &Tensor) -> Tensor {
    vjp(function, x).1.call(upstream)
}

#[test]
fn a_fully_masked_query_has_a_zero_gradient() {
    for device in devices() {
        let k = counting(&[1, 1, 2, 2]).to_device(device);
        let options = AttentionOptions::new().mask(&Tensor::new([[true, true], [false, false]]));
        assert_near(&grad(|q| q.attention(&k, &(&k + 1), &options).sum(..), &k), &[0.88995, 0.88995, 0., 0.]);
    }
}

#[test]
fn the_gradient_of_a_gather_adds_at_repeated_indices() {
    let gradient = pulled(|x| x.take(&Tensor::new([2, 0, 2, 2]), 0), &counting(&[3]), &(counting(&[4]) + 1));
    assert_eq!(values(&gradient), [2., 0., 8.]);
}

#[test]
fn fused_ops_pass_gradients() {
    for device in devices() {
        let first = |function: fn(&Tensor) -> Tensor| {
            grad(|x| function(x).get(0, 0), &(counting(&[4]) + 1).to_device(device))
        };
        assert_near(&first(|x| x.rms_norm(None, 1e-5)), &[0.352977, -0.024343, -0.036515, -0.048686]);
        assert_near(&first(|x| x.layer_norm(None, None, 1e-5)), &[0.268330, -0.357768, -0.089443, 0.178882]);
        assert_near(&first(|x| x.softmax(0)), &[0.031031, -0.002794, -0.007594, -0.020643]);
    }
}

#[test]
fn nan_in_the_branch_not_taken_stays_out_of_the_gradient() {
    let x = Tensor::new([0.0f32, 4.0]);
    let other = Tensor::new([f32::NAN, f32::INFINITY]);
    assert_eq!(values(&grad(|x| x.gt(0).select(x, &other).sum(..), &x)), [0., 1.]);
    assert_eq!(values(&grad(|x| x.gt(0).select(x.gt(0).select(x, 1).sqrt(), 0).sum(..), &x)), [0., 0.25]);
    // Unguarded, the branch has a NaN of its own making, as in PyTorch.
    let unguarded = values(&grad(|x| x.gt(0).select(x.sqrt(), 0).sum(..), &x));
    assert!(unguarded[0].is_nan() && unguarded[1] == 0.25, "{unguarded:?}");
    assert_eq!(values(&grad(|(a, b)| a.pow(b).sum(..), &(x.zeros_like(), x)).0), [0., 0.]);
}

#[test]
fn ties_have_the_same_derivative_in_both_modes() {
    type Loss = fn(&Tensor) -> Tensor;
    let cases: [(Loss, &[f32], &[f32]); 5] = [
        (|x| x.max(..), &[3., 1., 3.], &[0.5, 0., 0.5]),
        (|x| x.get(0, 0).maximum(x.get(0, 1)), &[2., 2.], &[0.5, 0.5]),
        (|x| x.relu().sum(..), &[0.], &[0.]),
        (|x| x.abs().sum(..), &[0.], &[0.]),
        (|x| x.clip(0, 1).sum(..), &[0., 1., 2.], &[1., 1., 0.]),
    ];
    for (loss, x, expected) in cases {
        let (x, places) = (Tensor::new(x), Tensor::arange(x.len()));
        assert_eq!(values(&grad(loss, &x)), expected);
        assert_eq!(values(&vmap(|place| jvp(loss, &x, &places.eq(place)).1, &places, 0, 0)), expected);
    }
}

#[test]
fn a_scatter_mapped_over_a_late_axis_writes_to_the_right_places() {
    let add_to_row = |x: &Tensor| x.index_add(&Tensor::new([1]), Tensor::new([100, 200]), 0);
    let expected = [0., 1., 2., 3., 4., 5., 106., 107., 108., 209., 210., 211.];
    assert_eq!(values(&vmap(add_to_row, &counting(&[2, 2, 3]), 2, 2)), expected);
}

#[test]
fn jvp_keeps_the_tangent_when_an_operand_is_constant() {
    let (value, tangent) =
        jvp(|x| x.lt(0).select(5, x.pow(3)), &Tensor::new([-1.0f32, 2.]), &Tensor::new([1.0f32, 1.]));
    assert_eq!((values(&value), values(&tangent)), (vec![5., 8.], vec![0., 12.]));
    let [point, direction] = [[3.0f32, 2.], [1., 2.]].map(|pair| pair.map(Tensor::new));
    assert_near(&jvp(|[a, b]| a.pow(b), &point, &direction).1, &[25.775_02]);
}

#[test]
fn a_long_chain_differentiates_on_a_small_stack() {
    let work = || {
        let chain = |x: &Tensor| (0..200_000).fold(x.clone(), |x, _| x + 1);
        let (value, slope) = value_and_grad(chain, &Tensor::new([0.5f32]));
        (values(&slope), values(&value))
    };
    let thread = std::thread::Builder::new().stack_size(128 << 10).spawn(work).unwrap();
    assert_eq!(thread.join().unwrap(), (vec![1.0], vec![200_000.5]));
}

#[test]
fn sort_starts_where_a_view_does() {
    for device in devices() {
        let row = Tensor::new([[0, 1, 2, 3], [9, 4, 7, 5]]).to_device(device).slice(s![1..2]);
        assert_eq!(values(&row.sort(-1)), [4., 5., 7., 9.]);
        assert_eq!(values(&row.argsort(-1)), [1., 3., 2., 0.]);
    }
}

#[test]
fn sort_has_a_second_derivative() {
    let x = Tensor::new([3.0f32, 1.0, 2.0]);
    let slope = |x: &Tensor| grad(|x| (x.sort(0).pow(3) * Tensor::new([1, 2, 3])).sum(..), x);
    assert_eq!(values(&slope(&x)), [81., 3., 24.]);
    assert_eq!(values(&grad(|x| slope(x).sum(..), &x)), [54., 6., 24.]);
}

#[test]
fn roots_and_angles_have_no_slope_at_zero() {
    let slope = |function: fn(&Tensor) -> Tensor, at: [f32; 2]| values(&grad(function, &Tensor::new(at)));
    assert_eq!(slope(|x| x.std(.., 1), [3.0, 3.0]), [0.0, 0.0]);
    assert_eq!(slope(|x| x.atan2(x.flip(0)).sum(..), [0.0, 0.0]), [0.0, 0.0]);
    assert_eq!(slope(|x| x.vector_norm(0.5, ..), [0.0, 4.0]), [0.0, 1.0]);
}
