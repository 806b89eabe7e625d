//! The operations on rows that the factorisations are made of.

/// Sums in several lanes, which the compiler can then keep in vectors.
pub(crate) fn dot(a: &[f64], b: &[f64]) -> f64 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<8>(), b.as_chunks::<8>());
    let mut sums = [0.0; 8];
    for (a, b) in a.iter().zip(b) {
        sums = std::array::from_fn(|lane| sums[lane] + a[lane] * b[lane]);
    }
    a_rest.iter().zip(b_rest).fold(sums.iter().sum(), |sum, (a, b)| sum + a * b)
}

pub(crate) fn add_scaled(sum: &mut [f64], scale: f64, term: &[f64]) {
    sum.iter_mut().zip(term).for_each(|(sum, term)| *sum += scale * term);
}

pub(crate) fn scale(values: &mut [f64], factor: f64) {
    values.iter_mut().for_each(|value| *value *= factor);
}

/// Turns two vectors in their plane, the first towards the second.
pub(crate) fn rotate((a, b): (&mut [f64], &mut [f64]), cos: f64, sin: f64) {
    a.iter_mut().zip(b).for_each(|(a, b)| (*a, *b) = (cos * *a + sin * *b, cos * *b - sin * *a));
}

/// The first element of the greatest size, with its sign.
pub(crate) fn largest(values: &[f64]) -> f64 {
    values.iter().fold(0.0, |most, &value| if value.abs() > most.abs() { value } else { most })
}

/// Puts `keys` in ascending order of their `place`, and tells `swap` of each exchange, the lower index first.
///
/// A selection sort makes the fewest exchanges, and each of these moves whole vectors.
pub(crate) fn sort_with<T: Copy, Place: PartialOrd>(
    keys: &mut [T],
    place: impl Fn(T) -> Place,
    mut swap: impl FnMut(usize, usize),
) {
    for i in 0..keys.len() {
        let least =
            (i..keys.len()).fold(i, |least, j| if place(keys[j]) < place(keys[least]) { j } else { least });
        if least != i {
            keys.swap(i, least);
            swap(i, least);
        }
    }
}
