//! Seeded random shapes, values and views.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use fastrand::Rng;
use tallow::{DType, Index, Tensor};

use super::trial::TRIAL;

/// Runs `property` once for each seed, and names the seed that fails.
pub fn for_seeds(count: u64, property: impl Fn(&mut Sampler)) {
    for seed in 0..count.div_ceil(TRIAL.get().thinning) {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| property(&mut Sampler::new(seed)))) {
            eprintln!("the property fails for seed {seed}");
            resume_unwind(panic);
        }
    }
}

pub struct Sampler(pub Rng);

impl Sampler {
    pub fn new(seed: u64) -> Sampler {
        Sampler(Rng::with_seed(seed))
    }

    pub fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.0.usize(..items.len())]
    }

    /// Any real dtype. Complex arithmetic is composed of real ops, so it has no kernels to compare.
    pub fn dtype(&mut self) -> DType {
        if self.0.u8(..3) == 0 { DType::F32 } else { self.pick(&DType::ALL[..DType::ALL.len() - 1]) }
    }

    pub fn float_dtype(&mut self) -> DType {
        self.pick(&[DType::F32, DType::F32, DType::F32, DType::F64, DType::F16, DType::BF16])
    }

    pub fn size(&mut self) -> usize {
        if self.0.u8(..25) == 0 { 0 } else { self.pick(&[1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 17, 33]) }
    }

    pub fn shape(&mut self, ranks: std::ops::RangeInclusive<usize>) -> Vec<usize> {
        let rank = self.0.usize(ranks);
        loop {
            let shape: Vec<_> = (0..rank).map(|_| self.size()).collect();
            if shape.iter().product::<usize>() <= 1500 {
                return shape;
            }
        }
    }

    /// A shape that broadcasts to `shape`.
    pub fn broadcastable(&mut self, shape: &[usize]) -> Vec<usize> {
        let dropped = if self.0.bool() { 0 } else { self.0.usize(..=shape.len()) };
        shape[dropped..].iter().map(|&size| if self.0.u8(..4) == 0 { 1 } else { size }).collect()
    }

    /// Values of order 1, under a random view.
    pub fn tensor(&mut self, shape: &[usize], dtype: DType) -> Tensor {
        let scale = if dtype.is_float() { 2.0 } else { 6.0 };
        self.filled(shape, dtype, |rng| (rng.f64() * 2.0 - 1.0) * scale)
    }

    /// Like `tensor`, with some ties, zeros, infinities and NaN among the floats.
    pub fn awkward_tensor(&mut self, shape: &[usize], dtype: DType) -> Tensor {
        if !dtype.is_float() {
            return self.tensor(shape, dtype);
        }
        let special = [0.0, 1.0, -1.0, 2.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
        self.filled(shape, dtype, |rng| {
            special.get(rng.usize(..50)).copied().unwrap_or(rng.f64() * 4.0 - 2.0)
        })
    }

    pub fn filled(&mut self, shape: &[usize], dtype: DType, value: impl Fn(&mut Rng) -> f64) -> Tensor {
        let stored: Vec<_> =
            shape.iter().map(|&size| if self.0.u8(..8) == 0 { size.min(1) } else { size }).collect();
        let values = (0..stored.iter().product()).map(|_| value(&mut self.0)).collect();
        let tensor = Tensor::from_vec(values, stored).cast(dtype);
        if self.0.u8(..3) == 0 { tensor } else { self.scattered(&tensor) }.broadcast_to(shape)
    }

    /// The same values, as a view of a larger tensor whose axes are reordered, reversed and spread out.
    pub fn scattered(&mut self, tensor: &Tensor) -> Tensor {
        let shape = tensor.shape().unwrap();
        let mut order: Vec<_> = (0..shape.len()).collect();
        self.0.shuffle(&mut order);
        let (mut stored, mut undo) = (tensor.permute(&order), Vec::new());
        for axis in 0..shape.len() {
            let filler = stored.full_like(1);
            let (wider, index) = match self.0.u8(..6) {
                0 => (stored.flip(axis), Index::from(..).step(-1)),
                1 => (Tensor::concat(&[&filler, &stored], axis), Index::from(stored.dim(axis)..)),
                2 => (
                    Tensor::stack(&[&stored, &filler], axis + 1).flatten(axis..=axis + 1),
                    Index::from(..).step(2),
                ),
                _ => (stored.clone(), Index::from(..)),
            };
            stored = wider;
            undo.push(index);
        }
        let stored = Tensor::from_bytes(&stored.to_bytes().unwrap(), stored.dtype(), stored.shape().unwrap());
        let inverse: Vec<_> =
            (0..shape.len()).map(|axis| order.iter().position(|&at| at == axis).unwrap()).collect();
        stored.slice(undo).permute(inverse)
    }
}
