//! Putting a launch together: what it binds, its parameters, and the kernel that takes them.
//!
//! Adding a size or an array to a [`Launch`] gives the handle by which the kernel reads it. A kernel's body is a
//! plain function of those handles and of its settings, so they are also the key under which it is cached.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::language::{Binding, Cell, LANES, Place, Type, Value, Variable, trace, when};
use crate::steps::scalar::{decode, encode};
use crate::{Array, DType, Error, Gpu, Memory, Result, Source};

/// Indices are 32-bit, and this leaves room to add two.
pub(crate) const MAX_INDEX: usize = 1 << 31;

#[derive(Clone)]
pub(crate) struct Launch {
    pub gpu: &'static Gpu,
    bindings: Vec<Binding>,
    memory: Vec<Arc<Memory>>,
    words: Vec<u32>,
    is_too_large: bool,
}

/// An array as a kernel sees it. An index counts elements from the array's first.
#[derive(Clone, Copy, Hash)]
pub(crate) struct Port {
    pub dtype: DType,
    access: Access,
}

#[derive(Clone, Copy, Hash)]
enum Access {
    Buffer { place: Place, offset: Value },
    Constant([Value; 2]),
}

impl Launch {
    pub fn new(gpu: &'static Gpu) -> Launch {
        Launch { gpu, bindings: Vec::new(), memory: Vec::new(), words: vec![0], is_too_large: false }
    }

    fn word(&mut self, word: u32, ty: Type) -> Value {
        self.words.push(word);
        Value::parameter(self.words.len() - 1, ty)
    }

    pub fn size(&mut self, size: usize) -> Value {
        self.is_too_large |= size > MAX_INDEX;
        self.word(size as u32, Type::U32)
    }

    /// A size that is safe to divide by. If it is 0, there is nothing to index anyway.
    pub fn divisor(&mut self, size: usize) -> Value {
        self.size(size.max(1))
    }

    /// A negative one wraps, and so does the arithmetic that it takes part in.
    pub fn stride(&mut self, stride: isize) -> Value {
        self.word(stride as u32, Type::U32)
    }

    pub fn flag(&mut self, flag: bool) -> Value {
        self.word(flag.into(), Type::U32)
    }

    pub fn float(&mut self, number: f32) -> Value {
        self.word(number.to_bits(), Type::F32)
    }

    pub fn input(&mut self, x: &Array) -> Port {
        self.port(x, false)
    }

    /// The kernel may read it too. No other port may have the same memory.
    pub fn output(&mut self, out: &Array) -> Port {
        self.port(out, true)
    }

    fn port(&mut self, x: &Array, is_written: bool) -> Port {
        let access = match x.source {
            Source::Constant(bits) => {
                Access::Constant([bits as u32, (bits >> 32) as u32].map(|word| self.word(word, Type::U32)))
            }
            Source::Memory(ref memory) => {
                let cell = match x.dtype.size() {
                    1 => Cell::Byte,
                    2 => Cell::Short,
                    4 => Cell::Word,
                    _ if x.dtype == DType::F64 => Cell::Double,
                    _ => Cell::Long,
                };
                self.is_too_large |= memory.len() / x.dtype.size() > MAX_INDEX;
                let place = Place::Buffer(self.bindings.len() as u32, cell);
                self.bindings.push(Binding { cell, is_written });
                self.memory.push(memory.clone());
                Access::Buffer { place, offset: self.word(x.offset as u32, Type::U32) }
            }
        };
        Port { dtype: x.dtype, access }
    }

    /// Finds the elements of several arrays of this shape, which have these strides.
    pub fn walk(&mut self, shape: &[usize], strides: &[&[isize]]) -> Walk {
        // Innermost first, each with the axis whose strides it has.
        let mut merged: Vec<(usize, usize)> = Vec::new();
        for (axis, &size) in shape.iter().enumerate().rev().filter(|&(_, &size)| size > 1) {
            let continues =
                |inner: (usize, usize)| strides.iter().all(|of| of[axis] == of[inner.1] * inner.0 as isize);
            match merged.last_mut() {
                Some(inner) if continues(*inner) => inner.0 *= size,
                _ => merged.push((size, axis)),
            }
        }
        let axis = |index: usize| {
            let found = merged.get(index);
            let size = self.size(found.map_or(1, |found| found.0));
            (size, strides.iter().map(|of| self.stride(found.map_or(0, |found| of[found.1]))).collect())
        };
        let axes = (0..merged.len().max(Walk::USUAL_RANK)).map(axis).collect();
        Walk { axes, has_several_axes: self.flag(merged.len() > 1) }
    }

