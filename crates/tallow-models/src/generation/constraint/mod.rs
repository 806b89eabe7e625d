//! Output that must match a regular expression or a JSON schema.

#[cfg_attr(not(feature = "constraints"), path = "absent.rs")]
mod guidance;
#[cfg(feature = "constraints")]
mod schema;

use tallow_core::Result;

pub(crate) use guidance::{ConstraintCompiler, Matcher};

/// A form that the whole of a generated text must have. It needs the `constraints` feature.
///
/// ```
/// # use tallow_models::Constraint;
/// let date = Constraint::regex("[0-9]{4}-[0-9]{2}-[0-9]{2}")?;
/// let names = Constraint::json_schema(r#"{"type": "array", "items": {"type": "string"}}"#)?;
/// assert!(Constraint::regex("(").is_err());
/// # Ok::<(), tallow_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Constraint(guidance::Grammar);

impl Constraint {
    /// Texts that match `pattern`, in the syntax of the `regex` crate without look-around or word boundaries.
    ///
    /// `\d`, `\w` and `\s` are ASCII.
    pub fn regex(pattern: &str) -> Result<Self> {
        guidance::regex(pattern).map(Self).map_err(|error| error.context("regex"))
    }

    /// JSON on one line that satisfies `schema`, with its properties in the schema's order.
    ///
    /// An object gets only the properties that are listed, unless `additionalProperties` allows more or the schema
    /// combines others. A keyword that can't be enforced is an error.
    pub fn json_schema(schema: &str) -> Result<Self> {
        guidance::json_schema(schema).map(Self).map_err(|error| error.context("JSON schema"))
    }
}
