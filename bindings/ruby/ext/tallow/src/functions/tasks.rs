//! Pretrained models and tokenizers. Results are lists, to which Ruby gives their keys.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;

use magnus::block::Proc;
use tallow::io::{AudioReader, Image};
use tallow::models::{
    ChatOptions, Constraint, Decoder, DecoderOptions, Encoder, Finish, Generation, GenerationOptions, Label,
    Message, Prompt, Request, Segment, TaggedText, Tokenizer, Tokens, TranscriptionOptions,
};
use tallow::{
    DType, Device, Embedder, Error, ErrorKind, ImageClassifier, LanguageModel, QType, Reranker, Tensor,
    TextClassifier, TokenClassifier, Transcriber,
};

use crate::convert::{Bytes, Model, Name, Named, Source};
use crate::offload::{cancellation, in_chunks, offload, offload_unless, offload_with, tell};
use crate::table::table;

/// How many texts or images are run between two looks at whether anyone still waits for them.
const TEXTS: usize = 128;
const IMAGES: usize = 16;

/// Tokenizing this many bytes takes about a millisecond.
const SHORT_TEXT: usize = 4096;

/// A file's path or else its content.
type File = (Option<PathBuf>, Option<Bytes>);

type Labels = Vec<(String, f32)>;

/// Text, label, score and range of bytes.
type Span = (String, String, f32, (usize, usize));

/// Start, end, text, and the words with theirs.
type Spoken = (f64, f64, String, Vec<(f64, f64, String)>);

/// Ids, type ids, and the bytes behind each token that isn't special.
type Encoded = (Vec<u32>, Vec<u32>, Vec<Option<(usize, usize)>>);

