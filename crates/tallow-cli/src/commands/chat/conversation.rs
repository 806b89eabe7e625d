//! The messages so far, kept within the model's context.

use tallow::models::{ChatOptions, Message};
use tallow::{LanguageModel, Result};

use crate::output::{Stop, note};

pub struct Conversation<'a> {
    model: &'a LanguageModel,
    /// The system message, which always stays.
    opening: Vec<Message>,
    /// Each question and its answer, oldest first.
    turns: Vec<[Message; 2]>,
    /// The tokens to keep free for an answer.
    reserve: usize,
}

impl<'a> Conversation<'a> {
    pub fn new(model: &'a LanguageModel, opening: Vec<Message>, max_tokens: usize) -> Self {
        Self { model, opening, turns: Vec::new(), reserve: max_tokens.min(model.context_length() / 4) }
    }

    pub fn clear(&mut self) {
        self.turns.clear();
    }

    /// Has `answer` reply to `question`. A turn that fails, or gets no answer, leaves no trace.
    pub fn turn(
        &mut self,
        question: String,
        answer: impl FnOnce(&[Message]) -> Result<String, Stop>,
    ) -> Result<(), Stop> {
        let question = Message::user(question);
        let forgotten = self.turns_to_forget(&question)?;
        let text = answer(&self.messages(forgotten, &question))?;
        if text.is_empty() {
            return Ok(());
        }
        if forgotten > 0 {
            let total = self.turns.len();
            note(format_args!(
                "note: the model's context was full, so it forgot {forgotten} of {total} earlier turns"
            ));
        }
        self.turns.drain(..forgotten);
        self.turns.push([question, Message::assistant(text)]);
        Ok(())
    }

    fn turns_to_forget(&self, question: &Message) -> Result<usize> {
        let context = self.model.context_length();
        if self.turns.is_empty() || self.count(0, question)? + self.reserve <= context {
            return Ok(0);
        }
        // What stays must be read anew, so room is made for many turns at once.
        let choices: Vec<usize> = (0..self.turns.len()).collect();
        Ok(choices
            .partition_point(|&first| !self.count(first, question).is_ok_and(|count| count <= context / 2)))
    }

    /// The number of tokens in the prompt; counted only a little past the context.
    fn count(&self, first_turn: usize, question: &Message) -> Result<usize> {
        let tokenizer = self.model.tokenizer();
        let prompt = tokenizer.render_chat(&self.messages(first_turn, question), &ChatOptions::new())?;
        Ok(tokenizer.encode(&prompt, self.model.context_length().saturating_add(1))?.ids.len())
    }

    fn messages(&self, first_turn: usize, question: &Message) -> Vec<Message> {
        self.opening
            .iter()
            .chain(self.turns[first_turn..].as_flattened())
            .chain([question])
            .cloned()
            .collect()
    }
}
