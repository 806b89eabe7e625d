//! Naming devices, and those that aren't there.

use tallow::{Device, ErrorKind, Tensor, Tree};

#[test]
fn names_read_back_as_they_print() {
    for device in [Device::Cpu, Device::Reference, Device::gpu(0), Device::cuda(3)] {
        assert_eq!(device.to_string().parse(), Ok(device));
    }
    assert_eq!(["gpu", "CUDA"].map(str::parse), [Ok(Device::gpu(0)), Ok(Device::cuda(0))]);
    for name in ["", "tpu", "gpu:", "gpu:-1", "cuda:x", "cpu:1", "cuda:99999999999"] {
        assert_eq!(name.parse::<Device>().unwrap_err().kind(), ErrorKind::InvalidInput, "{name}");
    }
}

#[test]
fn a_device_is_usable_exactly_if_it_is_listed() {
    let listed: Vec<_> = tallow::devices().iter().map(|info| info.device).collect();
    assert_eq!((listed[0], listed.contains(&Device::cuda(0))), (Device::Cpu, tallow::cuda_is_available()));
    for device in
        [0, 1, 99, usize::MAX].into_iter().flat_map(|index| [Device::gpu(index), Device::cuda(index)])
    {
        match (Tensor::arange(3).to_device(device) + 1).to_vec::<i64>() {
            Ok(values) => assert_eq!((values, listed.contains(&device)), (vec![1, 2, 3], true)),
            Err(error) => assert!(!listed.contains(&device) && error.message().contains(&device.to_string())),
        }
    }
}

#[test]
fn a_tree_moves_whole_and_stays_frozen() {
    let (frozen, absent) = (Tensor::arange(2).frozen(true), Tensor::absent());
    let moved = (frozen, vec![Tensor::arange(1), absent]).to_device(Device::Reference);
    assert_eq!([moved.0.device(), moved.1[0].device()], [Device::Reference; 2]);
    assert!(moved.0.is_frozen() && !moved.1[0].is_frozen() && moved.1[1].is_absent());
}
