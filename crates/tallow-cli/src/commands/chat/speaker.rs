//! The user's side of a chat: a terminal with line editing, or the lines of a pipe.

use std::fmt::Display;
use std::io::{self, IsTerminal, Stdin};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::{env, fs};

use rustyline::config::Behavior;
use rustyline::error::ReadlineError;
use rustyline::{Config, DefaultEditor};
use tallow::models::Cancellation;
use tallow::{Error, ErrorKind, Result};

use crate::input::Lines;
use crate::output::note;

const HISTORY_LINES: usize = 1000;

/// What Ctrl-C cancels.
static ANSWER: Mutex<Option<Cancellation>> = Mutex::new(None);

pub enum Speaker {
    Terminal { editor: Box<DefaultEditor>, history: Option<PathBuf> },
    Pipe(Lines<Stdin>),
}

impl Speaker {
    pub fn open(keeps_history: bool) -> Result<Self> {
        if !io::stdin().is_terminal() {
            return Ok(Self::Pipe(Lines::new(io::stdin())));
        }
        let cancel =
            || ANSWER.lock().unwrap_or_else(PoisonError::into_inner).iter().for_each(Cancellation::cancel);
        ctrlc::set_handler(cancel).map_err(failed)?;
        // The line is edited on the terminal itself, even if the answers go to a file.
        let config = Config::builder().behavior(Behavior::PreferTerm).max_history_size(HISTORY_LINES);
        let mut editor =
            Box::new(DefaultEditor::with_config(config.map_err(failed)?.build()).map_err(failed)?);
        let history = history_file().filter(|_| keeps_history);
        if let Some(path) = history.as_ref().filter(|path| path.exists())
            && let Err(cause) = editor.load_history(path)
        {
            note(format_args!("warning: {}: {cause}", path.display()));
        }
        Ok(Self::Terminal { editor, history })
    }

    pub fn is_typing(&self) -> bool {
        matches!(self, Self::Terminal { .. })
    }

    /// The next message that isn't blank.
    pub fn read(&mut self) -> Result<Option<String>> {
        let (editor, history) = match self {
            Self::Terminal { editor, history } => (editor, history),
            Self::Pipe(lines) => {
                return Ok(lines
                    .read(true)
                    .map_err(|error| error.context("standard input"))?
                    .map(|(_, line)| line));
            }
        };
        let line = loop {
            match editor.readline("> ") {
                Ok(line) if line.trim().is_empty() => {}
                Ok(line) => break line,
                Err(ReadlineError::Interrupted) => note("/exit or Ctrl-D leaves"),
                Err(ReadlineError::Eof) => return Ok(None),
                Err(cause) => return Err(failed(cause)),
            }
        };
        editor.add_history_entry(&line).map_err(failed)?;
        if let Some(path) = history
            && let Err(cause) = save_history(editor, path)
        {
            note(format_args!("warning: {}: {cause}; the history isn't saved", path.display()));
            *history = None;
        }
        Ok(Some(line))
    }

    /// A flag that the next Ctrl-C at a terminal sets.
    pub fn interruption(&self) -> Cancellation {
        ANSWER.lock().unwrap_or_else(PoisonError::into_inner).insert(Cancellation::new()).clone()
    }
}

fn history_file() -> Option<PathBuf> {
    let state = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    Some(state.or_else(|| Some(env::home_dir()?.join(".local/state")))?.join("tallow/chat_history"))
}

fn save_history(editor: &mut DefaultEditor, path: &Path) -> rustyline::Result<()> {
    path.parent().map(fs::create_dir_all).transpose()?;
    editor.append_history(path)
}

fn failed(cause: impl Display) -> Error {
    Error::new(ErrorKind::Io, format!("terminal: {cause}"))
}
