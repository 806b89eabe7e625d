//! What a GPU does beside computing the right values. Each check starts the device anew, so that it can count.

use tallow::internal::{SharedBytes, adopt_gpu, gpu_report, tensor_from_shared};
use tallow::{
    AttentionOptions, DType, Device, Dim, ErrorKind, Key, QTensor, QType, Tensor, Tree, compile, eval,
};
use tallow_gpu::{Api, Counters, Limits};

use super::shapes::{as_on_cpu, noise};
use super::{or_skip, run};
use crate::support::trial::tested;
use crate::support::{counting, values};

pub fn check_all(api: Api, driver: &str) {
    let Some(_) = or_skip(driver, api.gpu(0)) else { return };
    let start = |restrict: fn(&mut Limits)| adopt_gpu(api.restricted(0, restrict).unwrap());
    let ordinary: [fn(); 8] = [
        a_steady_loop_stays_on_the_device_and_only_a_read_waits,
        a_chain_and_an_epilogue_are_one_launch_each,
        a_cache_is_updated_in_place_unless_it_is_shared,
        masks_and_random_numbers_are_made_where_they_are_read,
        only_its_own_columns_of_a_mapped_matrix_are_sent,
        a_bad_index_fails_the_reads_that_depend_on_it,
        inputs_on_two_devices_are_refused,
        threads_share_a_device,
    ];
    run(start(|_| ()), false, &ordinary);
    run(
        start(|limits| limits.memory_bytes = 1 << 20),
        false,
        &[running_out_of_memory_is_an_error_that_passes],
    );
    let lesser = |limits: &mut Limits| {
        *limits = Limits { has_f64: false, bindings: 4, groups_per_axis: 7, array_bytes: 1 << 20, ..*limits }
    };
    run(start(lesser), false, &[what_a_lesser_device_lacks_runs_on_the_cpu]);
    run(start(|limits| limits.shared_bytes = 16 << 10), false, &[a_large_product_takes_tiles_that_fit]);
}

/// The process also ends while the device is still at work.
#[cfg(unix)]
pub fn check_in_a_process_of_its_own(api: Api, driver: &str) {
    use crate::processes::{alone, unix::holds_in_a_forked_child};

    let Some(gpu) = or_skip(driver, api.gpu(0)) else { return };
    let printed = alone(&[], || {
        let x = noise(0, &[200, 200]).to_device(adopt_gpu(gpu));
        for size in [2, 3] {
            x.narrow(0, 0, size).narrow(1, 0, size).det().eval().unwrap();
        }
        assert!(holds_in_a_forked_child(|| x
            .exp()
            .eval()
            .is_err_and(|error| error.message().contains("forked"))));
        let is_refused =
            || api.restricted(0, |_| ()).is_err_and(|error| error.to_string().contains("forked"));
        assert!(holds_in_a_forked_child(|| is_refused() && api.devices().is_empty()));
        // The first product compiles its kernel, and the second only runs it.
        (0..2).for_each(|_| x.matmul(&x).eval().unwrap());
    });
    assert!(printed.is_none_or(|printed| printed.matches("no support for factorisations").count() == 1));
}

/// What the device was asked to do during `work`.
fn counted(work: impl FnOnce()) -> Counters {
    let counters = || gpu_report(tested()).unwrap().counters;
    let (before, (), after) = (counters(), work(), counters());
    Counters {
        launches: after.launches - before.launches,
        submissions: after.submissions - before.submissions,
        allocations: after.allocations - before.allocations,
        uploaded_bytes: after.uploaded_bytes - before.uploaded_bytes,
        reads: after.reads - before.reads,
    }
}

fn on_gpu(seed: u64, shape: &[usize]) -> Tensor {
    let x = noise(seed, shape).to_device(tested());
    x.eval().map(|()| x).unwrap()
}

