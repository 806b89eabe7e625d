//! What a rank does with its core while it waits.
//!
//! MPI's own waits spin for ever, which starves a rank on the same core and burns one while a user types.

use std::thread;
use std::time::{Duration, Instant};

/// How long a waiting rank keeps its core, and how long it stays awake.
const SPIN_FOR: Duration = Duration::from_micros(20);
const AWAKE_FOR: Duration = Duration::from_millis(5);

/// A yield that takes this long gave the core to other work, which is then expected for a while.
const SLOW_YIELD: Duration = Duration::from_millis(1);
const CROWDED_FOR: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(crate) struct Patience {
    last_slow_yield: Option<Instant>,
}

impl Patience {
    /// Pauses between two polls, for longer the longer the wait has been.
    pub fn pause(&mut self, waited: Duration) {
        match waited {
            _ if waited < SPIN_FOR => std::hint::spin_loop(),
            _ if waited < AWAKE_FOR => self.give_way(),
            _ => thread::sleep((waited / 100).min(AWAKE_FOR)),
        }
    }

    /// Lets others run for as short a time as possible.
    ///
    /// On a busy machine a yield waits out everyone else's time slice, whereas a sleeper is let back in on waking.
    pub fn give_way(&mut self) {
        if self.last_slow_yield.is_some_and(|then| then.elapsed() < CROWDED_FOR) {
            return thread::sleep(SPIN_FOR);
        }
        let start = Instant::now();
        thread::yield_now();
        self.last_slow_yield = (start.elapsed() > SLOW_YIELD).then(Instant::now);
    }
}
