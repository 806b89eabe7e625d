//! Making tensors from Ruby's values, asking about them and reading them.

use magnus::{RString, Value};
use tallow::{DType, Device, Index, Key, QTensor, QType, Tensor, Tree};

use crate::convert::{Bytes, Elements, Indices, Item, Operand, Readable, Sizes, Viewed, operand, tensor_of};
use crate::failure::{Failure, Result};
use crate::offload::offload;
use crate::table::table;
use crate::vm::with_bytes;

table! { METHODS for ["Tensor#"] with call {
    [shape] (x: Tensor) -> Vec<usize> => x.shape()?;
    [rank] (x: Tensor) -> usize => x.rank();
    [dim] (x: Tensor, axis: i64) -> usize => x.dim(axis).size()?;
    [size] (x: Tensor) -> usize => x.count().size()?;
    [dtype] (x: Tensor) -> DType => x.dtype();
    [device] (x: Tensor) -> Device => x.device();
    [is_frozen is_symbolic is_differentiated] (x: Tensor) -> bool => this!(Tensor)(&x);
    [to_a] (x: Readable) -> Elements
        => x.read(call, |x| Elements::read(x, if x.rank() == 0 { vec![1] } else { x.shape()? }))?;
    [values] (x: Readable) -> Elements => x.read(call, |x| Elements::read(x, vec![x.count().size()?]))?;
    [item] (x: Readable) -> Elements
        => x.read(call, |x| x.item::<f64>().and_then(|_| Elements::read(x, vec![])))?;
    [to_bytes] (x: Readable) -> Bytes => Bytes(x.read(call, Tensor::to_bytes)?);
    [quantize] (x: Tensor, qtype: QType) -> QTensor => QTensor::quantize(&x, qtype)?;
}}

table! { QUANTIZED for ["QTensor#"] {
    [dequantize] (weight: QTensor) => weight.dequantize();
    [project] (weight: QTensor, x: Tensor) => weight.project(&x);
    [embedding] (weight: QTensor, ids: Indices) => weight.embedding(&ids.0);
}}

table! { NATIVE for ["Native."] with call {
    [tensor] (data: Value, dtype: DType, device: Device) => tensor_of(data, dtype, call)?.to_device(device);
    [from_bytes] (bytes: RString, dtype: DType, device: Device) => {
        let count = bytes.len() / dtype.size();
        with_bytes(bytes, |bytes| Tensor::from_bytes(bytes, dtype, [count])).to_device(device)
    };
    [zeros ones] (shape: Sizes; dtype: DType, device: Device)
        => this!(Tensor)(shape.0, dtype).to_device(device);
    [range] (start: Operand, stop: Operand, step: Operand, dtype: Option<DType>)
        => range([start, stop, step], dtype)?;
    [meeting] (number: Operand, dtype: DType) => number.meeting(dtype);
    [positions] (ids: Indices) => ids.0;
    [slice] (x: Viewed, index: Vec<Item>) => x.0.slice(items(index));
    [slice_assign] (x: Tensor, index: Vec<Item>, values: Operand)
        => operand!(values => x.slice_assign(items(index), values));
    [meshgrid_axis] (list: Tensor, lists: Vec<Tensor>, axis: usize) => {
        let sizes = || lists.iter().map(Tensor::count);
        let alone: Vec<_> =
            sizes().enumerate().map(|(at, size)| if at == axis { size } else { 1.into() }).collect();
        list.reshape(alone).broadcast_to(sizes().collect::<Vec<_>>())
    };
    [broadcast_with] (x: Viewed, others: Vec<Tensor>) => {
        let common = |shape, other: &Tensor| Tensor::broadcast_shapes(shape, other.all_dims());
        x.0.broadcast_to(others.iter().try_fold(x.0.all_dims(), common)?)
    };
    [key_state] (seed: u64) => Key::new(seed).tensors()[0].clone();
    [check_quantized] (weight: QTensor) -> QType => weight.qtype();
    [eval] (tensors: Value) -> () => Readable::eval_all(tensors, call)?;
    [display] (x: Readable) -> String => x.read(call, |x| x.eval().map(|()| x.to_string()))?;
    [describe_shape] (x: Tensor) -> String => format!("{:?}", x.all_dims());
    [check_environment] () -> () => tallow::check_environment()?;
}}

table! { SYSTEM for ["Tallow."] with call {
    [threads] () -> usize => tallow::threads();
    [cuda_is_available] () -> bool => offload(call, || Ok(tallow::cuda_is_available()))?;
    [devices] () -> Vec<Device>
        => offload(call, || Ok(tallow::devices()))?.iter().map(|info| info.device).collect();
}}

fn items(index: Vec<Item>) -> Vec<Index> {
    index.into_iter().map(|item| item.0).collect()
}

fn range(bounds: [Operand; 3], dtype: Option<DType>) -> Result<Tensor> {
    if let [Operand::Integer(start), Operand::Integer(stop), Operand::Integer(step)] = bounds {
        return Ok(Tensor::range(start, stop, step).cast(dtype.unwrap_or(DType::I64)));
    }
    let [start, stop, step] = bounds.map(|bound| match bound {
        Operand::Integer(number) => Ok(number as f64),
        Operand::Large(number) => Ok(number as f64),
        Operand::Float(number) => Ok(number),
        Operand::Tensor(_) => Err(Failure::Type("the bounds and the step must be real numbers".into())),
    });
    let (start, step) = (start?, step?);
    // Computed anew in f64, which would otherwise get the values rounded to f32.
    let steps = Tensor::arange(Tensor::range(start, stop?, step).count()).cast(DType::F64);
    Ok((steps * step + start).cast(dtype.unwrap_or(DType::F32)))
}
