//! The ways to split a text into words before byte-level BPE. A GGUF file gives only the name of one.

use serde_json::Value;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};
use tokenizers::{PreTokenizerWrapper, SplitDelimiterBehavior};

pub(super) struct Splitting {
    /// The first is the one that we write.
    pub names: &'static [&'static str],
    /// Each splits the pieces that the one before left, and is written as in the models' `tokenizer.json`.
    patterns: &'static [&'static str],
    /// Whether a word that is a token stays whole. llama.cpp's families that do this also start with a BOS token.
    pub whole_words: bool,
}

const DIGIT: &str = r"\p{N}";
const GPT_2: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
const LLAMA_3: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const QWEN_2: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const TEKKEN: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*",
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const GPT_4O: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

pub(super) static ALL: [Splitting; 8] = [
    Splitting { names: &["gpt-2", "phi-2", "mpt", "olmo"], patterns: &[GPT_2], whole_words: false },
    Splitting {
        names: &["smollm", "starcoder", "refact", "command-r"],
        patterns: &[DIGIT, GPT_2],
        whole_words: false,
    },
    Splitting {
        names: &["llama-bpe", "llama3", "llama-v3", "falcon3"],
        patterns: &[LLAMA_3],
        whole_words: true,
    },
    Splitting { names: &["dbrx", "smaug-bpe"], patterns: &[LLAMA_3], whole_words: false },
    Splitting { names: &["qwen2", "deepseek-r1-qwen", "stablelm2"], patterns: &[QWEN_2], whole_words: false },
    Splitting { names: &["tekken", "pixtral"], patterns: &[TEKKEN], whole_words: true },
    Splitting { names: &["gpt-4o", "llama4"], patterns: &[GPT_4O], whole_words: false },
    // For the files from before there were names.
    Splitting {
        names: &["default"],
        patterns: &[r"[\p{P}$+<=>^~|]+", GPT_2, r"\p{N}+", "[0-9][0-9][0-9]"],
        whole_words: false,
    },
];

impl Splitting {
    pub fn named(name: &str) -> Option<&'static Self> {
        ALL.iter().find(|splitting| splitting.names.contains(&name))
    }

    /// The one that splits as `step` does; of two such, the one that also agrees about whole words.
    pub fn recognise(step: &PreTokenizerWrapper, whole_words: bool) -> Option<&'static Self> {
        let step = serde_json::to_value(step).ok()?;
        let patterns = patterns_of(&step)?;
        let same = ALL.iter().filter(|splitting| splitting.patterns == patterns);
        same.min_by_key(|splitting| splitting.whole_words != whole_words)
    }

    pub fn pre_tokenizer(&self) -> tokenizers::Result<PreTokenizerWrapper> {
        let split = |&pattern: &&str| {
            Split::new(SplitPattern::Regex(pattern.into()), SplitDelimiterBehavior::Isolated, false)
                .map(Into::into)
        };
        let steps = self.patterns.iter().map(split).chain([Ok(ByteLevel::new(false, false, false).into())]);
        Ok(Sequence::new(steps.collect::<tokenizers::Result<_>>()?).into())
    }
}

fn patterns_of(step: &Value) -> Option<Vec<&str>> {
    // Removing what a pattern doesn't match is the same as isolating what it does, as ours match everything.
    let isolates = step["behavior"] == "Isolated" || step["behavior"] == "Removed" && step["invert"] == true;
    match step["type"].as_str()? {
        "Sequence" => Some(
            step["pretokenizers"].as_array()?.iter().map(patterns_of).collect::<Option<Vec<_>>>()?.concat(),
        ),
        "Split" if isolates => Some(vec![step["pattern"]["Regex"].as_str()?]),
        "Digits" if step["individual_digits"] == true => Some(vec![DIGIT]),
        "ByteLevel" if step["add_prefix_space"] == false => {
            Some(if step["use_regex"] == true { vec![GPT_2] } else { Vec::new() })
        }
        _ => None,
    }
}
