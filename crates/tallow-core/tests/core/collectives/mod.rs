//! Collectives. Every rank can make every rank's input, so plain ops on their stack give what is expected.

#[cfg(feature = "mpi")]
mod failures;
#[cfg(feature = "mpi")]
mod order;
mod rules;

use tallow::{DType, Device, ErrorKind, Group, Key, Tensor};

use crate::processes::alone;
#[cfg(feature = "mpi")]
use crate::support::ranks::{TCP, on_ranks, on_ranks_over};
use crate::support::{difference, tolerance};

/// A collective, and the same as a function from all ranks' stacked inputs to their stacked results.
type Case = (&'static str, fn(&Group, &Tensor) -> Tensor, fn(&Tensor) -> Tensor);

const CASES: [Case; 8] = [
    ("all_sum", Group::all_sum, |all| for_each_rank(all, all.sum(0))),
    ("all_max", Group::all_max, |all| for_each_rank(all, all.max(0))),
    ("all_min", Group::all_min, |all| for_each_rank(all, all.min(0))),
    (
        "all_gather",
        |group, x| group.all_gather(x, -1),
        |all| for_each_rank(all, Tensor::concat(&all.unstack(0), -1)),
    ),
    (
        "sum_scatter",
        |group, x| group.sum_scatter(x, 0),
        |all| all.sum(0).unflatten(0, [all.dim(0), all.dim(1) / all.dim(0)]),
    ),
    ("broadcast", |group, x| group.broadcast(x, group.size() - 1), |all| for_each_rank(all, all.get(0, -1))),
    ("ring", pass_around, |all| all.roll(1, 0)),
    (
        "two in turn",
        |group, x| group.all_gather(&group.sum_scatter(x, 0), 0),
        |all| for_each_rank(all, all.sum(0)),
    ),
];

fn for_each_rank(all: &Tensor, result: Tensor) -> Tensor {
    Tensor::stack(&vec![result; all.shape().unwrap()[0]], 0)
}

/// Every rank sends before any receives.
fn pass_around(group: &Group, x: &Tensor) -> Tensor {
    let (rank, size) = (group.rank(), group.size());
    if size == 1 {
        return x.clone();
    }
    let _ = group.send(x, (rank + 1) % size);
    group.recv_like(x, (rank + size - 1) % size)
}

fn inputs(group: &Group, seed: u64, shape: &[usize], dtype: DType) -> Tensor {
    (Key::new(seed).normal([&[group.size()], shape].concat(), DType::F64) * 10).cast(dtype)
}

#[track_caller]
fn assert_own(group: &Group, what: &str, actual: &Tensor, all: &Tensor) {
    let expected = all.get(0, group.rank());
    if let Some(difference) = difference(actual, &expected, tolerance(expected.dtype()), 10.0) {
        panic!("{what} on rank {} of {}: {difference}", group.rank(), group.size());
    }
}

fn check_values(group: &Group) {
    use DType::{BF16, F16, F32, F64, I64};

    let rows = group.size();
    // The long ones don't fit in a letter, and the odd one doesn't split evenly.
    let shapes = [[rows * 2, 3], [rows, 0], [rows, 17_001]];
    for (name, collective, expected) in CASES {
        for (dtype, shape) in
            [F16, BF16, F32, F64, I64].into_iter().zip([shapes[0]; 5]).chain(shapes.map(|shape| (F32, shape)))
        {
            let all = inputs(group, 0, &shape, dtype);
            let transposed = all.get(0, group.rank()).t().contiguous().t();
            assert_own(group, name, &collective(group, &transposed), &expected(&all));
        }
        let all = inputs(group, 1, &shapes[0], F32).to_device(Device::Reference);
        assert_own(group, name, &collective(group, &all.get(0, group.rank())), &expected(&all));
    }
    let odd = inputs(group, 2, &[40_001], BF16);
    assert_own(
        group,
        "an odd sum",
        &group.all_sum(&odd.get(0, group.rank())),
        &for_each_rank(&odd, odd.sum(0)),
    );
    let ranks = group.all_gather(&Tensor::new(group.rank() as i64), 0);
    assert_eq!(ranks.to_vec::<i64>(), Tensor::arange(rows).to_vec());
}

/// Tensors on a GPU go through the host and come back, plain and compiled, and so does an error that it finds.
#[cfg(all(feature = "mpi", any(feature = "wgpu", feature = "cuda")))]
pub fn check_on_gpu(device: Device) {
    use tallow::{compile, grad};

    on_ranks(&[2], |world| {
        let all = inputs(world, 0, &[4, 3], DType::F32);
        let own = all.get(0, world.rank()).to_device(device);
        for (name, collective, expected) in CASES {
            let both =
                |x: Tensor| (collective(world, &x), grad(|x| collective(world, x).square().sum(..), &x));
            for (result, gradient) in [both(own.clone()), compile(both).call(own.clone()).unwrap()] {
                assert_eq!([result.device(), gradient.device()], [device; 2], "{name}");
                assert_own(world, name, &result, &expected(&all));
                assert_own(world, name, &gradient, &grad(|all| expected(all).square().sum(..), &all));
            }
        }
        let ids = Tensor::new([9 * world.rank() as i64]).to_device(device) * 2;
        let sum = |ids: Tensor| world.all_sum(&own.take(&ids, 0));
        for outcome in [sum(ids.clone()).eval(), compile(sum).call(ids).and_then(|sum| sum.eval())] {
            assert!(outcome.unwrap_err().message().contains("take: index 18 is out of range"));
        }
        assert_eq!(world.agree(Ok(())), Ok(()));
    });
}

#[test]
fn without_a_launcher_the_world_is_one_process() {
    let world = Group::world().unwrap();
    assert_eq!((world.rank(), world.size(), world.split(7)), (0, 1, Ok(Group::alone())));
    check_values(&world);
    rules::check(&world);
    let x = Tensor::new([true]);
    let mistakes = [world.send(&x, 0), world.recv_like(&x, 1), world.broadcast(&x, 1), world.all_sum(&x)];
    let kinds = mistakes.map(|mistake| mistake.check().unwrap_err().kind());
    assert_eq!(
        kinds,
        [ErrorKind::InvalidInput, ErrorKind::InvalidInput, ErrorKind::InvalidInput, ErrorKind::DType]
    );
}

#[test]
fn one_of_several_processes_that_cannot_reach_the_others_says_so() {
    let settings =
        [("OMPI_MCA_btl", "self"), ("OMPI_MCA_pml", "ob1"), ("OMPI_MCA_ess_singleton_isolated", "1")];
    alone(&[&settings[..], &[("SLURM_STEP_NUM_TASKS", "3")]].concat(), || {
        let cause =
            if cfg!(feature = "mpi") { "started 3 ranks, but MPI knows of 1" } else { "the feature `mpi`" };
        let error = Group::world().unwrap_err();
        assert!(error.message().contains(cause), "{error}");
    });
}

#[cfg(feature = "mpi")]
#[test]
fn values_and_rules_hold_on_the_world_and_on_subgroups() {
    on_ranks(&[2, 5], |world| {
        let half = world.split(world.rank() % 2).unwrap();
        assert_eq!((half.rank(), half.size()), (world.rank() / 2, (world.size() + 1 - world.rank() % 2) / 2));
        for group in [world, &half] {
            check_values(group);
            rules::check(group);
        }
    });
}

#[cfg(feature = "mpi")]
#[test]
fn values_hold_over_tcp() {
    on_ranks_over(TCP, &[3], check_values);
}

#[cfg(feature = "mpi")]
#[test]
fn sums_are_wide_and_the_same_on_every_rank() {
    on_ranks(&[3], |world| {
        // In the half type itself, the first two terms would add up to the first.
        for (dtype, large) in [(DType::F16, 2048.0), (DType::BF16, 256.0)] {
            let term = Tensor::full([50_000], if world.rank() == 0 { large } else { 1.0 }, dtype);
            for term in [term.narrow(0, 0, 2), term] {
                assert_eq!(world.all_sum(&term).min(..).item::<f64>(), Ok(large + 2.0));
            }
        }
        for length in [100, 100_000] {
            let sum = world.all_sum(&inputs(world, 0, &[length], DType::F32).get(0, world.rank()));
            assert_eq!(world.all_max(&sum).to_bytes(), world.all_min(&sum).to_bytes());
        }
        let spoiled = Tensor::new(if world.rank() == 1 { f32::NAN } else { 1.0 });
        assert!(
            [world.all_max(&spoiled), world.all_min(&spoiled)]
                .iter()
                .all(|x| x.item::<f32>().unwrap().is_nan())
        );
        let complex = world.all_sum(&Tensor::new(tallow::c64::new(1.0, world.rank() as f32)));
        assert_eq!(complex.item(), Ok(tallow::c64::new(3.0, 3.0)));
    });
}

#[cfg(all(feature = "mpi", target_os = "linux"))]
#[test]
fn ranks_on_one_machine_share_its_cores() {
    let cores = || std::thread::available_parallelism().unwrap().get();
    let before = cores();
    on_ranks(&[2], |world| {
        let list = std::fs::read_to_string("/proc/thread-self/status").unwrap();
        let mask =
            list.lines().find_map(|line| line.strip_prefix("Cpus_allowed:")).unwrap().trim().replace(',', "");
        let digits: Vec<_> = mask.chars().map(|digit| digit.to_digit(16).unwrap()).collect();
        let all = world.all_gather(&Tensor::new(&digits[..]).unsqueeze(0), 0);
        let shared = (all.get(0, 0) & all.get(0, 1)).max(..).item::<u32>().unwrap();
        let is_set = std::env::var_os("TALLOW_THREADS").is_some();
        assert!(shared == 0 || before == 1 || is_set, "both ranks run on {mask}");
    });
}
