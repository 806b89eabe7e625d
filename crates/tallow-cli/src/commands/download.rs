//! `tallow download`.

use std::path::{Path, PathBuf};

use clap::Args;
use tallow::io::{FileBytes, ModelFiles};
use tallow::{Error, ErrorKind, Result};

use crate::help::examples;
use crate::output::{Results, Stop};
use crate::progress::model_source;

/// The files that tell one model's folder from another's.
const TELLING_FILES: [&str; 3] = ["config.json", "model.safetensors", "adapter_model.safetensors"];

#[derive(Args)]
#[command(after_help = examples(&["tallow download sentence-transformers/all-MiniLM-L6-v2 --to minilm"]))]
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
            refuse_other_model(&files, folder)?;
            files.copy_to(folder)?;
        }
        let mut results = Results::new();
        results.line(self.to.or(files.folder()).unwrap_or_default().display())?;
        results.flush()
    }
}

/// Copying over another model would lose its weights, and leave its other settings to change this one's answers.
fn refuse_other_model(files: &ModelFiles, folder: &Path) -> Result<()> {
    // A model that is one file can lie beside any other.
    let Some(source) = files.folder().filter(|_| files.main_file().is_none()) else { return Ok(()) };
    for name in TELLING_FILES.into_iter().filter(|name| folder.join(name).exists()) {
        let present = FileBytes::open(folder.join(name))?;
        if !FileBytes::open(source.join(name)).is_ok_and(|wanted| wanted[..] == present[..]) {
            let cause = format!("it holds another model's {name}; remove the folder, or name another");
            return Err(Error::new(ErrorKind::InvalidInput, cause).context(folder.display()));
        }
    }
    Ok(())
}
