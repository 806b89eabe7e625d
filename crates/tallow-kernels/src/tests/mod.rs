//! Every kernel against a plain `f64` version, on each instruction set that the processor has, or on the
//! one that `TALLOW_ISA` names.

mod allocation;
mod attention;
mod chain;
mod conv;
mod gemm;
pub(crate) mod heap;
mod map;
mod qgemm;
mod quant;
mod rows;

use crate::simd::Isa;

fn on_each_isa(mut test: impl FnMut()) {
    let requested = Isa::requested().unwrap();
    for isa in Isa::available().filter(|&isa| requested.is_none_or(|only| only == isa)) {
        println!("on {}", isa.name());
        Isa::force(Some(isa));
        test();
    }
    Isa::force(None);
}

/// Runs `kernel` with the pool taken, so that its tasks run in order on one thread.
fn on_one_thread(kernel: impl FnOnce() + Send) {
    let (isa, kernel) = (Isa::current(), std::sync::Mutex::new(Some(kernel)));
    crate::pool::for_each(2, &|_| {
        if let Some(kernel) = kernel.lock().unwrap().take() {
            Isa::force(Some(isa));
            kernel();
            Isa::force(None);
        }
    });
    Isa::force(Some(isa));
}

/// Checks a kernel on each instruction set, and that one thread gives the same bits as all.
fn check_kernel(expected: &[f64], case: &str, kernel: impl Fn(&mut [f32]) + Sync) {
    let tolerance = 2e-6 * expected.iter().fold(4.0, |peak, value| value.abs().max(peak));
    on_each_isa(|| {
        let (mut out, mut serial) = (vec![7.0; expected.len()], vec![f32::NAN; expected.len()]);
        kernel(&mut out);
        assert_close(&out, expected, tolerance, case);
        on_one_thread(|| kernel(&mut serial));
        assert_identical(&serial, &out, case);
    });
}

/// A seeded linear congruential generator.
struct Random(u64);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % limit
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Uniform in [-1, 1).
    fn floats(&mut self, len: usize) -> Vec<f32> {
        (0..len).map(|_| self.below(1 << 24) as f32 / (1 << 23) as f32 - 1.0).collect()
    }

    /// Storage that just holds a view of `shape`, with the view's offset and strides. The axes come in
    /// any order, and some are padded, spread out, reversed or broadcast.
    fn view<const N: usize>(&mut self, shape: [usize; N]) -> (Vec<f32>, usize, [isize; N]) {
        let mut order: [usize; N] = std::array::from_fn(|axis| N - 1 - axis);
        if self.below(2) == 0 {
            order.swap(self.below(N), self.below(N));
        }
        let (mut len, mut offset, mut strides) = (1, 0, [0; N]);
        for axis in order {
            let stride = self.pick(&[len, len, len, len, len, len, len + 1, 2 * len, 0]);
            let (reach, reversed) = (shape[axis].saturating_sub(1) * stride, self.below(8) == 0);
            strides[axis] = if reversed { -(stride as isize) } else { stride as isize };
            offset += if reversed { reach } else { 0 };
            len += reach;
        }
        (self.floats(len), offset, strides)
    }
}

fn index<const N: usize>(offset: usize, strides: [isize; N], position: [usize; N]) -> usize {
    (0..N).fold(offset, |index, axis| index.wrapping_add_signed(strides[axis] * position[axis] as isize))
}

/// Whether two numbers have the same bits, or are both NaN.
fn identical(a: f32, b: f32) -> bool {
    a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan())
}

#[track_caller]
fn assert_identical(actual: &[f32], expected: &[f32], case: &str) {
    assert_eq!(actual.len(), expected.len(), "{case}");
    for (index, (&a, &e)) in actual.iter().zip(expected).enumerate() {
        assert!(identical(a, e), "{case}: element {index} is {a:e}, not {e:e}");
    }
}

/// The tolerance is absolute up to 1 and relative above.
#[track_caller]
fn assert_close(actual: &[f32], expected: &[f64], tolerance: f64, case: &str) {
    assert_eq!(actual.len(), expected.len(), "{case}");
    for (index, (&a, &e)) in actual.iter().zip(expected).enumerate() {
        let close = e.is_finite() && (f64::from(a) - e).abs() <= tolerance * e.abs().max(1.0);
        assert!(close || identical(a, e as f32), "{case}: element {index} is {a:e}, not {e:e}");
    }
}
