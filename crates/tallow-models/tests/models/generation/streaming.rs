use std::ops::ControlFlow;

use tallow_models::{Cancellation, Finish, Generation, GenerationOptions, LanguageModel, Tokenizer};

use super::{CHAT, expected, up_to};
use crate::seeded;

fn streamed(options: &GenerationOptions) -> Generation {
    let mut pieces = Vec::new();
    let collect = |piece: &str| {
        pieces.push(piece.to_owned());
        ControlFlow::Continue(())
    };
    let generation = CHAT.stream("The quick", options, collect).unwrap();
    assert_eq!(pieces.concat(), generation.text);
    assert!(!pieces.contains(&String::new()));
    generation
}

#[test]
fn a_character_that_spans_tokens_comes_whole() {
    let mut stream = Tokenizer::load(LanguageModel::DEFAULT_MODEL).unwrap().stream();
    assert_eq!([81, 15107, 116, 218, 17].map(|id| stream.push(id)), ["a", " ", "", "🦀", "!"]);
    // Bytes that can't become a character aren't held.
    assert_eq!([15107, 81, 218].map(|id| stream.push(id)), [" ", "\u{fffd}a", "\u{fffd}"]);
}

#[test]
fn the_pieces_join_to_the_decoded_text_with_every_kind_of_tokenizer() {
    let every_byte: String = ('\0'..'\u{800}').chain("\u{800}東\u{ffff}🦀".chars()).collect();
    for model in ["chat", "bert", "roberta", "xlm-roberta"] {
        let tokenizer = Tokenizer::load(seeded(model)).unwrap();
        let texts = match model {
            "chat" | "roberta" => [expected("tokens.json", "texts"), vec![every_byte.clone()]].concat(),
            _ => vec!["The quick cats nap, a dog naps!".into()],
        };
        for text in texts {
            let (ids, mut stream) = (tokenizer.encode_prompt(&text).unwrap(), tokenizer.stream());
            let joined: String = ids.iter().map(|&id| stream.push(id)).collect();
            assert_eq!(joined, tokenizer.decode(&ids).unwrap(), "{model}");
        }
    }
}

#[test]
fn a_stop_string_ends_the_text_wherever_it_falls_among_the_tokens() {
    let whole = streamed(&up_to(10)).text;
    for stop in whole.as_bytes().windows(5).map(|bytes| str::from_utf8(bytes).unwrap()) {
        let stopped = streamed(&up_to(10).stop("never").stop(stop));
        assert_eq!(
            (stopped.finish, stopped.text.as_str()),
            (Finish::Stop, whole.split(stop).next().unwrap())
        );
    }
    // What only began like one is released, also at the end. The prompt doesn't count.
    let near_misses =
        up_to(10).stop(format!("{}é", &whole[2..8])).stop(format!("{}é", &whole[9..])).stop("The quick");
    assert_eq!(streamed(&near_misses).text, whole);
}

#[test]
fn a_stop_string_may_be_a_special_token() {
    let marker = CHAT.tokenizer().id("<|user|>").unwrap();
    let options = |seed| up_to(40).temperature(3.0).seed(seed).stop("<|user|>");
    let mut generations = (0..200).map(|seed| streamed(&options(seed)));
    let stopped = generations.find(|generation| generation.tokens.contains(&marker)).unwrap();
    assert_eq!((stopped.finish, stopped.tokens.last()), (Finish::Stop, Some(&marker)));
}

#[test]
fn the_callback_ends_its_own_sequence() {
    let only_the_first_goes_on =
        |index, _: &str| if index == 0 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) };
    let batch = CHAT.stream_batch(["The quick"; 2], &up_to(8), only_the_first_goes_on).unwrap();
    assert_eq!((batch[0].finish, &batch[0].text), (Finish::MaxTokens, &streamed(&up_to(8)).text));
    assert_eq!((batch[1].finish, &batch[1].text), (Finish::Cancelled, &streamed(&up_to(1)).text));
}

#[test]
fn a_cancellation_interrupts_a_long_prompt() {
    let cancellation = Cancellation::new();
    let cancel = |_, _: &str| {
        cancellation.cancel();
        ControlFlow::Continue(())
    };
    // The short prompt's first token comes while the long one is still being read.
    let prompts = [CHAT.tokenizer().encode_prompt("The quick").unwrap(), vec![300; 600]];
    let batch = CHAT.stream_batch(&prompts, &up_to(8).cancellation(&cancellation), cancel).unwrap();
    let ends: Vec<_> = batch.iter().map(|generation| (generation.finish, generation.tokens.len())).collect();
    assert_eq!(ends, [(Finish::Cancelled, 1), (Finish::Cancelled, 0)]);
    assert_eq!(streamed(&up_to(8).cancellation(&cancellation)).text, "");
}
