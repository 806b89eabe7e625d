//! Primitives whose elements each depend on a whole row.

use std::cmp::Ordering;

use super::{binary, replaced};
use crate::array::Array;
use crate::primitive::{ArgSort, RandomBits, Scan, Search, threefry};
use crate::scalar::Scalar::{self, Float, Int};

/// The row of `x` that `index` lies in.
fn row(x: &Array, index: &[usize]) -> impl Iterator<Item = Scalar> {
    let last = index.len() - 1;
    (0..x.shape()[last]).map(move |column| x.get(&replaced(index, last, column)))
}

fn column(index: &[usize]) -> usize {
    index[index.len() - 1]
}

fn compare(a: Scalar, b: Scalar) -> Ordering {
    match (a, b) {
        (Int(a), Int(b)) => a.cmp(&b),
        _ => a.float().partial_cmp(&b.float()).unwrap_or(a.is_nan().cmp(&b.is_nan())),
    }
}

pub(super) fn scan(scan: Scan, x: &Array, index: &[usize]) -> Scalar {
    let combine = |total: Scalar, next: Scalar| match scan.operator() {
        Some(operator) => binary(operator, total, next),
        None => Float(scan.on_floats(total.float(), next.float())),
    };
    row(x, index).take(column(index) + 1).reduce(combine).expect("an element's row isn't empty")
}

pub(super) fn argsort(sort: ArgSort, x: &Array, index: &[usize]) -> Scalar {
    let mut entries: Vec<_> = row(x, index).zip(0..).collect();
    entries.sort_by(|a, b| if sort.descending { compare(b.0, a.0) } else { compare(a.0, b.0) });
    Int(entries[column(index)].1)
}

pub(super) fn search(search: Search, inputs: &[Array], index: &[usize]) -> Scalar {
    let is_before = if search.after_equals { Ordering::is_le } else { Ordering::is_lt };
    let value = inputs[1].get(index);
    Int(row(&inputs[0], index).filter(|&element| is_before(compare(element, value))).count() as i128)
}

pub(super) fn random_bits(bits: RandomBits, inputs: &[Array], index: &[usize]) -> Scalar {
    let key: Vec<_> = row(&inputs[0], index).map(|word| word.int() as u32).collect();
    let counter = inputs[1].get(&index[..index.len() - 1]).int() + column(index) as i128 / 2;
    let (mut first, mut second) = ([0], [0]);
    threefry([key[0], key[1]], counter as u64, &mut first, &mut second);
    let [word] = [first, second][column(index) % 2];
    if bits.as_fractions { Float(RandomBits::fraction(word).into()) } else { Int(word.into()) }
}

/// The result of a bitcast, put together from bytes, since a NaN's wouldn't survive as a [`Scalar`].
pub(super) fn copy_bytes(x: &Array, out: &mut [u8]) {
    for (index, out) in super::indices(x.shape()).zip(out.chunks_mut(x.dtype.size())) {
        out.copy_from_slice(&x.buffer.bytes()[x.layout.offset_of(&index) * out.len()..][..out.len()]);
    }
}
