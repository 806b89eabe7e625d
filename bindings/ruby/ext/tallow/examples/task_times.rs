//! Rust's half of `bench/overhead.rb`. Each line of input is a task, a model and some inputs as JSON. Each line
//! of output is the seconds that the task took, and its answer.

use std::collections::HashMap;
use std::error::Error;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tallow::io::Image;
use tallow::models::{GenerationOptions, Message, Tokenizer};
use tallow::{
    Embedder, ImageClassifier, LanguageModel, Reranker, Result, TextClassifier, TokenClassifier, Transcriber,
};

/// A shorter task is repeated, or its time would be that of filling the caches after the other process.
const LEAST_TIME: Duration = Duration::from_millis(5);

type Task = Box<dyn Fn(&[String]) -> Result<(f64, Value)>>;

/// Times `run`, and not the making of its `answer`.
fn timed<M: 'static, T: 'static>(
    model: M,
    run: fn(&M, &[String]) -> Result<T>,
    answer: fn(T) -> Value,
) -> Task {
    Box::new(move |inputs| {
        let (start, mut runs) = (Instant::now(), 0);
        loop {
            let result = run(&model, inputs)?;
            runs += 1;
            if start.elapsed() >= LEAST_TIME {
                return Ok((start.elapsed().as_secs_f64() / f64::from(runs), answer(result)));
            }
        }
    })
}

fn load(task: &str, model: &str) -> Result<Task> {
    Ok(match task {
        "embed" => timed(Embedder::load(model)?, |it, texts| it.embed(texts), |all| json!(all[0].vector)),
        "rerank" => {
            timed(Reranker::load(model)?, |it, texts| it.rerank(&texts[0], texts), |all| json!(all[0].score))
        }
        "classify" => timed(
            TextClassifier::load(model)?,
            |it, texts| it.classify(texts),
            |all| json!(all[0].labels[0].score),
        ),
        "entities" => timed(
            TokenClassifier::load(model)?,
            |it, texts| it.classify(texts),
            |all| json!(all[0].entities.len()),
        ),
        "image" => timed(
            ImageClassifier::load(model)?,
            |it, paths| it.classify(&[Image::open(&paths[0])?], 5),
            |all| json!(all[0][0].score),
        ),
        "transcribe" => {
            timed(Transcriber::load(model)?, |it, paths| it.transcribe(&paths[0]), |heard| json!(heard.text))
        }
        "chat" => timed(
            LanguageModel::load(model)?,
            |it, texts| it.chat(&[Message::user(&texts[0])], &GenerationOptions::new().max_tokens(16)),
            |written| json!(written.text),
        ),
        _ => timed(Tokenizer::load(model)?, |it, texts| it.encode(&texts[0], usize::MAX), |it| json!(it.ids)),
    })
}

fn main() -> Result<(), Box<dyn Error>> {
    // A child of Ruby's inherits its limit on huge pages, which a Rust program wouldn't have.
    #[cfg(target_os = "linux")]
    #[allow(unsafe_code)]
    // SAFETY: this option takes no pointers.
    unsafe {
        libc::prctl(libc::PR_SET_THP_DISABLE, 0usize, 0usize, 0usize, 0usize);
    }
    let mut tasks = HashMap::new();
    for line in std::io::stdin().lines() {
        let (task, model, inputs): (String, String, Vec<String>) = serde_json::from_str(&line?)?;
        if !tasks.contains_key(&task) {
            tasks.insert(task.clone(), load(&task, &model)?);
        }
        println!("{}", json!(tasks[&task](&inputs)?));
    }
    Ok(())
}
