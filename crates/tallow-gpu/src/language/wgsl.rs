//! Kernels as WGSL that needs no optional feature but `f64`.
//!
//! A `U64` is two words, the low one first. Bytes and shorts are packed into words, and since neighbours may
//! be written by other threads, a store flips just its own bits, atomically.

use std::fmt::Write;

use super::print::Dialect;
use super::{Binding, Cell, Expression, Kernel, LANES, Math, Operator, Place, Type, Value};

/// Functions that WGSL lacks, or lets a driver compute too roughly. Each calls only those above it.
const LIBRARY: [&str; 2] = [include_str!("integers.wgsl"), include_str!("floats.wgsl")];

/// A module whose entry point is `main`. The words are binding 0, and the buffers follow.
pub(crate) fn print(kernel: &Kernel) -> String {
    let mut text = String::from(if kernel.needs.f64 { "enable wgpu_f64;\n" } else { "" });
    let _ = writeln!(
        text,
        "@group(0) @binding(0) var<uniform> words: array<vec4u, {}>;",
        kernel.words.div_ceil(4)
    );
    for (index, &Binding { cell, is_written }) in kernel.bindings.iter().enumerate() {
        let cell = match cell {
            Cell::Byte | Cell::Short if is_written => "atomic<u32>",
            Cell::Byte | Cell::Short | Cell::Word => type_name(Type::U32),
            Cell::Long => type_name(Type::U64),
            Cell::Double => type_name(Type::F64),
        };
        let (binding, access) = (index + 1, if is_written { "read_write" } else { "read" });
        let _ = writeln!(
            text,
            "@group(0) @binding({binding}) var<storage, {access}> buffer{index}: array<{cell}>;"
        );
    }
    for (index, &(ty, length)) in kernel.shared.iter().enumerate() {
        let _ = writeln!(text, "var<workgroup> shared{index}: array<{}, {length}>;", type_name(ty));
    }
    // A launch has too many groups for one axis of the grid, so they fill rows, and the last row has some to spare.
    let _ = write!(
        text,
        "
@compute @workgroup_size({LANES})
fn main(
    @builtin(workgroup_id) place: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) lane: u32,
) {{
    let group = place.y * grid.x + place.x;
    if (group >= words[0][0]) {{ return; }}
"
    );
    Wgsl(kernel).block(&kernel.body, 1, &mut text);
    with_library(text + "}\n")
}

/// Adds the library's functions that `text` calls.
fn with_library(mut text: String) -> String {
    let functions: Vec<_> = LIBRARY.iter().flat_map(|file| file.split("\nfn ").skip(1)).collect();
    for function in functions.into_iter().rev() {
        if function.split_inclusive('(').next().is_some_and(|call| text.contains(call)) {
            text = text + "\nfn " + function + "\n";
        }
    }
    text
}

fn type_name(ty: Type) -> &'static str {
    match ty {
        Type::Bool => "bool",
        Type::U32 => "u32",
        Type::U64 => "vec2u",
        Type::F32 => "f32",
        Type::F64 => "f64",
    }
}

struct Wgsl<'a>(&'a Kernel);

/// An element that is part of a word.
struct Packed {
    word: String,
    shift: String,
    mask: u32,
    is_atomic: bool,
}

impl Wgsl<'_> {
    fn packed(&self, place: Place, index: Value) -> Option<Packed> {
        let (buffer, bits) = match place {
            Place::Buffer(buffer, Cell::Byte) => (buffer, 8),
            Place::Buffer(buffer, Cell::Short) => (buffer, 16),
            _ => return None,
        };
        let (index, per_word) = (self.value(index), 32 / bits);
        Some(Packed {
            word: format!("{}[{index} / {per_word}u]", place.name()),
            shift: format!("({index} % {per_word}u * {bits}u)"),
            mask: (1 << bits) - 1,
            is_atomic: self.0.bindings[buffer as usize].is_written,
        })
    }

    fn on_longs(&self, operator: Operator, a: Value, b: Value) -> Option<String> {
        Some(match operator {
            Operator::And | Operator::Or | Operator::Xor => return None,
            Operator::Eq => format!("all({} == {})", self.value(a), self.value(b)),
            Operator::Le => format!("!lt_long({})", self.list(&[b, a])),
            _ => format!("{}_long({})", format!("{operator:?}").to_lowercase(), self.list(&[a, b])),
        })
    }
}

