//! Text to token ids and back.

mod chunks;
mod files;
pub(crate) mod gguf;
mod lookup;
mod model;
mod parts;
mod roles;
mod stream;

use std::fmt;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use tallow_core::{Error, ErrorKind, Result};
use tallow_io::{Gguf, ModelFiles, ModelSource};
use tokenizers::normalizers::{Lowercase, Sequence};
use tokenizers::{Encoding, PostProcessor, Token, TruncationParams, truncate_encodings};

pub use chunks::Chunk;
pub(crate) use files::TokenizerFiles;
use parts::Pipeline;
use roles::Roles;
pub use stream::TextStream;

use crate::checkpoint::find_gguf;
use crate::errors::invalid;
use crate::stage;

/// Cutting a text changes its last word's tokens, and a word has fewer than this many.
const SETTLING_TOKENS: usize = 256;

const GGUF_HINT: &str = "for a model in GGUF, name its file, as in owner/name:file.gguf or folder/file.gguf";

/// A model's tokenizer, from its `tokenizer.json`, `vocab.txt` or GGUF file. Clones share it.
#[derive(Clone)]
pub struct Tokenizer {
    inner: Arc<Pipeline>,
    roles: Arc<Roles>,
    max_length: Option<usize>,
}

/// One sequence as a model takes it, special tokens included.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tokens {
    /// Each token's place in the vocabulary.
    pub ids: Vec<u32>,
    /// Each token's type, which tells the texts of a pair apart.
    pub type_ids: Vec<u32>,
    /// Whether text was cut off to fit.
    pub truncated: bool,
}

impl From<Vec<u32>> for Tokens {
    fn from(ids: Vec<u32>) -> Self {
        Self { type_ids: vec![0; ids.len()], ids, truncated: false }
    }
}

impl Tokens {
    fn new(encoding: &Encoding, truncated: bool) -> Self {
        Self { ids: encoding.get_ids().to_vec(), type_ids: encoding.get_type_ids().to_vec(), truncated }
    }
}

/// Whether to work out where each token came from, which takes time.
#[derive(Clone, Copy)]
enum Offsets {
    Keep,
    Skip,
}

impl Tokenizer {
    /// Loads a model's tokenizer alone, with its chat template. `source` may also be a `tokenizer.json`.
    pub fn load(source: impl Into<ModelSource>) -> Result<Self> {
        let files = source.into().open()?;
        Self::read(&files, find_gguf(&files)?.as_ref())
    }

    /// Reads the model's GGUF file if it has one, and otherwise transformers' files.
    pub(crate) fn read(files: &ModelFiles, gguf: Option<&Gguf>) -> Result<Self> {
        if let Some(file) = gguf {
            return gguf::read(&file.metadata).map_err(|error| error.context(files));
        }
        // Any other file of a model has its tokenizer beside it.
        let is_tokenizer = |name: &&str| {
            name.ends_with(".json") && !name.ends_with("config.json") && !name.ends_with(".index.json")
        };
        if let Some(name) = files.main_file().filter(is_tokenizer) {
            return TokenizerFiles::alone(files.get(name)?).parse();
        }
        let with_hint = |error: Error| match error.kind() {
            ErrorKind::NotFound => Error::new(error.kind(), format!("{error}; {GGUF_HINT}")),
            _ => error,
        };
        let tokenizer = TokenizerFiles::open(files).map_err(with_hint)?.parse()?;
        Ok(Self { roles: Arc::new(Roles::read(files)?), ..tokenizer })
    }

    /// The longest sequence that the tokenizer's files allow, if they say.
    pub fn max_length(&self) -> Option<usize> {
        self.max_length
    }

    /// The tokens of `text`, cut at its end to `max_length` with the special tokens.
    pub fn encode(&self, text: &str, max_length: usize) -> Result<Tokens> {
        let _span = stage!("tokenize");
        let start = self.split_start(text, max_length, Offsets::Skip)?;
        let (encoding, truncated) = self.assemble(start, None, max_length)?;
        Ok(Tokens::new(&encoding, truncated))
    }

    /// The tokens of two texts as one sequence. The longer text is cut first.
    pub fn encode_pair(&self, first: &str, second: &str, max_length: usize) -> Result<Tokens> {
        let _span = stage!("tokenize");
        let first = self.split(first, Offsets::Skip)?;
        let mut second = self.split_start(second, max_length.max(first.len()), Offsets::Skip)?;
        second.set_type_ids(vec![1; second.len()]);
        let (encoding, truncated) = self.assemble(first, Some(second), max_length)?;
        Ok(Tokens::new(&encoding, truncated))
    }

    /// The tokens of all of `text`, with no special ones added. Those that it spells out are recognised.
    pub fn encode_plain(&self, text: &str) -> Result<Vec<u32>> {
        let _span = stage!("tokenize");
        Ok(self.split(text, Offsets::Skip)?.get_ids().to_vec())
    }

