//! A tensor's elements on their way into a file.

use std::collections::BTreeMap;
use std::io::Write;

use tallow_core::{Error, ErrorKind, Result, Tensor};

use crate::parse::in_tensor;

/// How many bytes are copied at a time, so that a large tensor isn't in memory twice.
const PIECE: usize = 1 << 20;

pub(crate) fn byte_count(tensor: &Tensor) -> Result<usize> {
    Ok(tensor.shape()?.iter().product::<usize>() * tensor.dtype().size())
}

/// Computes a tensor, and writes its elements in row-major order.
pub(crate) fn write_elements(tensor: &Tensor, out: &mut impl Write) -> Result<()> {
    let (count, step) = (tensor.shape()?.iter().product(), PIECE / tensor.dtype().size());
    let flat = tensor.reshape([count]);
    flat.eval()?;
    (0..count)
        .step_by(step)
        .try_for_each(|start| Ok(out.write_all(&flat.narrow(0, start, step.min(count - start)).to_bytes()?)?))
}

/// Things by name. A tree can give two tensors one name, which a file can't hold.
pub(crate) fn by_name<T>(named: impl IntoIterator<Item = (String, T)>) -> Result<BTreeMap<String, T>> {
    let mut map = BTreeMap::new();
    for (name, item) in named {
        if map.contains_key(&name) {
            return Err(in_tensor(&name)(Error::new(ErrorKind::InvalidInput, "the name is already taken")));
        }
        map.insert(name, item);
    }
    Ok(map)
}
