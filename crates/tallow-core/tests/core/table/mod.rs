//! The op table. An op is one row here and one in `scripts/fixtures/ops`, which makes its inputs and its
//! expected values with PyTorch. Every check in `checks`, `derivatives` and `batching` then runs on it.

mod allocation;
mod batching;
mod checks;
mod compiled;
mod derivatives;

use serde::Deserialize;
use tallow::{DType, Tensor, Tree};

/// Defines `ROWS` from lines of `"name" => |inputs| outputs`, where the outputs are any `Tree`.
macro_rules! rows {
    ($($name:literal => |$($input:ident),*| $body:expr,)*) => {
        pub const ROWS: &[super::Row] = &[$(super::Row {
            name: $name,
            function: |inputs| {
                let [$($input),*] = inputs else { panic!("{} has {} inputs", $name, inputs.len()) };
                super::outputs($body)
            },
        }),*];
    };
}

/// Declares the modules of rows, each with the fixture file of the same name.
macro_rules! groups {
    ($($group:ident,)*) => {
        $(mod $group;)*

        const GROUPS: &[(&[Row], &str)] = &[$(($group::ROWS, include_str!(concat!("../fixtures/", stringify!($group), ".jsonl")))),*];
    };
}

groups! {
    arrays,
    complex,
    contractions,
    elementwise,
    linalg,
    ordering,
    patterns,
    products,
    quantized,
    spatial,
    updates,
}

/// The checks whose outcome depends on the back end.
#[cfg(any(feature = "wgpu", feature = "cuda"))]
pub const ON_GPUS: &[fn()] = &[
    checks::values_match_pytorch_on_every_back_end,
    checks::views_give_what_contiguous_copies_give,
    derivatives::single_precision_gradients_match_double_precision_ones,
    compiled::compiled_values_and_gradients_match,
    batching::vmap_matches_a_loop,
];

pub struct Row {
    name: &'static str,
    function: fn(&[Tensor]) -> Vec<Tensor>,
}

fn outputs(tree: impl Tree) -> Vec<Tensor> {
    tree.tensors().into_iter().cloned().collect()
}

/// A row with one set of inputs, and what PyTorch made of them.
struct Case {
    label: String,
    /// Whether the inputs are away from ties, kinks and infinities.
    smooth: bool,
    function: fn(&[Tensor]) -> Vec<Tensor>,
    inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
}

#[derive(Deserialize)]
struct StoredCase {
    row: String,
    smooth: bool,
    inputs: Vec<StoredTensor>,
    outputs: Vec<StoredTensor>,
}

#[derive(Deserialize)]
struct StoredTensor {
    dtype: String,
    shape: Vec<usize>,
    values: String,
}

impl StoredTensor {
    fn load(&self) -> Tensor {
        let (dtype, words) = (self.dtype.parse::<DType>().unwrap(), self.values.split_whitespace());
        if dtype.is_complex() {
            let parts: Vec<f32> = words.map(|word| word.parse().unwrap()).collect();
            let bytes = Tensor::new(parts).to_bytes().unwrap();
            return Tensor::from_bytes(&bytes, dtype, &self.shape);
        }
        let tensor = match dtype.is_float() {
            true => Tensor::from_vec(words.map(|word| word.parse::<f64>().unwrap()).collect(), &self.shape),
            false => Tensor::from_vec(
                words.map(|word| word.parse::<i128>().unwrap() as i64).collect(),
                &self.shape,
            ),
        };
        Tensor::from_bytes(&tensor.cast(dtype).to_bytes().unwrap(), dtype, &self.shape)
    }
}

fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for (rows, fixtures) in GROUPS {
        let stored: Vec<StoredCase> =
            fixtures.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        for row in *rows {
            assert!(stored.iter().any(|case| case.row == row.name), "the row {} has no fixture", row.name);
        }
        for (line, case) in stored.iter().enumerate() {
            let row =
                rows.iter().find(|row| row.name == case.row).unwrap_or_else(|| panic!("no row {}", case.row));
            cases.push(Case {
                label: format!("{} (fixture line {})", row.name, line + 1),
                smooth: case.smooth,
                function: row.function,
                inputs: case.inputs.iter().map(StoredTensor::load).collect(),
                outputs: case.outputs.iter().map(StoredTensor::load).collect(),
            });
        }
    }
    cases
}