fn a_steady_loop_stays_on_the_device_and_only_a_read_waits() {
    // The weight is left on the CPU, from where it must be sent only once.
    let weight = noise(1, &[8, 8]);
    let step = compile(|x: Tensor| {
        let hidden = x.matmul(&weight).softmax(-1);
        hidden.take(&hidden.argmax(-1), 0) + x.tanh()
    });
    let steps = |x: Tensor, count| (0..count).fold(x, |x, _| step.call(x).unwrap());
    let mut x = steps(on_gpu(0, &[8, 8]), 4);
    let used = counted(|| x = steps(std::mem::replace(&mut x, Tensor::absent()), 6));
    assert_eq!(used, Counters { launches: used.launches, submissions: 6, ..Counters::default() });
    assert_eq!(x.device(), tested());
    crate::support::assert_near(&x, &values(&steps(noise(0, &[8, 8]), 10)));
}

fn a_chain_and_an_epilogue_are_one_launch_each() {
    let (x, row) = (on_gpu(0, &[64, 64]), on_gpu(1, &[1, 64]));
    let chain = ((&x * 2).cast(DType::F16).sin().cast(DType::F32) + &row).square().sum(1);
    let product = (row.matmul(&x) + &row).silu() + &row;
    assert_eq!([chain, product].map(|result| counted(|| result.eval().unwrap()).launches), [1, 1]);
}

fn a_cache_is_updated_in_place_unless_it_is_shared() {
    let append = compile(|(cache, at, row): (Tensor, Dim, Tensor)| cache.slice_update(0, at, &row));
    let (mut cache, row) = (on_gpu(0, &[100, 4]), on_gpu(1, &[1, 4]));
    let (kept, before) = (cache.clone(), values(&cache));
    for (at, launches) in [(0, 2), (1, 1), (2, 1)] {
        let old = std::mem::replace(&mut cache, Tensor::absent());
        assert_eq!(
            counted(|| cache = append.call((old, at.into(), row.clone())).unwrap()).launches,
            launches
        );
    }
    assert_eq!((values(&kept), &values(&cache)[..12]), (before, &values(&row).repeat(3)[..]));
}

fn masks_and_random_numbers_are_made_where_they_are_read() {
    let dropped = |x: &[Tensor]| Key::new(0).bernoulli(0.5, [200, 200]).select(x[0].tril(0), 0);
    let x = on_gpu(0, &[200, 200]);
    assert!(counted(|| dropped(std::slice::from_ref(&x)).eval().unwrap()).uploaded_bytes < 4000);
    as_on_cpu(&[&x], 0.0, dropped);
}

fn only_its_own_columns_of_a_mapped_matrix_are_sent() {
    struct Mapped(Vec<f32>);

    impl SharedBytes for Mapped {
        fn bytes(&self) -> &[u8] {
            bytemuck::cast_slice(&self.0)
        }
    }

    let file = std::sync::Arc::new(Mapped(counting(&[8, 6]).to_vec().unwrap()));
    let columns = tensor_from_shared(file, 0..8 * 6 * 4, DType::F32, &[8, 6]).unwrap().narrow(1, 2, 4);
    columns.eval().unwrap();
    let moved = columns.to_device(tested());
    assert_eq!(counted(|| moved.eval().unwrap()).uploaded_bytes, 8 * 4 * 4);
    assert_eq!(values(&(moved * 2)), values(&(columns * 2)));
}

fn a_bad_index_fails_the_reads_that_depend_on_it() {
    let (table, ids) = (counting(&[3, 2]).to_device(tested()), Tensor::arange(20_000).to_device(tested()));
    let ids = ids.cast(DType::I32) % 3;
    let (picked, line) = (table.take(&ids.slice_update(0, 15_000, &Tensor::new([-7, 9])), 0), line!());
    let (later, sound) = (picked.exp().sum(..), table.take(&ids, 0).get(0, 4));
    assert_eq!(counted(|| eval(&(later.clone(), sound.clone())).unwrap()).reads, 0);
    assert_eq!(values(&sound), [2.0, 3.0]);
    for error in
        [later.item::<f32>().unwrap_err(), (later + sound).to_device(Device::Cpu).eval().unwrap_err()]
    {
        assert_eq!(error.message(), "take: index -7 is out of range for axis 0 of size 3");
        assert_eq!((error.kind(), error.location().unwrap().line()), (ErrorKind::Index, line));
    }

    let heads = on_gpu(0, &[1, 1, 5, 2]);
    for boundaries in [[0, 2, 4], [1, 2, 5], [0, -1, 5], [0, 900_000, 5]] {
        let options = AttentionOptions::new().segments(&Tensor::new(boundaries).to_device(tested()));
        let error = heads.attention(&heads, &heads, &options).to_vec::<f32>().unwrap_err();
        assert_eq!(error.message(), "attention: segment boundaries must ascend from 0 to 5");
    }
}

