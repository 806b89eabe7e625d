//! The reference back end: each element of a result is a short formula of its index.
//!
//! It computes in `f64` and `i128`, rounds once, and copies even for views, so it shares no index
//! arithmetic with the tuned back end.

mod quantized;
mod rows;
mod spatial;

use super::{Backend, Inputs, Kernel};
use crate::Result;
use crate::array::Array;
use crate::group::link;
use crate::primitive::{Binary, Identity, Primitive, Reduce, Source, View};
use crate::scalar::Scalar::{self, Float, Int};

pub(super) struct Reference;

impl Backend for Reference {
    fn run(&self, kernel: &Kernel, inputs: &mut Inputs) -> Result<Array> {
        match kernel.primitive {
            Primitive::Identity(Identity::Transfer(_)) => by_elements(kernel, &[inputs.remove(0).on_host()?]),
            Primitive::Bitcast(_) => {
                Array::build(kernel.dtype, kernel.shape, |bytes| rows::copy_bytes(&inputs[0], bytes))
            }
            Primitive::Quantized(quantized) => quantized::run(*quantized, kernel, inputs),
            Primitive::Collective(collective) => link::run(collective, inputs.remove(0), kernel.shape),
            _ => by_elements(kernel, inputs),
        }
    }
}

fn by_elements(kernel: &Kernel, inputs: &[Array]) -> Result<Array> {
    let (mut outcome, size) = (Ok(()), kernel.dtype.size());
    let result = Array::build(kernel.dtype, kernel.shape, |bytes: &mut [u8]| {
        outcome = indices(kernel.shape).zip(bytes.chunks_mut(size)).try_for_each(|(index, bytes)| {
            bytes.copy_from_slice(&element(kernel, inputs, &index)?.to_bytes(kernel.dtype)[..size]);
            Ok(())
        });
    });
    outcome.and(result)
}

fn element(kernel: &Kernel, inputs: &[Array], index: &[usize]) -> Result<Scalar> {
    let input = |which: usize| inputs[which].get(index);
    Ok(match kernel.primitive {
        Primitive::Source(Source::Fill { element, dtype, .. }) => Scalar::from_bytes(element, *dtype),
        Primitive::Source(Source::Iota(_)) => Int(index[0] as i128),
        Primitive::Source(Source::Size(size)) => Int(size.get()?.into()),
        Primitive::Identity(_) | Primitive::Cast(_) => input(0),
        Primitive::Unary(function) => match input(0) {
            Int(x) => Int(function.on_int(x)),
            x => Float(function.on_float(x.float())),
        },
        Primitive::Binary(function) => binary(*function, input(0), input(1)),
        Primitive::Select(_) => input(if input(0).is_true() { 1 } else { 2 }),
        Primitive::Reduce(reduce) => reduced(reduce, &inputs[0], index),
        Primitive::Scan(scan) => rows::scan(*scan, &inputs[0], index),
        Primitive::ArgSort(sort) => rows::argsort(*sort, &inputs[0], index),
        Primitive::Search(search) => rows::search(*search, inputs, index),
        Primitive::RandomBits(bits) => rows::random_bits(*bits, inputs, index),
        Primitive::Bitcast(_) | Primitive::Quantized(_) | Primitive::Collective(_) => {
            unreachable!("these are computed whole")
        }
        Primitive::View(view) => inputs[0].get(&viewed_index(view, inputs[0].shape(), kernel.shape, index)?),
        Primitive::Concat(concat) => {
            let (mut part, mut position) = (0, index[concat.axis]);
            while position >= inputs[part].shape()[concat.axis] {
                position -= inputs[part].shape()[concat.axis];
                part += 1;
            }
            inputs[part].get(&replaced(index, concat.axis, position))
        }
        Primitive::Gather(gather) => {
            let position = gather.position(input(1).int(), inputs[0].shape()[gather.axis])?;
            inputs[0].get(&replaced(index, gather.axis, position))
        }
        Primitive::SliceUpdate(update) => {
            let (axis, distance) = (update.axis, index[update.axis] as isize - update.start.get()? as isize);
            let position =
                usize::try_from(distance / update.step).ok().filter(|_| distance % update.step == 0);
            match position.filter(|&position| position < inputs[1].shape()[axis]) {
                Some(position) => inputs[1].get(&replaced(index, axis, position)),
                None => input(0),
            }
        }
        Primitive::Scatter(scatter) => {
            let (axis, mut value) = (scatter.axis, input(0));
            for update in (0..inputs[1].shape()[axis]).map(|position| replaced(index, axis, position)) {
                if scatter.gather().position(inputs[1].get(&update).int(), kernel.shape[axis])? == index[axis]
                {
                    let new = inputs[2].get(&update);
                    value = scatter.combine.map_or(new, |combine| binary(combine, value, new));
                }
            }
            value
        }
        Primitive::Matmul(_) => {
            let (a, b, last) = (&inputs[0], &inputs[1], index.len() - 1);
            let b_index = &index[index.len() - b.shape().len()..];
            (0..a.shape()[last]).fold(Int(0), |sum, k| {
                let (a, b) =
                    (a.get(&replaced(index, last, k)), b.get(&replaced(b_index, b_index.len() - 2, k)));
                binary(Binary::Add, sum, binary(Binary::Mul, a, b))
            })
        }
        Primitive::Spatial(spatial) => spatial::element(spatial, inputs, index)?,
        Primitive::Fused(_) => unreachable!("fused primitives reach this back end decomposed"),
    })
}

