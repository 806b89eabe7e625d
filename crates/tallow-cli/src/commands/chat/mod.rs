//! `tallow chat`.

mod conversation;
mod speaker;

use clap::Args;
use tallow::{Error, ErrorKind};

use super::until_exit;
use crate::generation::{GenerationArgs, print_answer, report_end};
use crate::help::examples;
use crate::output::{Results, Stop, note, report};
use crate::ranks;
use conversation::Conversation;
use speaker::Speaker;

const HELP: &str = "/clear starts again, Ctrl-C stops an answer, and /exit or Ctrl-D leaves";

#[derive(Args)]
#[command(after_help = examples(&[
    "tallow chat",
    r#"tallow chat --model model.gguf --system "Answer in one sentence.""#,
]))]
pub struct Chat {
    #[command(flatten)]
    pub generation: GenerationArgs,
    /// Neither read nor save the lines of other runs
    #[arg(long)]
    no_history: bool,
}

impl Chat {
    pub fn run(self) -> Result<(), Stop> {
        let options = self.generation.options()?;
        let model = until_exit(self.generation.load()?);
        if !model.tokenizer().has_chat_template() {
            let cause = "the model has no chat template; `tallow generate` can continue a text with it";
            return Err(Error::new(ErrorKind::Unsupported, cause)
                .context(&self.generation.model.model)
                .into());
        }
        let mut conversation =
            Conversation::new(model, self.generation.opening(), self.generation.max_tokens);
        let mut session = model.session();
        let mut speaker = Speaker::open(!self.no_history)?;
        if speaker.is_typing() {
            note(HELP);
        }
        while let Some(line) = ranks::from_first(|| speaker.read())? {
            match line.trim() {
                "/exit" | "/quit" => break,
                "/clear" => conversation.clear(),
                "/help" => note(HELP),
                _ => {
                    let options = options.clone().cancellation(&speaker.interruption());
                    let turn = conversation.turn(line, |messages| {
                        let generation = print_answer(&mut session, messages.into(), &options)?;
                        Results::new().piece(if speaker.is_typing() { "\n\n" } else { "\n" })?;
                        report_end(&generation);
                        Ok(generation.text)
                    });
                    match turn {
                        // Someone at the keyboard can try another message.
                        Err(Stop::Failed(error))
                            if speaker.is_typing() && error.kind() == ErrorKind::InvalidInput =>
                        {
                            report(&error);
                        }
                        turn => turn?,
                    }
                }
            }
        }
        Ok(())
    }
}
