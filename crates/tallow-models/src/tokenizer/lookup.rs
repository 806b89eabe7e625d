//! A tokenizer's vocabulary, and the tokens in it that have a role.

use super::{Roles, Tokenizer};

impl Tokenizer {
    /// One more than the highest id. A model may have more rows than this, as padding.
    pub fn vocab_size(&self) -> usize {
        let added = self.inner.get_added_vocabulary().get_added_tokens_decoder().keys();
        added.map(|&id| id as usize + 1).fold(self.base_vocab_size(), usize::max)
    }

    /// Like [`vocab_size`](Self::vocab_size), without the tokens that were added after the trained ones.
    pub fn base_vocab_size(&self) -> usize {
        self.inner.get_model().id_limit()
    }

    /// The token `id` as the vocabulary spells it, such as `Ġcat` or `##s`.
    pub fn token(&self, id: u32) -> Option<String> {
        self.inner.id_to_token(id)
    }

    /// The id of `token`, spelled as in the vocabulary.
    pub fn id(&self, token: &str) -> Option<u32> {
        self.inner.token_to_id(token)
    }

    /// Every token and its id, in the order of the ids.
    pub fn vocabulary(&self) -> impl Iterator<Item = (String, u32)> {
        (0..self.vocab_size() as u32).filter_map(|id| Some((self.token(id)?, id)))
    }

    /// Whether `id` is a special token, which [`decode`](Self::decode) leaves out.
    pub fn is_special(&self, id: u32) -> bool {
        let added = self.inner.get_added_vocabulary().get_added_tokens_decoder();
        added.get(&id).is_some_and(|token| token.special)
    }

    /// The id of the token that the model's files name as `role`, such as `bos_token`, `eos_token` or `pad_token`.
    pub fn special_id(&self, role: &str) -> Option<u32> {
        self.id(self.roles.named.get(role)?)
    }

    /// The tokens at which a generated text ends.
    pub fn end_tokens(&self) -> Vec<u32> {
        let eos = self.special_id("eos_token");
        eos.into_iter().chain(self.roles.ends.iter().copied().filter(|&id| Some(id) != eos)).collect()
    }

    /// Whether the model has a chat template, as those that were trained for conversations do.
    pub fn has_chat_template(&self) -> bool {
        !self.roles.templates.is_empty()
    }

    /// The special tokens that a chat template can name, such as `bos_token`, and their texts.
    pub(crate) fn named_tokens(&self) -> impl Iterator<Item = (&str, &str)> {
        self.roles.named.iter().map(|(name, text)| (name.as_str(), text.as_str()))
    }

    /// The source of the chat template, or of the one for tools if it is wanted and there is one.
    pub(crate) fn chat_template(&self, with_tools: bool) -> Option<&str> {
        let templates = &self.roles.templates;
        let for_tools = templates.get(Roles::TOOL_TEMPLATE).filter(|_| with_tools);
        for_tools.or(templates.get(Roles::DEFAULT_TEMPLATE)).map(String::as_str)
    }
}
