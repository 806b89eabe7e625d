//! An answer on standard output, piece by piece.

use std::io::{self, IsTerminal};
use std::ops::ControlFlow;

use tallow::models::{Finish, Generation, GenerationOptions, Request, Session};

use crate::output::{Results, Stop, harmless, note};

/// Prints exactly the new text. A reader that has gone ends the generation.
pub fn print_answer(
    session: &mut Session,
    request: Request,
    options: &GenerationOptions,
) -> Result<Generation, Stop> {
    let (mut results, mut written) = (Results::new(), Ok(()));
    let is_terminal = io::stdout().is_terminal();
    let generation = session.stream(request, options, |text| {
        written = if is_terminal { results.piece(harmless(text)) } else { results.piece(text) };
        if written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    written.map(|()| generation)
}

/// Says so if the answer was cut short by a limit.
pub fn report_end(generation: &Generation) {
    match generation.finish {
        Finish::MaxTokens => {
            note(format_args!(
                "note: stopped after {} tokens; --max-tokens allows more",
                generation.tokens.len()
            ));
        }
        Finish::ContextFull => note("note: stopped because the model's context is full"),
        _ => {}
    }
}