table! { NATIVE for ["Native."] with call {
    [default_models] () -> Named<&'static str> => Named::from([
        ("embedder".into(), Embedder::DEFAULT_MODEL),
        ("reranker".into(), Reranker::DEFAULT_MODEL),
        ("language_model".into(), LanguageModel::DEFAULT_MODEL),
        ("transcriber".into(), Transcriber::DEFAULT_MODEL),
        ("image_classifier".into(), ImageClassifier::DEFAULT_MODEL),
    ]);

    [embedder] (source: Source, device: Device) -> Model<Embedder>
        => Model(offload(call, move || Embedder::load(source.on(device)))?);
    [embedder_details] (model: Arc<Embedder>) -> (Arc<Tokenizer>, usize, usize)
        => (model.tokenizer().clone().into(), model.dimension(), model.max_length(&Prompt::Default));
    [embed] (model: Arc<Embedder>, texts: Vec<String>, name: Option<Name>,
        prompt: Option<String>) -> Vec<Vec<f32>> => {
        let prompt = prompt_of(name, prompt);
        let embeddings =
            offload(call, move || in_chunks(&texts, TEXTS, |texts| model.embed_with(texts, &prompt)))?;
        embeddings.into_iter().map(|embedding| embedding.vector).collect()
    };
    [chunks] (model: Arc<Embedder>, text: String, overlap: usize, name: Option<Name>,
        prompt: Option<String>) -> Vec<String> => {
        offload(call, move || {
            Ok(model
                .chunks(&text, overlap, &prompt_of(name, prompt))?
                .iter()
                .map(|chunk| chunk.as_ref().into())
                .collect())
        })?
    };

    [reranker] (source: Source, device: Device, max_length: Option<usize>) -> Model<Reranker> => {
        Model(
            max_length
                .into_iter()
                .fold(offload(call, move || Reranker::load(source.on(device)))?, Reranker::with_max_length),
        )
    };
    [reranker_details] (model: Arc<Reranker>) -> (Arc<Tokenizer>, usize)
        => (model.tokenizer().clone().into(), model.max_length());
    [score] (model: Arc<Reranker>, query: String, documents: Vec<String>) -> Vec<(f32, f32)>
        => offload(call, move || in_chunks(&documents, TEXTS, |documents| {
            let mut ranked = model.rerank(&query, documents)?;
            ranked.sort_by_key(|document| document.index);
            Ok(ranked.iter().map(|document| (document.score, document.logit)).collect())
        }))?;

    [text_classifier] (source: Source, device: Device) -> Model<TextClassifier>
        => Model(offload(call, move || TextClassifier::load(source.on(device)))?);
    [text_labels] (model: Arc<TextClassifier>) -> Vec<String> => model.labels().to_vec();
    [classify_texts] (model: Arc<TextClassifier>, texts: Vec<String>) -> Vec<Labels> => {
        let answers = offload(call, move || in_chunks(&texts, TEXTS, |texts| model.classify(texts)))?;
        answers.into_iter().map(|answer| labels(answer.labels)).collect()
    };

    [tagger] (source: Source, device: Device) -> Model<TokenClassifier>
        => Model(offload(call, move || TokenClassifier::load(source.on(device)))?);
    [tagger_details] (model: Arc<TokenClassifier>) -> (Arc<Tokenizer>, Vec<String>)
        => (model.tokenizer().clone().into(), model.labels().to_vec());
    [entities] (model: Arc<TokenClassifier>, texts: Vec<String>) -> Vec<Vec<Span>> => {
        offload(call, move || in_chunks(&texts, TEXTS, |texts| model.classify(texts)))?
            .into_iter()
            .map(spans)
            .collect()
    };

    [text_encoder] (source: Source, device: Device) -> Model<Encoder>
        => Model(offload(call, move || Encoder::load(source.on(device)))?);
    [encoder_sizes] (model: Arc<Encoder>) -> (usize, usize)
        => (model.config().hidden_size(), model.max_length());
    [hidden_states] (model: Arc<Encoder>, ids: Vec<u32>, type_ids: Option<Vec<u32>>) => {
        let mut tokens = Tokens::from(ids);
        tokens.type_ids = type_ids.unwrap_or(tokens.type_ids);
        offload(call, move || model.hidden_states(&[tokens]))?.remove(0)
    };

    [image_classifier] (source: Source, device: Device) -> Model<ImageClassifier>
        => Model(offload(call, move || ImageClassifier::load(source.on(device)))?);
    [image_labels] (model: Arc<ImageClassifier>) -> Vec<String> => model.labels().to_vec();
    [classify_images] (model: Arc<ImageClassifier>, images: Vec<File>, top: usize) -> Vec<Labels> => {
        let classify = move |files: &[File]| {
            model.classify(&files.iter().map(image).collect::<tallow::Result<Vec<_>>>()?, top)
        };
        offload(call, move || in_chunks(&images, IMAGES, classify))?.into_iter().map(labels).collect()
    };

    [transcriber] (source: Source, device: Device, quantize: Option<QType>) -> Model<Transcriber>
        => Model(offload(call, move || match quantize {
            Some(qtype) => Transcriber::load_quantized(source.on(device), qtype),
            None => Transcriber::load(source.on(device)),
        })?);
    [languages] (model: Arc<Transcriber>) -> Vec<String>
        => model.languages().into_iter().map(Into::into).collect();
    [transcribe] (model: Arc<Transcriber>, file: Option<File>, samples: Option<Tensor>, block: Option<Proc>;
        rate: u32 = "16_000", language: Option<Name> = "nil", translate: bool = "false",
        timestamps: bool = "true", beam_size: usize = "1",
        fallback: bool = "true") -> (String, Option<String>, f64, Vec<Spoken>) => {
        let options = TranscriptionOptions::new()
            .translate(translate)
            .timestamps(timestamps)
            .beam_size(beam_size)
            .fallback(fallback);
        let options = language.into_iter().fold(options, |options, language| options.language(language.0));
        let heard = offload_with(call, block, move || {
            let options = options.cancellation(&cancellation());
            model.stream(audio(file.unwrap_or_default(), samples, rate)?, &options, |progress| {
                progress.segments.iter().map(spoken).for_each(tell)
            })
        })?;
        (heard.text, heard.language, heard.duration, heard.segments.iter().map(spoken).collect())
    };

    [language_model] (source: Source, device: Device, tokenizer: Option<Source>, dtype: Option<DType>,
        quantize: Option<QType>, adapter: Option<Source>) -> Model<LanguageModel> => {
        let options = dtype.into_iter().fold(DecoderOptions::new(), DecoderOptions::dtype);
        let options = quantize.into_iter().fold(options, DecoderOptions::quantized);
        let options = adapter.into_iter().fold(options, |options, adapter| options.adapter(adapter.0));
        Model(offload(call, move || {
            let tokenizer = Tokenizer::load(tokenizer.map_or_else(|| source.0.clone(), |other| other.0))?;
            Ok(LanguageModel::new(Decoder::load_with(source.on(device), &options)?, tokenizer))
        })?)
    };
    [language_model_details] (model: Arc<LanguageModel>) -> (Arc<Tokenizer>, usize)
        => (model.tokenizer().clone().into(), model.context_length());
    [constraint] (text: String, is_schema: bool) -> Arc<Constraint> => {
        Arc::new(offload(call, move || {
            if is_schema { Constraint::json_schema(&text) } else { Constraint::regex(&text) }
        })?)
    };
    [generate] (model: Arc<LanguageModel>, prompt: String, chat: Option<String>,
        constraint: Option<Arc<Constraint>>, stop: Vec<String>, block: Option<Proc>;
        max_tokens: Option<usize> = "nil", temperature: f32 = "0.0", top_k: Option<usize> = "nil",
        top_p: Option<f32> = "nil", min_p: Option<f32> = "nil", repetition_penalty: f32 = "1.0",
        seed: Option<u64> = "nil") -> (String, Vec<u32>, (Name, bool), usize) => {
        let options =
            GenerationOptions::new().temperature(temperature).repetition_penalty(repetition_penalty);
        let options =
            options.top_k(top_k.unwrap_or(0)).top_p(top_p.unwrap_or(1.0)).min_p(min_p.unwrap_or(0.0));
        let options = max_tokens
            .into_iter()
            .fold(seed.into_iter().fold(options, GenerationOptions::seed), GenerationOptions::max_tokens);
        let options = stop.into_iter().fold(options, GenerationOptions::stop);
        let options = constraint
            .into_iter()
            .fold(options, |options, constraint| options.constraint((*constraint).clone()));
        let is_streamed = block.is_some();
        let written =
            offload_with(call, block, move || generate(&model, &prompt, chat, options, is_streamed))?;
        (written.text, written.tokens, (finish(written.finish), written.incomplete), written.prompt_tokens)
    };

    [tokenizer] (source: Source) -> Arc<Tokenizer>
        => Arc::new(offload(call, move || Tokenizer::load(source.0))?);
    [tokenizer_sizes] (tokenizer: Arc<Tokenizer>) -> (usize, usize, Option<usize>)
        => (tokenizer.vocab_size(), tokenizer.base_vocab_size(), tokenizer.max_length());
    [encode] (tokenizer: Arc<Tokenizer>, texts: Vec<String>, special: bool,
        max_length: Option<usize>) -> Vec<Vec<u32>> => {
        let (is_short, limit) =
            (texts.iter().map(String::len).sum::<usize>() <= SHORT_TEXT, max_length.unwrap_or(usize::MAX));
        let encode = move |text: &String| match special {
            true => Ok(tokenizer.encode(text, limit)?.ids),
            false => Ok(tokenizer.encode_plain(text)?.into_iter().take(limit).collect()),
        };
        offload_unless(is_short, call, move || {
            in_chunks(&texts, TEXTS, |texts| texts.iter().map(&encode).collect())
        })?
    };
    [encode_in_detail] (tokenizer: Arc<Tokenizer>, text: String, pair: Option<String>,
        max_length: Option<usize>) -> Encoded => {
        let (is_short, limit) = (
            text.len() + pair.as_ref().map_or(0, String::len) <= SHORT_TEXT,
            max_length.unwrap_or(usize::MAX),
        );
        let (tokens, ranges) = offload_unless(is_short, call, move || match pair {
            Some(pair) => Ok((tokenizer.encode_pair(&text, &pair, limit)?, Vec::new())),
            None => tokenizer.locate(&text, limit),
        })?;
        (
            tokens.ids,
            tokens.type_ids,
            ranges.into_iter().map(|range| range.map(|range| (range.start, range.end))).collect(),
        )
    };
    [decode] (tokenizer: Arc<Tokenizer>, ids: Vec<u32>, skip_special: bool) -> String => {
        offload_unless(ids.len() <= SHORT_TEXT, call, move || {
            if skip_special { tokenizer.decode(&ids) } else { tokenizer.decode_with_special(&ids) }
        })?
    };
    [token] (tokenizer: Arc<Tokenizer>, id: u32) -> Option<String> => tokenizer.token(id);
    [token_id] (tokenizer: Arc<Tokenizer>, token: String) -> Option<u32> => tokenizer.id(&token);
    [special_id] (tokenizer: Arc<Tokenizer>, role: Name) -> Option<u32> => tokenizer.special_id(&role.0);
    [end_tokens] (tokenizer: Arc<Tokenizer>) -> Vec<u32> => tokenizer.end_tokens();
    [vocabulary] (tokenizer: Arc<Tokenizer>) -> Vec<(String, u32)>
        => offload(call, move || Ok(tokenizer.vocabulary().collect()))?;
    [has_chat_template] (tokenizer: Arc<Tokenizer>) -> bool => tokenizer.has_chat_template();
    [render_chat] (tokenizer: Arc<Tokenizer>, messages: String, variables: String,
        add_generation_prompt: bool) -> String => {
        offload(call, move || {
            tokenizer.render_chat(
                &conversation(&messages)?,
                &chat_options(&variables)?.add_generation_prompt(add_generation_prompt),
            )
        })?
    };
}}

