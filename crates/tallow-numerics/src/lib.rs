//! Matrix factorisations and Fourier transforms on slices.
//!
//! Most of the work is done by `nalgebra` and `rustfft`. Their generic code is instantiated here, behind plain
//! functions, so that it is compiled once and not with every change to the tensor library.

#![forbid(unsafe_code)]

mod direct;
mod fourier;
mod matrix;
mod singular;
mod spectral;

pub use direct::{cholesky, lu, qr, solve_lower};
pub use fourier::Fourier;
pub use matrix::{Failure, Matrix};
pub use singular::svd;
pub use spectral::{eig, eigh};
