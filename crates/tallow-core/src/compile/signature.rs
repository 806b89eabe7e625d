//! What must be the same about two arguments for one trace to serve both.

use std::sync::Arc;

use crate::axes::axis_of;
use crate::dim::Symbols;
use crate::error::ensure;
use crate::shape::Spec;
use crate::trace::Tracing;
use crate::tree::{Key, Setting, Visitor};
use crate::{Device, Error, Result, Tensor, Tree};

pub(super) struct DynamicAxis {
    pub path: String,
    pub axis: i32,
    pub name: Arc<str>,
}

impl DynamicAxis {
    fn covers(&self, name: &str) -> bool {
        self.path.is_empty()
            || name.strip_prefix(&self.path).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }
}

/// One event of a walk over an argument.
pub(super) enum Token<'a> {
    Enter(Key<'a>),
    Leave,
    Setting(&'a dyn Setting),
    Tensor(&'a Tensor),
}

struct Tokens<'a>(Result<Vec<Token<'a>>>);

impl<'a> Tokens<'a> {
    #[inline]
    fn push(&mut self, token: Token<'a>) {
        if let Ok(tokens) = &mut self.0 {
            tokens.push(token);
        }
    }
}

impl<'a> Visitor<'a> for Tokens<'a> {
    fn tensor(&mut self, tensor: &'a Tensor) {
        match tensor.check() {
            Err(error) if !tensor.is_absent() => self.failure(&error),
            _ => self.push(Token::Tensor(tensor)),
        }
    }

    fn setting(&mut self, setting: &'a dyn Setting) {
        self.push(Token::Setting(setting));
    }

    fn failure(&mut self, error: &Error) {
        if self.0.is_ok() {
            self.0 = Err(error.clone());
        }
    }

    fn enter(&mut self, key: Key<'a>) {
        self.push(Token::Enter(key));
    }

    fn leave(&mut self) {
        self.push(Token::Leave);
    }
}

impl<'a> Token<'a> {
    /// The walk over `tree`, or the first error that it holds.
    pub fn list(tree: &'a impl Tree) -> Result<Vec<Token<'a>>> {
        let mut tokens = Tokens(Ok(Vec::with_capacity(256)));
        tree.walk(&mut tokens);
        tokens.0
    }

    pub fn tensor(&self) -> Option<&'a Tensor> {
        if let Token::Tensor(tensor) = self { Some(tensor) } else { None }
    }
}

/// A token that was seen when tracing.
enum Expected {
    Name(Box<str>),
    Index(usize),
    Leave,
    Setting(Box<dyn Setting>),
    Absent,
    /// With the number of each axis's name, if it has one.
    Tensor {
        spec: Spec,
        names: Vec<Option<usize>>,
        device: Device,
        is_frozen: bool,
    },
}

pub(super) struct Signature {
    expected: Vec<Expected>,
    name_count: usize,
}

impl Signature {
    /// The signature of `input`, and a placeholder for each of its tensors.
    pub fn of(
        input: &impl Tree,
        dynamic: &[DynamicAxis],
        trace: &Tracing,
        symbols: &mut Symbols,
    ) -> Result<(Signature, Vec<Tensor>)> {
        let named = if dynamic.is_empty() { Vec::new() } else { input.named_tensors() };
        for axis in dynamic {
            let is_used = named.iter().any(|(name, _)| axis.covers(name));
            ensure!(
                is_used,
                InvalidInput,
                "the argument has no tensor at `{}` for the axis `{}`",
                axis.path,
                axis.name
            );
        }
        let (mut expected, mut placeholders) = (Vec::new(), Vec::new());
        for token in Token::list(input)? {
            expected.push(match token {
                Token::Enter(Key::Name(name)) => Expected::Name(name.into()),
                Token::Enter(Key::Index(index)) => Expected::Index(index),
                Token::Leave => Expected::Leave,
                Token::Setting(setting) => Expected::Setting(setting.boxed()),
                Token::Tensor(tensor) if tensor.is_absent() => {
                    placeholders.push(tensor.clone());
                    Expected::Absent
                }
                Token::Tensor(tensor) => {
                    let (mut spec, mut names) = (tensor.spec()?.clone(), vec![None; tensor.rank()]);
                    for dynamic in dynamic.iter().filter(|axis| axis.covers(&named[placeholders.len()].0)) {
                        let axis = axis_of(dynamic.axis, names.len())?;
                        let (number, symbol) = symbols.name(&dynamic.name, tensor.sizes()?[axis].get()?)?;
                        (names[axis], spec.shape[axis]) = (Some(number), symbol);
                    }
                    placeholders.push(trace.placeholder(spec.clone(), tensor));
                    Expected::Tensor { spec, names, device: tensor.device(), is_frozen: tensor.is_frozen() }
                }
            });
        }
        Ok((Signature { expected, name_count: symbols.names().len() }, placeholders))
    }

    /// The value of each named size, if the argument with these tokens has this signature.
    pub fn named_sizes(&self, tokens: &[Token]) -> Option<Vec<usize>> {
        const UNSEEN: usize = usize::MAX;
        let mut sizes = vec![UNSEEN; self.name_count];
        let mut matches = |pair: (&Expected, &Token)| match pair {
            (Expected::Name(expected), Token::Enter(Key::Name(name))) => **expected == **name,
            (Expected::Index(expected), Token::Enter(Key::Index(index))) => expected == index,
            (Expected::Leave, Token::Leave) => true,
            (Expected::Setting(expected), Token::Setting(setting)) => expected.equals(*setting),
            (Expected::Absent, Token::Tensor(tensor)) => tensor.is_absent(),
            (Expected::Tensor { spec, names, device, is_frozen }, Token::Tensor(tensor)) => {
                let Ok(Spec { shape, dtype }) = tensor.spec() else { return false };
                let same_kind = (*dtype, shape.len(), tensor.device(), tensor.is_frozen())
                    == (spec.dtype, names.len(), *device, *is_frozen);
                same_kind
                    && shape.iter().zip(spec.shape.iter()).zip(names).all(|((size, expected), name)| {
                        match (name, size.size()) {
                            (Some(name), Ok(size)) => {
                                [UNSEEN, size].contains(&std::mem::replace(&mut sizes[*name], size))
                            }
                            _ => size == expected,
                        }
                    })
            }
            _ => false,
        };
        (self.expected.len() == tokens.len() && self.expected.iter().zip(tokens).all(&mut matches))
            .then_some(sizes)
    }
}
