//! Stands in for `guidance` in a build without it, where no constraint can be made.

use tallow_core::{Error, ErrorKind, Result};

use super::Constraint;
use crate::Tokenizer;

#[derive(Clone, Debug)]
pub(super) enum Grammar {}

pub(super) fn regex(_: &str) -> Result<Grammar> {
    Err(Error::new(ErrorKind::Unsupported, "constrained output needs the `constraints` feature"))
}

pub(super) use regex as json_schema;

#[derive(Default)]
pub(crate) struct ConstraintCompiler(());

impl ConstraintCompiler {
    pub fn compile(&self, constraint: &Constraint, _: &Tokenizer, _: usize) -> Result<Matcher> {
        match constraint.0 {}
    }
}

#[derive(Clone)]
pub(crate) enum Matcher {}

impl Matcher {
    pub fn forbid(&mut self, _: &mut [f32]) -> Result<()> {
        match *self {}
    }

    pub fn advance(&mut self, _: u32) -> Result<bool> {
        match *self {}
    }

    pub fn matches(&mut self) -> bool {
        match *self {}
    }
}