fn inputs_on_two_devices_are_refused() {
    let (here, there) = (counting(&[2]).to_device(tested()), counting(&[2]).to_device(Device::Reference));
    let expected = format!("add: the inputs are on {} and on reference; move one with `to_device`", tested());
    assert_eq!((&here + &there).check().unwrap_err().message(), expected);
    assert_eq!(values(&((&here + counting(&[2])).to_device(Device::Reference) + there)), [0.0, 3.0]);
}

fn threads_share_a_device() {
    let device = tested();
    std::thread::scope(|scope| {
        for thread in 0..4 {
            scope.spawn(move || {
                for round in 0..20 {
                    let x = (Tensor::arange(50) + thread * round).to_device(device);
                    assert_eq!(
                        (&x + &x).to_vec::<i64>(),
                        Ok((0..50).map(|i| 2 * (i + thread * round)).collect())
                    );
                }
            });
        }
    });
}

fn running_out_of_memory_is_an_error_that_passes() {
    let of_kibibytes = |size: usize| Tensor::ones([size << 8], DType::F32).to_device(tested()) + 1;
    let held = of_kibibytes(600);
    held.eval().unwrap();
    let error = of_kibibytes(500).sum(..).item::<f32>().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory);
    assert!(error.message().starts_with(&format!("add: {}: out of memory", tested())), "{error}");
    drop(held);
    assert_eq!(of_kibibytes(900).get(0, -1).item(), Ok(2f32));
}

fn what_a_lesser_device_lacks_runs_on_the_cpu() {
    let left_to_cpu = || gpu_report(tested()).unwrap().left_to_cpu;
    let [a, b, c, d] = [0, 1, 2, 3].map(|seed| noise(seed, &[90, 90]));
    // More groups than one axis takes, and more operands than a kernel binds.
    as_on_cpu(&[&a, &b, &c, &d], 10.0, |x| {
        (&x[0] * &x[1] - &x[2] * &x[3], x[0].get(0, 0).matmul(&x[1]) + x[2].get(0, 0) + x[3].get(0, 0))
    });
    as_on_cpu(&[&a.cast(DType::F64)], 0.0, |x| Tensor::concat(&[x[0].t(), x[0].flip(0)], 0));
    assert_eq!(left_to_cpu(), [""; 0]);

    as_on_cpu(&[&a], 1.0, |x| (x[0].cast(DType::F64).exp() * 2).cast(DType::F32).sin());
    as_on_cpu(&[&noise(0, &[600, 600]), &noise(1, &[600])], 30.0, |x| x[0].matmul(&x[1]).sin());
    let blocks = (Key::new(0).bits([2, QType::TQ2_0.block_bytes()]) & 0x3f).cast(DType::U8);
    let matrix = QTensor::from_blocks(blocks, QType::TQ2_0, &[2, 256]).unwrap();
    as_on_cpu(&[&noise(0, &[1, 256])], 1.0, |x| matrix.to_device(x[0].device()).project(&x[0]));
    assert_eq!(left_to_cpu(), ["TQ2_0 blocks", "f64 arithmetic", "tensors above 1 MiB"]);
}

fn a_large_product_takes_tiles_that_fit() {
    as_on_cpu(&[&noise(0, &[2048, 2])], 100.0, |x| x[0].matmul(&x[0].t()).get(0, -1));
    assert_eq!(gpu_report(tested()).unwrap().left_to_cpu, [""; 0]);
}
