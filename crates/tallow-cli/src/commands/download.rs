//! `tallow download`.

use std::path::PathBuf;

use clap::Args;

use crate::output::{Results, Stop};
use crate::progress::model_source;

#[derive(Args)]
pub struct Download {
    /// A hub id, such as owner/name, owner/name@revision or owner/name:file.gguf
    model: String,
    /// Also copy the files into this folder, which --model then takes
    #[arg(long, value_name = "FOLDER")]
    to: Option<PathBuf>,
}

impl Download {
    pub fn run(self) -> Result<(), Stop> {
        let files = tallow::models::download(model_source(&self.model))?;
        if let Some(folder) = &self.to {
            files.copy_to(folder)?;
        }
        let mut results = Results::new();
        results.line(self.to.or(files.folder()).unwrap_or_default().display())?;
        results.flush()
    }
}
