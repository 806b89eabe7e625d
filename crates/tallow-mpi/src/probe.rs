//! Finding ranks that wait for each other in a circle, by Chandy, Misra and Haas's edge chasing.
//!
//! A rank that has long waited for another sends it a probe. If that one is waiting too, it adds itself and passes
//! the probe on. One that comes back has been round a circle.

/// Ranks of which each waits for the next, and the last for the one that gets this.
#[derive(Default)]
pub(crate) struct Probe {
    pub ranks: Vec<usize>,
    /// How many of the receiver's letters the sender had. If more were on their way, its wait may be over.
    pub letters_taken: usize,
}

impl Probe {
    pub fn to_bytes(&self) -> Vec<u8> {
        let numbers = [&self.letters_taken].into_iter().chain(&self.ranks);
        numbers.flat_map(|&number| (number as u64).to_le_bytes()).collect()
    }

    pub fn from_bytes(bytes: &[u8]) -> Probe {
        let mut numbers = bytes.as_chunks().0.iter().map(|&number| u64::from_le_bytes(number) as usize);
        Probe { letters_taken: numbers.next().unwrap_or_default(), ranks: numbers.collect() }
    }

    pub fn sender(&self) -> usize {
        self.ranks[self.ranks.len() - 1]
    }

    /// Whether it is back at `rank`, which still waits for the `peer` that it was first sent to.
    pub fn is_back(&self, rank: usize, peer: usize) -> bool {
        self.ranks.starts_with(&[rank, peer])
    }

    /// Only the lowest rank's probe gets round, so that timing doesn't decide which rank has the error.
    pub fn goes_on_from(&self, rank: usize) -> bool {
        self.ranks[0] < rank && !self.ranks.contains(&rank)
    }

    /// The error, once it is back.
    pub fn describe(&self) -> String {
        let others: String =
            self.ranks[1..].iter().map(|rank| format!("rank {rank}, which waits for ")).collect();
        format!("the ranks are deadlocked: rank {0} waits for {others}rank {0}", self.ranks[0])
    }
}
