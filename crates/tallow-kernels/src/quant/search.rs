//! Choosing scales for the types whose blocks are made of groups.
//!
//! A value is stored as `unit * scale * level - minimum_unit * minimum`. The units belong to the block,
//! the scale and the minimum are a group's small integers, and the level is named by the value's code.
//!
//! Each group first gets the real scale and minimum that fit it best, among those that a range of
//! roundings suggests. The largest of them set the units. Then each group tries the integers around its
//! fit. A group has a lane to itself, so nothing is summed across lanes and the width doesn't matter.

use half::f16;

use super::{IQ4_LEVELS, QType};
use crate::simd::{MAX_LANES, Simd, Vector, dispatch, enter};

/// Adding this rounds a small number to a whole one, which is left in the lowest bits.
pub(super) const ROUNDER: f32 = (3 << 22) as f32;

const LONGEST_GROUP: usize = 32;
/// The values handled at a time: enough to fill the lanes, and whole blocks of every type.
const BATCH: usize = MAX_LANES * LONGEST_GROUP;
const MOST_GROUPS: usize = BATCH / 16;

pub(super) struct Format {
    pub kind: QType,
    /// How many values share a scale.
    pub group: usize,
    pub levels: Levels,
    /// The least and the greatest integer of a scale, and of a minimum if there is one.
    pub scales: (f32, f32),
    /// Lays a choice out in a zeroed block.
    pub store: fn(Choice, &mut [u8]),
}

/// What is stored of one block. Scales, minima and codes count from the least that they can be.
#[derive(Clone, Copy)]
pub(super) struct Choice<'a> {
    pub unit: f32,
    pub minimum_unit: f32,
    pub scales: &'a [u8],
    pub minima: &'a [u8],
    pub codes: &'a [u8],
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Levels {
    /// The integers from 0 to this one, above the group's minimum.
    AboveMinimum(f32),
    /// The integers from minus this one to just below it.
    Centred(f32),
    /// Those of [`IQ4_LEVELS`].
    Uneven,
}

impl Levels {
    #[inline(always)]
    fn ends(self) -> (f32, f32) {
        match self {
            Levels::AboveMinimum(top) => (0.0, top),
            Levels::Centred(reach) => (-reach, reach - 1.0),
            Levels::Uneven => (IQ4_LEVELS[0].into(), IQ4_LEVELS[15].into()),
        }
    }

    /// The nearest level, and its code.
    #[inline(always)]
    fn nearest<V: Vector>(self, position: V) -> (V, V) {
        if self != Levels::Uneven {
            let level = round_within(position, self.ends());
            return (level, level - V::splat(self.ends().0));
        }
        let (mut level, mut code) = (V::splat(IQ4_LEVELS[0].into()), V::zero());
        for index in 1..16 {
            let (below, above) = (f32::from(IQ4_LEVELS[index - 1]), f32::from(IQ4_LEVELS[index]));
            let middle = V::splat((below + above) / 2.0);
            level = middle.if_less(position, V::splat(above), level);
            code = middle.if_less(position, V::splat(index as f32), code);
        }
        (level, code)
    }
}

/// NaN becomes the least.
#[inline(always)]
fn round_within<V: Vector>(value: V, (least, most): (f32, f32)) -> V {
    value.greater_or(V::splat(least)).less_or(V::splat(most)) + V::splat(ROUNDER) - V::splat(ROUNDER)
}

/// A scale and a minimum for each lane, with what they cost.
#[derive(Clone, Copy)]
struct Fit<V> {
    scale: V,
    minimum: V,
    cost: V,
}

impl<V: Vector> Fit<V> {
    /// A cost of NaN never improves.
    #[inline(always)]
    fn improve(&mut self, other: Self) {
        self.scale = other.cost.if_less(self.cost, other.scale, self.scale);
        self.minimum = other.cost.if_less(self.cost, other.minimum, self.minimum);
        self.cost = other.cost.less_or(self.cost);
    }
}

/// As many groups as there are lanes, each divided by its peak so that no power of a value overflows.
struct Groups<V> {
    levels: Levels,
    len: usize,
    values: [V; LONGEST_GROUP],
    /// Errors in large values count for more: a plain least-squares fit shrinks them, which harms a model.
    weights: [V; LONGEST_GROUP],
    peak: V,
    least: V,
    most: V,
}