fn binary(function: Binary, a: Scalar, b: Scalar) -> Scalar {
    match (a, b) {
        (Int(a), Int(b)) => Int(function.on_ints(a, b)),
        _ => Float(function.on_floats(a.float(), b.float())),
    }
}

fn reduced(Reduce { reduction, axes }: &Reduce, x: &Array, index: &[usize]) -> Scalar {
    let sizes: Vec<_> = axes.iter().map(|&axis| x.shape()[axis]).collect();
    let values = || {
        indices(&sizes).map(|within| {
            let mut index = index.to_vec();
            axes.iter().zip(within).for_each(|(&axis, position)| index[axis] = position);
            x.get(&index)
        })
    };
    let total = values().fold(reduction.identity(x.dtype), |a, b| binary(reduction.operator(), a, b));
    if !reduction.finds_position() {
        return total;
    }
    Int(values().position(|value| value == total || value.is_nan()).unwrap_or(0) as i128)
}

/// The index in a view's input of the element at `index` in its result.
fn viewed_index(view: &View, from: &[usize], to: &[usize], index: &[usize]) -> Result<Vec<usize>> {
    Ok(match view {
        View::Reshape(_) => unravel(index.iter().zip(to).fold(0, |flat, (i, size)| flat * size + i), from),
        View::Permute(order) => {
            let mut source = index.to_vec();
            order.iter().zip(index).for_each(|(&axis, &position)| source[axis] = position);
            source
        }
        View::Broadcast(_) => {
            let aligned = index[to.len() - from.len()..].iter().zip(from);
            aligned.map(|(&position, &size)| if size == 1 { 0 } else { position }).collect()
        }
        View::Slice { axis, start, step, .. } => {
            replaced(index, *axis, start.size()?.wrapping_add_signed(index[*axis] as isize * step))
        }
        View::Windows { axis, step, .. } => {
            replaced(&index[..from.len()], *axis, index[*axis] * step + index[from.len()])
        }
    })
}

/// Every index of a shape, in row-major order.
fn indices(shape: &[usize]) -> impl Iterator<Item = Vec<usize>> {
    (0..shape.iter().product()).map(|position| unravel(position, shape))
}

fn unravel(mut position: usize, shape: &[usize]) -> Vec<usize> {
    let mut index = vec![0; shape.len()];
    for axis in (0..shape.len()).rev() {
        (index[axis], position) = (position % shape[axis], position / shape[axis]);
    }
    index
}

fn replaced(index: &[usize], axis: usize, position: usize) -> Vec<usize> {
    let mut index = index.to_vec();
    index[axis] = position;
    index
}
