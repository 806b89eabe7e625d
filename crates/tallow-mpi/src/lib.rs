//! Collectives over MPI, on slices of bytes.
//!
//! Every collective opens with a letter from each member to each other one, whose label says what the sender is
//! doing (`label`). Small data rides in that letter, so checking that the ranks agree costs no extra round. A rank
//! that waits also takes in whatever else arrives (`post`), and so learns when another has failed or ended, or
//! is waiting for it in turn (`probe`).

#[cfg(target_os = "linux")]
mod cores;
mod exchange;
mod label;
mod patience;
mod post;
mod probe;
mod world;

pub use exchange::{Combine, Exchange};
pub use label::Call;
pub use world::World;

/// A result whose error says in words what went wrong among the ranks.
pub type Result<T> = std::result::Result<T, String>;
