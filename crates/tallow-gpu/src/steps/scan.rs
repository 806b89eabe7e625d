//! Recurrences: running totals along rows, and the trellis that sums over alignments.

use super::scalar::{Binary, binary, identity};
use super::team::{Neighbours, Team, team_for};
use crate::language::{Value, when};
use crate::launch::{Launch, Port, Walk};
use crate::{Array, Gpu, Result};

/// Each team scans one block of a row.
#[derive(Hash)]
struct Scan {
    operator: Binary,
    team: Team,
    x: Port,
    rows: Walk,
    /// A row's stride, its width, and its number of blocks.
    along: [Value; 3],
    gives: Gives,
    out: Port,
}

#[derive(Clone, Copy, Hash)]
enum Gives {
    BlockTotals,
    /// If a row has several blocks, it takes the running totals of those.
    Elements(Option<Port>),
}

impl Scan {
    fn body(&self) {
        let (&Scan { team, x, out, .. }, [stride, width, blocks]) = (self, self.along);
        let (item, is_real) = team.item();
        let (row, block) = item.div_rem(blocks);
        let (column, [start]) = (block * team.size + team.member(), self.rows.split(row));
        let combine = |earlier, later| binary(self.operator, earlier, later, x.dtype.wide());
        let total = team.running_total(x.load(start + column.min(width - 1) * stride), combine);
        when(is_real & column.lt(width), || match self.gives {
            Gives::BlockTotals => {
                when(team.member().is(team.size - 1) | column.is(width - 1), || out.store(item, total));
            }
            Gives::Elements(before) => {
                let continued =
                    |before: Port| block.is(0).select(total, combine(before.load(item.max(1) - 1), total));
                out.store(row * width + column, before.map_or(total, continued));
            }
        });
    }
}

impl Gpu {
    /// Element `i` of each row of the result folds elements `0..=i` of `x`'s.
    pub fn scan(&'static self, operator: Binary, x: &Array) -> Result<Array> {
        let ((width, stride), outer) = (x.axis_from_end(0), x.outer(1));
        let blocks = width.div_ceil(team_for(width));
        let pass = |mut launch: Launch, gives, result: Array| {
            let (team, groups) =
                Team::new(&mut launch, outer.count() * blocks, team_for(width), Neighbours::Members);
            let (rows, along) = (
                launch.walk(&outer.shape, &[&outer.strides]),
                [launch.stride(stride), launch.size(width), launch.size(blocks)],
            );
            let scan =
                Scan { operator, team, x: launch.input(x), rows, along, gives, out: launch.output(&result) };
            launch.run("scan", groups, scan, Scan::body).map(|()| result)
        };
        let (mut launch, mut before) = (Launch::new(self), None);
        if blocks > 1 {
            let totals = self.array(x.dtype.wide(), &[outer.count(), blocks])?;
            before = Some(
                launch.input(&self.scan(operator, &pass(Launch::new(self), Gives::BlockTotals, totals)?)?),
            );
        }
        pass(launch, Gives::Elements(before), self.array(x.dtype, &x.shape)?)
    }

    /// `y[.., t, s] = sources[.., t, s] + Σⱼ weights[.., t, s, j] * y[.., t - 1, s - j]`, perhaps all in logarithms.
    pub fn trellis(&'static self, sources: &Array, weights: &Array, in_logs: bool) -> Result<Array> {
        let (result, time) = (self.array(sources.dtype.wide(), &sources.shape)?, sources.rank() - 2);
        let (states, (moves, move_stride)) = (sources.axis_from_end(0).0, weights.axis_from_end(0));
        for step in 0..sources.shape[time] {
            let (mut launch, now) =
                (Launch::new(self), [sources, weights, &result].map(|x| x.slice(time, step, 1, 1)));
            let walk = launch.walk(&now[0].shape, &now.each_ref().map(|x| &x.strides[..]));
            let ports = [launch.input(&now[0]), launch.input(&now[1]), launch.output(&now[2])];
            let numbers = [launch.size(states), launch.stride(move_stride), launch.flag(step > 0)];
            let arguments = (ports, walk, numbers, moves as u32, in_logs);
            launch.run_each(
                "trellis",
                now[0].count(),
                arguments,
                |&(ports, ref walk, numbers, moves, in_logs), position| {
                    let ([sources, weights, y], [states, move_stride, has_past]) = (ports, numbers);
                    let ([source, weight, place], state) = (walk.split(position), position.div_rem(states).1);
                    let (plus, times) =
                        if in_logs { (Binary::LogAddExp, Binary::Add) } else { (Binary::Add, Binary::Mul) };
                    let nothing = identity(if in_logs { Binary::Max } else { Binary::Add }, y.dtype);
                    let total = (0..moves).fold(sources.load(source), |total, by| {
                        let exists = has_past.gt(0) & !state.lt(by);
                        let before = y.load(exists.select(place - states - by, place));
                        let arriving =
                            binary(times, before, weights.load(weight + move_stride * by), y.dtype);
                        binary(plus, total, exists.select(arriving, nothing), y.dtype)
                    });
                    y.store(place, total);
                },
            )?;
        }
        self.cast(result, sources.dtype)
    }
}
