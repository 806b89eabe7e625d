use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

use tallow_models::{Message, Session};

use super::{CHAT, up_to};

/// How many tokens the session reused, after checking that it answers as a fresh one does.
#[track_caller]
fn reused(session: &mut Session, prompt: &[u32]) -> usize {
    let generation = session.generate(prompt, &up_to(5)).unwrap();
    assert_eq!(generation.tokens, CHAT.generate(prompt, &up_to(5)).unwrap().tokens);
    generation.reused_tokens
}

#[test]
fn a_session_reads_only_what_is_new() {
    let (mut session, prompt) = (CHAT.session(), [1, 300, 301, 302, 303]);
    let answer = session.generate(&prompt, &up_to(5)).unwrap().tokens;
    let mut fork = session.clone();
    let longer = [&prompt[..], &answer, &[310, 311]].concat();
    // The answer's last token was never read.
    assert_eq!(reused(&mut session, &longer), 9);
    assert_eq!(reused(&mut session, &[1, 300, 320, 302]), 2);
    assert_eq!(reused(&mut session, &[1, 300]), 1);
    assert_eq!(reused(&mut session, &[330]), 0);
    assert_eq!(reused(&mut fork, &longer), 9);
    fork.clear();
    assert_eq!(reused(&mut fork, &longer), 0);
}

#[test]
fn the_turns_of_a_conversation_share_their_start() {
    let (mut session, mut messages) = (CHAT.session(), vec![Message::user("the red fox")]);
    let first = session.generate(&messages, &up_to(5)).unwrap();
    messages.extend([Message::assistant(first.text), Message::user("and a dog")]);
    let second = session.generate(&messages, &up_to(5)).unwrap();
    assert!(second.reused_tokens >= first.prompt_tokens);
    assert_eq!(second.text, CHAT.chat(&messages, &up_to(5)).unwrap().text);
}

#[test]
fn a_session_survives_an_error_a_break_and_a_panic() {
    let (mut session, prompt) = (CHAT.session(), [1, 300, 301]);
    session.stream(&prompt, &up_to(5), |_| ControlFlow::Break(())).unwrap();
    session.generate(&[9999], &up_to(5)).unwrap_err();
    assert_eq!(reused(&mut session, &prompt), 2);
    catch_unwind(AssertUnwindSafe(|| session.stream(&prompt, &up_to(5), |_| panic!("in the callback"))))
        .unwrap_err();
    assert_eq!(reused(&mut session, &prompt), 0);
}

#[test]
fn one_model_serves_eight_threads() {
    let text = |seed| CHAT.generate("a cat", &up_to(10).temperature(1.0).seed(seed)).unwrap().text;
    let together: Vec<_> = thread::scope(|scope| {
        let threads: Vec<_> = (0..8).map(|seed| scope.spawn(move || text(seed))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    assert_eq!(together, (0..8).map(text).collect::<Vec<_>>());
}
