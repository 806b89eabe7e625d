//! Damaged copies of real files must load or be refused, and never panic.

use std::fs;

use crate::{fixture, read_bytes};

/// A seeded linear congruential generator.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % limit
    }
}

pub fn mutate(bytes: &mut Vec<u8>, random: &mut Random) {
    let (place, other) = (random.below(bytes.len()), random.below(bytes.len()));
    let span = |start: usize, length: usize| start..bytes.len().min(start + length);
    let (here, there) = (span(place, 1 + random.below(8)), span(other, 1 + random.below(24)));
    match random.below(6) {
        0 => bytes[place] ^= 1 << random.below(8),
        1 => bytes[place] = random.below(256) as u8,
        2 => bytes[place] = bytes[other],
        3 => bytes[here].fill([0, 0x7f, 0x80, 0xff][random.below(4)]),
        4 => drop(bytes.drain(here)),
        _ => drop(bytes.splice(place..place, bytes[there].to_vec())),
    }
}

#[test]
fn mutated_files_load_or_are_refused_by_name() {
    let names = "types.gguf fortran_order.npy compressed.npz zip64.npz dtypes.safetensors \
        pytorch/older.pt pytorch/older_5.pt pytorch/unchecked.pt";
    for name in names.split(' ') {
        let (original, mut random, mut loaded) = (fs::read(fixture(name)).unwrap(), Random(7), 0);
        for _ in 0..1000 {
            let mut bytes = original.clone();
            (0..=random.below(2)).for_each(|_| mutate(&mut bytes, &mut random));
            match read_bytes(bytes) {
                Ok(file) => {
                    loaded += 1;
                    for tensor in file.tensors.values().map(|weight| weight.to_tensor()) {
                        let length =
                            tensor.shape().unwrap().iter().product::<usize>() * tensor.dtype().size();
                        assert_eq!(tensor.to_bytes().unwrap().len(), length);
                    }
                }
                Err(error) => assert!(error.message().starts_with("some.file: "), "{name}: {error}"),
            }
        }
        assert!((10..990).contains(&loaded), "{name}: {loaded} loaded, so one outcome was barely tried");
    }
}
