//! `tallow generate`.

use std::io::{self, IsTerminal};

use clap::Args;
use tallow::models::{Generation, Message, Request};
use tallow::{Error, ErrorKind};

use super::until_exit;
use crate::generation::{GenerationArgs, print_answer, report_end};
use crate::help::examples;
use crate::input::read_standard_input;
use crate::output::{Results, Stop, note};
use crate::ranks;

#[derive(Args)]
#[command(after_help = examples(&[
    r#"tallow generate "Why is the sky blue?""#,
    r#"tallow generate --model model.gguf --raw --seed 1 "Once upon a time""#,
    "tallow generate --json-schema person.json < request.txt",
]))]
pub struct Generate {
    /// What to answer or continue; without it, or as -, standard input
    prompt: Option<String>,
    /// Continue the prompt as it stands, without the chat template
    #[arg(long, conflicts_with = "system")]
    raw: bool,
    #[command(flatten)]
    pub generation: GenerationArgs,
}

impl Generate {
    pub fn run(self) -> Result<(), Stop> {
        let options = self.generation.options()?;
        let read =
            || self.prompt.filter(|prompt| prompt != "-").map_or_else(read_standard_input, Ok).map(Some);
        let prompt = ranks::from_first(read)?.unwrap_or_default();
        if prompt.is_empty() {
            return Err(Error::new(ErrorKind::InvalidInput, "the prompt is empty").into());
        }
        let model = until_exit(self.generation.load()?);

        let mut messages = self.generation.opening();
        let is_plain = messages.is_empty() && !model.tokenizer().has_chat_template();
        if is_plain && !self.raw {
            note("note: the model has no chat template, so it continues the prompt as with --raw");
        }
        messages.push(Message::user(&prompt));
        let request = if self.raw || is_plain { Request::Text(&prompt) } else { Request::Chat(&messages) };
        let generation = print_answer(&mut model.session(), request, &options)?;

        // A file gets the text and nothing more, but the figures still start on a line of their own.
        if !generation.text.is_empty() && !generation.text.ends_with('\n') {
            // `mpirun` gives each rank a terminal, wherever its own output goes.
            if io::stdout().is_terminal() && ranks::group().size() == 1 {
                Results::new().piece('\n')?
            } else {
                note("")
            }
        }
        report_end(&generation);
        report_speed(&generation);
        if generation.incomplete {
            let cause = "the output ended before it matched the schema or regex";
            return Err(Error::new(ErrorKind::InvalidInput, cause).into());
        }
        Ok(())
    }
}

fn report_speed(generation: &Generation) {
    let (count, rate) = (generation.tokens.len(), generation.tokens_per_second());
    let (prompt, seconds) = (generation.prompt_tokens, generation.prompt_time.as_secs_f64());
    note(format_args!("{rate:.1} tokens/s; {count} new, after {prompt} of prompt in {seconds:.2} s"));
}
