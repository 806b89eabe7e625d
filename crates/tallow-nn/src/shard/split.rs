//! Which features each rank of a group computes.

use std::ops::Range;
use std::sync::Arc;

use tallow_core::internal::op;
use tallow_core::{Group, Result, Tensor};

use super::{Shard, even_part};
use crate::checks::ensure;

/// The places of an axis that each rank of a group holds. A group of one holds them all.
///
/// ```
/// # use tallow_core::*;
/// # use tallow_nn::*;
/// let (hidden, weights) = (Split::even(64, &Group::world()?), Weights::random(0));
/// let up = Linear::column_parallel(16, &hidden, true, &weights.at("up"))?;
/// let down = Linear::row_parallel(&hidden, 16, true, &weights.at("down"))?;
/// assert_eq!(down.forward(&up.forward(&Tensor::ones([16], DType::F32)).relu()).shape()?, [16]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Split {
    group: Group,
    total: usize,
    /// Each rank's places. They follow each other, except where several ranks hold the same.
    ranges: Arc<[Range<usize>]>,
}

impl Split {
    /// Splits `total` places evenly. If they don't divide, the first ranks get one more.
    pub fn even(total: usize, group: &Group) -> Split {
        Split::from_fn(total, group, |rank| even_part(total, rank, group.size()))
    }

    /// Splits attention's query heads, and the key-value heads that they share, so that each rank has those it needs.
    ///
    /// Ranks get whole key-value heads with all their queries. Where ranks outnumber those, several hold the same
    /// one and split its queries. There can't be more ranks than query heads.
    pub fn heads(heads: usize, kv_heads: usize, group: &Group) -> Result<[Split; 2]> {
        let ranks = group.size();
        let is_shared_evenly = kv_heads > 0 && heads.is_multiple_of(kv_heads);
        ensure!(is_shared_evenly, Shape, "{heads} heads don't share {kv_heads} key-value heads evenly");
        ensure!(ranks <= heads, InvalidInput, "{heads} attention heads can't be split among {ranks} ranks");
        let queries = heads / kv_heads;
        if ranks <= kv_heads {
            let keys = Split::even(kv_heads, group);
            return Ok([keys.times(queries), keys]);
        }
        let teams = (0..kv_heads).map(|head| (head, even_part(ranks, head, kv_heads).len()));
        let seats: Vec<_> =
            teams.flat_map(|(head, size)| (0..size).map(move |seat| (head, seat, size))).collect();
        let own_queries = |(head, seat, size)| shifted(&even_part(queries, seat, size), head * queries);
        Ok([
            Split::from_fn(heads, group, |rank| own_queries(seats[rank])),
            Split::from_fn(kv_heads, group, |rank| seats[rank].0..seats[rank].0 + 1),
        ])
    }

    fn from_fn(total: usize, group: &Group, range: impl Fn(usize) -> Range<usize>) -> Split {
        Split { group: group.clone(), total, ranges: (0..group.size()).map(range).collect() }
    }

    /// The same split where each place is `width` places, as a head is of features.
    #[must_use]
    pub fn times(&self, width: usize) -> Split {
        let scaled = |place: usize| place.saturating_mul(width);
        Split::from_fn(scaled(self.total), &self.group, |rank| {
            scaled(self.ranges[rank].start)..scaled(self.ranges[rank].end)
        })
    }

    /// The same split as a part of an axis of `total` places, from `offset` on, for a matrix that joins several.
    #[must_use]
    pub fn within(&self, offset: usize, total: usize) -> Split {
        Split::from_fn(total, &self.group, |rank| shifted(&self.ranges[rank], offset))
    }

    /// The ranks that it is split among.
    pub fn group(&self) -> &Group {
        &self.group
    }

    /// The length of the whole axis.
    pub fn total(&self) -> usize {
        self.total
    }

    /// This rank's places.
    pub fn own(&self) -> Range<usize> {
        self.ranges[self.group.rank()].clone()
    }

    /// This rank's places as a slice of `axis`.
    pub fn shard(&self, axis: usize) -> Shard {
        Shard::range(axis, self.own().start, self.own().len())
    }

    /// Joins the ranks' parts of the last axis into the whole, which all then hold.
    #[track_caller]
    pub fn gather(&self, part: &Tensor) -> Tensor {
        op("gather", || {
            let (own, longest) = (self.own().len(), self.ranges.iter().map(Range::len).max().unwrap_or(0));
            let found = part.dim(-1).size()?;
            ensure!(found == own, Shape, "this rank holds {own} places, but is given {found}");
            if self.group.size() == 1 {
                return Ok(part.clone());
            }
            let padded = if own == longest { part.clone() } else { part.pad(&[(0, longest - own)], 0) };
            let all = self.group.gather_partials(&padded, -1);
            let is_first = |&rank: &usize| rank == 0 || self.ranges[rank] != self.ranges[rank - 1];
            let holders: Vec<_> = (0..self.group.size()).filter(is_first).collect();
            if holders.iter().map(|&rank| self.ranges[rank].len()).sum::<usize>()
                == longest * self.group.size()
            {
                return Ok(all);
            }
            let parts =
                holders.into_iter().map(|rank| all.narrow(-1, rank * longest, self.ranges[rank].len()));
            Ok(Tensor::concat(&parts.collect::<Vec<_>>(), -1))
        })
    }

    /// A parameter that is split along its first axis. Rows that several ranks hold get the sum of their gradients.
    pub(crate) fn tied(&self, rows: &Tensor) -> Tensor {
        if !rows.is_differentiated() || self.ranges.windows(2).all(|pair| pair[0].end <= pair[1].start) {
            return rows.clone();
        }
        let own = self.own();
        let whole = rows.moveaxis(0, -1).pad(&[(own.start, self.total - own.end)], 0);
        self.group.sum_gradients(&whole).narrow(-1, own.start, own.len()).moveaxis(-1, 0)
    }
}

fn shifted(range: &Range<usize>, offset: usize) -> Range<usize> {
    range.start.saturating_add(offset)..range.end.saturating_add(offset)
}
