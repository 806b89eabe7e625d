//! What must be the same about two arguments for one trace to serve both.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::axes::axis_of;
use crate::dim::Symbols;
use crate::error::{bail, ensure};
use crate::per_axis::PerAxis;
use crate::shape::Spec;
use crate::trace::{Traces, Tracing};
use crate::tree::{Key, Leaf, SAME_LEAVES, Setting, Visitor, joined};
use crate::{Device, Dim, Error, Result, Tensor, Tree};

pub(super) struct DynamicAxis {
    pub path: String,
    pub axis: i32,
    pub name: String,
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
    Size(Dim),
    Tensor(&'a Tensor),
}

struct Tokens<'a>(Result<Vec<Token<'a>>>);

impl<'a> Tokens<'a> {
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

    fn size(&mut self, size: Dim) {
        match size.checked() {
            Ok(size) => self.push(Token::Size(size)),
            Err(error) => self.failure(&error),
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
        let mut tokens = Tokens(Ok(Vec::new()));
        tree.walk(&mut tokens);
        tokens.0
    }

    /// Whether it depends on a transform that is still running.
    pub fn is_traced(&self) -> Result<bool> {
        Ok(match self {
            Token::Tensor(tensor) => !Traces::of(&[tensor])?.is_empty(),
            Token::Size(size) => size.literal().is_none(),
            _ => false,
        })
    }
}

/// A token that was seen when tracing.
enum Expected {
    Name(Box<str>),
    Index(usize),
    Leave,
    Setting(Box<dyn Setting>),
    /// With the number of its name. Names stand for sizes that aren't negative, so one that is has none.
    Size(Dim, Option<usize>),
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

/// Gives out the names of one trace.
struct Namer<'a> {
    symbols: &'a mut Symbols,
    /// The axes' names so far, each with its example, its number and the size that stands for it.
    axes: Vec<(&'a str, i64, (usize, Dim))>,
    /// Likewise for the argument's own sizes, by their examples.
    sizes: FxHashMap<i64, (usize, Dim)>,
}

impl<'a> Namer<'a> {
    fn axis(&mut self, name: &'a str, example: i64) -> Result<(usize, Dim)> {
        if let Some(&(_, first, named)) = self.axes.iter().find(|axis| axis.0 == name) {
            ensure!(first == example, Shape, "axes named `{name}` have sizes {first} and {example}");
            return Ok(named);
        }
        let named = self.symbols.add(name, example);
        self.axes.push((name, example, named));
        Ok(named)
    }

    /// Equal sizes share a name, so that what each layer computes from its cache's length is computed once.
    fn size(&mut self, path: &[Key], example: i64) -> (usize, Dim) {
        let name = || if path.is_empty() { "input".into() } else { format!("input.{}", joined(path)) };
        *self.sizes.entry(example).or_insert_with(|| self.symbols.add(&name(), example))
    }
}

impl Signature {
    /// The signature of `input`, and a copy of it that holds placeholders and named sizes.
    pub fn of<X: Tree + Clone>(
        input: &X,
        dynamic: &[DynamicAxis],
        trace: &Tracing,
        symbols: &mut Symbols,
    ) -> Result<(Signature, X)> {
        let mut namer = Namer { symbols, axes: Vec::new(), sizes: FxHashMap::default() };
        let (mut expected, mut path, mut is_used) = (Vec::new(), Vec::new(), vec![false; dynamic.len()]);
        let (mut placeholders, mut sizes) = (VecDeque::new(), VecDeque::new());
        for token in Token::list(input)? {
            expected.push(match token {
                Token::Enter(key) => {
                    path.push(key);
                    match key {
                        Key::Name(name) => Expected::Name(name.into()),
                        Key::Index(index) => Expected::Index(index),
                    }
                }
                Token::Leave => {
                    path.pop();
                    Expected::Leave
                }
                Token::Setting(setting) => Expected::Setting(setting.boxed()),
                Token::Size(size) => {
                    let example = size.get()?;
                    let named = (example >= 0).then(|| namer.size(&path, example));
                    sizes.push_back(named.map_or(size, |(_, symbol)| symbol));
                    Expected::Size(size, named.map(|(number, _)| number))
                }
                Token::Tensor(tensor) if tensor.is_absent() => {
                    placeholders.push_back(tensor.clone());
                    Expected::Absent
                }
                Token::Tensor(tensor) => {
                    let (mut spec, mut names) = (tensor.spec()?.clone(), vec![None; tensor.rank()]);
                    let name = if dynamic.is_empty() { String::new() } else { joined(&path) };
                    for (dynamic, is_used) in
                        dynamic.iter().zip(&mut is_used).filter(|(axis, _)| axis.covers(&name))
                    {
                        let axis = axis_of(dynamic.axis, names.len())?;
                        let (number, symbol) = namer.axis(&dynamic.name, tensor.sizes()?[axis].get()?)?;
                        ensure!(
                            names[axis].is_none_or(|earlier| earlier == number),
                            InvalidInput,
                            "axis {axis} of the tensor at `{name}` is named both `{}` and `{symbol}`",
                            spec.shape[axis]
                        );
                        (names[axis], spec.shape[axis], *is_used) = (Some(number), symbol, true);
                    }
                    placeholders.push_back(trace.placeholder(spec.clone(), tensor));
                    Expected::Tensor { spec, names, device: tensor.device(), is_frozen: tensor.is_frozen() }
                }
            });
        }
        if let Some((DynamicAxis { path, name, .. }, _)) =
            dynamic.iter().zip(is_used).find(|(_, is_used)| !is_used)
        {
            bail!(InvalidInput, "the argument has no tensor at `{path}` for the axis `{name}`");
        }
        let mut stand_in = input.clone();
        stand_in.walk_mut(&mut |leaf| match leaf {
            Leaf::Tensor(tensor) => *tensor = placeholders.pop_front().expect(SAME_LEAVES),
            Leaf::Size(size) => *size = sizes.pop_front().expect(SAME_LEAVES),
        });
        Ok((Signature { expected, name_count: symbols.examples().len() }, stand_in))
    }

