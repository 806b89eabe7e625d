//! The frame of every step whose outputs each fold many terms: reductions, pooling and thin products.
//!
//! A team folds an output's terms. If that leaves most of the device idle, or a lane with too many, they are cut
//! into parts, and a second launch folds those. The order depends on the sizes alone, so results repeat exactly.

use std::hash::Hash;

use super::scalar::{Binary, binary, identity};
use super::team::{Neighbours, Team, team_for};
use crate::language::{LANES, Value, Variable, for_range, when};
use crate::launch::{Launch, Port};
use crate::{Array, DType, Result};

/// About as many threads as keep a large device busy.
pub(super) const BUSY_THREADS: usize = 1 << 16;
/// A lane's share of terms. Fewer don't repay a second launch; more lose digits, and Mesa's software device
/// silently ends a thread's loops after 65,535 turns in all.
const TERMS_PER_LANE: (usize, usize) = (64, 4096);

/// A function of a position, made once for all the positions along one line.
pub(super) type Line<'a> = Box<dyn Fn(Value) -> Value + 'a>;

pub(super) trait Fold: Hash + Sized {
    const NAME: &str;

    /// What combines two terms, and the dtype of which they are the wide form.
    fn operator(&self) -> (Binary, DType);
    fn terms(&self, output: Value) -> Line<'_>;
    fn finish(&self, output: Value, total: Value);

    /// Folds `length` terms for each of `outputs`. `neighbours` are members if a term lies next to the one before.
    fn run(&self, launch: Launch, outputs: usize, length: usize, neighbours: Neighbours) -> Result<()> {
        let size = team_size(outputs, length, neighbours);
        let share = length.div_ceil(size);
        let to_be_busy = (BUSY_THREADS / (outputs * size).max(1)).min(share / TERMS_PER_LANE.0);
        let parts = to_be_busy.max(share.div_ceil(TERMS_PER_LANE.1));
        if parts <= 1 {
            return pass(launch, self, Partials::None, [1, outputs, length, size], neighbours);
        }
        let (partials, mut first) =
            (launch.gpu.array(self.operator().1.wide(), &[parts, outputs])?, launch.clone());
        let written = Partials::Written(first.output(&partials));
        pass(first, self, written, [parts, outputs, length, size], neighbours)?;
        self.finish_parts(launch, &partials)
    }

    /// Finishes each output from its partial totals, `[parts, outputs]`.
    fn finish_parts(&self, mut launch: Launch, partials: &Array) -> Result<()> {
        let (parts, outputs, read) =
            (partials.shape[0], partials.shape[1], Partials::Read(launch.input(partials)));
        let size = team_size(outputs, parts, Neighbours::Teams);
        pass(launch, self, read, [1, outputs, parts, size], Neighbours::Teams)
    }
}

#[derive(Clone, Copy, Hash)]
enum Partials {
    None,
    Written(Port),
    Read(Port),
}

fn team_size(outputs: usize, length: usize, neighbours: Neighbours) -> usize {
    /// So many lanes in a row read whole cache lines.
    const COALESCED: usize = 32;

    let to_be_busy = team_for(BUSY_THREADS / outputs.max(1));
    team_for(length / 4).min(match neighbours {
        Neighbours::Members => to_be_busy.max(COALESCED),
        Neighbours::Teams => to_be_busy.min(LANES as usize / team_for(outputs).min(COALESCED)),
    })
}

fn pass<F: Fold>(
    mut launch: Launch,
    fold: &F,
    partials: Partials,
    [parts, outputs, length, size]: [usize; 4],
    neighbours: Neighbours,
) -> Result<()> {
    let (team, groups) = Team::new(&mut launch, parts * outputs, size, neighbours);
    let sizes = [outputs, length, length.div_ceil(parts)].map(|size| launch.size(size));
    launch.run(F::NAME, groups, (fold, partials, team, sizes), |&(fold, partials, team, sizes)| {
        let ([outputs, length, part_length], (item, is_real)) = (sizes, team.item());
        let (part, output) =
            if let Partials::Written(_) = partials { item.div_rem(outputs) } else { (0.into(), item) };
        let term = match partials {
            Partials::Read(partials) => Box::new(move |part| partials.load(part * outputs + output)),
            _ => fold.terms(output),
        };
        let (operator, dtype) = fold.operator();
        let combine = |a, b| binary(operator, a, b, dtype.wide());
        let (total, start) = (Variable::new(identity(operator, dtype)), part * part_length);
        for_range(start + team.member(), (start + part_length).min(length), team.size, |position| {
            total.set(combine(total.get(), term(position)));
        });
        let total = team.total(total.get(), combine);
        when(is_real & team.member().is(0), || match partials {
            Partials::Written(partials) => partials.store(item, total),
            _ => fold.finish(output, total),
        });
    })
}
