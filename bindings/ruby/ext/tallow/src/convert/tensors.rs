//! Tensors, with what they cost to compute and to keep, and the Ruby classes that are made of them.

use std::cell::Cell;

use magnus::prelude::*;
use magnus::typed_data::Obj;
use magnus::{DataTypeFunctions, RArray, RClass, TryConvert, TypedData, Value};
use tallow::{Key, QTensor, Tensor, Tree, Weight};

use super::{FromRuby, constant, from_ruby, into_ruby};
use crate::failure::{Failure, Result};
use crate::offload::{offload_unless, offload_unless_small};
use crate::table::Call;
use crate::vm::Charge;

/// An upper estimate of what reading a tensor has to compute.
#[derive(Clone, Copy, Default)]
pub struct Backlog {
    /// The elements that the pending ops read and write.
    elements: usize,
    /// The longest chain of them.
    depth: usize,
}

impl Backlog {
    /// Up to this many elements take about as long as handing the work to another thread.
    const SHORT: usize = 1 << 15;
    /// What an op costs whatever its size.
    const OVERHEAD: usize = 32;
    /// A graph of 4,096 nodes computes itself, inside an op and so with the GVL held. An op makes several nodes, and
    /// the longest chain has only some of the ops, so a graph is computed here well before that.
    const DEEP: usize = 250;

    pub fn is_short(self) -> bool {
        self.elements <= Self::SHORT
    }

    /// After a chain of that many more ops.
    pub fn deeper(self, ops: usize) -> Backlog {
        Backlog { depth: self.depth + ops, ..self }
    }

    fn and(self, other: Backlog, elements: usize) -> Backlog {
        let elements = self.elements.saturating_add(other.elements).saturating_add(elements);
        Backlog { elements, depth: self.depth.max(other.depth) }
    }
}

/// What a `Tallow::Tensor` holds.
#[derive(TypedData)]
#[magnus(class = "Tallow::Tensor", free_immediately, size, wb_protected)]
pub struct RubyTensor {
    tensor: Tensor,
    elements: usize,
    backlog: Cell<Backlog>,
    /// The size of the buffer that it has or will have; none for a view.
    bytes: usize,
    /// Made before anything is computed, so that a graph's dead temporaries are collected first.
    charge: Charge,
    /// How many collections there had been when it was made, until it is first used.
    collections: Cell<Option<usize>>,
}

impl DataTypeFunctions for RubyTensor {
    fn size(&self) -> usize {
        size_of::<Self>().saturating_add(self.bytes)
    }
}

impl RubyTensor {
    fn wrap(tensor: Tensor, call: &Call) -> Result<Obj<RubyTensor>> {
        tensor.check()?;
        // Asking for a named size would tie a trace to its value.
        let has_value = !tensor.is_symbolic() && !tensor.is_shapeless();
        let elements = if has_value { tensor.count().size()? } else { 0 };
        let own = if call.is_view.get() { 0 } else { elements };
        let mut backlog = call.backlog.get().and(Backlog::default(), own + Backlog::OVERHEAD).deeper(1);
        if backlog.depth >= Backlog::DEEP && has_value && !tensor.is_differentiated() {
            let pending = tensor.clone();
            // A failure stays in the tensor, for whoever reads it.
            offload_unless(backlog.is_short(), call, move || Ok(pending.eval().is_ok()))?;
            backlog = Backlog::default();
        }
        let bytes = own.saturating_mul(tensor.dtype().size());
        let (charge, collections) = (Charge::new(bytes), Cell::new(Some(call.ruby.gc_count())));
        Ok(call.ruby.obj_wrap(RubyTensor {
            tensor,
            elements,
            backlog: backlog.into(),
            bytes,
            charge,
            collections,
        }))
    }

