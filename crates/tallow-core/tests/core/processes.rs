//! What needs a process of its own: other kernels and thread counts, forks, and memory use.

use std::process::Command;

use tallow::{DType, Tensor};

use crate::support::samples::Sampler;
use crate::support::{counting, values};

/// Runs the tests that match `filters` in a new process, and returns what they printed.
fn run_tests(filters: &[&str], variables: &[(&str, &str)]) -> String {
    let mut command = Command::new(std::env::current_exe().unwrap());
    let output = command.args(filters).arg("--nocapture").envs(variables.iter().copied()).output().unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && !printed.contains("running 0 tests"), "{printed}");
    printed
}

/// Runs `body` in a new process that runs nothing but the calling test. Only the parent gets its output.
pub fn alone(variables: &[(&str, &str)], body: impl FnOnce()) -> Option<String> {
    if std::env::var_os("TEST_RUNS_ALONE").is_some() {
        body();
        return None;
    }
    let name = std::thread::current().name().unwrap().to_string();
    Some(run_tests(&["--exact", &name], &[variables, &[("TEST_RUNS_ALONE", "1")]].concat()))
}

#[test]
fn the_op_suite_passes_on_the_portable_kernels_too() {
    let filters = ["properties::", "known_faults::", "values_match_pytorch", "forced_kernels"];
    run_tests(&filters, &[("TALLOW_ISA", "portable"), ("TALLOW_THREADS", "3")]);
}

#[test]
fn forced_kernels_are_used_and_otherwise_the_best_that_the_processor_has() {
    let ones = Tensor::ones([64, 64], DType::F32).contiguous();
    assert_eq!(values(&ones.matmul(&ones)), [64.0; 64 * 64]);
    match std::env::var("TALLOW_ISA") {
        Ok(forced) => assert_eq!(tallow_kernels::isa(), forced),
        #[cfg(target_arch = "x86_64")]
        Err(_) if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") => {
            assert_ne!(tallow_kernels::isa(), "portable");
        }
        Err(_) => assert_eq!(tallow_kernels::isa() == "portable", cfg!(not(target_arch = "aarch64"))),
    }
}

#[test]
fn results_are_the_same_on_any_number_of_threads() {
    let digest = |threads| {
        let printed = alone(&[("TALLOW_THREADS", threads)], || {
            let x = Sampler::new(0).tensor(&[300, 700], DType::F32).exp();
            let results =
                [x.sum(..), x.sum(0), x.matmul(&x.t()).softmax(-1).mean(0), x.t().matmul(&x).sum(1)];
            println!("digest {:?}", results.map(|result| values(&result)));
        })?;
        Some(printed.split_once("digest").unwrap().1.lines().next().unwrap().to_string())
    };
    assert_eq!(digest("1"), digest("5"));
}

#[cfg(unix)]
#[allow(unsafe_code)]
pub mod unix {
    use super::*;

    pub fn usage() -> libc::rusage {
        let mut usage = std::mem::MaybeUninit::uninit();
        // SAFETY: the pointer is to a `rusage`, which the call fills when it returns 0.
        unsafe {
            assert_eq!(libc::getrusage(libc::RUSAGE_SELF, usage.as_mut_ptr()), 0);
            usage.assume_init()
        }
    }

    /// For a test that runs alone.
    pub fn holds_in_a_forked_child(check: impl Fn() -> bool) -> bool {
        let mut status = -1;
        // SAFETY: no other test runs in this process, and the child leaves by `_exit`, or is killed by
        // the alarm if it hangs.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                libc::alarm(60);
                libc::_exit(i32::from(!check()));
            }
            libc::waitpid(child, &mut status, 0);
        }
        status == 0
    }

    #[test]
    fn a_forked_child_computes_without_its_parents_threads() {
        alone(&[("TALLOW_THREADS", "4")], || {
            let ones = Tensor::ones([512, 512], DType::F32).contiguous();
            let is_right = || values(&ones.matmul(&ones)).iter().all(|&sum| sum == 512.0);
            assert!(is_right() && holds_in_a_forked_child(is_right));
        });
    }

    #[test]
    fn memory_is_flat_over_forward_passes() {
        alone(&[], || {
            let (weight, bias, x) = (counting(&[64, 64]), counting(&[64]), Tensor::ones([1, 64], DType::F32));
            let passes = |count| (0..count).for_each(|_| (x.matmul(&weight.t()) + &bias).eval().unwrap());
            passes(1_000);
            let before = usage().ru_maxrss;
            passes(100_000);
            assert!(usage().ru_maxrss <= before + before / 10, "grew from {before} to {}", usage().ru_maxrss);
        });
    }

    #[test]
    fn a_steady_loop_takes_no_page_faults() {
        alone(&[("TALLOW_THREADS", "1")], || {
            let x = counting(&[256, 256]);
            let steps = |count| (0..count).for_each(|_| (x.matmul(&x).softmax(-1).t() + &x).eval().unwrap());
            steps(5);
            let before = usage().ru_minflt;
            steps(50);
            // Each buffer has 64 pages, so one fresh buffer a step would make 3,200.
            assert!(usage().ru_minflt - before < 50, "{} page faults", usage().ru_minflt - before);
        });
    }
}
