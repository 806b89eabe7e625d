//! Several elementwise primitives, and perhaps a reduction, as one kernel.

mod run;

use smallvec::SmallVec;
use tallow_kernels::chain::{Function, Instruction, MAX_OPERANDS, Program};
use tallow_kernels::pool::MAX_SLICES;

use super::elementwise::vector_unary;
use crate::DType;
use crate::primitive::{Binary, Primitive, Reduce, Reduction};

/// One primitive of a chain. Operands number the chain's inputs first, and then its links' results.
pub(crate) struct Link<'a> {
    pub primitive: &'a Primitive,
    pub operands: SmallVec<[usize; 3]>,
    pub dtype: DType,
}

/// It computes in `f32`, with booleans as 0 and 1.
#[derive(Debug)]
pub(crate) struct Chain {
    /// Its inputs are the chain's, and then a zero.
    program: Program,
    /// For each output, its dtype, and a bit for each input that it depends on.
    outputs: Vec<(DType, u64)>,
    /// Applied to the only output.
    reduction: Option<Reduce>,
    names: Vec<&'static str>,
}

/// The instruction for a binary primitive on `f32` or on booleans.
fn function_of(binary: Binary, dtype: DType) -> Option<Function> {
    Some(match (binary, dtype) {
        (Binary::Add, DType::F32) => Function::Add,
        (Binary::Sub, DType::F32) => Function::Sub,
        (Binary::Div, DType::F32) => Function::Div,
        (Binary::Mul, _) => Function::Mul,
        (Binary::Max | Binary::Or, _) => Function::Max,
        (Binary::Min | Binary::And, _) => Function::Min,
        (Binary::Eq, _) => Function::Equal,
        (Binary::Ne | Binary::Xor, _) => Function::NotEqual,
        (Binary::Lt, _) => Function::Less,
        (Binary::Le, _) => Function::LessOrEqual,
        _ => return None,
    })
}

impl Chain {
    pub const MAX_OUTPUTS: usize = MAX_SLICES;

    /// Whether a value of this dtype can pass from link to link without being rounded.
    pub fn holds_exactly(dtype: DType) -> bool {
        matches!(dtype, DType::F32 | DType::Bool)
    }

    /// Whether a primitive with this first input and this result can be a link.
    pub fn can_include(primitive: &Primitive, (from, to): (DType, DType)) -> bool {
        match primitive {
            Primitive::Unary(function) => from == DType::F32 && vector_unary(*function).is_some(),
            Primitive::Binary(function) => {
                Chain::holds_exactly(from) && function_of(*function, from).is_some()
            }
            Primitive::Select(_) => Chain::holds_exactly(to),
            Primitive::Cast(_) if to == DType::F32 => {
                from.is_half() || from == DType::Bool || (from.is_integer() && from != DType::U64)
            }
            Primitive::Cast(_) => from == DType::F32 && (to.is_half() || to == DType::Bool),
            Primitive::Reduce(reduce) => {
                from == DType::F32
                    && matches!(reduce.reduction, Reduction::Sum | Reduction::Max | Reduction::Min)
            }
            _ => false,
        }
    }

    pub fn has_room(links: usize, inputs: usize) -> bool {
        links + inputs < MAX_OPERANDS
    }

    /// Links come after those that they read, and a reduction comes last.
    pub fn new(inputs: usize, links: &[Link], results: &[usize]) -> Chain {
        let names = links.iter().map(|link| link.primitive.name()).collect();
        let (reduction, links, results) = match links.split_last() {
            Some((Link { primitive: Primitive::Reduce(reduce), operands, .. }, rest)) => {
                (Some(reduce.clone()), rest, &operands[..])
            }
            _ => (None, links, results),
        };
        let mut dependencies: Vec<u64> = (0..inputs).map(|input| 1 << input).collect();
        for link in links {
            dependencies.push(link.operands.iter().fold(0, |bits, &operand| bits | dependencies[operand]));
        }
        let outputs =
            results.iter().map(|&result| (links[result - inputs].dtype, dependencies[result])).collect();
        Chain { program: lower(inputs, links, results), outputs, reduction, names }
    }

    pub fn depends_on(&self, output: usize, input: usize) -> bool {
        self.outputs[output].1 >> input & 1 == 1
    }

    pub fn names(&self) -> &[&'static str] {
        &self.names
    }
}

fn lower(inputs: usize, links: &[Link], results: &[usize]) -> Program {
    let (zero, slot) = (inputs as u8, |value: usize| (value + usize::from(value >= inputs)) as u8);
    let mut code = Vec::new();
    for (value, link) in (inputs..).zip(links) {
        let accumulator = (value > inputs).then(|| value - 1);
        let (first, instruction) = match (link.primitive, &link.operands[..]) {
            (Primitive::Binary(binary), &[a, b]) => {
                let function = function_of(*binary, DType::F32).expect("only these are linked");
                if accumulator == Some(b) && a != b {
                    (b, Some(Instruction::Reversed(function, slot(a))))
                } else {
                    (a, Some(Instruction::Binary(function, slot(b))))
                }
            }
            (Primitive::Unary(function), &[x]) => (x, vector_unary(*function).map(Instruction::Unary)),
            (Primitive::Select(_), &[condition, a, b]) => {
                (condition, Some(Instruction::Select(slot(a), slot(b))))
            }
            (_, cast) => (
                cast[0],
                (link.dtype == DType::Bool).then_some(Instruction::Binary(Function::NotEqual, zero)),
            ),
        };
        code.extend((accumulator != Some(first)).then(|| Instruction::Load(slot(first))));
        code.extend(instruction);
        code.push(Instruction::Keep(slot(value)));
        code.extend(
            results.iter().position(|&result| result == value).map(|output| Instruction::Store(output as u8)),
        );
    }
    // Most results are only ever needed in the accumulator.
    let read = code.iter().fold(0u64, |read, instruction| match *instruction {
        Instruction::Load(a) | Instruction::Binary(_, a) | Instruction::Reversed(_, a) => read | 1 << a,
        Instruction::Select(a, b) => read | 1 << a | 1 << b,
        _ => read,
    });
    code.retain(|instruction| !matches!(instruction, Instruction::Keep(slot) if read >> slot & 1 == 0));
    Program::new(code, inputs + 1, results.len())
}