    fn unwrap(value: Value, call: &Call) -> Result<Obj<RubyTensor>> {
        if !value.is_kind_of(RubyTensor::class(call.ruby)) {
            return Err(Failure::expected("a Tallow::Tensor", value));
        }
        let object = Obj::<RubyTensor>::try_convert(value)?;
        // A collection has cleared Ruby's count since, and the buffer may be allocated only now.
        if object.collections.take().is_some_and(|count| count != call.ruby.gc_count()) {
            object.charge.add(object.bytes);
        }
        let read = if call.is_view.get() { 0 } else { object.elements };
        call.backlog.set(call.backlog.get().and(object.backlog.get(), read));
        Ok(object)
    }
}

/// The tensor of an op that only views it.
pub struct Viewed(pub Tensor);

/// A tensor that is about to be computed.
pub struct Readable(Obj<RubyTensor>);

impl Readable {
    pub fn read<R: Send + 'static>(
        self,
        call: &Call,
        read: impl FnOnce(&Tensor) -> tallow::Result<R> + Send + 'static,
    ) -> Result<R> {
        let tensor = self.0.tensor.clone();
        let result = offload_unless_small(call, move || read(&tensor))?;
        self.0.backlog.take();
        Ok(result)
    }

    /// Computes an array of tensors in one pass.
    pub fn eval_all(array: Value, call: &Call) -> Result<()> {
        let tensors = Vec::<Tensor>::from_ruby(array, call)?;
        offload_unless_small(call, move || tallow::eval(&tensors))?;
        for tensor in RArray::try_convert(array)? {
            RubyTensor::unwrap(tensor, call)?.backlog.take();
        }
        Ok(())
    }
}

/// The Ruby object of a class that is written in Ruby, if `value` is one.
fn instance_of(class: &str, value: Value, call: &Call) -> Result<Option<Value>> {
    Ok(value.is_kind_of(constant::<RClass>(call.ruby, class)?).then_some(value))
}

fn instantiate(class: &str, arguments: &[Value], call: &Call) -> Result<Value> {
    Ok(constant::<RClass>(call.ruby, class)?.new_instance(arguments)?)
}

fn field<T: FromRuby>(object: Value, name: &str, call: &Call) -> Result<T> {
    T::from_ruby(object.funcall(name, ())?, call)
}

from_ruby! {
    Tensor: "Tensor" = |value, call| Ok(RubyTensor::unwrap(value, call)?.tensor.clone());
    Readable: "Tensor" = |value, call| RubyTensor::unwrap(value, call).map(Readable);
    Viewed: "Tensor" = |value, call| {
        call.is_view.set(true);
        Tensor::from_ruby(value, call).map(Viewed)
    };
    Key: "Key" = |value, call| {
        let key = instance_of("Key", value, call)?.ok_or_else(|| Failure::expected("a Tallow::Key", value))?;
        let state: Tensor = field(key, "state", call)?;
        Ok(Key::new(0).map_tensors(|_| state.clone()))
    };
    QTensor: "QTensor" = |value, call| {
        let (blocks, shape): (_, Vec<usize>) = (field(value, "blocks", call)?, field(value, "shape", call)?);
        Ok(QTensor::from_blocks(blocks, field(value, "qtype", call)?, &shape)?)
    };
    Weight: "Tensor | QTensor" = |value, call| match instance_of("QTensor", value, call)? {
        Some(quantized) => QTensor::from_ruby(quantized, call).map(Weight::from),
        None => Tensor::from_ruby(value, call).map(Weight::from),
    };
}

into_ruby! {
    // An absent gradient is nil.
    Tensor: "Tensor" = |it, call| (!it.is_absent()).then(|| RubyTensor::wrap(it, call)).transpose()?;
    Key: "Key" = |key, call| instantiate("Key", &[key.tensors()[0].clone().into_ruby(call)?], call)?;
    QTensor: "QTensor" = |it, call| {
        let (blocks, shape) = (it.blocks().clone().into_ruby(call)?, it.shape().to_vec().into_ruby(call)?);
        instantiate("QTensor", &[blocks, it.qtype().into_ruby(call)?, shape], call)?
    };
    Weight: "Tensor | QTensor" = |weight, call| match weight.as_quantized() {
        Some(quantized) => quantized.clone().into_ruby(call)?,
        None => weight.to_tensor().into_ruby(call)?,
    };
}
