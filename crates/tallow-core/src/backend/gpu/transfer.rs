//! Arrays that lie on a GPU, and moving arrays there and back.

use std::ops::Range;
use std::sync::Arc;

use tallow_gpu::{Memory, Source};

use super::checks::{Ledger, Verdict};
use super::context::{Context, described};
use super::{Stop, names};
use crate::array::arena::{self, Admission};
use crate::array::{Array, Buffer, Handle, Layout};
use crate::backend::dense_copy;
use crate::per_axis::PerAxis;
use crate::{DType, Device, Result};

/// A buffer's bytes on a GPU.
pub(crate) struct Resident {
    memory: Arc<Memory>,
    /// On all the checks that its values depend on.
    pub(super) verdict: Verdict,
    ledger: Arc<Ledger>,
}

/// The offsets from the first of a layout's elements to the last. It has some.
fn span(layout: &Layout) -> Range<usize> {
    let reaches =
        layout.shape.iter().zip(&layout.strides).map(|(&size, stride)| (size as isize - 1) * stride);
    let (back, on) = reaches.fold((0, 0), |(back, on), reach| (back + reach.min(0), on + reach.max(0)));
    layout.offset.wrapping_add_signed(back)..layout.offset.wrapping_add_signed(on) + 1
}

/// Whether so little of the layout's span is its own that gathering the elements beats moving all of that.
fn is_sparse(layout: &Layout) -> bool {
    span(layout).len() / 2 > layout.unbroadcast().count()
}

/// The bytes of a layout's span, and the layout within just those.
fn cut_out(layout: &Layout, dtype: DType) -> (Range<usize>, Layout) {
    let Range { start, end } = span(layout);
    (start * dtype.size()..end * dtype.size(), Layout { offset: layout.offset - start, ..layout.clone() })
}

fn described_by(source: Source, layout: &Layout, dtype: DType) -> tallow_gpu::Array {
    let (shape, strides) = (layout.shape.to_vec(), layout.strides.to_vec());
    tallow_gpu::Array { source, dtype: names::dtype(dtype), shape, strides, offset: layout.offset }
}

fn parts_of(array: tallow_gpu::Array) -> (Arc<Memory>, Layout) {
    let Source::Memory(memory) = array.source else { unreachable!("results are in memory") };
    let (shape, strides) = (PerAxis::from_slice(&array.shape), PerAxis::from_slice(&array.strides));
    (memory, Layout { shape, strides, offset: array.offset })
}

impl Resident {
    /// Whether no other buffer has this memory.
    pub(super) fn is_unique(&self) -> bool {
        Arc::strong_count(&self.memory) == 1
    }

    /// Waits for the device, and copies these elements to the host, unless a check that they depend on has failed.
    pub fn download(&self, layout: &Layout, dtype: DType) -> Result<Array> {
        self.ledger.outcome(&self.verdict)?;
        if layout.count() == 0 {
            return Array::stale(dtype, &layout.shape);
        }
        let (mut memory, mut stored) = (self.memory.clone(), layout.unbroadcast());
        if is_sparse(&stored) {
            // Without room for the copy, the whole span can still be read.
            let copy = memory.gpu().copy(&described_by(Source::Memory(memory.clone()), &stored, dtype));
            (memory, stored) = copy.map_or((memory, stored), parts_of);
        }
        let (bytes, stored) = cut_out(&stored, dtype);
        Ok(Array { buffer: self.read(&memory, bytes)?, layout: stored.broadcast(&layout.shape), dtype })
    }

    fn read(&self, memory: &Memory, bytes: Range<usize>) -> Result<Handle> {
        let mut outcome = Ok(());
        let buffer = Buffer::build(bytes.len(), |out| outcome = memory.read(bytes, out))?;
        outcome.map(|()| Handle::new(buffer)).map_err(|error| described(self.ledger.device(), error))
    }
}

