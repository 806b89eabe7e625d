//! Several elementwise primitives, and perhaps a reduction, as one kernel.

mod run;

use smallvec::SmallVec;
use tallow_kernels::chain::{Instruction, MAX_OPERANDS, Program};
use tallow_kernels::pool::MAX_SLICES;

use super::elementwise::vector_unary;
use crate::DType;
use crate::primitive::{Binary, Primitive, Reduce, Reduction};

/// One primitive of a chain. Operands count the chain's inputs, then its numbers, then its links' results.
pub(crate) struct Link<'a> {
    pub primitive: &'a Primitive,
    pub operands: SmallVec<[usize; 3]>,
    pub dtype: DType,
}

/// It computes in `f32`, with booleans as 0 and 1.
#[derive(Debug)]
pub(crate) struct Chain {
    /// Its inputs are the chain's, then the numbers, and then a zero.
    program: Program,
    numbers: Vec<f32>,
    /// For each output, its dtype, and a bit for each input that it depends on.
    outputs: Vec<(DType, u64)>,
    /// Applied to the only output.
    reduction: Option<Reduce>,
    names: Vec<&'static str>,
}

/// The instruction for a binary primitive on `f32` or on booleans.
fn instruction_for(binary: Binary, dtype: DType) -> Option<fn(u8) -> Instruction> {
    Some(match (binary, dtype) {
        (Binary::Add, DType::F32) => Instruction::Add,
        (Binary::Sub, DType::F32) => Instruction::Sub,
        (Binary::Div, DType::F32) => Instruction::Div,
        (Binary::Mul, _) => Instruction::Mul,
        (Binary::Max | Binary::Or, _) => Instruction::Max,
        (Binary::Min | Binary::And, _) => Instruction::Min,
        (Binary::Eq, _) => Instruction::Equal,
        (Binary::Ne | Binary::Xor, _) => Instruction::NotEqual,
        (Binary::Lt, _) => Instruction::Less,
        (Binary::Le, _) => Instruction::LessOrEqual,
        _ => return None,
    })
}

/// The instruction for a binary primitive whose second operand is in the accumulator.
fn reversed_instruction_for(binary: Binary) -> Option<fn(u8) -> Instruction> {
    match binary {
        Binary::Sub => Some(Instruction::SubFrom),
        Binary::Div => Some(Instruction::DivInto),
        // Of two zeros, a maximum or a minimum gives the second.
        Binary::Lt | Binary::Le | Binary::Max | Binary::Min => None,
        symmetric => instruction_for(symmetric, DType::F32),
    }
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
                Chain::holds_exactly(from) && instruction_for(*function, from).is_some()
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
    pub fn new(inputs: usize, numbers: Vec<f32>, links: &[Link], results: &[usize]) -> Chain {
        let inputs = inputs + numbers.len();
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
        Chain { program: lower(inputs, links, results), numbers, outputs, reduction, names }
    }

    pub fn depends_on(&self, output: usize, input: usize) -> bool {
        self.outputs[output].1 >> input & 1 == 1
    }

    pub fn numbers(&self) -> &[f32] {
        &self.numbers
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
            (&Primitive::Binary(binary), &[a, b]) => match reversed_instruction_for(binary) {
                Some(reversed) if accumulator == Some(b) && a != b => (b, Some(reversed(slot(a)))),
                _ => (a, Some(instruction_for(binary, DType::F32).expect("only these are linked")(slot(b)))),
            },
            (Primitive::Unary(function), &[x]) => (x, vector_unary(*function).map(Instruction::Unary)),
            (Primitive::Select(_), &[condition, a, b]) => {
                (condition, Some(Instruction::Select(slot(a), slot(b))))
            }
            (_, cast) => (cast[0], (link.dtype == DType::Bool).then_some(Instruction::NotEqual(zero))),
        };
        code.extend((accumulator != Some(first)).then(|| Instruction::Load(slot(first))));
        code.extend(instruction);
        code.push(Instruction::Keep(slot(value)));
        code.extend(
            results.iter().position(|&result| result == value).map(|output| Instruction::Store(output as u8)),
        );
    }
    // Most results are only ever needed in the accumulator.
    let read = code.iter().fold(0, |read, instruction| read | instruction.reads());
    code.retain(|instruction| !matches!(instruction, Instruction::Keep(slot) if read >> slot & 1 == 0));
    Program::new(code, inputs + 1, results.len())
}
