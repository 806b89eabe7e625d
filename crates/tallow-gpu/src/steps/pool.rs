//! Pooling and its transposes. Each output folds the elements that its windows share, so nothing is scattered.

use super::fold::{Fold, Line};
use super::scalar::{Binary, identity};
use super::team::Neighbours;
use super::window::{Reach, Slide, Window};
use crate::language::Value;
use crate::launch::{Launch, Port, Walk};
use crate::{Array, DType, Gpu, Result};

/// What is made of the windows of each channel. A window's winner is its last NaN, or else its first maximum.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pooling {
    /// The last input's element at each winner of the first.
    Max,
    /// Each winner's position among its channel's elements.
    ArgMax,
    /// Adds each element of the second input to its window's winner in the first.
    MaxBackward,
    /// Each window's sum.
    Sum,
    /// Adds each element to its whole window.
    SumBackward,
}

/// Above it, a rank is a NaN's position. Below, it counts down from there by a maximum's position.
const FIRST_NAN_RANK: u32 = 1 << 31;

/// What an element that a window finds counts as. The ports have an element for each window.
#[derive(Clone, Copy, Hash)]
enum Terms {
    Plain(Binary),
    /// How good a winner it is, given the windows' maxima. The result is the best one's position.
    Rank(Port),
    /// Itself if it is the window's winner.
    Winning(Port),
    /// Itself if the output is the winner of the window that it stands for.
    Won(Port),
}

#[derive(Hash)]
struct Pool {
    terms: Terms,
    window: Window,
    channels: Walk,
    /// The positions in a channel of the result, and of the input.
    positions: [Value; 2],
    x: Port,
    out: Port,
}

impl Fold for Pool {
    const NAME: &str = "pool";

    fn operator(&self) -> (Binary, DType) {
        match self.terms {
            Terms::Plain(operator) => (operator, self.x.dtype),
            Terms::Rank(_) => (Binary::Max, DType::U32),
            Terms::Winning(_) | Terms::Won(_) => (Binary::Add, self.x.dtype),
        }
    }

    fn terms(&self, output: Value) -> Line<'_> {
        let own = self.window.own(output);
        let ([start], (operator, dtype)) = (self.channels.split(own.outer), self.operator());
        Box::new(move |term| {
            let found = self.window.find(&own, &self.window.term(term));
            let element = self.x.load(start + found.index);
            let (counts, term) = match self.terms {
                Terms::Plain(_) => (found.exists, element),
                Terms::Rank(peaks) => {
                    let rank = element
                        .is_nan()
                        .select(found.position + FIRST_NAN_RANK, found.position ^ (FIRST_NAN_RANK - 1));
                    (found.exists & (element.is_nan() | element.is(peaks.load(output))), rank)
                }
                Terms::Winning(winners) => (found.exists & winners.load(output).is(found.position), element),
                Terms::Won(winners) => {
                    let winner = winners.load(own.outer * self.positions[1] + found.position);
                    (found.exists & winner.is(output - own.outer * self.positions[0]), element)
                }
            };
            counts.select(term, identity(operator, dtype))
        })
    }

    fn finish(&self, output: Value, total: Value) {
        let Terms::Rank(_) = self.terms else { return self.out.store(output, total) };
        self.out.store(
            output,
            total.lt(FIRST_NAN_RANK).select(total ^ (FIRST_NAN_RANK - 1), total - FIRST_NAN_RANK),
        );
    }
}

impl Gpu {
    /// Inputs are `[batch, channels, positions..]`. An adaptive window `o` is all that
    /// `o * input / output..(o + 1) * input / output` touches. No window is empty.
    pub fn pool(
        &'static self,
        pooling: Pooling,
        slides: &[Slide],
        is_adaptive: bool,
        inputs: &[Array],
    ) -> Result<Array> {
        let (forward, backward) = if is_adaptive {
            (Reach::Adaptive, Reach::AdaptiveBackward)
        } else {
            (Reach::Forward, Reach::Backward)
        };
        let fold = |mut launch: Launch, terms, reach: Reach, x: &Array| {
            let sizes = slides.iter().map(|slide| if reach == forward { slide.output } else { slide.input });
            let dtype = if let Terms::Rank(_) = terms { DType::U32 } else { x.dtype };
            let result = self.array(dtype, &x.shape[..2].iter().copied().chain(sizes).collect::<Vec<_>>())?;
            let [positions, taps] = reach.counts(slides);
            let pool = Pool {
                terms,
                window: Window::new(&mut launch, reach, slides, &x.strides[2..]),
                channels: launch.walk(&x.shape[..2], &[&x.strides]),
                positions: [launch.size(positions), launch.size(x.shape[2..].iter().product())],
                x: launch.input(x),
                out: launch.output(&result),
            };
            let neighbours = if positions < taps { Neighbours::Members } else { Neighbours::Teams };
            pool.run(launch, result.count(), taps, neighbours).map(|()| result)
        };
        let plain = |operator, reach| fold(Launch::new(self), Terms::Plain(operator), reach, &inputs[0]);
        let given = |of_windows: Array, terms: fn(Port) -> Terms, reach, x| {
            let mut launch = Launch::new(self);
            let terms = terms(launch.input(&of_windows));
            fold(launch, terms, reach, x)
        };
        let winners = || given(plain(Binary::Max, forward)?, Terms::Rank, forward, &inputs[0]);
        match (pooling, inputs.get(1)) {
            (Pooling::Sum, _) => plain(Binary::Add, forward),
            (Pooling::SumBackward, _) => plain(Binary::Add, backward),
            (Pooling::ArgMax, _) => self.cast(winners()?, DType::I64),
            (Pooling::Max, None) => plain(Binary::Max, forward),
            (Pooling::Max, Some(x)) => given(winners()?, Terms::Winning, forward, x),
            (Pooling::MaxBackward, _) => given(winners()?, Terms::Won, backward, &inputs[1]),
        }
    }
}