fn prompt_of(name: Option<Name>, text: Option<String>) -> Prompt {
    match name.map(|name| name.0) {
        Some(name) if name == "query" => Prompt::Query,
        Some(name) if name == "document" => Prompt::Document,
        Some(name) => Prompt::Named(name),
        None => text.map_or(Prompt::Default, Prompt::Text),
    }
}

fn labels(labels: Vec<Label>) -> Labels {
    labels.into_iter().map(|label| (label.name, label.score)).collect()
}

fn spans(tagged: TaggedText) -> Vec<Span> {
    tagged
        .entities
        .into_iter()
        .map(|it| (it.text, it.label, it.score, (it.range.start, it.range.end)))
        .collect()
}

fn image(file: &File) -> tallow::Result<Image> {
    match file {
        (Some(path), _) => Image::open(path),
        (None, bytes) => Image::decode(bytes.as_ref().map_or(&[], |bytes| &bytes.0)),
    }
}

fn audio(file: File, samples: Option<Tensor>, rate: u32) -> tallow::Result<AudioReader<'static>> {
    match (file, samples) {
        (_, Some(samples)) => {
            AudioReader::from_samples(samples.unflatten(0, [samples.count()]).to_vec::<f32>()?, rate)
        }
        ((Some(path), _), None) => AudioReader::open(path),
        ((None, bytes), None) => {
            AudioReader::from_bytes("the audio", bytes.map_or_else(Vec::new, |bytes| bytes.0))
        }
    }
}

