//! A tensor's elements, from and to nested arrays.

use magnus::prelude::*;
use magnus::{Float, Integer, RArray, RComplex, Value};
use tallow::{DType, Element, Error, ErrorKind, Tensor, c64};

use super::plain::array_of;
use super::{FromRuby, IntoRuby, from_ruby, into_ruby};
use crate::failure::{Failure, Result};
use crate::table::Call;

/// The most axes that a tensor has. An array that holds itself ends here too.
const MAX_RANK: usize = 64;

/// A tensor without elements takes no memory, whatever its other sizes, but its arrays do.
const MAX_EMPTY: usize = 1 << 24;

/// How many elements are converted between two looks for an interrupt.
const STRETCH: usize = 1 << 16;

/// The tensor of a number, or of arrays that are nested evenly.
pub fn tensor_of(data: Value, dtype: DType, call: &Call) -> Result<Tensor> {
    let tensor = match dtype {
        DType::F32 => gather(data, call, |value| Ok(real(value, call)? as f32)),
        DType::Bool => gather(data, call, |value| Ok(real(value, call)? != 0.0)),
        DType::C64 => gather(data, call, |value| c64::from_ruby(value, call)),
        _ if dtype.is_integer() => gather(data, call, |value| whole(value, dtype, call)),
        _ => gather(data, call, |value| real(value, call)),
    };
    Ok(tensor?.cast(dtype))
}

/// Like [`tensor_of`] for integers alone, since a fraction or a boolean is no position.
pub(super) fn positions_of(data: Value, call: &Call) -> Result<Tensor> {
    gather(data, call, |value| i64::from_ruby(value, call))
}

fn real(value: Value, call: &Call) -> Result<f64> {
    match Float::from_value(value) {
        Some(float) => Ok(float.to_f64()),
        None if RComplex::from_value(value).is_some() => Err(Failure::Type("a Complex needs :c64".into())),
        None if value.is_kind_of(call.ruby.class_numeric()) => f64::from_ruby(value, call),
        None if value.is_kind_of(call.ruby.class_true_class()) => Ok(1.0),
        None if value.is_kind_of(call.ruby.class_false_class()) => Ok(0.0),
        None => Err(Failure::expected("numbers in the array", value)),
    }
}

/// The low 64 bits of a number that fits `dtype` once its fraction is cut off.
fn whole(value: Value, dtype: DType, call: &Call) -> Result<i64> {
    let number = match Integer::from_value(value) {
        Some(integer) => integer.to_i128().ok(),
        None => Some(real(value, call)?).filter(|real| real.is_finite()).map(|real| real as i128),
    };
    let count = 1i128 << (8 * dtype.size());
    let lowest =
        if matches!(dtype, DType::I8 | DType::I16 | DType::I32 | DType::I64) { -count / 2 } else { 0 };
    let fitting = number.filter(|number| (lowest..lowest + count).contains(number));
    Ok(fitting.ok_or_else(|| Error::new(ErrorKind::DType, format!("{value} doesn't fit {dtype}")))? as i64)
}

fn gather<T: Element>(data: Value, call: &Call, element: impl Fn(Value) -> Result<T>) -> Result<Tensor> {
    let (mut shape, mut first) = (Vec::new(), data);
    while let Some(array) = RArray::from_value(first) {
        if shape.len() == MAX_RANK {
            return Err(
                Error::new(ErrorKind::Shape, format!("the arrays are nested over {MAX_RANK} deep")).into()
            );
        }
        shape.push(array.len());
        first = array.entry(0)?;
    }
    let (mut elements, count) =
        (Vec::new(), shape.iter().fold(1, |count: usize, &size| count.saturating_mul(size)));
    elements
        .try_reserve_exact(count)
        .map_err(|cause| Error::new(ErrorKind::OutOfMemory, cause.to_string()))?;
    visit(data, &shape, &mut |value| {
        elements.push(element(value)?);
        pause(elements.len(), call)
    })?;
    Ok(Tensor::from_vec(elements, shape))
}

fn visit(data: Value, shape: &[usize], element: &mut impl FnMut(Value) -> Result<()>) -> Result<()> {
    match (RArray::from_value(data), shape) {
        (None, []) => element(data),
        (Some(array), [size, inner @ ..]) if array.len() == *size => {
            (0..*size as isize).try_for_each(|index| visit(array.entry(index)?, inner, element))
        }
        _ => Err(Error::new(ErrorKind::Shape, "the nested arrays differ in length or in depth").into()),
    }
}

fn pause(done: usize, call: &Call) -> Result<()> {
    if done.is_multiple_of(STRETCH) {
        call.ruby.thread_check_ints()?;
    }
    Ok(())
}

from_ruby! {
    c64: "Numeric" = |value, call| match RComplex::from_value(value) {
        Some(complex) => Ok(c64::new(complex.real()?, complex.imag()?)),
        None => Ok(c64::new(real(value, call)? as f32, 0.0)),
    };
}

into_ruby! {
    c64: "Complex" = |it, call| {
        RComplex::new(call.ruby.float_from_f64(it.re.into()), call.ruby.float_from_f64(it.im.into()))
    };
    Elements: "untyped" = |it, call| it.nested(&it.shape, &mut 0, call)?;
}

/// Computed elements, which become arrays nested as `shape` says, or one number if it is empty.
pub struct Elements {
    values: Values,
    shape: Vec<usize>,
}

enum Values {
    Bool(Vec<bool>),
    Signed(Vec<i64>),
    Unsigned(Vec<u64>),
    Single(Vec<f32>),
    Double(Vec<f64>),
    Complex(Vec<c64>),
}

impl Elements {
    /// `shape` must have as many elements as `tensor`.
    pub fn read(tensor: &Tensor, shape: Vec<usize>) -> tallow::Result<Elements> {
        tensor.eval()?;
        let mut outer = shape.iter().take_while(|&&size| size > 0);
        if shape.contains(&0)
            && outer.try_fold(1, |count: usize, &size| count.checked_mul(size)).is_none_or(|n| n > MAX_EMPTY)
        {
            let cause = format!("the shape {shape:?} would make more than {MAX_EMPTY} empty arrays");
            return Err(Error::new(ErrorKind::OutOfMemory, cause));
        }
        let values = match tensor.dtype() {
            DType::Bool => Values::Bool(tensor.to_vec()?),
            DType::U64 => Values::Unsigned(tensor.to_vec()?),
            DType::F64 => Values::Double(tensor.to_vec()?),
            DType::C64 => Values::Complex(tensor.to_vec()?),
            dtype if dtype.is_integer() => Values::Signed(tensor.to_vec()?),
            _ => Values::Single(tensor.to_vec()?),
        };
        Ok(Elements { values, shape })
    }

    fn nested(&self, shape: &[usize], done: &mut usize, call: &Call) -> Result<Value> {
        if let [size, inner @ ..] = shape {
            return array_of((0..*size).map(|_| self.nested(inner, done, call)), call);
        }
        let index = std::mem::replace(done, *done + 1);
        pause(*done, call)?;
        match &self.values {
            Values::Bool(values) => values[index].into_ruby(call),
            Values::Signed(values) => values[index].into_ruby(call),
            Values::Unsigned(values) => values[index].into_ruby(call),
            Values::Single(values) => values[index].into_ruby(call),
            Values::Double(values) => values[index].into_ruby(call),
            Values::Complex(values) => values[index].into_ruby(call),
        }
    }
}
