#![cfg(feature = "constraints")]

use serde_json::Value;
use tallow_models::{Constraint, Finish, Generation, GenerationOptions, Message};

use super::{CHAT, assert_fails, up_to};

/// Answers at a high temperature, from a model that knows nothing of the form.
fn answers(constraint: Constraint, options: GenerationOptions) -> Vec<Generation> {
    let options = options.constraint(constraint).temperature(3.0).seed(0);
    CHAT.generate_batch([&[Message::user("a cat")]; 6], &options).unwrap()
}

fn texts(constraint: Constraint) -> Vec<String> {
    let answers = answers(constraint, up_to(400));
    assert!(answers.iter().all(|answer| answer.finish == Finish::End && !answer.incomplete), "{answers:?}");
    answers.into_iter().map(|answer| answer.text).collect()
}

#[test]
fn every_answer_matches_the_regex() {
    for text in texts(Constraint::regex(r"\d{2,4}/(cat|東🦀)").unwrap()) {
        let (number, word) = text.split_once('/').unwrap();
        assert!((2..=4).contains(&number.len()) && number.parse::<u32>().is_ok(), "{text}");
        assert!(["cat", "東🦀"].contains(&word), "{text}");
    }
    let cases = [
        ("^the|a cat$", &["the", "a cat"][..]),
        (" the", &[" the"]),
        ("", &[""]),
        (r"<\|end\|>\n", &["<|end|>\n"]),
    ];
    for (pattern, allowed) in cases {
        let texts = texts(Constraint::regex(pattern).unwrap());
        assert!(texts.iter().all(|text| allowed.contains(&text.as_str())), "{pattern}: {texts:?}");
    }
}

#[test]
fn every_answer_satisfies_the_schema() {
    let schema = r##"{
        "type": "object",
        "properties": {
            "name": {"type": "string", "maxLength": 6},
            "age": {"type": "integer", "minimum": 3, "maximum": 120},
            "pets": {"type": "array", "items": {"$ref": "#/$defs/pet"}, "minItems": 1, "maxItems": 3}
        },
        "required": ["name", "age", "pets"],
        "$defs": {"pet": {"enum": ["cat", "dog"]}}
    }"##;
    for text in texts(Constraint::json_schema(schema).unwrap()) {
        let value: Value = serde_json::from_str(&text).unwrap();
        assert!(value.as_object().unwrap().keys().eq(["name", "age", "pets"]), "{text}");
        assert!(value["name"].as_str().unwrap().chars().count() <= 6, "{text}");
        assert!((3..=120).contains(&value["age"].as_i64().unwrap()), "{text}");
        let pets = value["pets"].as_array().unwrap();
        assert!(
            (1..=3).contains(&pets.len()) && pets.iter().all(|pet| pet == "cat" || pet == "dog"),
            "{text}"
        );
    }
}

#[test]
fn a_property_that_is_needed_but_not_listed_can_be_written() {
    let listed = r#""type": "object", "properties": {"a": {"const": 1}}"#;
    for schema in [
        format!(r#"{{{listed}, "required": ["a", "b"]}}"#),
        format!(r#"{{"allOf": [{{{listed}}}, {{"required": ["a", "b"]}}]}}"#),
        format!(r##"{{"$defs": {{"x": {{{listed}}}}}, "$ref": "#/$defs/x", "required": ["a", "b"]}}"##),
    ] {
        for answer in answers(Constraint::json_schema(&schema).unwrap(), up_to(16)) {
            assert!(answer.text.replace(' ', "").starts_with(r#"{"a":1,"b":"#), "{schema}: {}", answer.text);
        }
    }
}

#[test]
fn a_text_that_was_cut_before_it_matched_is_incomplete() {
    let all_are = |pattern, options, incomplete| {
        answers(Constraint::regex(pattern).unwrap(), options)
            .iter()
            .all(|answer| answer.incomplete == incomplete)
    };
    assert!(all_are("[a-z]{100}", up_to(3), true));
    assert!(all_are("[a-z]+", up_to(3), false));
    assert!(all_are("a-b", up_to(9).stop("b"), true));
}

#[test]
fn a_mistake_in_a_constraint_is_found_without_a_model() {
    assert_fails(Constraint::regex("(a"), "unclosed group");
    assert_fails(Constraint::regex("a(?=b)"), "look-around");
    assert_fails(Constraint::json_schema("{\"type\": "), "JSON schema: EOF while parsing");
    assert_fails(Constraint::regex(r"\ba"), "word boundaries");
    assert_fails(Constraint::regex("[a&&b]"), "no text");
    assert_fails(Constraint::json_schema("[]"), "must be an object");
    assert_fails(Constraint::json_schema(r#"{"type": "text"}"#), "text");
    assert_fails(Constraint::json_schema(r#"{"type": "array", "uniqueItems": true}"#), "uniqueItems");
    assert_fails(
        Constraint::json_schema(r#"{"type": "integer", "minimum": 2, "maximum": 1}"#),
        "Unsatisfiable",
    );
    assert_fails(Constraint::json_schema(r#"{"$ref": "other.json"}"#), "other.json");
}
