//! Conversations, and the text that a model's chat template makes of them.

mod jinja;
mod tojson;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};
use tallow_core::{Error, ErrorKind, Result};

use crate::Tokenizer;
use crate::errors::invalid;

/// One turn of a conversation. As JSON it is the usual `{"role": "user", "content": "Hello"}`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Message {
    /// Who speaks: `system`, `user`, `assistant`, or another role that the model knows, such as `tool`.
    pub role: String,
    /// What they say.
    #[serde(default, deserialize_with = "text_or_null")]
    pub content: String,
    /// Anything else that the chat template reads, such as `tool_calls`, as `serde_json`'s values.
    #[serde(flatten)]
    pub fields: Map<String, Value>,
}

fn text_or_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

impl Message {
    /// A message with any role.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: content.into(), fields: Map::new() }
    }

    /// Instructions for the whole conversation.
    pub fn system(content: impl Into<String>) -> Self {
        Self::new("system", content)
    }

    /// What the user says.
    pub fn user(content: impl Into<String>) -> Self {
        Self::new("user", content)
    }

    /// What the model answered.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self::new("assistant", content)
    }
}

/// The options of [`Tokenizer::render_chat`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ChatOptions {
    add_generation_prompt: bool,
    template: Option<String>,
    variables: Map<String, Value>,
}

impl Default for ChatOptions {
    fn default() -> Self {
        Self { add_generation_prompt: true, template: None, variables: Map::new() }
    }
}

impl ChatOptions {
    /// The model's own template, ending where the assistant's answer begins.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether the text ends with the opening of an answer. Training wants none.
    pub fn add_generation_prompt(self, add_generation_prompt: bool) -> Self {
        Self { add_generation_prompt, ..self }
    }

    /// Renders this Jinja source in place of the model's template.
    pub fn template(self, source: impl Into<String>) -> Self {
        Self { template: Some(source.into()), ..self }
    }

    /// Sets a variable that the template reads, such as `enable_thinking`, `documents` or `tools`.
    ///
    /// With `tools`, a model that has a template named `tool_use` uses that one.
    pub fn variable(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.variables.insert(name.into(), value.into());
        self
    }
}

impl Tokenizer {
    /// The text that the model's chat template makes of `messages`, as transformers' `apply_chat_template` does.
    ///
    /// It has all the special tokens that it needs, so [`encode_plain`](Self::encode_plain) is what tokenizes it.
    ///
    /// ```
    /// # use tallow_models::{ChatOptions, Message, Tokenizer};
    /// let tokenizer = Tokenizer::load("HuggingFaceTB/SmolLM2-135M-Instruct")?;
    /// let text = tokenizer.render_chat(&[Message::user("Hello")], &ChatOptions::new())?;
    /// assert!(text.ends_with("<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n"));
    /// # Ok::<(), tallow_core::Error>(())
    /// ```
    pub fn render_chat(&self, messages: &[Message], options: &ChatOptions) -> Result<String> {
        let with_tools = options.variables.get("tools").is_some_and(|tools| !tools.is_null());
        let Some(source) = options.template.as_deref().or(self.chat_template(with_tools)) else {
            let cause = "the model has no chat template, so it can only continue a text";
            return Err(Error::new(ErrorKind::Unsupported, cause));
        };
        if messages.is_empty() {
            return Err(invalid("the conversation has no messages"));
        }
        let mut variables: Map<_, _> =
            self.named_tokens().map(|(name, text)| (name.into(), text.into())).collect();
        variables.extend(["tools", "documents"].map(|name| (name.into(), Value::Null)));
        variables.extend(options.variables.clone());
        variables.insert("add_generation_prompt".into(), options.add_generation_prompt.into());
        variables.insert("messages".into(), messages.iter().map(as_json).collect());
        jinja::render(source, &variables).map_err(|error| error.context("chat template"))
    }
}

/// Leaves out the fields that are null, as transformers does: templates test for a field, not for its value.
fn as_json(Message { role, content, fields }: &Message) -> Value {
    let fields = fields.iter().filter(|(_, value)| !value.is_null());
    let fields = fields.map(|(name, value)| (name.as_str(), value.clone()));
    [("role", role.as_str().into()), ("content", content.as_str().into())].into_iter().chain(fields).collect()
}
