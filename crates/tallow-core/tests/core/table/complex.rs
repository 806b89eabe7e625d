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
    "solve" => |z, w| (z + Tensor::eye(2, DType::F32) * 5).solve(w),
    "norm" => |z| (z.norm(..), z.vector_norm(1.0, 0), z.vecdot(&z.flip(0), 0)),
    "fft" => |z| (z.fft(-1), z.ifft(0), z.fft(..)),
    "rfft" => |x| (x.rfft(-1), x.rfft([1, 0])),
    "irfft" => |z| (z.irfft(4, -1), z.irfft(5, ..), z.irfft(7, -1), z.irfft(1, 0)),
    "frequencies" => |x| (x.fftshift(..), x.ifftshift(1), Tensor::fftfreq(5, 0.1), Tensor::fftfreq(4, 1.0), Tensor::rfftfreq(5, 0.5)),
    "gradient" => |z, w| grad(|z| (z * z * w).real().sum(..) + z.abs().sum(..), z),
}
