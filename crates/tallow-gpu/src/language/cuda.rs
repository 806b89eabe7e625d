//! Kernels as CUDA C that needs no headers.

use std::fmt::Write;

use super::print::Dialect;
use super::{Cell, Expression, Kernel, LANES, Place, Type, Value};

/// What a compilation unit has before its kernels.
pub(crate) const PRELUDE: &str = r#"template <int N> struct Words { unsigned at[N]; };

static __device__ __forceinline__ float from_half(unsigned bits) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"((unsigned short)bits));
    return x;
}

static __device__ __forceinline__ unsigned to_half(float x) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}
"#;

/// The kernel as the function `name`, which takes a pointer for each binding and then all the words.
pub(crate) fn print(kernel: &Kernel, name: &str) -> String {
    let mut text = format!("\nextern \"C\" __global__ void __launch_bounds__({LANES}) {name}(\n");
    for (index, binding) in kernel.bindings.iter().enumerate() {
        let cell = match binding.cell {
            Cell::Byte => "unsigned char",
            Cell::Short => "unsigned short",
            Cell::Word => type_name(Type::U32),
            Cell::Long => type_name(Type::U64),
            Cell::Double => type_name(Type::F64),
        };
        let access = if binding.is_written { "" } else { "const " };
        let _ = writeln!(text, "    {access}{cell}* __restrict__ buffer{index},");
    }
    let _ = writeln!(text, "    const Words<{}> words\n) {{", kernel.words);
    for (index, &(ty, length)) in kernel.shared.iter().enumerate() {
        let _ = writeln!(text, "    __shared__ {} shared{index}[{length}];", type_name(ty));
    }
    text += "    const unsigned group = blockIdx.x, lane = threadIdx.x;\n";
    Cuda.block(&kernel.body, 1, &mut text);
    text + "}\n"
}

fn type_name(ty: Type) -> &'static str {
    match ty {
        Type::Bool => "bool",
        Type::U32 => "unsigned",
        Type::U64 => "unsigned long long",
        Type::F32 => "float",
        Type::F64 => "double",
    }
}

struct Cuda;

impl Dialect for Cuda {
    const LOOP: &str = "for (;;)";
    const BARRIER: &str = "__syncthreads()";

    fn declare(&self, name: Value, is_mutable: bool) -> String {
        format!("{}{} {}", if is_mutable { "" } else { "const " }, type_name(name.ty), self.value(name))
    }

    fn literal(&self, ty: Type, bits: u64) -> String {
        let number = f64::from_bits(bits);
        match ty {
            Type::Bool | Type::U32 => format!("{bits}u"),
            Type::U64 => format!("{bits}ull"),
            Type::F32 if number.is_finite() => format!("({:e}f)", number as f32),
            Type::F32 => format!("__uint_as_float({:#x}u)", (number as f32).to_bits()),
            Type::F64 if number.is_finite() => format!("({number:e})"),
            Type::F64 => format!("__longlong_as_double((long long){bits:#x}ull)"),
        }
    }

    fn parameter(&self, ty: Type, index: u32) -> String {
        if ty == Type::F32 {
            format!("__uint_as_float(words.at[{index}])")
        } else {
            format!("words.at[{index}]")
        }
    }

    fn expression(&self, ty: Type, expression: &Expression) -> Option<String> {
        let suffix = if ty == Type::F32 { "f" } else { "" };
        Some(match *expression {
            Expression::MulAdd(ref arguments) => format!("fma{suffix}({})", self.list(arguments)),
            Expression::Math(function, ref arguments) => {
                format!("{}{suffix}({})", function.name(), self.list(arguments))
            }
            Expression::Select(condition, a, b) => {
                format!("{} ? {} : {}", self.value(condition), self.value(a), self.value(b))
            }
            Expression::Convert(x) => format!("({}){}", type_name(ty), self.value(x)),
            Expression::Reinterpret(x) if ty == Type::F32 => format!("__uint_as_float({})", self.value(x)),
            Expression::Reinterpret(x) => format!("__float_as_uint({})", self.value(x)),
            Expression::FromHalf(x) => format!("from_half({})", self.value(x)),
            Expression::ToHalf(x) => format!("to_half({})", self.value(x)),
            _ => return None,
        })
    }

    fn store(&self, _: Place, _: Value, _: Value) -> Option<String> {
        None
    }
}
