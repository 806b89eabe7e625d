use tallow::{DType, Tensor, c64, grad};

rows! {
    "complex" => |a, b| (Tensor::complex(a, b), a.cast(DType::C64), a * c64::new(1.0, -2.0)),
    "parts" => |z| (z.real(), z.imag(), z.conj(), z.abs(), z.angle(), z.sign(), -z, z.view(DType::F32)),
    "arithmetic" => |z, w| (z + w, z - w, z * w, z / w, z.eq(w), z.ne(z), z.real().gt(0).select(z, w)),
    "powers" => |z| (z.exp(), z.expm1(), z.log(), z.log1p(), z.sqrt(), z.pow(1.5), z.square()),
    "trigonometry" => |z| (z.sin(), z.cos(), z.tan(), z.sinh(), z.cosh(), z.tanh()),
    "reductions" => |z| (z.sum(0), z.mean(..), z.prod(1), z.var(1, 0), z.std(1, 1), z.cumsum(1), z.any(0)),
    "moves" => |z, indices| (z.t().take(indices, 0), z.pad(&[(1, 0)], 2), z.index_add(indices, z, 1)),
    "matmul" => |z, w| z.matmul(w),
    "gradient" => |z, w| grad(|z| (z * z * w).real().sum(..) + z.abs().sum(..), z),
}
