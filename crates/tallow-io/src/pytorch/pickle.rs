//! Python's pickles, read as inert data.
//!
//! Nothing is imported or called: a call is recorded with its arguments, for others to interpret. Objects
//! live in one list and refer to each other by index, so sharing, cycles and depth cost nothing here.

use std::collections::HashMap;

use tallow_core::{Error, Result};

use crate::parse::{Cursor, damaged, quoted};

/// A tensor takes about 30.
const OPERATION_LIMIT: usize = 10_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Value<'a> {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(&'a str),
    /// Bytes, or an integer too large for `Int`.
    Bytes(&'a [u8]),
    Object(usize),
}

pub(super) enum Object<'a> {
    /// A list, a tuple or a set.
    List(Vec<Value<'a>>),
    Dict(Vec<[Value<'a>; 2]>),
    /// A module, and a name in it.
    Global(&'a str, &'a str),
    /// Stands for something that is stored outside the pickle.
    Persistent(Value<'a>),
    Call(Box<Call<'a>>),
}

/// A call that Python would make, and what it would then put in the result.
pub(super) struct Call<'a> {
    pub callable: Value<'a>,
    pub arguments: Value<'a>,
    pub state: Value<'a>,
    pub items: Vec<Value<'a>>,
    pub entries: Vec<[Value<'a>; 2]>,
}

pub(super) struct Pickle<'a> {
    pub root: Value<'a>,
    pub objects: Vec<Object<'a>>,
    /// How many bytes it took.
    pub length: usize,
}

impl<'a> Pickle<'a> {
    /// Reads one pickle of protocol 1 to 5, and leaves the cursor after it.
    pub fn read(cursor: &mut Cursor<'a>) -> Result<Self> {
        let (mut machine, start) = (Machine::default(), cursor.position());
        for _ in 0..OPERATION_LIMIT {
            match cursor.array()? {
                [b'.'] => {
                    let root = machine.pop()?;
                    return Ok(Self { root, objects: machine.objects, length: cursor.position() - start });
                }
                [opcode] => machine.step(opcode, cursor)?,
            }
        }
        Err(damaged(format!("the pickle is over the limit of {OPERATION_LIMIT} operations")))
    }

    pub fn object(&self, value: Value) -> Option<&Object<'a>> {
        if let Value::Object(index) = value { Some(&self.objects[index]) } else { None }
    }

    /// The items of a list or a tuple. Anything else has none.
    pub fn items(&self, value: Value) -> &[Value<'a>] {
        if let Some(Object::List(items)) = self.object(value) { items } else { &[] }
    }

    /// The keys and values of a dictionary of any class. Anything else has none.
    pub fn entries(&self, value: Value) -> &[[Value<'a>; 2]] {
        match self.object(value) {
            Some(Object::Dict(entries)) => entries,
            Some(Object::Call(call)) => &call.entries,
            _ => &[],
        }
    }

    /// The module and the name of a class or a function.
    pub fn global(&self, value: Value) -> Option<(&'a str, &'a str)> {
        match *self.object(value)? {
            Object::Global(module, name) => Some((module, name)),
            // The older form saves a layer's class together with its source.
            Object::Persistent(id) if let &[Value::Text("module"), class, ..] = self.items(id) => {
                if let Object::Global(module, name) = *self.object(class)? {
                    Some((module, name))
                } else {
                    None
                }
            }
            _ => None,
        }
    }
}

#[derive(Default)]
struct Machine<'a> {
    stack: Vec<Value<'a>>,
    marks: Vec<usize>,
    memo: HashMap<u64, Value<'a>>,
    objects: Vec<Object<'a>>,
}

impl<'a> Machine<'a> {
    /// The comments give the opcodes' names in Python's `pickletools`.
    fn step(&mut self, opcode: u8, cursor: &mut Cursor<'a>) -> Result<()> {
        let value = match opcode {
            b'N' => Value::None,
            0x88 | 0x89 => Value::Bool(opcode == 0x88),
            b'K' => Value::Int(cursor.unsigned(1)? as i64),
            b'M' => Value::Int(cursor.unsigned(2)? as i64),
            b'J' => integer(cursor.take(4)?),
            0x8a => integer(cursor.counted(1)?), // LONG1
            0x8b => integer(cursor.counted(4)?), // LONG4
            b'I' | b'L' => decimal(cursor.line()?),
            b'G' => Value::Float(f64::from_be_bytes(cursor.array()?)),
            0x8c | b'U' => text(cursor.counted(1)?), // SHORT_BINUNICODE, SHORT_BINSTRING
            b'X' | b'T' => text(cursor.counted(4)?), // BINUNICODE, BINSTRING
            0x8d => text(cursor.counted(8)?),        // BINUNICODE8
            b'C' => Value::Bytes(cursor.counted(1)?),
            b'B' => Value::Bytes(cursor.counted(4)?),
            0x8e | 0x96 => Value::Bytes(cursor.counted(8)?), // BINBYTES8, BYTEARRAY8
            b'h' => self.recall(cursor.unsigned(1)?)?,       // BINGET
            b'j' => self.recall(cursor.unsigned(4)?)?,       // LONG_BINGET
            b'2' => self.top()?,                             // DUP
            _ => match self.construct(opcode, cursor)? {
                Some(object) => {
                    self.objects.push(object);
                    Value::Object(self.objects.len() - 1)
                }
                None => return self.update(opcode, cursor),
            },
        };
        self.stack.push(value);
        Ok(())
    }

    /// The opcodes that make an object.
    fn construct(&mut self, opcode: u8, cursor: &mut Cursor<'a>) -> Result<Option<Object<'a>>> {
        Ok(Some(match opcode {
            b']' | b')' | 0x8f => Object::List(Vec::new()), // EMPTY_LIST, EMPTY_TUPLE, EMPTY_SET
            b'l' | b't' | 0x91 => Object::List(self.pop_marked()?), // LIST, TUPLE, FROZENSET
            0x85..=0x87 => Object::List(self.pop_several(usize::from(opcode - 0x84))?), // TUPLE1 to TUPLE3
            b'}' => Object::Dict(Vec::new()),
            b'd' => Object::Dict(pairs(&self.pop_marked()?)?.to_vec()),
            b'Q' => Object::Persistent(self.pop()?), // BINPERSID
            b'c' => global(text(cursor.line()?), text(cursor.line()?))?,
            0x93 => self.pop_several(2).and_then(|parts| global(parts[0], parts[1]))?, // STACK_GLOBAL
            // REDUCE, NEWOBJ, and NEWOBJ_EX, whose keywords are dropped.
            b'R' | 0x81 | 0x92 => {
                let parts = self.pop_several(if opcode == 0x92 { 3 } else { 2 })?;
                let (callable, arguments, state) = (parts[0], parts[1], Value::None);
                Object::Call(Box::new(Call { callable, arguments, state, items: vec![], entries: vec![] }))
            }
            _ => return Ok(None),
        }))
    }

    /// The opcodes that push nothing.
    fn update(&mut self, opcode: u8, cursor: &mut Cursor<'a>) -> Result<()> {
        match opcode {
            0x80 => cursor.take(1).map(drop), // PROTO
            0x95 => cursor.take(8).map(drop), // FRAME
            b'(' => {
                self.marks.push(self.stack.len());
                Ok(())
            }
            b'0' => self.pop().map(drop),
            b'1' => self.pop_marked().map(drop),
            b'q' => self.remember(cursor.unsigned(1)?),    // BINPUT
            b'r' => self.remember(cursor.unsigned(4)?),    // LONG_BINPUT
            0x94 => self.remember(self.memo.len() as u64), // MEMOIZE
            b'a' => self.pop_several(1).and_then(|items| self.append(&items)),
            b'e' | 0x90 => self.pop_marked().and_then(|items| self.append(&items)), // APPENDS, ADDITEMS
            b's' => self.pop_several(2).and_then(|items| self.insert(&items)),      // SETITEM
            b'u' => self.pop_marked().and_then(|items| self.insert(&items)),        // SETITEMS
            b'b' => self.pop().and_then(|state| self.build(state)),
            _ => Err(damaged(format!("the pickle has the opcode {opcode:#04x}, which no checkpoint needs"))),
        }
    }

    fn append(&mut self, new: &[Value<'a>]) -> Result<()> {
        match self.target()? {
            Object::List(items) => items.extend(new),
            Object::Call(call) => call.items.extend(new),
            _ => return Err(malformed()),
        }
        Ok(())
    }

    fn insert(&mut self, new: &[Value<'a>]) -> Result<()> {
        match self.target()? {
            Object::Dict(entries) => entries.extend(pairs(new)?),
            Object::Call(call) => call.entries.extend(pairs(new)?),
            _ => return Err(malformed()),
        }
        Ok(())
    }

    fn build(&mut self, state: Value<'a>) -> Result<()> {
        let Object::Call(call) = self.target()? else { return Err(malformed()) };
        call.state = state;
        Ok(())
    }

    fn remember(&mut self, key: u64) -> Result<()> {
        self.memo.insert(key, self.top()?);
        Ok(())
    }

    fn recall(&self, key: u64) -> Result<Value<'a>> {
        self.memo.get(&key).copied().ok_or_else(malformed)
    }

    fn top(&self) -> Result<Value<'a>> {
        self.stack.last().copied().ok_or_else(malformed)
    }

    fn target(&mut self) -> Result<&mut Object<'a>> {
        if let Value::Object(index) = self.top()? { Ok(&mut self.objects[index]) } else { Err(malformed()) }
    }

    fn pop(&mut self) -> Result<Value<'a>> {
        self.stack.pop().ok_or_else(malformed)
    }

    fn pop_several(&mut self, count: usize) -> Result<Vec<Value<'a>>> {
        let start = self.stack.len().checked_sub(count).ok_or_else(malformed)?;
        Ok(self.stack.drain(start..).collect())
    }

    fn pop_marked(&mut self) -> Result<Vec<Value<'a>>> {
        let count = self.marks.pop().and_then(|mark| self.stack.len().checked_sub(mark));
        self.pop_several(count.ok_or_else(malformed)?)
    }
}

