//! Collectives on many tensors at once.

use tallow_core::{DType, Device, Tensor, Tree};

/// Large enough that a collective's latency doesn't count, and small enough that its copies don't.
const BUCKET_BYTES: usize = 32 << 20;

struct Bucket {
    kind: (DType, Device),
    bytes: usize,
    members: Vec<usize>,
}

/// Lays the chosen tensors of a tree end to end in buckets, and replaces them with what `collective` makes of each.
///
/// `is_chosen` gets each tensor with its place in the tree. Absent ones stay.
pub(crate) fn in_buckets(
    tree: &mut impl Tree,
    is_chosen: impl Fn(usize, &Tensor) -> bool,
    collective: impl Fn(&Tensor) -> Tensor,
) {
    let mut tensors: Vec<_> = tree.tensors().into_iter().cloned().collect();
    let mut buckets = Vec::<Bucket>::new();
    let chosen =
        tensors.iter().enumerate().filter(|&(place, tensor)| !tensor.is_absent() && is_chosen(place, tensor));
    for (place, tensor) in chosen {
        let kind = (tensor.dtype(), tensor.device());
        let bytes = tensor.count().size().unwrap_or(0) * tensor.dtype().size();
        match buckets.iter_mut().rfind(|bucket| bucket.kind == kind) {
            Some(bucket) if bucket.bytes + bytes <= BUCKET_BYTES => {
                bucket.bytes += bytes;
                bucket.members.push(place);
            }
            _ => buckets.push(Bucket { kind, bytes, members: vec![place] }),
        }
    }
    for Bucket { members, .. } in buckets {
        let counts: Vec<_> = members.iter().map(|&place| tensors[place].count()).collect();
        let flat: Vec<_> =
            members.iter().zip(&counts).map(|(&place, &count)| tensors[place].reshape([count])).collect();
        for (place, part) in members.into_iter().zip(collective(&Tensor::concat(&flat, 0)).split(counts, 0)) {
            tensors[place] = part.reshape(tensors[place].all_dims());
        }
    }
    let mut tensors = tensors.into_iter();
    tree.for_each_tensor_mut(&mut |tensor| {
        *tensor = tensors.next().expect("the tree is the one that was listed")
    });
}
