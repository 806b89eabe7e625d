//! Naming the leaves of a checkpoint's nested containers.

use std::collections::HashSet;
use std::fmt::Write;

use tallow_core::Result;

use super::pickle::{Call, Object, Pickle, Value};
use super::tensor::Storages;
use crate::GgufValue;
use crate::content::Content;
use crate::parse::{NESTING_LIMIT, damaged, in_tensor, over_nesting_limit};

/// A few bytes of pickle can repeat a container any number of times, so the walk has an allowance, which is
/// roughly in bytes of memory: a base, and so much for each byte of the pickle up to a ceiling.
const BASE_ALLOWANCE: usize = 64 << 20;
const ALLOWANCE_PER_BYTE: usize = 256;
const LARGEST_ALLOWANCE: usize = 1 << 30;
const VALUE_COST: usize = 64;
/// For a tensor, and again for each of its axes.
const TENSOR_COST: usize = 1024;

/// Where an `nn.Module` keeps what its `state_dict` lists.
const MODULE_FIELDS: [Value; 3] =
    [Value::Text("_parameters"), Value::Text("_buffers"), Value::Text("_modules")];

/// A checkpoint's leaves, by their paths joined with dots.
pub(super) fn flatten<'a>(pickle: &Pickle<'a>, storages: Storages<'a>) -> Result<Content> {
    let mut walk = Walk {
        pickle,
        storages,
        found: Content::default(),
        path: String::new(),
        ancestors: Vec::new(),
        strangers: HashSet::new(),
        keeps_metadata: true,
        allowance: pickle.length.saturating_mul(ALLOWANCE_PER_BYTE).clamp(BASE_ALLOWANCE, LARGEST_ALLOWANCE),
    };
    walk.visit(pickle.root)?;
    Ok(walk.found)
}

struct Walk<'p, 'a> {
    pickle: &'p Pickle<'a>,
    storages: Storages<'a>,
    found: Content,
    path: String,
    ancestors: Vec<usize>,
    /// The objects of unknown classes that were met. They often refer to each other, so each is entered once.
    strangers: HashSet<usize>,
    /// Off inside arguments and other parts whose meaning only their class knows.
    keeps_metadata: bool,
    allowance: usize,
}

impl<'p, 'a> Walk<'p, 'a> {
    fn visit(&mut self, value: Value<'a>) -> Result<()> {
        self.spend(VALUE_COST)?;
        match value {
            Value::None | Value::Bytes(_) => Ok(()),
            Value::Bool(truth) => self.note(truth.into()),
            Value::Int(number) => self.note(number.into()),
            Value::Float(number) => self.note(number.into()),
            Value::Text(text) => self.spend(text.len()).and_then(|()| self.note(text.into())),
            Value::Object(index) if self.ancestors.contains(&index) => Ok(()),
            Value::Object(_) if self.ancestors.len() == NESTING_LIMIT => Err(over_nesting_limit()),
            Value::Object(index) => {
                self.ancestors.push(index);
                self.visit_object(index)?;
                self.ancestors.pop();
                Ok(())
            }
        }
    }

    fn visit_object(&mut self, index: usize) -> Result<()> {
        if let Some(tensor) =
            self.storages.tensor(self.pickle, Value::Object(index)).map_err(in_tensor(&self.path))?
        {
            let (rank, text) = tensor
                .as_ref()
                .map_or_else(|other| (other.shape.len(), other.type_name.len()), |tensor| (tensor.rank(), 0));
            self.spend(TENSOR_COST * (1 + rank) + self.path.len() + text)?;
            return match self.found.tensors.insert(self.path.clone(), tensor.map(Into::into)) {
                Some(_) => Err(in_tensor(&self.path)(damaged("two paths join to this name"))),
                None => Ok(()),
            };
        }
        match &self.pickle.objects[index] {
            Object::List(items) => self.visit_items(items),
            Object::Dict(entries) => self.visit_entries(entries),
            Object::Call(call) => self.visit_call(index, call),
            Object::Global(..) | Object::Persistent(_) => self.note_unloaded(Value::Object(index)),
        }
    }

