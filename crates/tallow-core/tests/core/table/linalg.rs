use tallow::MatrixNorm::{Frobenius, Infinity, Nuclear, One, Spectral};
use tallow::Triangle::{Lower, Upper};
use tallow::{DType, Tensor};

fn positive_definite(x: &Tensor) -> Tensor {
    x.matmul(&x.t()) + Tensor::eye(x.dim(-2), DType::F32)
}

rows! {
    "cholesky" => |x| (positive_definite(x).cholesky(), positive_definite(x).cholesky().cholesky_inv()),
    "qr" => |x| x.qr(),
    "svd" => |x| (x.svd(), x.svdvals()),
    "eigh" => |x| ((x + x.t()).eigh(), (x + x.t()).eigvalsh()),
    "eig" => |x| (x.eig(), x.eigvals()),
    "lu" => |x| (x.lu(), x.lu_factor()),
    "solve" => |a, b| (a.solve(b), a.solve_triangular(b, Lower), a.solve_triangular(b, Upper)),
    "inv" => |a| (a.inv(), a.tri_inv(Lower), a.tri_inv(Upper)),
    "pinv" => |a| a.pinv(),
    "det" => |a| a.det(),
    "slogdet" => |a| a.slogdet(),
    "vector_norm" => |x| (x.norm(..), [2.0, 1.0, 0.0, 3.0, -1.5, f64::INFINITY, f64::NEG_INFINITY].map(|order| x.vector_norm(order, -1))),
    "matrix_norm" => |x| [Frobenius, Nuclear, Spectral, One, Infinity].map(|norm| x.matrix_norm(norm)),
}
