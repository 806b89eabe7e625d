//! How tensors print.

use tallow::{DType, Tensor};

use crate::support::counting;

#[test]
fn values_print_nested_and_aligned() {
    let cases = [
        (Tensor::new(2.5f32), "2.5000"),
        (Tensor::new([true, false]), "[ true, false]"),
        (Tensor::new([[1, -20], [300, 4]]), "[[  1, -20],\n [300,   4]]"),
        (counting(&[2, 1, 2]), "[[[0.0, 1.0]],\n\n [[2.0, 3.0]]]"),
        (Tensor::new([0.25, f32::NAN, f32::NEG_INFINITY]), "[0.2500,    NaN,   -inf]"),
        (Tensor::new([1e-7f32, 2e-9]), "[1.0000e-7, 2.0000e-9]"),
        (Tensor::arange(2000), "[   0,    1,    2, ..., 1997, 1998, 1999]"),
        (counting(&[0, 3]), "[]"),
    ];
    for (tensor, expected) in cases {
        assert_eq!(tensor.to_string(), expected);
    }
}

#[test]
fn debug_adds_the_dtype_and_shape_and_both_take_a_precision() {
    assert_eq!(format!("{:.2?}", Tensor::new([0.5f32, 1.0]).cast(DType::BF16)), "bf16[2] [0.50, 1.00]");
}

#[test]
fn a_failed_tensor_prints_its_error() {
    assert!(counting(&[2]).sum(3).to_string().starts_with("<sum: axis 3 is out of range for rank 1 (at "));
}

#[test]
fn a_tensor_with_many_axes_prints_in_bounded_space() {
    assert!(Tensor::zeros([2; 40], DType::U8).to_string().len() < 1 << 20);
}
