//! Takes a gradient for every example at once, with `vmap` over `grad`, to find labels that are wrong.
//!
//! A trained model has little left to learn from most examples. Those with the largest gradients are suspect.
//!
//! `cargo run --release -p tallow --example per_example_grads`

use clap::Parser;
use tallow::prelude::*;

/// Finds wrong labels by the size of each example's own gradient.
#[derive(Parser)]
struct Arguments {
    /// Use fewer examples and steps
    #[arg(long)]
    short: bool,
}

#[derive(Tree, Clone)]
struct Mlp {
    hidden: Linear,
    out: Linear,
}

impl Mlp {
    fn new(w: &Weights) -> Result<Mlp> {
        Ok(Mlp { hidden: Linear::new(2, 16, &w.at("hidden"))?, out: Linear::new(16, 2, &w.at("out"))? })
    }

    fn loss(&self, points: &Tensor, labels: &Tensor) -> Tensor {
        cross_entropy(&self.out.forward(&self.hidden.forward(points).tanh()), labels)
    }
}

fn main() -> Result<()> {
    let (count, steps) = if Arguments::parse().short { (100, 30) } else { (2000, 200) };

    // Two clusters of points, with every 25th label flipped.
    let (cluster, is_flipped) = (Tensor::arange(count) % 2, (Tensor::arange(count) % 25).eq(0));
    let points = Key::new(0).normal([count, 2], DType::F32) + (&cluster * 5 - 2.5).unsqueeze(1);
    let labels = is_flipped.select(1 - &cluster, &cluster);

    let mut model = Mlp::new(&Weights::random(0))?;
    let mut adam = AdamW::new(0.01, &model);
    for _ in 0..steps {
        let gradients = grad(|model| model.loss(&points, &labels), &model);
        (model, adam) = adam.update(model, &gradients);
    }

    // The result is an `Mlp` whose tensors have a first axis for the examples.
    let one_gradient = |(point, label): &(Tensor, Tensor)| grad(|model| model.loss(point, label), &model);
    let gradients = vmap(one_gradient, &(points.clone(), labels.clone()), 0, 0);
    println!("gradients of the hidden weight: {:?}", gradients.hidden.weight().shape()?);

    let whole = grad(|model| model.loss(&points, &labels), &model);
    let gap =
        (gradients.hidden.weight().to_tensor().mean(0) - whole.hidden.weight().to_tensor()).abs().max(..);
    println!("their mean is the batch's gradient to within {:.0e}", gap.item::<f32>()?);

    let flat: Vec<_> = gradients.tensors().into_iter().map(|gradient| gradient.flatten(1..)).collect();
    let norms = Tensor::concat(&flat, 1).square().sum(1).sqrt();
    let suspects = (-norms).argsort(0).narrow(0, 0, count / 25);
    let found = is_flipped.take(&suspects, 0).sum(..).item::<i64>()?;
    println!("{found} of the {} largest gradients belong to flipped labels", count / 25);
    Ok(())
}
