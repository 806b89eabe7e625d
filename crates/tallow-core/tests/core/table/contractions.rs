use tallow::Tensor;

rows! {
    "addmm" => |c, a, b| (c.addmm(a, b, 0.5, 2.0), c.addmm(a, b, 1.0, 0.0)),
    "tensordot" => |a, b| (a.tensordot(b, [0, 2], [1, 0]), a.inner(&b.t())),
    "vectors" => |a, b| (a.outer(b), a.vecdot(b, -1), a.cross(b, -1), a.kron(b)),
    "hadamard" => |x| x.hadamard_transform(),
    "gather_mm" => |a, b, i, j| a.gather_mm(b, i, j),
    "segmented_mm" => |a, b| a.segmented_mm(b, &Tensor::new([[0, 1], [1, 3], [2, 2]])),
    "mask_blocks" => |x, mask| x.mask_blocks(mask, 2),
    "einsum_one" => |x| ["iij->ji", "iji", "...j->...", "Bba", "iii->"].map(|equation| Tensor::einsum(equation, &[x])),
    "einsum_two" => |a, b| ["...ij,...jk", "bij,bjk->kb", "aij, bjk -> i", "bij,bjk->bijk"].map(|equation| Tensor::einsum(equation, &[a, b])),
    "einsum_chain" => |a, b, v| (Tensor::einsum("ij,jk,k,l->li", &[a, b, v, v]), Tensor::einsum("ij,jk,kl,lm,m,i", &[a, b, a, b, v, v])),
}