impl<V: Simd> Groups<V> {
    #[inline(always)]
    fn load(format: &Format, groups: &[f32]) -> Self {
        let (levels, len, one) = (format.levels, format.group, V::splat(1.0));
        let mut values = [V::zero(); LONGEST_GROUP];
        for (start, values) in (0..len).step_by(V::LANES).zip(values.chunks_exact_mut(V::LANES)) {
            let mut square = [V::zero(); MAX_LANES];
            for (row, group) in square.iter_mut().zip(groups.chunks_exact(len)) {
                *row = V::read(&group[start..]);
            }
            V::transpose(&mut square);
            values.copy_from_slice(&square[..V::LANES]);
        }
        let (mut least, mut most) = (V::zero(), values[0]);
        for value in &values[..len] {
            (least, most) = (value.less_or(least), value.greater_or(most));
        }
        let peak = match levels {
            Levels::AboveMinimum(_) => most.greater_or(least.abs()),
            _ => most.if_less(least.abs(), least, most),
        };
        let inverse = peak.abs().if_less(V::splat(f32::MIN_POSITIVE), V::zero(), one / peak);
        let mut squares = V::zero();
        for value in &mut values[..len] {
            *value = *value * inverse;
            squares = squares + *value * *value;
        }
        let (typical, mut weights) = ((squares / V::splat(len as f32)).sqrt(), values);
        for weight in &mut weights {
            *weight = typical + weight.abs();
        }
        Self { levels, len, values, weights, peak, least: least * inverse, most: most * inverse }
    }

    #[inline(always)]
    fn weighted(&self) -> impl Iterator<Item = (&V, &V)> {
        self.values[..self.len].iter().zip(&self.weights)
    }

    /// The least-squares fit to the levels that `scale` and `minimum` round to. Its cost lacks a constant.
    #[inline(always)]
    fn refit(&self, scale: V, minimum: V) -> Fit<V> {
        let inverse = V::splat(1.0) / scale;
        let [mut w, mut wx, mut wl, mut wll, mut wlx] = [V::zero(); 5];
        for (&value, &weight) in self.weighted() {
            let level = self.levels.nearest((value + minimum) * inverse).0;
            let weighted = weight * level;
            (w, wx) = (w + weight, wx + weight * value);
            (wl, wll, wlx) = (wl + weighted, wll + weighted * level, wlx + weighted * value);
        }
        let mut minimum = V::zero();
        if let Levels::AboveMinimum(_) = self.levels {
            // A minimum can't be negative, and equal levels don't determine one.
            let determinant = w * wll - wl * wl;
            let free = ((wl * wlx - wll * wx) / determinant).greater_or(V::zero());
            minimum = (V::splat(1e-4) * w * wll).if_less(determinant, free, minimum);
        }
        let scale = (wlx + minimum * wl) / wll;
        Fit { scale, minimum, cost: minimum * wx - scale * wlx }
    }

    /// The real scale and minimum of each group.
    #[inline(always)]
    fn fit(&self) -> (V, V) {
        let ((low, high), unknown) = (self.levels.ends(), V::splat(f32::INFINITY));
        let mut best = Fit { scale: V::zero(), minimum: V::zero(), cost: unknown };
        // The extremes are put a little short of the outermost levels or beyond them, by up to a step.
        if let Levels::AboveMinimum(top) = self.levels {
            best.minimum = self.least.abs();
            for below in [-0.4, -0.2, 0.0, 0.2, 0.4] {
                for above in [-0.4, -0.15, 0.15, 0.4] {
                    let scale = (self.most - self.least) / V::splat(top + below + above);
                    best.improve(self.refit(scale, self.least.abs() - V::splat(below) * scale));
                }
            }
        } else {
            let step = if self.levels == Levels::Uneven { 24.0 } else { 1.0 };
            for beyond in [-0.8, -0.6, -0.4, -0.2, 0.0, 0.2, 0.4, 0.6] {
                for end in [low - beyond * step, high + beyond * step] {
                    best.improve(self.refit(V::splat(1.0 / end), V::zero()));
                }
            }
        }
        best.improve(self.refit(best.scale, best.minimum));
        (best.scale * self.peak, best.minimum * self.peak)
    }

    /// The weighted squared error that a scale and a minimum leave.
    #[inline(always)]
    fn error(&self, scale: V, minimum: V) -> V {
        let (inverse, mut sum) = (V::splat(1.0) / scale, V::zero());
        for (&value, &weight) in self.weighted() {
            let miss = value + minimum - scale * self.levels.nearest((value + minimum) * inverse).0;
            sum = sum + weight * miss * miss;
        }
        sum
    }

