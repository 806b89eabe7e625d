//! What pages take for granted.

use std::fs;

use tallow::prelude::*;

use crate::in_repository;

#[derive(Tree, Clone)]
pub struct Mlp {
    hidden: Linear,
    output: Linear,
}

impl Mlp {
    pub fn new(weights: &Weights) -> Result<Self> {
        Ok(Self {
            hidden: Linear::new(2, 32, &weights.at("hidden"))?,
            output: Linear::new(32, 2, &weights.at("output"))?,
        })
    }

    pub fn forward(&self, x: &Tensor) -> Tensor {
        self.output.forward(&self.hidden.forward(x).relu())
    }
}

/// A fresh [`Mlp`], with 256 points and their labels.
pub fn model_and_data() -> (Mlp, Tensor, Tensor) {
    let x = noise([256, 2]);
    (Mlp::new(&Weights::random(0)).unwrap(), x.clone(), x.prod(1).gt(0).cast(DType::I64))
}

pub fn noise(shape: impl tallow::IntoShape) -> Tensor {
    Key::new(0).normal(shape, DType::F32)
}

/// Puts a test fixture of the crate `part` in the working folder, as `name`.
pub fn file(name: &str, part: &str, fixture: &str) {
    fs::copy(in_repository(&format!("crates/tallow-{part}/tests/fixtures/{fixture}")), name).unwrap();
}
