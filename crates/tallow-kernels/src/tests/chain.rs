use super::{Random, assert_identical, on_each_isa};
use crate::chain::{Input, Instruction, Program};
use crate::map::{self, Source, Unary};

const LENGTHS: [usize; 9] = [1, 7, 63, 64, 65, 129, 256, 300, 5000];

fn awkward(seed: u64, length: usize) -> Vec<f32> {
    let mut values = Random(seed).floats(length);
    let special = [0.0, 1.0, f32::NAN, f32::INFINITY, -30.0];
    values
        .iter_mut()
        .step_by(3)
        .zip(special.iter().cycle().skip(seed as usize))
        .for_each(|(value, special)| *value = *special);
    values
}

#[test]
fn unary_functions_are_those_of_map_bit_for_bit() {
    use Unary::*;
    on_each_isa(|| {
        for function in [Neg, Abs, Sqrt, Exp, Log, Tanh, Erf, Sigmoid, Relu, Gelu, GeluTanh, Silu] {
            let program = Program::new(
                vec![Instruction::Load(0), Instruction::Unary(function), Instruction::Store(0)],
                1,
                1,
            );
            for length in LENGTHS {
                let (mut actual, mut expected) = (awkward(1, length), awkward(1, length));
                program.run(&[Input::Output(0)], &mut [&mut actual]);
                map::unary(function, Source::Output, &mut expected);
                assert_identical(&actual, &expected, &format!("{function:?} of {length}"));
            }
        }
    });
}

#[test]
fn operands_temporaries_and_several_outputs() {
    use Instruction::*;
    let code = [Load(0), SubFrom(2), Keep(3), Div(1), Store(0)];
    let more = [Load(0), LessOrEqual(1), Select(3, 1), Store(1)];
    let program = Program::new([&code[..], &more].concat(), 3, 2);
    assert!(program.can_overwrite(0, 1) && program.can_overwrite(2, 0) && !program.can_overwrite(0, 0));
    on_each_isa(|| {
        for length in LENGTHS {
            let (a, b) = (awkward(1, length), awkward(6, length));
            let (mut quotients, mut choices) = (vec![9.0; length], vec![9.0; length]);
            program.run(
                &[Input::Slice(&a), Input::Slice(&b), Input::Splat(0.5)],
                &mut [&mut quotients, &mut choices],
            );
            let expected = |formula: fn(f32, f32) -> f32| {
                a.iter().zip(&b).map(|(&a, &b)| formula(a, b)).collect::<Vec<_>>()
            };
            assert_identical(&quotients, &expected(|a, b| (0.5 - a) / b), "quotients");
            assert_identical(&choices, &expected(|a, b| if a <= b { 0.5 - a } else { b }), "choices");
        }
    });
}

#[test]
fn a_splat_gives_what_a_slice_of_its_value_gives() {
    use Instruction::*;
    let singles = [Load, Add, Sub, SubFrom, Mul, Div, DivInto, Max, Min, Equal, NotEqual, Less, LessOrEqual];
    let doubles = [LoadMul, MulMul, MulAdd, AddMul, Select];
    let singles = singles.map(|make| make(1)).into_iter();
    let instructions =
        singles.chain(doubles.into_iter().flat_map(|make| [make(0, 1), make(1, 0), make(1, 1)]));
    let (x, ones) = (awkward(1, 300), vec![1.0; 300]);
    for instruction in instructions {
        let program = Program::new(vec![Load(0), instruction, Store(0)], 2, 1);
        on_each_isa(|| {
            let (mut actual, mut expected) = (vec![9.0; 300], vec![8.0; 300]);
            program.run(&[Input::Slice(&x), Input::Splat(1.0)], &mut [&mut actual]);
            program.run(&[Input::Slice(&x), Input::Slice(&ones)], &mut [&mut expected]);
            assert_identical(&actual, &expected, &format!("{instruction:?}"));
        });
    }
}

#[test]
fn joined_instructions_round_as_separate_ones_do() {
    use Instruction::*;
    let code = vec![Load(0), Mul(1), Mul(0), Add(1), Add(0), Mul(1), Mul(1), Mul(0), Add(0), Store(0)];
    let (program, a, b) = (Program::new(code, 2, 1), awkward(1, 300), awkward(6, 300));
    let expected: Vec<_> = a.iter().zip(&b).map(|(a, b)| (a * b * a + b + a) * b * b * a + a).collect();
    on_each_isa(|| {
        let mut actual = vec![9.0; 300];
        program.run(&[Input::Slice(&a), Input::Slice(&b)], &mut [&mut actual]);
        assert_identical(&actual, &expected, "the polynomial");
    });
}
