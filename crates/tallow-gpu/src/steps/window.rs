//! Where a sliding window's taps fall, for convolution and pooling and for their transposes.

use crate::language::Value;
use crate::launch::Launch;

/// How a window moves along one axis: at output `o`, its tap `k` is on input `o * stride + k * dilation - padding`.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Slide {
    pub input: usize,
    pub kernel: usize,
    pub output: usize,
    pub stride: usize,
    pub dilation: usize,
    pub padding: usize,
}

/// Which two of a slide's three positions find the third.
#[derive(Clone, Copy, PartialEq, Hash)]
pub(super) enum Reach {
    /// From an output, each tap finds an input.
    Forward,
    /// From an input, each tap may find an output.
    Backward,
    /// From a tap, each output finds an input.
    AlongOutputs,
    /// From an output, the inputs that `o * input / output..(o + 1) * input / output` touches.
    Adaptive,
    /// From an input, the outputs of which that is true.
    AdaptiveBackward,
}

#[derive(Clone, Hash)]
struct Axis {
    /// The sizes of the own position, of the term, and of what they find.
    sizes: [Value; 3],
    /// What is found is `(own * self[0] + term * self[1] + self[2]) / self[3]`, where that is whole.
    affine: [Value; 4],
    /// Of the array that is looked into.
    stride: Value,
}

#[derive(Clone, Hash)]
pub(super) struct Window {
    reach: Reach,
    axes: Vec<Axis>,
}

/// A position in row-major order, taken apart.
pub(super) struct Place {
    /// What is left for the axes in front of the window's.
    pub outer: Value,
    pub along: Vec<Value>,
}

/// What a term finds.
pub(super) struct Found {
    /// Whether it is an element, and not padding. If not, the others are 0.
    pub exists: Value,
    /// By the strides of the array that is looked into.
    pub index: Value,
    /// In row-major order.
    pub position: Value,
}

impl Reach {
    fn sizes(self, &Slide { input, kernel, output, .. }: &Slide) -> [usize; 3] {
        // An adaptive window may touch one more than its share.
        let most =
            |own: usize, other: usize| other.div_ceil(own.max(1)) + usize::from(!other.is_multiple_of(own));
        match self {
            Self::Forward => [output, kernel, input],
            Self::Backward => [input, kernel, output],
            Self::AlongOutputs => [kernel, output, input],
            Self::Adaptive => [output, most(output, input), input],
            Self::AdaptiveBackward => [input, most(input, output), output],
        }
    }

    /// How many own positions there are, and how many terms each has.
    pub fn counts(self, slides: &[Slide]) -> [usize; 2] {
        [0, 1].map(|which| slides.iter().map(|slide| self.sizes(slide)[which]).product())
    }
}

impl Window {
    pub fn new(launch: &mut Launch, reach: Reach, slides: &[Slide], strides: &[isize]) -> Window {
        let axis = |(slide, &array_stride): (&Slide, _)| {
            let (sizes, &Slide { stride, dilation, padding, .. }) = (reach.sizes(slide), slide);
            // A launch refuses sizes that its arithmetic would wrap, so it is shown the largest that this meets.
            launch.size(match reach {
                Reach::Adaptive | Reach::AdaptiveBackward => sizes[0].saturating_mul(sizes[2]),
                _ => [(slide.output, stride), (slide.kernel, dilation), (1, padding)]
                    .into_iter()
                    .fold(slide.input, |sum, (count, step)| sum.saturating_add(count.saturating_mul(step))),
            });
            let [stride, dilation, padding] = [stride, dilation, padding].map(usize::cast_signed);
            let affine = match reach {
                Reach::Backward => [1, dilation.wrapping_neg(), padding, stride],
                Reach::AlongOutputs => [dilation, stride, padding.wrapping_neg(), 1],
                _ => [stride, dilation, padding.wrapping_neg(), 1],
            };
            Axis {
                sizes: [launch.divisor(sizes[0]), launch.divisor(sizes[1]), launch.size(sizes[2])],
                affine: affine.map(|factor| launch.stride(factor)),
                stride: launch.stride(array_stride),
            }
        };
        Window { reach, axes: slides.iter().zip(strides).map(axis).collect() }
    }

    fn unravel(&self, position: Value, which: usize) -> Place {
        let (mut outer, mut along) = (position, vec![position; self.axes.len()]);
        for (axis, along) in self.axes.iter().zip(&mut along).rev() {
            (outer, *along) = outer.div_rem(axis.sizes[which]);
        }
        Place { outer, along }
    }

    pub fn own(&self, position: Value) -> Place {
        self.unravel(position, 0)
    }

    pub fn term(&self, position: Value) -> Place {
        self.unravel(position, 1)
    }

    pub fn find(&self, own: &Place, term: &Place) -> Found {
        let zero = Value::from(0);
        let (mut exists, mut index, mut position) = (own.outer.is(own.outer), zero, zero);
        for ((axis, &own), &term) in self.axes.iter().zip(&own.along).zip(&term.along) {
            let ([own_size, _, size], [own_step, term_step, shift, divisor]) = (axis.sizes, axis.affine);
            // A position before the start wraps to one far past the end.
            let reached = own * own_step + term * term_step + shift;
            let (found, is_inside) = match self.reach {
                Reach::Forward | Reach::AlongOutputs => (reached, reached.lt(size)),
                Reach::Backward => {
                    let (found, rest) = reached.div_rem(divisor);
                    (found, rest.is(0) & found.lt(size))
                }
                Reach::Adaptive | Reach::AdaptiveBackward => {
                    let found = own * size / own_size + term;
                    (found, (found * own_size).lt((own + 1) * size))
                }
            };
            (exists, index, position) =
                (exists & is_inside, found * axis.stride + index, position * size + found);
        }
        Found { exists, index: exists.select(index, 0), position: exists.select(position, 0) }
    }
}