    fn visit_call(&mut self, index: usize, call: &'p Call<'a>) -> Result<()> {
        let (pickle, fields) = (self.pickle, self.pickle.entries(call.state));
        self.spend(fields.len())?;
        if pickle.global(call.callable) == Some(("collections", "OrderedDict")) {
            // Python 2 passed the entries as a list of pairs.
            for &pair in pickle.items(call.arguments).first().map_or(&[][..], |&pairs| pickle.items(pairs)) {
                self.spend(VALUE_COST)?;
                self.visit_entries(pickle.items(pair).as_chunks().0)?;
            }
            return self.visit_entries(&call.entries);
        }
        if fields.iter().any(|[key, _]| *key == MODULE_FIELDS[2]) {
            let mut parts = fields.iter().filter(|[key, _]| MODULE_FIELDS.contains(key));
            return parts.try_for_each(|&[_, part]| self.visit(part));
        }
        if !self.strangers.insert(index) {
            return self.note_unloaded(call.callable);
        }
        if !call.entries.is_empty() || !call.items.is_empty() {
            return self.visit_entries(&call.entries).and_then(|()| self.visit_items(&call.items));
        }
        if !fields.is_empty() {
            return self.visit_entries(fields);
        }
        self.note_unloaded(call.callable)?;
        let kept = std::mem::replace(&mut self.keeps_metadata, false);
        self.visit(call.arguments)?;
        self.visit_child(Value::Text("state"), 0, call.state)?;
        self.keeps_metadata = kept;
        Ok(())
    }

    fn visit_items(&mut self, items: &[Value<'a>]) -> Result<()> {
        self.spend(items.len().saturating_mul(VALUE_COST))?;
        let text = |item: &Value<'a>| if let Value::Text(text) = *item { Some(text) } else { None };
        self.spend(items.iter().filter_map(text).map(str::len).sum())?;
        let list = all(items, |item| if let Value::Int(number) = *item { Some(number) } else { None })
            .or_else(|| all(items, |item| if let Value::Float(number) = *item { Some(number) } else { None }))
            .or_else(|| all(items, text));
        match list {
            Some(list) => self.note(list),
            None => items
                .iter()
                .enumerate()
                .try_for_each(|(place, &item)| self.visit_child(Value::None, place, item)),
        }
    }

    fn visit_entries(&mut self, entries: &[[Value<'a>; 2]]) -> Result<()> {
        entries.iter().enumerate().try_for_each(|(place, &[key, value])| self.visit_child(key, place, value))
    }

    /// A child whose key is no string or number goes by its place.
    fn visit_child(&mut self, key: Value, place: usize, child: Value<'a>) -> Result<()> {
        let length = self.path.len();
        let dot = if length == 0 { "" } else { "." };
        let _ = match key {
            Value::Text(name) => write!(self.path, "{dot}{name}"),
            Value::Int(number) => write!(self.path, "{dot}{number}"),
            Value::Float(number) => write!(self.path, "{dot}{number:?}"),
            _ => write!(self.path, "{dot}{place}"),
        };
        self.spend(self.path.len() - length)?;
        self.visit(child)?;
        self.path.truncate(length);
        Ok(())
    }

    fn note(&mut self, value: GgufValue) -> Result<()> {
        if self.keeps_metadata {
            self.spend(VALUE_COST + self.path.len())?;
            self.found.metadata.insert(self.path.clone(), value);
        }
        Ok(())
    }

    /// Leaves a sign of something that only Python could make.
    fn note_unloaded(&mut self, class: Value) -> Result<()> {
        let (module, name) = self.pickle.global(class).unwrap_or(("builtins", "object"));
        self.spend(module.len() + name.len())?;
        self.note(format!("<{module}.{name}>").into())
    }

    fn spend(&mut self, cost: usize) -> Result<()> {
        let over =
            || damaged("the pickle repeats its values so often that they are over the limit for its size");
        self.allowance = self.allowance.checked_sub(cost).ok_or_else(over)?;
        Ok(())
    }
}

/// The items as one array, if there are some and `convert` takes each.
fn all<'a, T>(items: &[Value<'a>], convert: impl Fn(&Value<'a>) -> Option<T>) -> Option<GgufValue>
where
    Vec<T>: Into<GgufValue>,
{
    items.iter().map(convert).collect::<Option<Vec<T>>>().filter(|list| !list.is_empty()).map(Into::into)
}
