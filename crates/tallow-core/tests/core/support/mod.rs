//! Comparing tensors, and making random ones.

pub mod allocations;
#[cfg(feature = "mpi")]
pub mod ranks;
pub mod recorder;
pub mod samples;
pub mod trial;

use tallow::{DType, Device, Tensor, c64};

pub const DEVICES: [Device; 2] = [Device::Reference, Device::Cpu];

/// `0, 1, 2, ...` as `f32`.
pub fn counting(shape: &[usize]) -> Tensor {
    Tensor::arange(shape.iter().product::<usize>()).reshape(shape).cast(DType::F32)
}

pub fn values(tensor: &Tensor) -> Vec<f32> {
    tensor.to_vec().unwrap()
}

/// A few roundings' worth of relative error.
pub fn tolerance(dtype: DType) -> f64 {
    match dtype {
        DType::F64 => 1e-11,
        DType::F16 => 2e-3,
        DType::BF16 => 1.6e-2,
        _ => 1e-5,
    }
}

/// Why two tensors differ, if they do. Floats may differ by `tolerance` times their size, or times `floor`.
pub fn difference(actual: &Tensor, expected: &Tensor, tolerance: f64, floor: f64) -> Option<String> {
    if trial::TRIAL.get().is_rehearsal {
        let _ = actual.to_bytes();
        return None;
    }
    // A GPU reports some errors only at a read.
    let agree = actual.to_bytes().is_ok()
        && (actual.shape(), actual.dtype()) == (expected.shape(), expected.dtype())
        && if expected.dtype().is_float() {
            let close = |(a, b): (f64, f64)| match b.is_finite() {
                true => (a - b).abs() <= tolerance * b.abs().max(floor),
                false => a == b || (a.is_nan() && b.is_nan()),
            };
            actual.to_vec().unwrap().into_iter().zip(expected.to_vec().unwrap()).all(close)
        } else if expected.dtype().is_complex() {
            let close = |(a, b): (c64, c64)| {
                a == b
                    || (a.is_nan() && b.is_nan())
                    || f64::from((a - b).norm()) <= tolerance * floor.max(b.norm().into())
            };
            actual.to_vec().unwrap().into_iter().zip(expected.to_vec().unwrap()).all(close)
        } else {
            actual.to_bytes() == expected.to_bytes()
        };
    (!agree).then(|| format!("got {actual:.7?}\nexpected {expected:.7?}"))
}

#[track_caller]
pub fn assert_near(actual: &Tensor, expected: &[f32]) {
    let expected = Tensor::new(expected).reshape(actual.shape().unwrap());
    if let Some(difference) = difference(actual, &expected, 1e-5, 1.0) {
        panic!("{difference}");
    }
}

/// Asserts that the tested back end and the reference give the same values, or the same error. `floor` is the size of the terms
/// that may cancel in a result.
#[track_caller]
pub fn agree(inputs: &[&Tensor], floor: f64, function: impl Fn(&[Tensor]) -> Tensor) {
    let on = |device| function(&inputs.iter().map(|input| input.to_device(device)).collect::<Vec<_>>());
    let (actual, expected) = (on(trial::tested()), on(Device::Reference));
    if let Err(error) = expected.eval() {
        let found = actual.to_bytes();
        return assert!(
            found == Err(error.clone()) || trial::TRIAL.get().is_rehearsal,
            "{found:?} isn't {error:?}"
        );
    }
    if let Some(difference) = difference(&actual, &expected, tolerance(expected.dtype()), floor) {
        panic!("{difference}\nfrom {inputs:.7?}");
    }
}
