//! Faults that other frameworks have shipped.

use std::process::Command;

use tallow::{DType, Tensor, grad};
use tallow_nn::*;

use super::{assert_close, values};

/// Runs `body` in a new process that runs nothing but the calling test.
pub fn alone(body: impl FnOnce()) {
    if std::env::var_os("TEST_RUNS_ALONE").is_some() {
        return body();
    }
    let name = std::thread::current().name().unwrap().to_string();
    let mut command = Command::new(std::env::current_exe().unwrap());
    let output = command.args(["--exact", &name]).env("TEST_RUNS_ALONE", "1").output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(printed.contains("1 passed"), "{printed}");
}

#[test]
fn norms_and_rotations_keep_their_gradients() {
    let (x, weights) = (Tensor::new([1.0f32, 2.0, 3.0, 4.0]), Weights::random(0));
    let first = |layer: &dyn Module, x| {
        grad(|x| layer.forward(x, &mut Context::inference()).flatten(..).get(0, 0), x)
    };
    let rms = first(&RmsNorm::new(4, 1e-5, &weights).unwrap(), &x);
    assert_close("rms", &rms, &Tensor::new([0.352977, -0.024343, -0.036515, -0.048686]));
    let layer = first(&LayerNorm::new(4, 1e-5, &weights).unwrap(), &x);
    assert_close("layer", &layer, &Tensor::new([0.268330, -0.357768, -0.089443, 0.178882]));
    let rotary = grad(|x| Rope::new(2).forward_at(x, 1).flatten(..).get(0, 0), &Tensor::new([[1.0f32, 2.0]]));
    assert_close("rotary", &rotary, &Tensor::new([[0.540302, -0.841471]]));
}

#[test]
fn elu_has_gradient_one_where_its_exponential_overflows() {
    let slope = |x: &Tensor| grad(|x| Activation::Elu { alpha: 1.0 }.forward(x), x);
    let x = Tensor::new(200.0f32);
    assert_eq!((values(&slope(&x)), values(&grad(slope, &x))), (vec![1.0], vec![0.0]));
}

#[test]
fn rotary_angles_keep_their_position_in_bf16() {
    let turned = Rope::new(2).forward_at(&Tensor::new([[1.0f32, 0.0]]).cast(DType::BF16), 1001);
    assert_eq!(turned.dtype(), DType::BF16);
    assert_eq!(values(&turned), values(&Tensor::new([-0.39194f32, 0.91999]).cast(DType::BF16)));
}

#[test]
#[cfg(target_os = "linux")]
fn memory_is_flat_over_forward_passes_of_a_trainable_layer() {
    fn peak_kilobytes() -> usize {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1).unwrap().parse().unwrap()
    }

    alone(|| {
        let (layer, x) =
            (Linear::new(64, 64, &Weights::random(0)).unwrap(), Tensor::ones([1, 64], DType::F32));
        let passes = |count| (0..count).for_each(|_| layer.forward(&x).eval().unwrap());
        grad(|layer| layer.forward(&x).sum(..), &layer).weight().to_tensor().eval().unwrap();
        passes(1_000);
        let before = peak_kilobytes();
        passes(100_000);
        assert!(peak_kilobytes() <= before + before / 10, "grew from {before} to {}", peak_kilobytes());
    });
}
