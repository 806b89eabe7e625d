//! The suite on each GPU driver. `TALLOW_TEST_GPU_THINNING=1` tries as many seeds as on the CPU.

mod behaviour;
mod shapes;
#[path = "../../../../tallow-gpu/tests/support/skipping.rs"]
mod skipping;

use tallow::Device;
use tallow::internal::gpu_report;
use tallow_gpu::Api;

use crate::support::trial::{TRIAL, Trial};
use crate::{known_faults, programs, properties, spatial, table};
use skipping::or_skip;

/// All that the suite may leave to the CPU, on any driver.
const LEFT_TO_CPU: [&str; 3] = ["Fourier transforms", "factorisations", "quantizing"];

const PROPERTIES: &[fn()] = &[
    properties::unary_ops,
    properties::binary_ops,
    properties::reductions,
    properties::chains_of_views,
    properties::gathers_and_joins,
    properties::scatters_and_slice_updates,
    properties::scans_and_sorts,
    properties::bit_level_views,
    properties::matrix_products_and_their_epilogues,
    properties::softmax_and_norms,
    properties::attention,
    spatial::convolutions_and_their_gradients,
    spatial::pools_and_their_gradients,
    spatial::resampling_and_its_gradients,
    spatial::ctc_and_its_gradient,
    spatial::gradients_of_softmax_and_the_norms,
    spatial::gradients_of_attention_alone_and_mapped,
];

const PROGRAMS: &[fn()] = &[programs::compiled_plain_and_reference_results_agree];

const KNOWN_FAULTS: &[fn()] = &[
    known_faults::matmul_reads_a_broadcast_batch,
    known_faults::elementwise_ops_read_a_reversed_view,
    known_faults::half_precision_sums_keep_growing,
    known_faults::argmax_and_max_agree_about_nan,
    known_faults::a_query_with_every_key_masked_gives_zeros,
];

fn run(device: Device, is_rehearsal: bool, checks: &[fn()]) {
    let thinning = std::env::var("TALLOW_TEST_GPU_THINNING").map_or(16, |text| text.parse().unwrap());
    let (before, launches) = (TRIAL.replace(Trial { device, thinning, is_rehearsal }), || {
        gpu_report(device).unwrap().counters.launches
    });
    // Each is a test in its own right, so one that fails mustn't hide the others.
    let passes = |check: fn()| {
        let earlier = launches();
        std::panic::catch_unwind(check).is_ok() && launches() > earlier
    };
    let failed: Vec<_> = (0..checks.len()).filter(|&index| !passes(checks[index])).collect();
    assert!(failed.is_empty(), "the checks at {failed:?} failed, or launched nothing");
    TRIAL.set(before);
}

fn first_device(api: Api) -> Option<Device> {
    let (driver, device) =
        if api == Api::Cuda { ("cuda", Device::cuda(0)) } else { ("wgpu", Device::gpu(0)) };
    or_skip(driver, device.check().map(|()| device))
}

/// Runs the checks if the driver has a device, and fails if it left more to the CPU than it should.
fn run_on(api: Api, checks: &[fn()]) {
    let Some(device) = first_device(api) else { return };
    run(device, false, checks);
    let limits = api.gpu(0).unwrap().limits();
    let is_expected = |lack: &String| match lack.as_str() {
        "f64 arithmetic" => !limits.has_f64,
        "f64 functions" => !limits.has_f64_math,
        lack => LEFT_TO_CPU.contains(&lack),
    };
    let left = gpu_report(device).unwrap().left_to_cpu;
    assert!(left.iter().all(is_expected), "{device} left to the CPU: {left:?}");
}

macro_rules! suite_on {
    ($driver:ident, $api:expr) => {
        mod $driver {
            use super::*;

            #[test]
            fn the_op_table_holds() {
                run_on($api, table::ON_GPUS);
            }

            #[test]
            fn random_shapes_views_and_dtypes_agree_with_the_reference() {
                run_on($api, &[PROPERTIES, KNOWN_FAULTS].concat());
            }

            #[test]
            fn random_programs_agree_with_the_reference() {
                run_on($api, PROGRAMS);
            }

            #[test]
            fn shapes_that_take_other_kernels_agree_with_the_cpu() {
                run_on($api, shapes::ALL);
            }

            #[test]
            fn it_behaves_as_documented() {
                behaviour::check_all($api, stringify!($driver));
            }

            #[test]
            #[cfg(feature = "mpi")]
            fn collectives_take_its_tensors() {
                first_device($api).into_iter().for_each(crate::collectives::check_on_gpu);
            }

            #[test]
            #[cfg(unix)]
            fn it_warns_once_and_a_forked_child_is_refused() {
                behaviour::check_in_a_process_of_its_own($api, stringify!($driver));
            }
        }
    };
}

#[cfg(feature = "wgpu")]
suite_on!(wgpu, Api::Wgpu);
#[cfg(feature = "cuda")]
suite_on!(cuda, Api::Cuda);

#[cfg(feature = "cuda")]
#[test]
fn every_kernel_of_the_suite_compiles_for_sm_80_and_sm_90() {
    let Some(rehearsal) = or_skip("nvrtc", tallow_gpu::Rehearsal::new()) else { return };
    let device = tallow::internal::adopt_gpu(rehearsal.gpu);
    run(device, true, &[table::ON_GPUS, PROPERTIES, PROGRAMS, shapes::ALL].concat());
    assert_eq!(gpu_report(device).unwrap().left_to_cpu, LEFT_TO_CPU);
    for architecture in [80, 90] {
        let kernels = rehearsal.compile(architecture).unwrap();
        println!("{kernels} kernels for sm_{architecture}");
        assert!(kernels > 300);
    }
}