fn spoken(segment: &Segment) -> Spoken {
    let words = segment.words.iter().map(|word| (word.start, word.end, word.text.clone()));
    (segment.start, segment.end, segment.text.clone(), words.collect())
}

fn invalid(subject: &str, cause: serde_json::Error) -> Error {
    Error::new(ErrorKind::InvalidInput, format!("{subject}: {cause}"))
}

fn conversation(json: &str) -> tallow::Result<Vec<Message>> {
    // By way of a value, since a line and a column of this JSON would mean nothing to the caller.
    serde_json::from_str(json).and_then(serde_json::from_value).map_err(|cause| invalid("messages", cause))
}

fn chat_options(variables: &str) -> tallow::Result<ChatOptions> {
    let variables: Named<serde_json::Value> =
        serde_json::from_str(variables).map_err(|cause| invalid("variables", cause))?;
    Ok(variables.into_iter().fold(ChatOptions::new(), |options, (name, value)| options.variable(name, value)))
}

/// With the variables of a `chat`, the `prompt` is its messages. Both are JSON.
fn generate(
    model: &LanguageModel,
    prompt: &str,
    chat: Option<String>,
    options: GenerationOptions,
    is_streamed: bool,
) -> tallow::Result<Generation> {
    let messages = chat.as_ref().map(|_| conversation(prompt)).transpose()?;
    let options = options.chat(chat_options(chat.as_deref().unwrap_or("{}"))?).cancellation(&cancellation());
    model.stream(messages.as_deref().map_or(Request::Text(prompt), Request::Chat), &options, |text| {
        if is_streamed {
            tell(text.to_owned());
        }
        ControlFlow::Continue(())
    })
}

fn finish(finish: Finish) -> Name {
    let name = match finish {
        Finish::Stop => "stop",
        Finish::MaxTokens => "max_tokens",
        Finish::ContextFull => "context_full",
        _ => "end",
    };
    Name(name.into())
}
