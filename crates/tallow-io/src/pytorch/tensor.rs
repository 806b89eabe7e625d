//! Tensors, from the calls that PyTorch would rebuild them with.

use std::cmp::Reverse;
use std::collections::HashMap;

use tallow_core::{DType, Error, Result, Tensor};

use super::pickle::{Object, Pickle, Value};
use crate::FileBytes;
use crate::content::{Found, Unreadable};
use crate::parse::{AXES_LIMIT, NESTING_LIMIT, bytes_of, damaged, over_nesting_limit, quoted, unsupported};

/// The most elements in a view that repeats them, as `expand` does, and so promises more than is stored.
const REPEATED_LIMIT: usize = 1 << 28;

/// Keys are numbers, and each use of one hashes it.
const KEY_LIMIT: usize = 256;

/// The names of each dtype: as a class of storage where it has one, and as itself.
const DTYPES: &[(&[&str], DType)] = &[
    (&["FloatStorage", "float32"], DType::F32),
    (&["HalfStorage", "float16"], DType::F16),
    (&["BFloat16Storage", "bfloat16"], DType::BF16),
    (&["DoubleStorage", "float64"], DType::F64),
    (&["LongStorage", "int64"], DType::I64),
    (&["IntStorage", "int32"], DType::I32),
    (&["ShortStorage", "int16"], DType::I16),
    (&["CharStorage", "int8"], DType::I8),
    (&["ByteStorage", "UntypedStorage", "uint8"], DType::U8),
    (&["BoolStorage", "bool"], DType::Bool),
    (&["ComplexFloatStorage", "complex64"], DType::C64),
    (&["uint16"], DType::U16),
    (&["uint32"], DType::U32),
    (&["uint64"], DType::U64),
];

/// How a pickle refers to a storage.
pub(super) struct StorageId<'a> {
    pub key: &'a str,
    pub dtype: DType,
    /// Early releases could refer to the elements of a storage from some place on.
    start: usize,
}

impl<'a> StorageId<'a> {
    pub fn parse(pickle: &Pickle<'a>, id: Value) -> Result<Self> {
        let &[Value::Text("storage"), class, Value::Text(key), _device, _count, ref rest @ ..] =
            pickle.items(id)
        else {
            return Err(malformed());
        };
        if key.len() > KEY_LIMIT {
            return Err(malformed());
        }
        let start = match rest.first().map(|&view| pickle.items(view)) {
            Some(&[_, start, _]) => index(start)?,
            _ => 0,
        };
        Ok(Self { key, dtype: dtype(pickle, class)??, start })
    }
}

/// The storages by key. Each becomes a flat tensor once, however many views share it.
pub(super) struct Storages<'a> {
    stored: HashMap<&'a str, FileBytes>,
    is_big_endian: bool,
    flat: HashMap<(&'a str, DType), Tensor>,
}

impl<'a> Storages<'a> {
    pub fn new(stored: HashMap<&'a str, FileBytes>, is_big_endian: bool) -> Self {
        Self { stored, is_big_endian, flat: HashMap::new() }
    }

    /// The tensor that `value` stands for, if it is one.
    pub fn tensor(&mut self, pickle: &Pickle<'a>, value: Value<'a>) -> Result<Option<Found>> {
        let call_of = |value| match pickle.object(value) {
            Some(Object::Call(call)) => (call.callable, call.arguments),
            _ => (Value::None, Value::None),
        };
        if matches!(pickle.object(value), Some(Object::Persistent(_))) && pickle.global(value).is_none() {
            return self.storage(pickle, value, None).map(|flat| Some(Ok(flat)));
        }
        let (mut function, mut arguments) = call_of(value);
        for _ in 0..NESTING_LIMIT {
            let Some(("torch._utils" | "torch._tensor" | "torch.tensor", name)) = pickle.global(function)
            else {
                return Ok(None);
            };
            (function, arguments) = match (name, pickle.items(arguments)) {
                ("_rebuild_parameter" | "_rebuild_parameter_with_state", &[inner, ..]) => call_of(inner),
                ("_rebuild_device_tensor_from_cpu_tensor", &[inner, ..]) => call_of(inner),
                ("_rebuild_from_type" | "_rebuild_from_type_v2", &[function, _, inner, ..]) => {
                    (function, inner)
                }
                ("_rebuild_tensor" | "_rebuild_tensor_v2", parts) => {
                    return self.rebuild(pickle, parts, None, parts.get(6)).map(Some);
                }
                ("_rebuild_tensor_v3", parts @ &[_, _, _, _, _, _, named, ..]) => {
                    return self.rebuild(pickle, parts, Some(named), parts.get(7)).map(Some);
                }
                // Sparse, quantized, nested and meta tensors.
                _ => {
                    return Err(unsupported(format_args!(
                        "the kind that PyTorch makes with {}",
                        quoted(name)
                    )));
                }
            };
        }
        Err(over_nesting_limit())
    }

