//! Printing tensors as NumPy does: nested, aligned, and with the middle of large ones left out.

use std::fmt::{self, Write};

use crate::array::Array;
use crate::scalar::Scalar;
use crate::{DType, Tensor};

/// Tensors with more elements than this show only the edges of each axis.
const MAX_IN_FULL: usize = 1000;
const EDGE: usize = 3;
/// However many axes there are, no more elements than this are shown.
const MAX_SHOWN: usize = 10_000;
const LINE_WIDTH: usize = 100;
const DEFAULT_PRECISION: usize = 4;

struct Printer<'a> {
    array: &'a Array,
    summarised: bool,
}

impl Printer<'_> {
    /// The indices shown along an axis, with `None` for the gap.
    fn shown(&self, axis: usize) -> Vec<Option<usize>> {
        let size = self.array.shape()[axis];
        if !self.summarised || size <= 2 * EDGE {
            return (0..size).map(Some).collect();
        }
        (0..EDGE).map(Some).chain([None]).chain((size - EDGE..size).map(Some)).collect()
    }

    fn collect(&self, index: &mut Vec<usize>, values: &mut Vec<Scalar>) {
        if index.len() == self.array.shape().len() {
            return values.push(self.array.get(index));
        }
        for position in self.shown(index.len()).into_iter().flatten() {
            if values.len() < MAX_SHOWN {
                index.push(position);
                self.collect(index, values);
                index.pop();
            }
        }
    }

    fn write(&self, f: &mut fmt::Formatter<'_>, axis: usize, cells: &mut &[String]) -> fmt::Result {
        let inner_axes = self.array.shape().len() - axis;
        if inner_axes == 0 {
            return f.write_str(cells.split_off_first().map_or("", |cell| cell));
        }
        let cell_width = cells.first().map_or(0, String::len) + 2;
        let per_line = if inner_axes == 1 { (LINE_WIDTH / cell_width).max(1) } else { 1 };
        f.write_char('[')?;
        for (place, position) in self.shown(axis).into_iter().enumerate() {
            match place {
                0 => {}
                _ if place % per_line != 0 => f.write_str(", ")?,
                _ => write!(
                    f,
                    ",\n{}{:indent$}",
                    if inner_axes > 2 { "\n" } else { "" },
                    "",
                    indent = axis + 1
                )?,
            }
            match position {
                _ if cells.is_empty() => return f.write_str("...]"),
                Some(_) => self.write(f, axis + 1, cells)?,
                None => f.write_str("...")?,
            }
        }
        f.write_char(']')
    }
}

/// The values as text of one width and, for floats, one notation.
fn cells(values: &[Scalar], dtype: DType, precision: Option<usize>) -> Vec<String> {
    let parts = |value: &Scalar| [value.float().abs(), value.complex().im.abs().into()];
    let finite = || values.iter().flat_map(parts).filter(|value| value.is_finite());
    let scientific = finite().any(|value| value >= 1e8) || {
        let largest = finite().fold(0.0, f64::max);
        0.0 < largest && largest < 1e-3
    };
    let whole = !scientific && finite().all(|value| value.fract() == 0.0);
    let precision = precision.unwrap_or(if whole { 1 } else { DEFAULT_PRECISION });
    let text = |value: &Scalar| match *value {
        Scalar::Int(value) if dtype == DType::Bool => (value != 0).to_string(),
        Scalar::Int(value) => value.to_string(),
        Scalar::Float(value) if scientific => format!("{value:.precision$e}"),
        Scalar::Float(value) => format!("{value:.precision$}"),
        Scalar::Complex(value) if scientific => format!("{value:.precision$e}"),
        Scalar::Complex(value) => format!("{value:.precision$}"),
    };
    let texts: Vec<_> = values.iter().map(text).collect();
    let width = texts.iter().map(String::len).max().unwrap_or(0);
    texts.iter().map(|text| format!("{text:>width$}")).collect()
}

/// Computes the tensor and prints its values. A precision such as `{:.2}` applies to each.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let array = match self.array() {
            Ok(array) if array.count() == 0 => return f.write_str("[]"),
            Ok(array) => array,
            Err(error) => return write!(f, "<{error}>"),
        };
        let printer = Printer { array: &array, summarised: array.count() > MAX_IN_FULL };
        let mut values = Vec::new();
        printer.collect(&mut Vec::new(), &mut values);
        printer.write(f, 0, &mut &cells(&values, array.dtype, f.precision())[..])
    }
}

/// Computes the tensor and prints its dtype, shape and values.
impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Ok(spec) = self.spec() {
            write!(f, "{}{}{}", spec.dtype, spec.shape, if spec.shape.len() > 1 { '\n' } else { ' ' })?;
        }
        fmt::Display::fmt(self, f)
    }
}
