//! A JSON object with a `text`, whose other fields are kept exactly as they were written.

use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use tallow::{Error, ErrorKind, Result};

/// In their order. The values stay text, so that a long id or a precise number loses nothing.
pub type Fields = Vec<(String, Box<RawValue>)>;

pub fn parse(line: &str) -> Result<(String, Fields)> {
    let invalid = |cause: String| Error::new(ErrorKind::InvalidInput, cause);
    let mut json = serde_json::Deserializer::from_str(line);
    let fields = json.deserialize_map(InOrder).and_then(|fields| json.end().map(|()| fields));
    let fields = fields.map_err(|cause| {
        invalid(format!("not a JSON object on one line: {} (column {})", what(&cause), cause.column().max(1)))
    })?;

    let mut texts = fields.iter().filter(|(name, _)| name == "text");
    let text = match (texts.next(), texts.next()) {
        (Some((_, text)), None) => serde_json::from_str(text.get()),
        (Some(_), Some(_)) => return Err(invalid("the object has more than one \"text\"".into())),
        (None, _) => {
            let names: Vec<_> = fields.iter().map(|(name, _)| name).take(10).collect();
            return Err(invalid(format!("the object has no \"text\"; its fields are {names:?}")));
        }
    };
    Ok((text.map_err(|cause| invalid(format!("\"text\": {}", what(&cause))))?, fields))
}

/// The message without its position, whose "line 1" would mislead.
fn what(cause: &serde_json::Error) -> String {
    let message = cause.to_string();
    message.rsplit_once(" at line ").map_or(&*message, |(what, _)| what).chars().take(200).collect()
}

struct InOrder;

impl<'de> Visitor<'de> for InOrder {
    type Value = Fields;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Fields, A::Error> {
        std::iter::from_fn(|| object.next_entry().transpose()).collect()
    }
}
