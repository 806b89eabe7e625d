//! Linear layers that a model's files hold as one matrix.

use tallow_core::{Result, Tensor, Tree};
use tallow_nn::{Linear, Split, Weights};

/// Column-parallel layers with one input, whose outputs lie side by side.
#[derive(Tree, Clone)]
#[allow(clippy::large_enum_variant)]
pub(crate) enum Joined {
    Whole {
        #[tree(flatten)]
        layer: Linear,
        #[tree(static)]
        widths: Vec<usize>,
    },
    /// A rank's rows of each part lie apart in the file, and joining them would take a copy.
    Parts(Vec<Linear>),
}

impl Joined {
    pub fn new(inputs: usize, parts: &[Split], has_bias: bool, weights: &Weights) -> Result<Self> {
        let (total, group) = (parts.iter().map(Split::total).sum(), parts[0].group());
        let layer = |outputs: &Split| Linear::column_parallel(inputs, outputs, has_bias, weights);
        if parts.len() == 1 || group.size() == 1 {
            let widths = parts.iter().map(|part| part.own().len()).collect();
            return Ok(Self::Whole { layer: layer(&Split::even(total, group))?, widths });
        }
        let offset = |index: usize| parts[..index].iter().map(Split::total).sum();
        let layers = parts.iter().enumerate().map(|(index, part)| layer(&part.within(offset(index), total)));
        layers.collect::<Result<_>>().map(Self::Parts)
    }

    /// This rank's outputs of each part.
    pub fn forward(&self, x: &Tensor) -> Vec<Tensor> {
        match self {
            Self::Whole { layer, widths } if widths.len() == 1 => vec![layer.forward(x)],
            Self::Whole { layer, widths } => layer.forward(x).split(&widths[..], -1),
            Self::Parts(layers) => layers.iter().map(|layer| layer.forward(x)).collect(),
        }
    }
}