    fn rebuild(
        &mut self,
        pickle: &Pickle<'a>,
        parts: &[Value],
        named: Option<Value>,
        flags: Option<&Value>,
    ) -> Result<Found> {
        let &[storage, offset, shape, strides, ..] = parts else { return Err(malformed()) };
        let (shape, strides) = (pickle.items(shape), pickle.items(strides));
        if shape.len() != strides.len() || shape.len() >= AXES_LIMIT {
            return Err(malformed());
        }
        let [shape, strides] =
            [shape, strides].map(|list| list.iter().copied().map(index).collect::<Result<Vec<_>>>());
        let Some(&Object::Persistent(id)) = pickle.object(storage) else { return Err(malformed()) };
        let named = named.or(pickle.items(id).get(1).copied()).ok_or_else(malformed)?;
        let dtype = match dtype(pickle, named)? {
            Ok(dtype) => dtype,
            Err(unreadable) => return Ok(Err(Unreadable { shape: shape?, ..unreadable })),
        };
        let mut tensor =
            view(&self.storage(pickle, storage, Some(dtype))?, index(offset)?, &shape?, &strides?)?;
        // PyTorch conjugates and negates lazily, and saves that it has yet to.
        for flag in flags.map_or(&[][..], |&flags| pickle.entries(flags)).iter().take(2) {
            match flag {
                [Value::Text("conj"), Value::Bool(true)] => tensor = tensor.conj(),
                [Value::Text("neg"), Value::Bool(true)] => tensor = -tensor,
                _ => {}
            }
        }
        tensor.check().map(|()| Ok(tensor))
    }

    /// A storage's elements, as its own dtype unless another is given.
    fn storage(&mut self, pickle: &Pickle<'a>, storage: Value, dtype: Option<DType>) -> Result<Tensor> {
        let Some(&Object::Persistent(id)) = pickle.object(storage) else { return Err(malformed()) };
        let id = StorageId::parse(pickle, id)?;
        let (key, dtype) = (id.key, dtype.unwrap_or(id.dtype));
        let bytes =
            self.stored.get(key).ok_or_else(|| damaged(format!("its storage {} is missing", quoted(key))))?;
        let count = bytes.len() / dtype.size();
        if !self.flat.contains_key(&(key, dtype)) {
            let flat = bytes.part(0..count * dtype.size()).elements(dtype, &[count], self.is_big_endian)?;
            self.flat.insert((key, dtype), flat);
        }
        view(&self.flat[&(key, dtype)], id.start, &[count.saturating_sub(id.start)], &[1])
    }
}

/// A strided view that copies nothing, as [`Tensor::as_strided`] would.
fn view(flat: &Tensor, offset: usize, shape: &[usize], strides: &[usize]) -> Result<Tensor> {
    if shape.contains(&0) {
        return Ok(Tensor::zeros(shape, flat.dtype()));
    }
    let (stored, reach_of) =
        (flat.shape()?[0], |axis: usize| (shape[axis] - 1).saturating_mul(strides[axis]));
    let mut reach = (0..shape.len()).map(reach_of).fold(1, usize::saturating_add);
    let is_too_large = bytes_of(shape, 1).is_none_or(|count| count > stored.max(REPEATED_LIMIT));
    if offset.saturating_add(reach) > stored || is_too_large {
        return Err(damaged(format!(
            "its shape {shape:?} promises more than the {stored} elements of its storage"
        )));
    }
    // From the longest stride to the shortest, each axis is cut out of the last one as windows.
    let mut moving: Vec<_> = (0..shape.len()).filter(|&axis| reach_of(axis) > 0).collect();
    moving.sort_by_key(|&axis| Reverse(strides[axis]));
    let mut tensor = flat.narrow(0, offset, reach);
    for &axis in &moving {
        reach -= reach_of(axis);
        tensor = tensor.unfold(-1, reach, strides[axis]);
    }
    let mut order: Vec<_> = (0..moving.len()).collect();
    order.sort_by_key(|&place| moving[place]);
    let sizes: Vec<_> =
        (0..shape.len()).map(|axis| if reach_of(axis) > 0 { shape[axis] } else { 1 }).collect();
    Ok(tensor.squeeze(-1).permute(order).reshape(sizes).broadcast_to(shape))
}

fn dtype(pickle: &Pickle, named: Value) -> Result<Found<DType>> {
    let (_, name) = pickle.global(named).ok_or_else(malformed)?;
    let known = DTYPES.iter().find(|(names, _)| names.contains(&name));
    let described = || format!("PyTorch's {}", quoted(name));
    Ok(known.map(|pair| pair.1).ok_or_else(|| Unreadable {
        type_name: name.into(),
        shape: Vec::new(),
        described: described(),
    }))
}

fn index(value: Value) -> Result<usize> {
    if let Value::Int(number) = value { number.try_into().map_err(|_| malformed()) } else { Err(malformed()) }
}

fn malformed() -> Error {
    damaged("its description is damaged")
}
