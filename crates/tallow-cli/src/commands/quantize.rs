//! `tallow quantize`.

use std::fs;
use std::path::PathBuf;

use clap::Args;
use indicatif::HumanBytes;
use tallow::models::{Quantization, quantize};
use tallow::{Error, ErrorKind};

use crate::help::examples;
use crate::output::{Stop, note};
use crate::progress::{model_source, share_bar};

#[derive(Args)]
#[command(after_help = examples(&[
    "tallow quantize HuggingFaceTB/SmolLM2-135M-Instruct smollm2.gguf --type q4_k_m",
]))]
pub struct Quantize {
    /// A hub id, id:file.gguf, a folder or a GGUF file
    model: String,
    /// The GGUF file to write
    #[arg(value_name = "OUT.gguf")]
    output: PathBuf,
    /// q8_0, q4_0, q4_k_m, q5_k_m or q6_k; or f16 or bf16, to convert without quantizing
    #[arg(long = "type", short = 't', value_name = "TYPE")]
    quantization: Quantization,
}

impl Quantize {
    pub fn run(self) -> Result<(), Stop> {
        let Self { model, output, quantization } = self;
        if !output.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gguf")) {
            let error = Error::new(ErrorKind::InvalidInput, "the output's name must end in .gguf");
            return Err(error.context(output.display()).into());
        }
        let bar = share_bar().with_message("quantizing");
        let shown = bar.clone();
        let outcome = quantize(model_source(&model), &output, quantization, move |done, total| {
            shown.set_length(total);
            shown.set_position(done);
        });
        bar.finish_and_clear();
        outcome?;
        let size = fs::metadata(&output).map_err(|cause| Error::io(&output, cause))?.len();
        note(format_args!("wrote {} ({quantization}, {})", output.display(), HumanBytes(size)));
        Ok(())
    }
}
