//! Combining the ranks' elements. Terms are taken in the order of the ranks, so timing never changes a result.

use bytemuck::{Pod, bytes_of, pod_read_unaligned};
use half::{bf16, f16};

use crate::DType;
use crate::primitive::Combination;

/// How many partial results are kept at once, in the wide type.
const BLOCK: usize = 1024;

/// Fills `out` from `terms`, which are the bytes of elements of `dtype` and needn't be aligned.
pub(super) fn combine(combination: Combination, dtype: DType, terms: &[&[u8]], out: &mut [u8]) {
    macro_rules! by {
        ($widen:expr, $narrow:expr, $add:expr) => {
            match combination {
                Combination::Sum => fold(terms, out, $widen, $narrow, $add),
                Combination::Max => fold(terms, out, $widen, $narrow, larger),
                Combination::Min => fold(terms, out, $widen, $narrow, smaller),
            }
        };
        (integer $type:ty) => {
            by!(|x: $type| x, |x| x, <$type>::wrapping_add)
        };
    }
    match dtype {
        DType::F16 => by!(f16::to_f32, f16::from_f32, |a, b| a + b),
        DType::BF16 => by!(bf16::to_f32, bf16::from_f32, |a, b| a + b),
        DType::F32 | DType::C64 => by!(|x: f32| x, |x| x, |a, b| a + b),
        DType::F64 => by!(|x: f64| x, |x| x, |a, b| a + b),
        DType::Bool | DType::U8 => by!(integer u8),
        DType::U16 => by!(integer u16),
        DType::U32 => by!(integer u32),
        DType::U64 => by!(integer u64),
        DType::I8 => by!(integer i8),
        DType::I16 => by!(integer i16),
        DType::I32 => by!(integer i32),
        DType::I64 => by!(integer i64),
    }
}

fn fold<T: Pod, Wide: Pod>(
    terms: &[&[u8]],
    out: &mut [u8],
    widen: impl Fn(T) -> Wide,
    narrow: impl Fn(Wide) -> T,
    operator: impl Fn(Wide, Wide) -> Wide,
) {
    let (size, mut totals) = (size_of::<T>(), [Wide::zeroed(); BLOCK]);
    for (start, out) in (0..).step_by(BLOCK * size).zip(out.chunks_mut(BLOCK * size)) {
        let elements =
            |term: usize| terms[term][start..].chunks_exact(size).map(|x| widen(pod_read_unaligned(x)));
        totals.iter_mut().zip(elements(0)).for_each(|(total, x)| *total = x);
        for term in 1..terms.len() {
            totals.iter_mut().zip(elements(term)).for_each(|(total, x)| *total = operator(*total, x));
        }
        for (out, &total) in out.chunks_exact_mut(size).zip(&totals) {
            out.copy_from_slice(bytes_of(&narrow(total)));
        }
    }
}

fn is_nan<T: PartialOrd>(x: &T) -> bool {
    x.partial_cmp(x).is_none()
}

fn larger<T: PartialOrd>(a: T, b: T) -> T {
    if b > a || is_nan(&b) { b } else { a }
}

fn smaller<T: PartialOrd>(a: T, b: T) -> T {
    if b < a || is_nan(&b) { b } else { a }
}
