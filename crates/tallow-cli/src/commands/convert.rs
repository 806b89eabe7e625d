//! `tallow convert`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::Args;
use tallow::io::{FileFormat, WeightFile, load};
use tallow::{DType, Error, ErrorKind, Result, Weight};

use crate::help::examples;
use crate::model::float_named;
use crate::output::{Stop, note};

#[derive(Args)]
#[command(after_help = examples(&[
    "tallow convert pytorch_model.bin model.safetensors",
    "tallow convert model.gguf model.npz --dtype f16",
]))]
pub struct Convert {
    /// A safetensors, GGUF, npy, npz or PyTorch file
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// Ends in .safetensors, .gguf, .npy or .npz; it may be the input
    #[arg(value_name = "OUT")]
    output: PathBuf,
    /// Make every float and quantized tensor f16, bf16, f32 or f64
    #[arg(long, value_name = "T", value_parser = float_dtype)]
    dtype: Option<DType>,
}

fn float_dtype(name: &str) -> Result<DType, &'static str> {
    float_named(name).ok_or("expected f16, bf16, f32 or f64; `tallow quantize` makes quantized models")
}

impl Convert {
    pub fn run(self) -> Result<(), Stop> {
        let format = FileFormat::for_saving(&self.output)?;
        if let Some(dtype) = self.dtype.filter(|&dtype| !format.holds(dtype)) {
            let cause = format!("{format} files can't hold {dtype}");
            return Err(Error::new(ErrorKind::InvalidInput, cause).context(self.output.display()).into());
        }
        let (mut file, mut warnings) = (load(&self.input)?, Warnings::default());
        if file.tensors.is_empty() && file.format == FileFormat::PyTorch {
            let cause = "the checkpoint holds no tensors";
            return Err(Error::new(ErrorKind::InvalidInput, cause).context(self.input.display()).into());
        }
        if let Some(dtype) = self.dtype {
            cast(&mut file, dtype, format, &mut warnings)?;
        }
        for (name, weight) in &file.tensors {
            if let Some(dtype) =
                weight.as_dense().map(|tensor| tensor.dtype()).filter(|&dtype| !format.holds(dtype))
            {
                warnings
                    .add(format!("{format} has no {dtype}, so a wider dtype holds the same values"), name);
            }
        }
        file.save(&self.output)?;
        warnings.print();
        Ok(())
    }
}

fn cast(file: &mut WeightFile, dtype: DType, format: FileFormat, warnings: &mut Warnings) -> Result<()> {
    // llama.cpp's kernels take a model's norms and biases only as f32.
    let is_for_llama_cpp =
        format == FileFormat::Gguf && file.metadata.keys().any(|key| key.ends_with(".block_count"));
    for (name, weight) in &mut file.tensors {
        let from = weight.to_tensor().dtype();
        if !from.is_float() {
            warnings.add(format!("--dtype applies to floats, so {from} is kept"), name);
        } else if is_for_llama_cpp && weight.shape()?.len() < 2 {
            *weight = weight.to_tensor().cast(DType::F32).into();
        } else {
            if from != dtype && (dtype == DType::F16 || from == DType::F64) && overflows(weight, dtype)? {
                warnings.add(format!("values too large for {dtype} became infinite"), name);
            }
            *weight = weight.to_tensor().cast(dtype).into();
        }
    }
    if file.metadata.remove("general.file_type").is_some() {
        let file_types = [(DType::F32, 0u32), (DType::F16, 1), (DType::BF16, 32)];
        let file_type = file_types.into_iter().find(|pair| pair.0 == dtype);
        file.metadata.extend(file_type.map(|(_, id)| ("general.file_type".into(), id.into())));
    }
    Ok(())
}

/// The values that this computes are dropped, so that the tensors are never all in memory.
fn overflows(weight: &Weight, dtype: DType) -> Result<bool> {
    let values = weight.to_tensor();
    values.cast(dtype).isinf().logical_and(&values.isfinite()).any(..).item()
}

/// Each warning once, with the first tensor that it is about and how many there are.
#[derive(Default)]
struct Warnings(BTreeMap<String, (String, usize)>);

impl Warnings {
    fn add(&mut self, warning: String, tensor: &str) {
        self.0.entry(warning).or_insert_with(|| (tensor.to_owned(), 0)).1 += 1;
    }

    fn print(self) {
        for (warning, (first, count)) in self.0 {
            let others = if count > 1 { format!(" and {} more", count - 1) } else { String::new() };
            note(format_args!("warning: {first:?}{others}: {warning}"));
        }
    }
}
