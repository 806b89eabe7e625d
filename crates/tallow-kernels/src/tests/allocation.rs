use super::heap::allocations_of;
use super::{Random, on_each_isa};
use crate::attention::{Attention, Strided, attention};
use crate::gemm::{Matrix, Rhs, gemm};

/// The work is small enough to stay on the thread that counts.
#[test]
fn a_steady_loop_does_not_allocate() {
    let (x, mut out) = (Random(1).floats(270 * 40), vec![0.0; 270 * 40]);
    let (a, b) = (Matrix::row_major(&x, 10, 270), Matrix::row_major(&x, 10, 3));
    let view = Strided { data: &x[..], offset: 0, strides: [0, 0, 8, 1] };
    let (batch, heads, kv_heads, queries, keys, depth, value_depth) = (1, 1, 1, 40, 40, 8, 8);
    let (q, k, v, bias, scale, causal, segments) =
        (view, view.to_elements(), view.to_elements(), None, 1.0, false, None);
    let problem = Attention {
        batch,
        heads,
        kv_heads,
        queries,
        keys,
        depth,
        value_depth,
        q,
        k,
        v,
        bias,
        scale,
        causal,
        segments,
    };
    on_each_isa(|| {
        let mut allocations = || {
            allocations_of(|| {
                gemm(a.transposed(), Rhs::Plain(b), &[], &mut out[..270 * 3]);
                gemm(a, Rhs::Plain(Matrix::row_major(&x, 270, 5)), &[], &mut out[..10 * 5]);
                attention(&problem, &mut out[..40 * 8]);
            })
        };
        allocations();
        assert_eq!(allocations(), 0);
    });
}
