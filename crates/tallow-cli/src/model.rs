//! The arguments that choose a language model.

use clap::Args;
use tallow::models::DecoderOptions;
use tallow::{DType, LanguageModel, QType, Result};

use crate::device::DeviceOption;
use crate::progress::model_source;
use crate::ranks;

#[derive(Args)]
pub struct ModelArgs {
    /// A hub id, id:file.gguf, a folder or a GGUF file
    #[arg(long, short, default_value = LanguageModel::DEFAULT_MODEL)]
    pub model: String,
    #[command(flatten)]
    device: DeviceOption,
    /// Convert the matrices to f32, f16, bf16 or a quantized type such as q8_0 [default: as they are stored]
    #[arg(long, value_name = "TYPE", value_parser = weight_type)]
    dtype: Option<WeightType>,
    /// A LoRA adapter in PEFT's layout: a folder or a hub id
    #[arg(long, value_name = "FOLDER")]
    adapter: Option<String>,
    /// Spread the model over the ranks that mpirun or srun started
    #[arg(long)]
    pub tensor_parallel: bool,
}

#[derive(Clone, Copy)]
enum WeightType {
    Float(DType),
    Quantized(QType),
}

/// A float type by Tallow's name or another usual one, such as `float16` or `fp16`.
pub fn float_named(name: &str) -> Option<DType> {
    let name = name.to_lowercase().replace("float", "f").replace("fp", "f");
    name.parse().ok().filter(|dtype: &DType| dtype.is_float())
}

fn weight_type(name: &str) -> Result<WeightType, &'static str> {
    match (float_named(name), QType::from_name(name)) {
        (Some(dtype @ (DType::F32 | DType::F16 | DType::BF16)), _) => Ok(WeightType::Float(dtype)),
        (_, Some(kind)) => Ok(WeightType::Quantized(kind)),
        _ => Err("choose f32, f16, bf16 or a quantized type, such as q8_0, q4_0, q4_k or q6_k"),
    }
}

impl ModelArgs {
    pub fn load(&self) -> Result<LanguageModel> {
        let mut options = match self.dtype {
            Some(WeightType::Float(dtype)) => DecoderOptions::new().dtype(dtype),
            Some(WeightType::Quantized(kind)) => DecoderOptions::new().quantized(kind),
            None => DecoderOptions::new(),
        };
        if let Some(adapter) = &self.adapter {
            options = options.adapter(model_source(adapter));
        }
        LanguageModel::load_with(self.device.source(&self.model), &options.sharded(&ranks::group()))
    }
}
