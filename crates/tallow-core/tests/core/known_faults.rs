//! Faults that other tensor libraries have shipped, each with the value that PyTorch or NumPy gives.

use tallow::{AttentionOptions, DType, Tensor, s};

use crate::support::{DEVICES, assert_near, counting, values};

#[test]
fn matmul_reads_a_broadcast_batch() {
    for device in DEVICES {
        let a = counting(&[1, 2, 2]).to_device(device).broadcast_to([2, 2, 2]);
        let b = counting(&[2, 2, 2]);
        assert_eq!(values(&a.matmul(&b)), [2., 3., 6., 11., 6., 7., 26., 31.]);
        assert_eq!(values(&b.t().matmul(&a)), [4., 6., 6., 10., 12., 22., 14., 26.]);
    }
}

#[test]
fn elementwise_ops_read_a_reversed_view() {
    for device in DEVICES {
        let x = counting(&[3, 2]).to_device(device);
        assert_eq!(values(&(2 * x.slice(s![..;-1]) + 1)), [9., 11., 5., 7., 1., 3.]);
    }
}

#[test]
fn half_precision_sums_keep_growing() {
    for device in DEVICES {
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
fn argmax_and_max_agree_about_nan() {
    for device in DEVICES {
        let x = Tensor::new([2., f32::NAN, 7., f32::NAN, -1.]).to_device(device);
        assert!(x.max(..).item::<f32>().unwrap().is_nan());
        assert_eq!((x.argmax(..).item(), x.argmin(..).item()), (Ok(1), Ok(1)));
    }
}

#[test]
fn a_query_with_every_key_masked_gives_zeros() {
    for device in DEVICES {
        let q = counting(&[1, 1, 2, 2]).to_device(device);
        let options = AttentionOptions::new().mask(&Tensor::new([[true, true], [false, false]]));
        assert_near(&q.attention(&q, &(&q + 1), &options), &[2.60886, 3.60886, 0., 0.]);
    }
}

#[test]
fn a_long_chain_drops_and_evaluates_on_a_small_stack() {
    let chain = || (0..200_000).fold(Tensor::new([0.5f32]), |x, _| x + 1);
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