    /// The best integers for a real scale and minimum, given their units. Fills in the groups' codes.
    #[inline(always)]
    fn settle(&self, range: (f32, f32), real: [V; 2], units: [V; 2], codes: &mut [u8]) -> Fit<V> {
        let near = [round_within(real[0] / units[0], range), round_within(real[1] / units[1], range)];
        let units = [units[0] / self.peak, units[1] / self.peak];
        let (scale_moves, minimum_moves): (&[f32], &[f32]) = match self.levels {
            _ if range.0 == range.1 => (&[], &[]),
            Levels::AboveMinimum(_) => (&[0.0, -1.0, 1.0], &[0.0, -1.0, 1.0]),
            _ => (&[0.0, -1.0, 1.0], &[0.0]),
        };
        let mut best = Fit { scale: near[0], minimum: near[1], cost: V::splat(f32::INFINITY) };
        for &scale_move in scale_moves {
            for &minimum_move in minimum_moves {
                let scale = round_within(near[0] + V::splat(scale_move), range);
                let minimum = round_within(near[1] + V::splat(minimum_move), range);
                best.improve(Fit { scale, minimum, cost: self.error(scale * units[0], minimum * units[1]) });
            }
        }
        let (inverse, minimum) = (V::splat(1.0) / (best.scale * units[0]), best.minimum * units[1]);
        for (place, &value) in self.values[..self.len].iter().enumerate() {
            // A group of zeros has no peak to divide by, and a scale of 0 suits any code.
            let position = (value + minimum) * inverse;
            let code = self.levels.nearest(position.if_equal(position, position, V::zero())).1;
            for (group, byte) in codes.chunks_exact_mut(self.len).zip(low_bytes(code)) {
                group[place] = byte;
            }
        }
        best
    }
}

/// The lanes, which are whole numbers below 256, followed by padding.
#[inline(always)]
fn low_bytes<V: Vector>(whole: V) -> [u8; MAX_LANES] {
    let mut lanes = [0.0; MAX_LANES];
    (whole + V::splat(ROUNDER)).write(&mut lanes);
    lanes.map(|lane| lane.to_bits() as u8)
}

/// The half-precision unit in which the largest of `reals` is the integer farthest from zero.
fn unit_of(reals: &[f32], (least, most): (f32, f32)) -> f32 {
    let largest =
        reals.iter().fold(0f32, |largest, &real| if real.abs() > largest.abs() { real } else { largest });
    let exact = largest / if least < 0.0 { least } else { most };
    let nearest = f16::from_f32(exact).clamp(f16::MIN, f16::MAX);
    // Subnormal halves are coarse, and one that falls short would clip the largest group.
    let is_short = least < most && nearest.to_f32().abs() < (0.99 * exact.abs()).min(1.0);
    f16::from_bits(nearest.to_bits() + u16::from(is_short)).to_f32()
}

pub(super) fn encode(format: &Format, values: &[f32], out: &mut [u8]) {
    let batch_bytes = BATCH / format.kind.block_len() * format.kind.block_bytes();
    for (values, out) in values.chunks(BATCH).zip(out.chunks_mut(batch_bytes)) {
        let mut batch = [0.0; BATCH];
        batch[..values.len()].copy_from_slice(values);
        dispatch!(V => enter!(V, encode_batch::<V>(format, &batch, out)));
    }
}

#[inline(always)]
fn encode_batch<V: Simd>(format: &Format, values: &[f32; BATCH], out: &mut [u8]) {
    let (span, block_len) = (V::LANES * format.group, format.kind.block_len());
    let firsts = (0..MOST_GROUPS).step_by(V::LANES);

    let mut reals = [[0.0; MOST_GROUPS]; 2];
    for (first, values) in firsts.clone().zip(values.chunks_exact(span)) {
        let (scale, minimum) = Groups::<V>::load(format, values).fit();
        scale.write(&mut reals[0][first..]);
        minimum.write(&mut reals[1][first..]);
    }

    let (mut units, per_block) = (reals, block_len / format.group);
    for block in units.as_flattened_mut().chunks_exact_mut(per_block) {
        block.fill(unit_of(block, format.scales));
    }

    let (mut scales, mut minima, mut codes) = ([0; MOST_GROUPS], [0; MOST_GROUPS], [0; BATCH]);
    for ((first, values), codes) in firsts.zip(values.chunks_exact(span)).zip(codes.chunks_exact_mut(span)) {
        let real = [V::read(&reals[0][first..]), V::read(&reals[1][first..])];
        let units = [V::read(&units[0][first..]), V::read(&units[1][first..])];
        let best = Groups::<V>::load(format, values).settle(format.scales, real, units, codes);
        for (stored, integers) in [(&mut scales, best.scale), (&mut minima, best.minimum)] {
            let counted = low_bytes(integers - V::splat(format.scales.0));
            stored[first..][..V::LANES].copy_from_slice(&counted[..V::LANES]);
        }
    }

    for (index, block) in out.chunks_exact_mut(format.kind.block_bytes()).enumerate() {
        let groups = index * per_block..(index + 1) * per_block;
        let choice = Choice {
            unit: units[0][groups.start],
            minimum_unit: units[1][groups.start],
            scales: &scales[groups.clone()],
            minima: &minima[groups],
            codes: &codes[index * block_len..][..block_len],
        };
        (format.store)(choice, block);
    }
}