    /// The tokens of a text for a language model to continue.
    ///
    /// They follow the model's start token, if it uses one and `text` doesn't begin with it. No end token is added.
    pub fn encode_prompt(&self, text: &str) -> Result<Vec<u32>> {
        let (start, ids) = (self.start_tokens()?, self.encode_plain(text)?);
        Ok(if ids.starts_with(&start) { ids } else { [start, ids].concat() })
    }

    /// The number of tokens in `text`, without special ones.
    pub fn count(&self, text: &str) -> Result<usize> {
        Ok(self.split(text, Offsets::Skip)?.len())
    }

    /// The text that `ids` stand for, without special tokens.
    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        self.inner.decode(ids, true).map_err(failed)
    }

    /// The text that `ids` stand for, with the special tokens spelled out.
    pub fn decode_with_special(&self, ids: &[u32]) -> Result<String> {
        self.inner.decode(ids, false).map_err(failed)
    }

    /// The special tokens that go before every text.
    fn start_tokens(&self) -> Result<Vec<u32>> {
        let any_text = Encoding::from_tokens(vec![Token::new(0, "a".into(), (0, 1))], 0);
        let encoding = self.inner.post_process(any_text, None, true).map_err(failed)?;
        let count = encoding.get_special_tokens_mask().iter().take_while(|&&mask| mask != 0).count();
        Ok(encoding.get_ids()[..count].to_vec())
    }

    /// Like [`encode`](Self::encode), with the bytes of `text` behind each token that isn't special.
    pub fn locate(&self, text: &str, max_length: usize) -> Result<(Tokens, Vec<Option<Range<usize>>>)> {
        let _span = stage!("tokenize");
        let start = self.split_start(text, max_length, Offsets::Keep)?;
        // Read now, because assembling would trim the spaces off a byte-level token's offsets a second time.
        let mut ranges = start.get_offsets().to_vec().into_iter().map(|(start, end)| start..end);
        let (encoding, truncated) = self.assemble(start, None, max_length)?;
        let is_special = encoding.get_special_tokens_mask().iter().map(|&mask| mask != 0);
        let places = is_special.map(|is_special| if is_special { None } else { ranges.next() });
        Ok((Tokens::new(&encoding, truncated), places.collect()))
    }

    /// How many tokens of text fit in a sequence of `max_length`.
    pub(crate) fn room(&self, max_length: usize, is_pair: bool) -> Result<usize> {
        let special = self.inner.get_post_processor().map_or(0, |processor| processor.added_tokens(is_pair));
        max_length.checked_sub(special).filter(|&room| room > 0).ok_or_else(|| {
            let cause =
                format!("a maximum length of {max_length} has no room beside {special} special tokens");
            invalid(cause)
        })
    }

    /// Lowers the case of every text before anything else.
    pub(crate) fn lowercase(&mut self) -> Result<()> {
        let inner = Arc::make_mut(&mut self.inner);
        let steps = [Lowercase.into()].into_iter().chain(inner.get_normalizer().cloned());
        inner.with_normalizer(Some(Sequence::new(steps.collect()))).map(drop).map_err(failed)
    }

    fn split(&self, text: &str, offsets: Offsets) -> Result<Encoding> {
        let encode = AssertUnwindSafe(|| match offsets {
            Offsets::Keep => self.inner.encode(text, false),
            Offsets::Skip => self.inner.encode_fast(text, false),
        });
        // The library indexes a normalizer's tables without checking them, and offers no way to do so.
        catch_unwind(encode).unwrap_or_else(|_| Err("tokenizer.json is damaged".into())).map_err(failed)
    }

    /// Splits enough of `text` to know its first `count` tokens, so that a book costs what a page does.
    fn split_start(&self, text: &str, count: usize, offsets: Offsets) -> Result<Encoding> {
        let enough = count.saturating_add(SETTLING_TOKENS);
        let mut bytes = enough.saturating_mul(6);
        loop {
            let end = (bytes..text.len()).find(|&end| text.is_char_boundary(end)).unwrap_or(text.len());
            let encoding = self.split(&text[..end], offsets)?;
            if end == text.len() || encoding.len() > enough {
                return Ok(encoding);
            }
            bytes = bytes.saturating_mul(4);
        }
    }

    /// Cuts the texts to fit and adds the special tokens. Also says whether anything was cut.
    fn assemble(
        &self,
        first: Encoding,
        second: Option<Encoding>,
        max_length: usize,
    ) -> Result<(Encoding, bool)> {
        let room = self.room(max_length, second.is_some())?;
        let truncated = first.len() + second.as_ref().map_or(0, Encoding::len) > room;
        let limit = TruncationParams { max_length: room, ..Default::default() };
        let (mut first, mut second) = truncate_encodings(first, second, &limit).map_err(failed)?;
        // The library would go on to combine every part that was cut off with every other.
        first.take_overflowing();
        second.as_mut().map(Encoding::take_overflowing);
        Ok((self.inner.post_process(first, second, true).map_err(failed)?, truncated))
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokenizer").field("max_length", &self.max_length).finish_non_exhaustive()
    }
}

fn failed(cause: tokenizers::Error) -> Error {
    Error::new(ErrorKind::Format, format!("tokenizer: {cause}"))
}