    /// Runs `body` on each lane of `groups` groups. It is traced only the first time for these `arguments`.
    pub fn run<A: Hash>(
        mut self,
        name: &'static str,
        groups: usize,
        arguments: A,
        body: fn(&A),
    ) -> Result<()> {
        if self.is_too_large || groups >= MAX_INDEX {
            return Err(Error::Unsupported("sizes above 2^31".into()));
        }
        if groups == 0 {
            return Ok(());
        }
        let mut key = Key(Vec::with_capacity(512));
        (name, &self.bindings, self.words.len(), &arguments).hash(&mut key);
        self.words[0] = groups as u32;
        let words = self.words.len();
        let generate = || trace(name, &self.bindings, words, &|| body(&arguments));
        self.gpu.launch(key.0, &generate, &self.memory, self.words)
    }

    /// Runs `body` on a thread for each number below `count`.
    pub fn run_each<A: Hash>(
        mut self,
        name: &'static str,
        count: usize,
        arguments: A,
        body: fn(&A, Value),
    ) -> Result<()> {
        let arguments = (self.size(count), arguments, Unhashed(body));
        self.run(name, count.div_ceil(LANES as usize), arguments, |(count, arguments, body)| {
            let thread = Value::GROUP * LANES + Value::LANE;
            when(thread.lt(*count), || body.0(arguments, thread));
        })
    }
}

/// Left out of a key, because the kernel's name stands for it.
struct Unhashed<T>(T);

impl<T> Hash for Unhashed<T> {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

/// Keeps all that it is given, so that two keys never collide.
struct Key(Vec<u8>);

impl Hasher for Key {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    /// Only the variants of enums come this way, and a byte tells those apart.
    fn write_isize(&mut self, variant: isize) {
        self.0.push(variant as u8);
    }

    fn finish(&self) -> u64 {
        unreachable!("a key is compared whole")
    }
}

impl Port {
    pub fn load(self, index: Value) -> Value {
        let bits = match self.access {
            Access::Buffer { place, offset } => place.load(offset + index),
            Access::Constant([low, _]) if self.dtype.size() < 8 => low,
            Access::Constant([low, high]) => (high.to(Type::U64) << 32) | low.to(Type::U64),
        };
        decode(bits, self.dtype)
    }

    /// Stores a value of the dtype or of its wide form, which is then rounded or wrapped.
    pub fn store(self, index: Value, value: Value) {
        let Access::Buffer { place, offset } = self.access else { unreachable!("outputs are in memory") };
        place.store(offset + index, encode(value, self.dtype));
    }
}

/// Turns a position in row-major order into an index for each of several arrays.
#[derive(Clone, Hash)]
pub(crate) struct Walk {
    /// Innermost first: a size, and each array's stride.
    axes: Vec<(Value, Vec<Value>)>,
    has_several_axes: Value,
}

impl Walk {
    /// Layouts with up to this many axes that don't merge share one kernel.
    const USUAL_RANK: usize = 4;

    pub fn indices(&self, position: Value) -> Vec<Value> {
        let indices: Vec<_> = self.axes[0].1.iter().map(|&stride| Variable::new(position * stride)).collect();
        // Dense arrays, the usual case, skip the divisions.
        when(self.has_several_axes.gt(0), || {
            let (mut rest, mut sums) = (position, vec![Value::from(0); indices.len()]);
            for (axis, (size, strides)) in self.axes.iter().enumerate() {
                let along;
                (rest, along) = if axis + 1 < self.axes.len() { rest.div_rem(*size) } else { (rest, rest) };
                sums.iter_mut().zip(strides).for_each(|(sum, &stride)| *sum = along * stride + *sum);
            }
            indices.iter().zip(sums).for_each(|(index, sum)| index.set(sum));
        });
        indices.into_iter().map(Variable::get).collect()
    }

    pub fn split<const N: usize>(&self, position: Value) -> [Value; N] {
        self.indices(position).try_into().expect("the walk is over that many arrays")
    }
}