fn malformed() -> Error {
    damaged("the pickle is damaged")
}

fn pairs<'v, 'a>(values: &'v [Value<'a>]) -> Result<&'v [[Value<'a>; 2]]> {
    if let (pairs, []) = values.as_chunks() { Ok(pairs) } else { Err(malformed()) }
}

/// From little-endian two's complement.
fn integer(bytes: &[u8]) -> Value<'_> {
    let sign = if bytes.last().is_some_and(|&last| last >= 128) { -1 } else { 0 };
    match bytes.len() {
        0..=8 => Value::Int(bytes.iter().rfold(sign, |number, &byte| number << 8 | i64::from(byte))),
        _ => Value::Bytes(bytes),
    }
}

fn decimal(line: &[u8]) -> Value<'_> {
    let number = str::from_utf8(line).ok().and_then(|digits| digits.trim_end_matches('L').parse().ok());
    match line {
        b"00" | b"01" => Value::Bool(line == b"01"),
        _ => number.map_or(Value::Bytes(line), Value::Int),
    }
}

fn text(bytes: &[u8]) -> Value<'_> {
    str::from_utf8(bytes).map_or(Value::Bytes(bytes), Value::Text)
}

/// Safety doesn't rest on this list, since nothing is ever called. It warns whoever might open the file in Python.
fn global<'a>(module: Value<'a>, name: Value<'a>) -> Result<Object<'a>> {
    let (Value::Text(module), Value::Text(name)) = (module, name) else { return Err(malformed()) };
    let is_hostile = match module {
        "os" | "posix" | "nt" | "subprocess" | "runpy" | "socket" | "shutil" | "pty" | "webbrowser" => true,
        "builtins" | "__builtin__" | "io" | "_io" => {
            matches!(name, "eval" | "exec" | "compile" | "open" | "__import__")
        }
        _ => false,
    };
    if is_hostile {
        let callable = quoted(&format!("{module}.{name}"));
        return Err(damaged(format!(
            "the pickle asks to run {callable}, so don't trust it; nothing was run"
        )));
    }
    Ok(Object::Global(module, name))
}