/// The array on the host, for a step that the GPU can't do. A weight is fetched only the first time.
pub(super) fn for_cpu(x: Array) -> Result<Array> {
    let Some(resident) = x.buffer.resident().filter(|_| x.buffer.is_weight()) else { return x.on_host() };
    resident.ledger.outcome(&resident.verdict)?;
    let buffer = x.buffer.twin(Device::Cpu, || {
        // It outlives the plan that is running.
        let _arena = arena::admit(Admission::None);
        resident.read(&resident.memory, 0..resident.memory.len()).inspect(|buffer| buffer.mark_as_weight())
    })?;
    Ok(Array { buffer, ..x })
}

impl Context {
    fn buffer(&self, memory: Arc<Memory>, verdict: Verdict) -> Handle {
        Handle::new(Buffer::on_gpu(Resident { memory, verdict, ledger: self.ledger.clone() }))
    }

    /// A step's result as an array of ours.
    pub(super) fn keep(&self, result: tallow_gpu::Array, dtype: DType, verdict: Verdict) -> Array {
        let (memory, layout) = parts_of(result);
        Array { buffer: self.buffer(memory, verdict), layout, dtype }
    }

    /// A copy on the device of an array on the host.
    fn upload(&self, x: &Array) -> Result<Array, Stop> {
        let stored = x.clone().viewed(Layout::unbroadcast);
        // A rank's columns of a mapped matrix would otherwise hold the device's memory for all of it.
        let is_mapped_part = stored.buffer.is_shared() && stored.count() < span(&stored.layout).len();
        let sent = if is_mapped_part || is_sparse(&stored.layout) { dense_copy(stored)? } else { stored };
        let (bytes, layout) = cut_out(&sent.layout, x.dtype);
        let buffer = self.buffer(self.gpu.upload(&sent.buffer.bytes()[bytes])?, Verdict::default());
        x.buffer.release(cut_out(&x.layout, x.dtype).0);
        Ok(Array { buffer, layout: layout.broadcast(x.shape()), dtype: x.dtype })
    }

    /// What `to_device` makes of an array that lies anywhere.
    pub(super) fn receive(&self, x: &Array) -> Result<Array, Stop> {
        // It was made here if only this step reads it.
        if x.buffer.resident().is_some_and(|resident| resident.ledger.device() == self.device) {
            return Ok(x.clone());
        }
        let x = x.clone().on_host()?;
        if x.layout.is_uniform() { Ok(x) } else { self.upload(&x) }
    }

    /// The array as a launch takes it.
    pub(super) fn operand(&self, x: &Array) -> Result<tallow_gpu::Array, Stop> {
        let nowhere = || Layout::row_major(&[]).broadcast(x.shape());
        if x.count() == 0 {
            // A kernel may load an element that it doesn't use, so there must be one.
            return Ok(self.gpu.array(names::dtype(x.dtype), &[])?.broadcast(x.shape()));
        }
        if let Some(resident) = x.buffer.resident() {
            return Ok(described_by(Source::Memory(resident.memory.clone()), &x.layout, x.dtype));
        }
        if x.layout.is_uniform() && x.dtype != DType::F64 {
            let element = &x.buffer.bytes()[x.layout.offset * x.dtype.size()..][..x.dtype.size()];
            let bits = element.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
            return Ok(described_by(Source::Constant(bits), &nowhere(), x.dtype));
        }
        // A buffer that others hold, such as a plan's constant, is likely to come again.
        let bytes = x.buffer.bytes();
        if x.buffer.is_unique() || x.layout.unbroadcast().count() * x.dtype.size() < bytes.len() / 4 {
            return self.operand(&self.upload(x)?);
        }
        let upload = || self.gpu.upload(bytes).map(|memory| self.buffer(memory, Verdict::default()));
        match x.buffer.twin(self.device, upload) {
            Err(tallow_gpu::Error::Unsupported(_)) => self.operand(&self.upload(x)?),
            twin => self.operand(&Array { buffer: twin?, layout: x.layout.clone(), dtype: x.dtype }),
        }
    }
}