impl Dialect for Wgsl<'_> {
    const LOOP: &'static str = "loop";
    const BARRIER: &'static str = "workgroupBarrier()";

    fn declare(&self, name: Value, is_mutable: bool) -> String {
        format!("{} {}: {}", if is_mutable { "var" } else { "let" }, self.value(name), type_name(name.ty))
    }

    fn literal(&self, ty: Type, bits: u64) -> String {
        let number = f64::from_bits(bits);
        match ty {
            Type::Bool | Type::U32 => format!("{bits}u"),
            Type::U64 => format!("vec2u({}u, {}u)", bits as u32, bits >> 32),
            _ if !number.is_finite() => {
                format!("{}(float_of({:#x}u))", type_name(ty), (number as f32).to_bits())
            }
            Type::F32 => format!("({:e}f)", number as f32),
            Type::F64 => format!("({number:e}lf)"),
        }
    }

    fn parameter(&self, ty: Type, index: u32) -> String {
        let word = format!("words[{}][{}]", index / 4, index % 4);
        if ty == Type::F32 { format!("bitcast<f32>({word})") } else { word }
    }

    fn expression(&self, ty: Type, expression: &Expression) -> Option<String> {
        Some(match *expression {
            Expression::Operator(operator, a, b) if a.ty == Type::U64 => self.on_longs(operator, a, b)?,
            // WGSL's compilers fuse this by themselves, and its `fma` is slow on a device that can't.
            Expression::MulAdd([a, b, c]) => {
                format!("{} * {} + {}", self.value(a), self.value(b), self.value(c))
            }
            Expression::Math(function, ref arguments) => {
                let name = match function {
                    Math::Fabs => "abs".into(),
                    Math::Rint => "round".into(),
                    _ if function.is_basic() || function == Math::Exp => function.name(),
                    _ => function.name() + "_float",
                };
                format!("{name}({})", self.list(arguments))
            }
            Expression::Select(condition, a, b) => format!("select({})", self.list(&[b, a, condition])),
            Expression::Convert(x) => match (x.ty, ty) {
                (Type::U32, Type::U64) => format!("vec2u({}, 0u)", self.value(x)),
                (Type::U64, Type::U32) => format!("{}.x", self.value(x)),
                (Type::U64, _) => format!("long_to_{}({})", type_name(ty), self.value(x)),
                (_, Type::U64) => format!("{}_to_long({})", type_name(x.ty), self.value(x)),
                _ => format!("{}({})", type_name(ty), self.value(x)),
            },
            Expression::Reinterpret(x) => format!("bitcast<{}>({})", type_name(ty), self.value(x)),
            Expression::FromHalf(x) => format!("from_half({})", self.value(x)),
            Expression::ToHalf(x) => format!("to_half({})", self.value(x)),
            Expression::Load(place, index) => {
                let Packed { word, shift, mask, is_atomic } = self.packed(place, index)?;
                format!(
                    "({} >> {shift}) & {mask}u",
                    if is_atomic { format!("atomicLoad(&{word})") } else { word }
                )
            }
            _ => return None,
        })
    }

    fn store(&self, place: Place, index: Value, value: Value) -> Option<String> {
        let (Packed { word, shift, mask, .. }, value) = (self.packed(place, index)?, self.value(value));
        Some(format!(
            "atomicXor(&{word}, (((atomicLoad(&{word}) >> {shift}) ^ {value}) & {mask}u) << {shift});"
        ))
    }
}
