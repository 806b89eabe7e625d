//! Language models. Messages and a template's variables come as JSON.

use std::ops::ControlFlow;
use std::sync::Arc;

use magnus::block::Proc;
use tallow::models::{
    ChatOptions, Constraint, Decoder, DecoderOptions, Finish, Generation, GenerationOptions, Message,
    Request, Tokenizer,
};
use tallow::{DType, Device, Error, ErrorKind, LanguageModel, QType, Result};

use super::load;
use crate::convert::{Model, Name, Named, Source};
use crate::functions::Maybe;
use crate::offload::{cancellation, offload, offload_with, tell};
use crate::table::table;

/// Text, tokens, why it ended and whether that was too soon, and the length of the prompt.
type Written = (String, Vec<u32>, (Name, bool), usize);

table! { NATIVE for ["Native."] with call {
    [language_model] (source: Source, device: Device, tokenizer: Option<Source>, dtype: Option<DType>,
        quantize: Option<QType>, adapter: Option<Source>) -> Model<LanguageModel> => {
        let options = DecoderOptions::new()
            .maybe(dtype, DecoderOptions::dtype)
            .maybe(quantize, DecoderOptions::quantized)
            .maybe(adapter.map(|adapter| adapter.0), DecoderOptions::adapter);
        load(call, source, device, move |source| {
            let tokenizer = Tokenizer::load(tokenizer.map_or_else(|| source.clone(), |other| other.0))?;
            Ok(LanguageModel::new(Decoder::load_with(source, &options)?, tokenizer))
        })?
    };
    [language_model_details] (model: Arc<LanguageModel>) -> (Arc<Tokenizer>, usize)
        => (model.tokenizer().clone().into(), model.context_length());
    [json_schema regex] (text: String) -> Arc<Constraint>
        => Arc::new(offload(call, move || this!(Constraint)(&text))?);
    [generate] (model: Arc<LanguageModel>, prompt: String, variables: Option<String>,
        constraint: Option<Arc<Constraint>>, stop: Vec<String>, block: Option<Proc>;
        max_tokens: Option<usize> = "nil", temperature: Option<f32> = "nil", top_k: Option<usize> = "nil",
        top_p: Option<f32> = "nil", min_p: Option<f32> = "nil", repetition_penalty: Option<f32> = "nil",
        seed: Option<u64> = "nil") -> Written => {
        let options = (stop.into_iter().fold(GenerationOptions::new(), GenerationOptions::stop))
            .maybe(max_tokens, GenerationOptions::max_tokens)
            .maybe(temperature, GenerationOptions::temperature)
            .maybe(top_k, GenerationOptions::top_k)
            .maybe(top_p, GenerationOptions::top_p)
            .maybe(min_p, GenerationOptions::min_p)
            .maybe(repetition_penalty, GenerationOptions::repetition_penalty)
            .maybe(seed, GenerationOptions::seed)
            .maybe(constraint.map(Arc::unwrap_or_clone), GenerationOptions::constraint);
        let is_streamed = block.is_some();
        written(offload_with(call, block, move || write(&model, &prompt, variables, options, is_streamed))?)
    };
    [render_chat] (tokenizer: Arc<Tokenizer>, messages: String, variables: String, opens: bool) -> String => {
        let options = chat_options(&variables)?.add_generation_prompt(opens);
        offload(call, move || tokenizer.render_chat(&conversation(&messages)?, &options))?
    };
}}

/// With a template's `variables`, the `prompt` is a conversation.
fn write(
    model: &LanguageModel,
    prompt: &str,
    variables: Option<String>,
    options: GenerationOptions,
    is_streamed: bool,
) -> Result<Generation> {
    let messages = variables.as_ref().map(|_| conversation(prompt)).transpose()?;
    let options =
        options.chat(chat_options(variables.as_deref().unwrap_or("{}"))?).cancellation(&cancellation());
    model.stream(messages.as_deref().map_or(Request::Text(prompt), Request::Chat), &options, |text| {
        if is_streamed {
            tell(text.to_owned());
        }
        ControlFlow::Continue(())
    })
}

fn written(generation: Generation) -> Written {
    let finish = match generation.finish {
        Finish::Stop => "stop",
        Finish::MaxTokens => "max_tokens",
        Finish::ContextFull => "context_full",
        _ => "end",
    };
    (
        generation.text,
        generation.tokens,
        (Name(finish.into()), generation.incomplete),
        generation.prompt_tokens,
    )
}

fn conversation(json: &str) -> Result<Vec<Message>> {
    // By way of a value, since a line and a column of this JSON would mean nothing to the caller.
    serde_json::from_str(json).and_then(serde_json::from_value).map_err(|cause| invalid("messages", cause))
}

fn chat_options(json: &str) -> Result<ChatOptions> {
    let variables: Named<serde_json::Value> =
        serde_json::from_str(json).map_err(|cause| invalid("variables", cause))?;
    Ok(variables.into_iter().fold(ChatOptions::new(), |options, (name, value)| options.variable(name, value)))
}

fn invalid(subject: &str, cause: serde_json::Error) -> Error {
    Error::new(ErrorKind::InvalidInput, format!("{subject}: {cause}"))
}
