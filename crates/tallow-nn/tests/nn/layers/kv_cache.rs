//! The cache of keys and values, and the rotations that go with it.

#[path = "../../../../tallow-core/tests/core/support/allocations.rs"]
mod allocations;

use tallow::{DType, Key, Tensor, compile, eval};
use tallow_nn::{KvCache, Rope};

use allocations::allocated_by;

fn positions(count: usize) -> Tensor {
    Key::new(count as u64).normal([2, 3, count, 4], DType::F32)
}

#[track_caller]
fn assert_same(actual: Tensor, expected: Tensor) {
    assert_eq!(actual.shape().unwrap(), expected.shape().unwrap());
    assert!(actual.array_equal(&expected).item::<bool>().unwrap());
}

#[test]
fn a_cache_holds_what_was_appended_and_doubles() {
    for dtype in [DType::F32, DType::F16] {
        let (mut cache, mut parts, mut capacities) = (KvCache::new(2, 3, 4, dtype), vec![], vec![]);
        for count in [3, 1, 2, 0, 1, 30] {
            parts.push(positions(count));
            cache = cache.append(&positions(count), &-positions(count));
            capacities.push(cache.capacity().size().unwrap());
        }
        assert_eq!(capacities, [3, 6, 6, 6, 12, 37]);
        let all = Tensor::concat(&parts, 2).cast(dtype);
        assert_same(cache.values(), -&all);

        let shorter = cache.clone().truncated(99).truncated(3).append(&positions(5), &positions(5));
        assert_same(shorter.keys(), Tensor::concat(&[positions(3), positions(5)], 2).cast(dtype));
        assert_same(cache.keys(), all);
    }
}

#[test]
fn appending_writes_in_place_unless_the_cache_is_shared() {
    // Larger buffers come straight from the system, where they aren't counted.
    const BUFFER_BYTES: usize = 320 * 24 * 4;
    let new = positions(1);
    let compiled = compile(|cache: KvCache| cache.append(&new, &new)).dynamic_axis("", 2, "capacity");
    let plain = |cache: KvCache| cache.append(&new, &new);
    for append in [&plain as &dyn Fn(_) -> _, &|cache| compiled.call(cache).unwrap()] {
        let mut cache = Some(KvCache::new(2, 3, 4, DType::F32).reserve(320));
        let mut bytes_for_one = |is_shared: bool| {
            let _held = cache.clone().filter(|_| is_shared);
            let allocated = allocated_by(|| {
                cache = cache.take().map(append);
                eval(&cache).unwrap();
            });
            allocated.bytes
        };
        bytes_for_one(false);
        (0..20).map(|_| bytes_for_one(false)).for_each(|bytes| assert!(bytes < BUFFER_BYTES / 2, "{bytes}"));
        assert!(bytes_for_one(true) >= 2 * BUFFER_BYTES);
    }
}

#[test]
fn a_compiled_step_is_traced_for_a_cache_with_room_and_for_a_full_one() {
    let step = compile(|(cache, x): (KvCache, Tensor)| cache.append(&x, &x)).dynamic_axis("0", 2, "capacity");
    let mut cache = KvCache::new(2, 3, 4, DType::F32);
    for index in 0..40 {
        cache = step.call((cache, positions(40).narrow(2, index, 1))).unwrap();
    }
    assert_same(cache.keys(), positions(40));
    assert_eq!((step.trace_count(), cache.capacity()), (2, 64.into()));
}

#[test]
fn a_cache_refuses_what_would_only_broadcast() {
    let cache = KvCache::new(2, 3, 4, DType::F32).append(&positions(2).narrow(1, 0, 1), &positions(1));
    assert!(cache.keys().check().unwrap_err().message().contains("takes [2, 3, 2, 4], not [2, 1, 2, 4]"));
    assert!(cache.values().check().is_err());
}

#[test]
fn a_rotation_turns_each_position_by_the_given_frequencies() {
    let rotation = Rope::from_frequencies([0.5]).magnitude(2.0).at(&Tensor::new([2002, 0]));
    let turned = rotation.apply(&Tensor::new([[1.0f32, 0.0, 7.0]; 2]).cast(DType::BF16));
    // cos 1001 and sin 1001. In bf16 the position would be 2000.
    let expected = Tensor::new([[2.0 * -0.39194f32, 2.0 * 0.91999, 7.0], [2.0, 0.0, 7.0]]);
    assert_same(turned, expected.cast(DType::BF16));
}
