//! Convolutions whose weights are a plan's constants, and so are laid out once.

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;
use tallow_kernels::conv::{self, Filter, Layer};

use super::{build_images, channels_last, channels_last_order, elements, resolved};
use crate::array::Array;
use crate::backend::cpu::dense_copy;
use crate::backend::cpu::matmul::{PerStage, Prepared, prepare};
use crate::backend::{Epilogue, Inputs, Stage};
use crate::primitive::spatial::Conv;
use crate::{DType, Dim, Result};

/// What a named size is taken to be when a weight's form is chosen.
const TYPICAL_SIZE: usize = 64;
/// A convolution that sums no more than this is cheaper to repeat on a few rows than to store.
const CHEAP_PATCH: usize = 64;

const MAX_LAYERS: usize = 3;

type PerLayer<T> = SmallVec<[T; MAX_LAYERS]>;

/// Convolutions of `f32` images, each on the result of the one before. The inputs are the first image, and then
/// one for each addition in the epilogues.
#[derive(Clone)]
pub(crate) struct Convolutions(Vec<Convolution>);

#[derive(Clone)]
struct Convolution {
    sizes: Conv,
    /// The output channels in one group.
    width: usize,
    filter: Arc<Filter>,
    bias: Option<Array>,
    epilogue: Epilogue,
}

impl Convolutions {
    pub fn new(sizes: &Conv, weight: &Array, bias: Option<Array>, epilogue: Epilogue) -> Result<Self> {
        let (width, mut typical) = (weight.shape()[0] / sizes.groups.size()?, sizes.clone());
        typical.for_each_size(&mut |size| *size = size.literal().map_or(TYPICAL_SIZE.into(), Dim::from));
        let filter = Filter::new(&problem(&typical, 1, width)?, elements(&channels_last(weight)?));
        weight.buffer.release(0..weight.buffer.bytes().len());
        let bias = bias.map(dense_copy).transpose()?;
        Ok(Self(vec![Convolution { sizes: sizes.clone(), width, filter: Arc::new(filter), bias, epilogue }]))
    }

    /// Both as one, if running them tile by tile pays: a depthwise convolution after a cheap one, and a pointwise
    /// one after a depthwise one, do too little with each element to hide its trip to memory.
    pub fn followed_by(&self, next: &Self) -> Option<Self> {
        let (last, [after]) = (self.0.last()?, &next.0[..]) else { return None };
        let patch_len = |layer: &Convolution| {
            layer.sizes.slides.iter().fold(layer.sizes.depth, |len, slide| len * slide.kernel).literal()
        };
        let is_depthwise = |layer: &Convolution| layer.width == 1 && layer.sizes.depth == Dim::ONE;
        let is_pointwise =
            after.sizes.slides.iter().all(|slide| slide.kernel == Dim::ONE && slide.stride == 1);
        let is_cheap = self.0.len() == 1 && patch_len(last)? <= CHEAP_PATCH as i64;
        ((is_cheap && is_depthwise(after))
            || (is_depthwise(last) && is_pointwise && self.0.len() < MAX_LAYERS))
            .then(|| Self([&self.0[..], &next.0].concat()))
    }

    pub fn epilogues(&self) -> impl Iterator<Item = &[Stage]> {
        self.0.iter().map(|layer| &layer.epilogue[..])
    }

    pub fn for_each_size(&mut self, visit: &mut dyn FnMut(&mut Dim)) {
        self.0.iter_mut().for_each(|layer| layer.sizes.for_each_size(visit));
    }

    pub fn run(&self, inputs: &mut Inputs, shape: &[usize]) -> Result<Array> {
        if shape.contains(&0) {
            return Array::stale(DType::F32, shape);
        }
        let x = channels_last(&inputs.remove(0))?;
        let moved = |addend: Array| addend.viewed(|layout| layout.select(channels_last_order(shape.len())));
        let mut parts = PerLayer::new();
        for layer in &self.0 {
            let mut stages = prepare(&layer.epilogue, || moved(inputs.remove(0)))?;
            stages.insert_many(0, layer.bias.clone().map(Prepared::Bias));
            parts.push((problem(&layer.sizes, shape[0], layer.width)?, stages));
        }
        let epilogues: PerLayer<PerStage<_>> =
            parts.iter().map(|(_, stages)| stages.iter().map(Prepared::whole).collect()).collect();
        let layer = |index: usize| Layer {
            conv: parts[index].0,
            filter: &self.0[index].filter,
            epilogue: &epilogues[index],
        };
        let layers: PerLayer<_> = (0..self.0.len()).map(layer).collect();
        build_images(DType::F32, shape, |out| conv::forward_layers(&layers, elements(&x), out))
    }
}

pub(super) fn problem(sizes: &Conv, batch: usize, width: usize) -> Result<conv::Conv> {
    let (groups, depth, slides) = (sizes.groups.size()?, sizes.depth.size()?, resolved(&sizes.slides)?);
    Ok(conv::Conv { batch, groups, depth, width, slides })
}

impl fmt::Debug for Convolutions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|layer| &layer.sizes)).finish()
    }
}
