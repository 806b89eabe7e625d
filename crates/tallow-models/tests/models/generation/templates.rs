use serde_json::{Map, Value, json};
use tallow_core::{ErrorKind, Result};
use tallow_io::{FileBytes, ModelSource};
use tallow_models::{ChatOptions, Message, Tokenizer};

use super::{assert_fails, expected};
use crate::{edited, seeded};

fn render(template: &str) -> Result<String> {
    Tokenizer::load(seeded("chat"))?
        .render_chat(&[Message::user("Hi")], &ChatOptions::new().template(template))
}

#[test]
fn templates_render_as_in_transformers() {
    let tokenizer = Tokenizer::load(seeded("chat")).unwrap();
    let messages: Vec<Message> = expected("templates.json", "messages");
    let variables: Map<String, Value> = expected("templates.json", "variables");
    let options = variables
        .into_iter()
        .fold(ChatOptions::new(), |options, (name, value)| options.variable(name, value));
    let cases: Vec<(String, String)> = expected("templates.json", "cases");
    for (template, text) in &cases {
        assert_eq!(
            &tokenizer.render_chat(&messages, &options.clone().template(template)).unwrap(),
            text,
            "{template}"
        );
    }
    let for_training = tokenizer.render_chat(&messages, &options.add_generation_prompt(false)).unwrap();
    assert_eq!(for_training + "<|assistant|>", cases[0].1);
}

#[test]
fn a_template_comes_from_its_own_file_or_else_from_the_configuration() {
    let texts = |files: &[(&str, String)]| {
        let vocabulary =
            FileBytes::new("tokenizer.json", std::fs::read(seeded("chat/tokenizer.json")).unwrap());
        let files = files.iter().map(|(name, text)| FileBytes::new(*name, text.clone().into_bytes()));
        let tokenizer = Tokenizer::load(ModelSource::memory(files.chain([vocabulary]))).unwrap();
        [ChatOptions::new(), ChatOptions::new().variable("tools", json!([]))]
            .map(|options| tokenizer.render_chat(&[Message::user("Hi")], &options).unwrap())
    };
    let config = |template| {
        (
            "tokenizer_config.json",
            json!({"chat_template": template, "bos_token": {"content": "<s>"}}).to_string(),
        )
    };
    assert_eq!(texts(&[config(json!("{{ bos_token }}"))]), ["<s>", "<s>"]);
    let named =
        config(json!([{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "plain"}]));
    assert_eq!(texts(std::slice::from_ref(&named)), ["plain", "tools"]);
    let own = ("chat_template.jinja", "\u{feff}own\r\n".to_owned());
    assert_eq!(texts(&[named.clone(), own.clone()]), ["own", "own"]);
    assert_eq!(
        texts(&[named, own, ("additional_chat_templates/tool_use.jinja", "more".into())]),
        ["own", "more"]
    );

    let without = Tokenizer::load(edited("chat", "chat_template.jinja", |_| None)).unwrap();
    assert_fails(without.render_chat(&[Message::user("Hi")], &ChatOptions::new()), "no chat template");
}

#[test]
fn a_template_that_fails_says_why() {
    let raised = render("{{ raise_exception('Roles must alternate') }}").unwrap_err();
    assert_eq!(
        (raised.kind(), raised.message()),
        (ErrorKind::InvalidInput, "chat template: Roles must alternate")
    );
    assert_fails(render("\n{% if %}"), "chat template: line 2: syntax error");
    assert_fails(
        render("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"),
        "steps",
    );
    assert_fails(render("{% set a = 'a' * 1000000 %}{% for _ in range(99) %}{{ a }}{% endfor %}"), "64 MiB");
    assert_fails(render("{{ strftime_now('%') }}"), "isn't a date format");
}
