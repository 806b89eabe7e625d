//! The sizes that primitives hold, which a shapeless plan replaces with numbers for each call.

use super::spatial::{Conv, Slide, Spatial};
use super::{Primitive, Source, View};
use crate::Dim;

impl Primitive {
    pub fn for_each_size(&mut self, visit: &mut dyn FnMut(&mut Dim)) {
        match self {
            Self::Source(Source::Fill { shape, .. })
            | Self::View(View::Reshape(shape) | View::Broadcast(shape)) => {
                shape.iter_mut().for_each(visit);
            }
            Self::Source(Source::Iota(size) | Source::Size(size))
            | Self::View(View::Windows { size, .. }) => visit(size),
            Self::View(View::Slice { start, length, .. }) => [start, length].into_iter().for_each(visit),
            Self::SliceUpdate(update) => visit(&mut update.start),
            Self::ArgSort(sort) => visit(&mut sort.count),
            Self::RandomBits(bits) => visit(&mut bits.count),
            Self::Spatial(Spatial::Conv(conv)) => conv.for_each_size(visit),
            Self::Spatial(Spatial::Pool(pool)) => {
                pool.slides.iter_mut().flat_map(Slide::sizes).for_each(visit)
            }
            Self::View(View::Permute(_))
            | Self::Spatial(Spatial::Trellis(_))
            | Self::Identity(_)
            | Self::Unary(_)
            | Self::Cast(_)
            | Self::Bitcast(_)
            | Self::Binary(_)
            | Self::Select(_)
            | Self::Reduce(_)
            | Self::Scan(_)
            | Self::Search(_)
            | Self::Concat(_)
            | Self::Gather(_)
            | Self::Scatter(_)
            | Self::Matmul(_)
            | Self::Quantized(_)
            | Self::Collective(_)
            | Self::Fused(_) => {}
        }
    }
}

impl Conv {
    pub fn for_each_size(&mut self, visit: &mut dyn FnMut(&mut Dim)) {
        self.slides
            .iter_mut()
            .flat_map(Slide::sizes)
            .chain([&mut self.groups, &mut self.depth])
            .for_each(visit);
    }
}

impl Slide {
    fn sizes(&mut self) -> [&mut Dim; 4] {
        [&mut self.input, &mut self.kernel, &mut self.output, &mut self.padding]
    }
}
