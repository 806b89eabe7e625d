//! What printing a kernel is in both targets: the statements and their nesting.

use std::fmt::Write;

use super::{Expression, Form, Operator, Place, Statement, Type, Value};

/// How one target spells what the two don't share.
pub(super) trait Dialect {
    const LOOP: &str;
    const BARRIER: &str;

    fn declare(&self, name: Value, is_mutable: bool) -> String;
    fn literal(&self, ty: Type, bits: u64) -> String;
    fn parameter(&self, ty: Type, index: u32) -> String;
    /// `None` if it is spelled as in C.
    fn expression(&self, ty: Type, expression: &Expression) -> Option<String>;
    /// `None` if it is a plain assignment.
    fn store(&self, place: Place, index: Value, value: Value) -> Option<String>;

    fn value(&self, value: Value) -> String {
        match value.form {
            Form::Literal(bits) => self.literal(value.ty, bits),
            Form::Parameter(index) => self.parameter(value.ty, index),
            Form::Name(name) => format!("v{name}"),
            Form::Group => "group".into(),
            Form::Lane => "lane".into(),
        }
    }

    fn list(&self, values: &[Value]) -> String {
        values.iter().map(|&value| self.value(value)).collect::<Vec<_>>().join(", ")
    }

    fn as_in_c(&self, expression: &Expression) -> String {
        match *expression {
            Expression::Copy(x) => self.value(x),
            Expression::Not(x) => format!("{}{}", if x.ty == Type::Bool { '!' } else { '~' }, self.value(x)),
            Expression::Negate(x) => format!("-{}", self.value(x)),
            Expression::Operator(operator, a, b) => {
                format!("{} {} {}", self.value(a), operator.symbol(), self.value(b))
            }
            Expression::Load(place, index) => format!("{}[{}]", place.name(), self.value(index)),
            _ => unreachable!("each target has its own way to say this"),
        }
    }

    fn block(&self, statements: &[Statement], depth: usize, text: &mut String) {
        let indent = "    ".repeat(depth);
        for statement in statements {
            let line = match *statement {
                Statement::Let(name, ref expression) => {
                    let spelled =
                        self.expression(name.ty, expression).unwrap_or_else(|| self.as_in_c(expression));
                    format!("{} = {spelled};", self.declare(name, false))
                }
                Statement::Variable(name, value) => {
                    format!("{} = {};", self.declare(name, true), self.value(value))
                }
                Statement::Assign(name, value) => format!("{} = {};", self.value(name), self.value(value)),
                Statement::Store { place, index, value } => {
                    self.store(place, index, value).unwrap_or_else(|| {
                        format!("{}[{}] = {};", place.name(), self.value(index), self.value(value))
                    })
                }
                Statement::If(condition, _) => format!("if ({}) {{", self.value(condition)),
                Statement::Loop(_) => format!("{} {{", Self::LOOP),
                Statement::BreakUnless(condition) => format!("if (!{}) {{ break; }}", self.value(condition)),
                Statement::Barrier => format!("{};", Self::BARRIER),
            };
            let _ = writeln!(text, "{indent}{line}");
            if let Statement::If(_, body) | Statement::Loop(body) = statement {
                self.block(body, depth + 1, text);
                let _ = writeln!(text, "{indent}}}");
            }
        }
    }
}

impl Place {
    pub(super) fn name(self) -> String {
        match self {
            Place::Buffer(index, _) => format!("buffer{index}"),
            Place::Shared(index, _) => format!("shared{index}"),
        }
    }
}

impl Operator {
    fn symbol(self) -> &'static str {
        match self {
            Self::Add => "+",
            Self::Sub => "-",
            Self::Mul => "*",
            Self::Div => "/",
            Self::And => "&",
            Self::Or => "|",
            Self::Xor => "^",
            Self::Shl => "<<",
            Self::Shr => ">>",
            Self::Eq => "==",
            Self::Lt => "<",
            Self::Le => "<=",
        }
    }
}
