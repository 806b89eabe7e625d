//! A physics-informed network: it learns a damped spring's motion from the differential equation alone.
//!
//! The equation is `u'' + 2δu' + ω²u = 0`, with `u(0) = 1` and `u'(0) = 0`. Two nested `jvp`s give the
//! derivatives in time, and `grad` goes through both to the weights.
//!
//! `cargo run --release -p tallow --example pinn`

use clap::Parser;
use tallow::prelude::*;

const DAMPING: f64 = 1.0;
const FREQUENCY: f64 = 8.0;

/// Solves a damped spring's equation with a neural network, and compares that with the exact solution.
#[derive(Parser)]
struct Arguments {
    /// Train for only a few steps
    #[arg(long)]
    short: bool,
}

#[derive(Tree, Clone)]
struct Solution {
    hidden: [Linear; 2],
    out: Linear,
}

impl Solution {
    fn new(w: &Weights) -> Result<Solution> {
        let hidden = [Linear::new(1, 32, &w.at("hidden.0"))?, Linear::new(32, 32, &w.at("hidden.1"))?];
        Ok(Solution { hidden, out: Linear::new(32, 1, &w.at("out"))? })
    }

    /// The position at each of `[count, 1]` times from 0 to 1. Its form meets the initial conditions.
    fn position(&self, time: &Tensor) -> Tensor {
        let features = self.hidden.iter().fold(time * 4 - 2, |x, layer| layer.forward(&x).tanh());
        1 + (time * FREQUENCY).tanh().square() * self.out.forward(&features)
    }

    /// How far the equation is from holding, as a mean square.
    fn residual(&self, time: &Tensor) -> Tensor {
        let tick = time.ones_like();
        let motion = |time: &Tensor| jvp(|time| self.position(time), time, &tick);
        let ((position, velocity), (_, acceleration)) = jvp(motion, time, &tick);
        ((acceleration + 2.0 * DAMPING * velocity) / FREQUENCY.powi(2) + position).square().mean(..)
    }
}

fn exact(time: &Tensor) -> Tensor {
    let damped = (FREQUENCY.powi(2) - DAMPING.powi(2)).sqrt();
    (time * -DAMPING).exp() * ((time * damped).cos() + (time * damped).sin() * (DAMPING / damped))
}

fn main() -> Result<()> {
    let steps = if Arguments::parse().short { 50 } else { 3000 };
    let mut solution = Solution::new(&Weights::random(0))?;
    let mut adam = Adam::new(Schedule::cosine_decay(1e-2, 0.0, steps), &solution);
    for step in 1..=steps {
        let time = Key::new(0).fold_in(step).uniform([128, 1], DType::F32);
        let (residual, gradients) = value_and_grad(|solution| solution.residual(&time), &solution);
        (solution, adam) = adam.update(solution, &gradients);
        if step.is_multiple_of(steps / 10) {
            println!("step {step:4}: residual {:.1e}", residual.item::<f32>()?);
        }
    }

    let time = Tensor::range(0, 1, 0.005).unsqueeze(1);
    let error = (solution.position(&time) - exact(&time)).abs().max(..);
    println!("largest error against the exact solution: {:.1e}", error.item::<f32>()?);
    Ok(())
}
