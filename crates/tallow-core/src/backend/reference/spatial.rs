//! Convolution and pooling, an element at a time.

use super::{indices, replaced};
use crate::Result;
use crate::array::Array;
use crate::primitive::spatial::{Conv, Pool, Pooling, Role, Slide, Spatial, Trellis};
use crate::scalar::Scalar::{self, Float, Int};

pub(super) fn element(spatial: &Spatial, inputs: &[Array], index: &[usize]) -> Result<Scalar> {
    match spatial {
        Spatial::Conv(conv) => convolved(conv, inputs, index).map(Float),
        Spatial::Pool(pool) => pooled(pool, inputs, index),
        Spatial::Trellis(trellis) => Ok(Float(reached(*trellis, inputs, index))),
    }
}

fn at(x: &Array, leading: [usize; 2], position: &[usize]) -> f64 {
    x.get(&[&leading, position].concat()).float()
}

/// The input position under a tap of the window at `output`, unless that is padding.
fn tapped(slides: &[Slide], output: &[usize], tap: &[usize]) -> Result<Option<Vec<usize>>> {
    let along = |(axis, slide): (usize, &Slide)| {
        let position =
            (output[axis] * slide.stride + tap[axis] * slide.dilation).checked_sub(slide.padding.size()?);
        Ok(if position < Some(slide.input.size()?) { position } else { None })
    };
    slides.iter().enumerate().map(along).collect()
}

/// The output position whose window has `tap` on `input`, if there is one.
fn tapping(slides: &[Slide], input: &[usize], tap: &[usize]) -> Result<Option<Vec<usize>>> {
    let along = |(axis, slide): (usize, &Slide)| {
        let start = (input[axis] + slide.padding.size()?).checked_sub(tap[axis] * slide.dilation);
        let position = start.filter(|start| start % slide.stride == 0).map(|start| start / slide.stride);
        Ok(if position < Some(slide.output.size()?) { position } else { None })
    };
    slides.iter().enumerate().map(along).collect()
}

fn convolved(conv: &Conv, inputs: &[Array], index: &[usize]) -> Result<f64> {
    let (a, b, depth) = (&inputs[0], &inputs[1], conv.depth.size()?);
    let (first, second, position) = (index[0], index[1], &index[2..]);
    let width = b.shape()[usize::from(conv.gives == Role::Weight)] / conv.groups.size()?;
    let mut sum = inputs.get(2).map_or(0.0, |bias| bias.get(&[second]).float());
    for other in indices(&b.shape()[2..]) {
        match conv.gives {
            Role::Output => {
                let Some(input) = tapped(&conv.slides, position, &other)? else { continue };
                for channel in 0..depth {
                    sum += at(a, [first, second / width * depth + channel], &input)
                        * at(b, [second, channel], &other);
                }
            }
            Role::Input => {
                let Some(output) = tapping(&conv.slides, position, &other)? else { continue };
                for channel in (second / depth * width..).take(width) {
                    sum += at(a, [first, channel], &output) * at(b, [channel, second % depth], &other);
                }
            }
            Role::Weight => {
                let Some(input) = tapped(&conv.slides, &other, position)? else { continue };
                for image in 0..a.shape()[0] {
                    sum += at(a, [image, first / width * depth + second], &input)
                        * at(b, [image, first], &other);
                }
            }
        }
    }
    Ok(sum)
}

/// The input positions in the window at `output`, in row-major order.
fn window(pool: &Pool, output: &[usize]) -> Result<Vec<Vec<usize>>> {
    let mut along = Vec::new();
    for (slide, &output) in pool.slides.iter().zip(output) {
        let (inputs, outputs) = (slide.input.size()?, slide.output.size()?);
        let mut positions = Vec::new();
        if pool.is_adaptive {
            positions.extend(output * inputs / outputs..((output + 1) * inputs).div_ceil(outputs));
        } else {
            for tap in 0..slide.kernel.size()? {
                positions.extend(tapped(&[*slide], &[output], &[tap])?.into_iter().flatten());
            }
        }
        along.push(positions);
    }
    let counts: Vec<_> = along.iter().map(Vec::len).collect();
    Ok(indices(&counts).map(|taps| along.iter().zip(taps).map(|(axis, tap)| axis[tap]).collect()).collect())
}

fn pooled(pool: &Pool, inputs: &[Array], index: &[usize]) -> Result<Scalar> {
    let (x, last, leading, position) =
        (&inputs[0], &inputs[inputs.len() - 1], [index[0], index[1]], &index[2..]);
    // The elements of a window that take part: all of them in a sum, and the winner in a maximum.
    let chosen = |output: &[usize]| -> Result<Vec<Vec<usize>>> {
        let all = window(pool, output)?;
        if matches!(pool.pooling, Pooling::Sum | Pooling::SumBackward) {
            return Ok(all);
        }
        let beats = |new: f64, best: f64| new > best || new.is_nan();
        let better = |best: Vec<_>, new: Vec<_>| {
            if beats(at(x, leading, &new), at(x, leading, &best)) { new } else { best }
        };
        Ok(all.into_iter().reduce(better).into_iter().collect())
    };
    Ok(match pool.pooling {
        Pooling::Max | Pooling::Sum => {
            Float(chosen(position)?.iter().map(|input| at(last, leading, input)).sum())
        }
        Pooling::ArgMax => {
            Int(chosen(position)?[0].iter().zip(&x.shape()[2..]).fold(0, |flat, (i, size)| flat * size + i)
                as i128)
        }
        Pooling::MaxBackward | Pooling::SumBackward => {
            let mut sum = 0.0;
            for output in indices(&last.shape()[2..]) {
                if chosen(&output)?.iter().any(|input| input == position) {
                    sum += at(last, leading, &output);
                }
            }
            Float(sum)
        }
    })
}

fn reached(trellis: Trellis, inputs: &[Array], index: &[usize]) -> f64 {
    let (time, state) = (index.len() - 2, index.len() - 1);
    let mut previous: Vec<f64> = Vec::new();
    for step in 0..=index[time] {
        let total = |to: usize| {
            let place = replaced(&replaced(index, time, step), state, to);
            let arriving = (0..Trellis::MOVES).filter_map(|by| {
                let (from, weight) =
                    (previous.get(to.checked_sub(by)?)?, inputs[1].get(&[&place[..], &[by]].concat()));
                Some(if trellis.in_logs { from + weight.float() } else { from * weight.float() })
            });
            let terms: Vec<_> = arriving.chain([inputs[0].get(&place).float()]).collect();
            if !trellis.in_logs {
                return terms.iter().sum();
            }
            let peak = terms.iter().fold(f64::MIN, |peak, term| peak.max(*term));
            peak + terms.iter().map(|term| (term - peak).exp()).sum::<f64>().ln()
        };
        previous = (0..=index[state]).map(total).collect();
    }
    previous[index[state]]
}
