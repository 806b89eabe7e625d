//! A device's memory, kept by size so that a steady loop never asks the driver for more.

use std::collections::BTreeMap;

use crate::driver::Address;
use crate::{Error, Result};

const SMALLEST_BLOCK: usize = 256;
/// Idle memory is kept up to twice the most that was ever in use at once, or to this if that is less.
const IDLE_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Block {
    pub address: Address,
    size: usize,
}

#[derive(Default)]
pub(super) struct Pool {
    /// By size, each with the number of submissions before it came back. The latest comes last.
    idle: BTreeMap<usize, Vec<(Address, u64)>>,
    submissions: u64,
    idle_bytes: usize,
    held_bytes: usize,
    peak_bytes: usize,
    largest_block: usize,
    most_bytes: usize,
}

impl Pool {
    pub fn new(largest_block: usize, most_bytes: usize) -> Pool {
        Pool { largest_block, most_bytes, ..Pool::default() }
    }

    /// Rounding up lets the next, slightly longer batch have the same block.
    fn size_for(&self, len: usize) -> usize {
        let len = len.max(SMALLEST_BLOCK);
        len.next_multiple_of(len.next_power_of_two() / 16).min(self.largest_block)
    }

    /// An idle block. One that is settled came back before the last submission.
    pub fn take(&mut self, len: usize, must_be_settled: bool) -> Option<Block> {
        let size = self.size_for(len);
        let blocks = self.idle.get_mut(&size)?;
        let usable =
            blocks.partition_point(|&(_, submissions)| !must_be_settled || submissions < self.submissions);
        let (address, _) = blocks.remove(usable.checked_sub(1)?);
        self.idle_bytes -= size;
        self.peak_bytes = self.peak_bytes.max(self.held_bytes - self.idle_bytes);
        Some(Block { address, size })
    }

    pub fn grow(&mut self, len: usize, allocate: impl FnOnce(usize) -> Result<Address>) -> Result<Block> {
        let (size, in_use) = (self.size_for(len), self.held_bytes - self.idle_bytes);
        let fits = size <= self.most_bytes.saturating_sub(self.held_bytes);
        match if fits { allocate(size) } else { Err(Error::OutOfMemory(String::new())) } {
            Err(Error::OutOfMemory(_)) => Err(Error::OutOfMemory(format!(
                "out of memory: no room for {len} bytes beside the {in_use} in use"
            ))),
            outcome => outcome.map(|address| {
                (self.held_bytes, self.peak_bytes) =
                    (self.held_bytes + size, self.peak_bytes.max(in_use + size));
                Block { address, size }
            }),
        }
    }

    pub fn put(&mut self, Block { address, size }: Block) {
        self.idle.entry(size).or_default().push((address, self.submissions));
        self.idle_bytes += size;
    }

    /// Says that every launch so far has been submitted.
    pub fn settle(&mut self) {
        self.submissions += 1;
    }

    pub fn is_wasteful(&self) -> bool {
        self.idle_bytes > (2 * self.peak_bytes).max(IDLE_BYTES)
    }

    pub fn drain_idle(&mut self) -> Vec<Block> {
        self.held_bytes -= std::mem::take(&mut self.idle_bytes);
        let of_size =
            |(size, blocks): (_, Vec<_>)| blocks.into_iter().map(move |(address, _)| Block { address, size });
        std::mem::take(&mut self.idle).into_iter().flat_map(of_size).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_is_used_again_at_once_but_uploaded_to_only_after_a_submission() {
        let mut pool = Pool::new(1 << 20, 3000);
        let block = pool.grow(1000, |_| Ok(7)).unwrap();
        pool.put(block);
        assert_eq!(
            [pool.take(2000, false), pool.take(1000, true), pool.take(1010, false)],
            [None, None, Some(block)]
        );
        pool.put(block);
        pool.settle();
        assert_eq!(pool.take(1000, true), Some(block));

        assert!(matches!(pool.grow(2500, |_| Ok(8)), Err(Error::OutOfMemory(_))));
        pool.put(block);
        assert_eq!(pool.drain_idle(), [block]);
        assert!(pool.grow(2500, |_| Ok(8)).is_ok());
    }
}
