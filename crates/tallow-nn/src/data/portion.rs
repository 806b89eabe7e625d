//! One rank's examples of a batch that several share.

use std::ops::Range;

use tallow_core::{Dim, Group};

use crate::shard::even_part;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Portion {
    pub group: Group,
    /// How many examples all ranks have together.
    total: usize,
}

impl Portion {
    /// `None` for a group of one.
    pub fn of(total: usize, group: &Group) -> Option<Portion> {
        (group.size() > 1).then(|| Portion { group: group.clone(), total })
    }

    fn counted(&self) -> Range<usize> {
        even_part(self.total, self.group.rank(), self.group.size())
    }

    /// The places in the batch that this rank computes on. Left with none, it takes the first, which then doesn't count.
    pub fn held(&self) -> Range<usize> {
        if self.is_counted() { self.counted() } else { 0..1 }
    }

    pub fn is_counted(&self) -> bool {
        !self.counted().is_empty()
    }

    /// This rank's share of the examples.
    pub fn share(&self) -> f64 {
        self.counted().len() as f64 / self.total as f64
    }

    /// For something that this rank's examples have `count` of, how many the whole batch has.
    pub fn in_all(&self, count: Dim) -> Dim {
        count * self.total / self.held().len()
    }

    /// Likewise, how many the examples before this rank's have.
    pub fn before(&self, count: Dim) -> Dim {
        count * self.held().start / self.held().len()
    }
}
