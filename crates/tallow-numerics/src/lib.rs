//! Matrix factorisations and Fourier transforms on slices.
//!
//! Each writes to memory of the caller's and works in the thread's scratch space, so a steady loop allocates
//! nothing. The factorisations may overwrite their input.

#![forbid(unsafe_code)]

mod eigen;
mod elimination;
mod fourier;
mod matrix;
mod reflections;
mod singular;
mod symmetric;
mod vector;

pub use eigen::eig;
pub use elimination::{cholesky, lu, solve_lower};
pub use fourier::Fourier;
pub use matrix::{Failure, Matrix, with_room};
pub use reflections::qr;
pub use singular::svd;
pub use symmetric::eigh;
