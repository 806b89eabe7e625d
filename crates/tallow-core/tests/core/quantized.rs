//! Quantized tensors. Their codecs and kernels are tested where they are written.

use tallow::{DType, Device, Key, QTensor, QType, Tensor, Tree, Weight, compile, grad, jvp};

use crate::support::recorder::kernels;

fn noise(seed: u64, shape: &[usize]) -> Tensor {
    Key::new(seed).normal(shape, DType::F32)
}

/// The error's length as a share of the expected one's.
fn relative_error(actual: &Tensor, expected: &Tensor) -> f32 {
    ((actual - expected).square().sum(..) / expected.square().sum(..)).sqrt().item().unwrap()
}

#[test]
fn products_and_their_derivatives_follow_the_decoded_matrix() {
    let (x, along, upstream) = (noise(1, &[2, 3, 256]), noise(2, &[2, 3, 256]), noise(3, &[2, 3, 5]));
    for qtype in [QType::Q4_0, QType::Q8_0, QType::Q4_K] {
        let weight = QTensor::quantize(&noise(0, &[5, 256]), qtype).unwrap();
        let (quantized, plain) =
            (|x: &Tensor| weight.project(x), |x: &Tensor| x.matmul(&weight.dequantize().t()));
        // Rounding normal values to 8 bits costs about 0.5%.
        assert!(relative_error(&quantized(&x), &plain(&x)) < 0.01);
        assert!(relative_error(&jvp(quantized, &x, &along).1, &plain(&along)) < 0.01);
        assert!(relative_error(&quantized(&x.to_device(Device::Reference)), &plain(&x)) < 1e-6);
        let slope = |function: &dyn Fn(&Tensor) -> Tensor| grad(|x| (function(x) * &upstream).sum(..), &x);
        assert!(relative_error(&slope(&quantized), &slope(&plain)) < 1e-6);
        assert!(grad(|weight| weight.project(&x).sum(..), &weight).blocks().is_absent());
    }
}

#[test]
fn a_product_is_one_kernel_with_what_follows_it() {
    let (x, weight) = (noise(1, &[4, 512]), QTensor::quantize(&noise(0, &[512, 512]), QType::Q5_K).unwrap());
    let layer = |x: Tensor| weight.project(&x).silu() + x;
    let compiled = compile(layer);
    let expected = compiled.call(x.clone()).unwrap();
    assert_eq!(kernels(|| drop(compiled.call(x.clone()))), ["qmatmul"]);
    assert_eq!(layer(x).to_vec::<f32>().unwrap(), expected.to_vec::<f32>().unwrap());
}

#[test]
fn rows_of_a_weight_are_a_weight() {
    let whole = QTensor::quantize(&noise(0, &[70, 64]), QType::Q4_1).unwrap();
    let part = QTensor::from_blocks(whole.blocks().narrow(0, 33, 5), QType::Q4_1, &[5, 64]).unwrap();
    let (x, whole, part) = (noise(1, &[64]), Weight::from(whole), Weight::from(part));
    let outputs = |weight: &Weight| weight.as_quantized().unwrap().project(&x).to_vec::<f32>().unwrap();
    assert_eq!((part.shape().unwrap(), &outputs(&part)[..]), (vec![5, 64], &outputs(&whole)[33..38]));
    let found = Weight::named_in(&(x.clone(), part.map_tensors(Tensor::contiguous)));
    assert_eq!((found[0].1.shape().unwrap(), found[1].1.shape().unwrap()), (vec![64], vec![5, 64]));
}

#[test]
fn mistakes_are_named() {
    let (floats, bytes) = (Tensor::zeros([2, 32], DType::F32), Tensor::zeros([36], DType::U8));
    let weight = QTensor::from_blocks(bytes.clone(), QType::Q4_0, &[2, 32]).unwrap();
    let cases = [
        (QTensor::quantize(&floats, QType::Q4_K).err(), "Q4_K needs rows that are a multiple of 256"),
        (QTensor::quantize(&floats.tile([1, 8]), QType::IQ1_S).err(), "IQ1_S can be read but not made"),
        (QTensor::quantize(&bytes, QType::Q4_0).err(), "only floats can be quantized"),
        (QTensor::from_blocks(bytes, QType::Q8_0, &[2, 32]).err(), "takes 68 bytes, not 36"),
        (weight.project(&floats.t()).check().err(), "[32, 2] by weights of [2, 32]"),
        (weight.embedding(&Tensor::new([2])).eval().err(), "out of range"),
    ];
    for (error, expected) in cases {
        let message = error.unwrap().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn a_matrix_of_halves_is_multiplied_without_a_widened_copy() {
    let inputs = (noise(0, &[3, 400]), noise(1, &[5, 400]).cast(DType::BF16));
    tallow::eval(&inputs).unwrap();
    assert!(!kernels(|| inputs.0.matmul(&inputs.1.t()).eval().unwrap()).contains(&"cast".to_string()));
    let slopes = |dtype| grad(|(x, weight)| x.matmul(&weight.cast(dtype).t()).square().sum(..), &inputs);
    let (direct, widened) = (slopes(DType::BF16), slopes(DType::F32));
    assert_eq!(direct.0.to_vec::<f32>().unwrap(), widened.0.to_vec::<f32>().unwrap());
    assert_eq!(
        (direct.1.dtype(), direct.1.to_bytes().unwrap()),
        (DType::BF16, widened.1.to_bytes().unwrap())
    );
}
