//! Text from tokens as they arrive.

use tokenizers::DecoderWrapper;

use super::Tokenizer;
use super::model::byte_of_token;

/// What SentencePiece writes for a space.
pub(super) const SPACE_MARK: &str = "▁";

/// Turns tokens into text one at a time, and holds a character back until all of its bytes have come.
///
/// The pieces join to what [`Tokenizer::decode`] gives. Bytes that can't become a character give U+FFFD.
///
/// ```
/// # use tallow_models::Tokenizer;
/// let mut stream = Tokenizer::load("HuggingFaceTB/SmolLM2-135M-Instruct")?.stream();
/// assert_eq!([81, 15107, 116, 218, 17].map(|id| stream.push(id)), ["a", " ", "", "🦀", "!"]);
/// # Ok::<(), tallow_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct TextStream {
    tokenizer: Tokenizer,
    /// The first bytes of a character.
    held: Vec<u8>,
    /// Whether the next token begins a text, where some tokenizers drop the space before a word.
    at_start: bool,
}

impl TextStream {
    /// Treats the tokens as following other text, so that a space before the first word is kept.
    #[must_use]
    pub fn continuing(self) -> Self {
        Self { at_start: false, ..self }
    }

    /// The characters that the token `id` completes. A special token has none.
    pub fn push(&mut self, id: u32) -> String {
        let mut bytes = self.tokenizer.token_bytes(id);
        if !bytes.is_empty() && std::mem::take(&mut self.at_start) {
            let spaces = |bytes: &[u8]| bytes.iter().take_while(|&&byte| byte == b' ').count();
            let alone = self.tokenizer.decode(&[id]).unwrap_or_default();
            bytes.drain(..spaces(&bytes).saturating_sub(spaces(alone.as_bytes())));
        }
        self.held.extend(bytes);
        let last_invalid = self.held.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let may_complete = str::from_utf8(last_invalid).is_err_and(|cause| cause.error_len().is_none());
        let whole = self.held.len() - if may_complete { last_invalid.len() } else { 0 };
        String::from_utf8_lossy(self.held.drain(..whole).as_slice()).into_owned()
    }
}

/// How a vocabulary writes the bytes that its tokens stand for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Spelling {
    /// GPT-2's way: a printable character for each byte.
    ByteLevel,
    /// SentencePiece's way: a mark for the space, and tokens like `<0xE2>`.
    Pieces,
    Other,
}

impl Spelling {
    pub fn of(decoder: Option<&DecoderWrapper>) -> Self {
        match decoder {
            Some(DecoderWrapper::ByteLevel(_)) => Self::ByteLevel,
            Some(DecoderWrapper::ByteFallback(_)) => Self::Pieces,
            Some(DecoderWrapper::Sequence(sequence)) => {
                let mut steps = sequence.get_decoders().iter().map(|step| Self::of(Some(step)));
                steps.find(|&spelling| spelling != Self::Other).unwrap_or(Self::Other)
            }
            _ => Self::Other,
        }
    }
}

impl Tokenizer {
    /// A decoder for tokens that arrive one at a time.
    pub fn stream(&self) -> TextStream {
        TextStream { tokenizer: self.clone(), held: Vec::new(), at_start: true }
    }

    /// The bytes that the token `id` adds in the middle of a text; none if it is special or unknown.
    pub(crate) fn token_bytes(&self, id: u32) -> Vec<u8> {
        let Some(token) = self.token(id).filter(|_| !self.is_special(id)) else { return Vec::new() };
        match Spelling::of(self.inner.get_decoder()) {
            Spelling::ByteLevel => {
                token.chars().map(byte_of_character).collect::<Option<_>>().unwrap_or_else(|| token.into())
            }
            Spelling::Pieces => match byte_of_token(&token) {
                Some(byte) => vec![byte],
                None => token.replace(SPACE_MARK, " ").into(),
            },
            // Whatever the decoder puts between two tokens shows when it is given this one twice.
            Spelling::Other => {
                let [once, twice] = [&[id][..], &[id, id]].map(|ids| self.decode(ids).unwrap_or_default());
                twice.strip_prefix(&once).unwrap_or(&once).into()
            }
        }
    }
}

/// A printable Latin-1 character stands for its own byte. The other bytes are numbered from U+0100.
fn byte_of_character(character: char) -> Option<u8> {
    let byte = match u32::from(character) {
        code @ (0x21..=0x7e | 0xa1..=0xac | 0xae..=0xff) => code,
        code @ 0x100..=0x120 => code - 0x100,
        code @ 0x121..=0x142 => code - 0x121 + 0x7f,
        0x143 => 0xad,
        _ => return None,
    };
    Some(byte as u8)
}