    /// What a call needs to know of `argument`, if it has this signature and no running transform traces it.
    pub fn matches(&self, argument: &impl Tree) -> Option<Match> {
        let found = Match { sizes: PerAxis::from_elem(UNSEEN, self.name_count), has_pending: false };
        let mut matcher = Matcher { expected: self.expected.iter(), fits: true, found };
        argument.walk(&mut matcher);
        (matcher.fits && matcher.expected.len() == 0).then_some(matcher.found)
    }
}

const UNSEEN: usize = usize::MAX;

pub(super) struct Match {
    /// The value of each named size.
    pub sizes: PerAxis<usize>,
    pub has_pending: bool,
}

impl Match {
    #[inline]
    fn takes_size(&mut self, size: Dim, expected: Dim, name: Option<usize>) -> bool {
        match (name, size.literal()) {
            (Some(name), Some(size @ 0..)) => {
                [UNSEEN, size as usize].contains(&std::mem::replace(&mut self.sizes[name], size as usize))
            }
            (Some(_), _) => false,
            (None, _) => size == expected,
        }
    }

    fn takes_tensor(&mut self, tensor: &Tensor, expected: &Expected) -> bool {
        let (Expected::Tensor { spec, names, device, is_frozen }, Ok(found)) = (expected, &tensor.0.spec)
        else {
            return matches!(expected, Expected::Absent) && tensor.is_absent();
        };
        self.has_pending |= !tensor.0.is_settled();
        (found.dtype, found.shape.len(), tensor.device(), tensor.is_frozen())
            == (spec.dtype, names.len(), *device, *is_frozen)
            && Traces::of(&[tensor]).is_ok_and(|traces| traces.is_empty())
            && (found.shape.iter().zip(spec.shape.iter()).zip(names))
                .all(|((&size, &expected), &name)| self.takes_size(size, expected, name))
    }
}

/// Compares a walk with a signature as it goes, so that a call allocates nothing for that.
struct Matcher<'s> {
    expected: std::slice::Iter<'s, Expected>,
    fits: bool,
    found: Match,
}

impl Matcher<'_> {
    #[inline]
    fn expect(&mut self, fits: impl FnOnce(&Expected, &mut Match) -> bool) {
        self.fits = self.fits && self.expected.next().is_some_and(|expected| fits(expected, &mut self.found));
    }
}

impl<'a> Visitor<'a> for Matcher<'_> {
    fn tensor(&mut self, tensor: &'a Tensor) {
        self.expect(|expected, found| found.takes_tensor(tensor, expected));
    }

    fn size(&mut self, size: Dim) {
        self.expect(|expected, found| {
            matches!(*expected, Expected::Size(traced, name) if found.takes_size(size, traced, name))
        });
    }

    fn setting(&mut self, setting: &'a dyn Setting) {
        self.expect(|expected, _| matches!(expected, Expected::Setting(traced) if traced.equals(setting)));
    }

    fn failure(&mut self, _: &Error) {
        self.fits = false;
    }

    fn enter(&mut self, key: Key<'a>) {
        self.expect(|expected, _| match (expected, key) {
            (Expected::Name(traced), Key::Name(name)) => **traced == *name,
            (Expected::Index(traced), Key::Index(index)) => *traced == index,
            _ => false,
        });
    }

    fn leave(&mut self) {
        self.expect(|expected, _| matches!(expected, Expected::Leave));
    }
}
