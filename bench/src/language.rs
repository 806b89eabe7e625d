//! Workloads on a language model.

use std::path::Path;

use tallow::models::{Decoder, DecoderRunner};
use tallow::{DType, Error, ErrorKind, Result};

use crate::{Run, device, on_device};

const TOKEN: u32 = 100;

/// Feeds `steps` times `tokens` tokens, each time with the last one's logits, after `depth` that aren't timed.
pub fn feed(file: Option<&Path>, depth: usize, steps: usize, tokens: usize) -> Result<Run> {
    let file = file.ok_or_else(|| Error::new(ErrorKind::InvalidInput, "this workload needs a GGUF file"))?;
    let runner = DecoderRunner::new(Decoder::load(on_device(file))?);
    // llama.cpp's cache has this type too.
    let mut caches = vec![runner.new_cache(DType::F16)];
    for chunk in vec![TOKEN; depth].chunks(512) {
        caches = runner.feed(caches, &[chunk])?.0;
    }
    let tokens = vec![TOKEN; tokens];
    Ok(Box::new(move || {
        let mut fed = caches.drain(..).map(|cache| cache.truncated(depth)).collect();
        for _ in 0..steps {
            fed = runner.feed(fed, &[&tokens])?.0;
            // The next token would depend on these logits.
            device().synchronize()?;
        }
        caches = fed;
        Ok(())
    }))
}
