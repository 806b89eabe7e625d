//! `tallow completions`.

use clap::{Args, CommandFactory};
use clap_complete::Shell;

use crate::Arguments;
use crate::help::examples;
use crate::output::{Results, Stop};

#[derive(Args)]
#[command(after_help = examples(&[
    "tallow completions bash > ~/.local/share/bash-completion/completions/tallow",
    "tallow completions zsh > ~/.zfunc/_tallow",
    "tallow completions fish > ~/.config/fish/completions/tallow.fish",
]))]
pub struct Completions {
    /// The shell that will load the script
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> Result<(), Stop> {
        // The generator panics if a write fails, as one to a closed pipe does.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Arguments::command(), "tallow", &mut script);
        Results::new().piece(String::from_utf8_lossy(&script))
    }
}
