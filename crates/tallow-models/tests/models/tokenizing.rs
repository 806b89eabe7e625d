use tallow_io::ModelSource;
use tallow_models::{Embedder, Prompt, Tokenizer};

use crate::{MINILM, edited, seeded};

const PROSE: &str =
    "The quick café fox, 東京 🦀!  Antidisestablishmentarianism naps\r\nin the [SEP] red sun. ";

#[test]
fn vocab_txt_gives_the_tokens_of_tokenizer_json() {
    let files = ModelSource::from(Embedder::DEFAULT_MODEL).open().unwrap();
    let folder = tempfile::tempdir().unwrap();
    files.get("vocab.txt").and_then(|_| files.copy_to(&folder)).unwrap();
    let (words, json) = (Tokenizer::load(folder.path()).unwrap(), MINILM.tokenizer());
    assert_eq!(words.encode("A cat", 512).unwrap().ids, [101, 1037, 4937, 102]);
    assert_eq!(words.decode(&[101, 1037, 4937, 102]).unwrap(), "a cat");
    assert_eq!(words.encode(PROSE, 512).unwrap(), json.encode(PROSE, 512).unwrap());
    assert_eq!(words.encode_pair("a", PROSE, 9).unwrap(), json.encode_pair("a", PROSE, 9).unwrap());
    assert!(words.encode("a cat", 2).unwrap_err().message().contains("no room"));
}

#[test]
fn tokens_added_after_vocab_txt_keep_their_ids() {
    let added = br#"{"zebra": 72, "yak": 71}"#.to_vec();
    let tokenizer = Tokenizer::load(edited("bert", "added_tokens.json", |_| Some(added))).unwrap();
    assert_eq!(tokenizer.encode("zebra yak", 9).unwrap().ids, [2, 72, 71, 3]);
}

#[test]
fn reading_only_the_start_of_a_long_text_gives_the_same_tokens() {
    let texts =
        [PROSE.repeat(100), " ".repeat(9000) + &PROSE.repeat(30), "東".repeat(3000), "cat".repeat(3000)];
    for model in ["bert", "roberta", "xlm-roberta"] {
        let tokenizer = Tokenizer::load(seeded(model)).unwrap();
        for text in &texts {
            let mut whole = tokenizer.encode(text, usize::MAX).unwrap().ids;
            let is_long = whole.len() > 40;
            whole.drain(39.min(whole.len() - 1)..whole.len() - 1);
            let start = tokenizer.encode(text, 40).unwrap();
            assert_eq!((start.ids, start.truncated), (whole, is_long), "{model}");
        }
    }
}

#[test]
fn chunks_end_between_words_and_overlap() {
    let chunks = |size, overlap| {
        let chunks = MINILM.tokenizer().chunks(" Café two three unbelievably5 six ", size, overlap).unwrap();
        chunks.into_iter().map(|chunk| (chunk.text, chunk.range)).collect::<Vec<_>>()
    };
    assert_eq!(chunks(6, 0), [("Café two three", 1..16), ("unbelievably5", 17..30), ("six", 31..34)]);
    assert_eq!(chunks(2, 1)[..2], [("Café two", 1..10), ("two three", 7..16)]);
    assert_eq!(chunks(99, 9), [("Café two three unbelievably5 six", 1..34)]);
    assert!(MINILM.tokenizer().chunks(" \n", 5, 0).unwrap().is_empty());
    assert!(MINILM.tokenizer().chunks("a", 5, 5).unwrap_err().message().contains("can't overlap"));
}

#[test]
fn chunks_fit_and_lose_nothing_with_every_kind_of_tokenizer() {
    let text = PROSE.repeat(3);
    for model in ["bert", "roberta", "xlm-roberta"] {
        let tokenizer = Tokenizer::load(seeded(model)).unwrap();
        for (size, overlap) in [(5, 0), (5, 4), (16, 3), (40, 20)] {
            let mut covered = 0;
            for chunk in tokenizer.chunks(&text, size, overlap).unwrap() {
                assert_eq!(chunk.text, &text[chunk.range.clone()]);
                assert!(tokenizer.count(chunk.text).unwrap() <= size, "{model}: {chunk:?}");
                assert_eq!(text[covered.min(chunk.range.start)..chunk.range.start].trim(), "", "{model}");
                covered = covered.max(chunk.range.end);
            }
            assert_eq!(text[covered..].trim(), "", "{model}");
        }
    }
}

#[test]
fn an_embedders_chunks_are_never_cut_even_with_a_prompt() {
    let (embedder, text) = (Embedder::load(seeded("sentence")).unwrap(), PROSE.repeat(3));
    let chunks = embedder.chunks(&text, 2, &Prompt::Query).unwrap();
    let embeddings = embedder.embed_with(&chunks, &Prompt::Query).unwrap();
    assert!(embeddings.iter().all(|embedding| !embedding.truncated));
    assert_eq!(embeddings.iter().map(|embedding| embedding.tokens).max(), Some(20));
}
