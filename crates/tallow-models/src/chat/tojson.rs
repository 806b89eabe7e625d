//! The `tojson` filter, which in transformers is Python's `json.dumps`. Models are trained on its exact spacing.

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Error, Value};

use super::jinja::invalid_operation;

const MAX_DEPTH: usize = 128;
const MAX_INDENT: usize = 64;

struct Writer {
    text: String,
    ensure_ascii: bool,
    sort_keys: bool,
    indent: Option<usize>,
    after_item: String,
    after_key: String,
}

pub(super) fn tojson(value: &Value, ensure_ascii: Option<bool>, options: Kwargs) -> Result<String, Error> {
    let indent = options.get::<Option<usize>>("indent")?.map(|indent| indent.min(MAX_INDENT));
    let [after_item, after_key] = match options.get::<Option<Value>>("separators")? {
        Some(pair) => [pair.get_item_by_index(0)?, pair.get_item_by_index(1)?].map(|text| text.to_string()),
        None => [if indent.is_some() { "," } else { ", " }, ": "].map(str::to_owned),
    };
    let mut writer = Writer {
        text: String::new(),
        ensure_ascii: options.get::<Option<bool>>("ensure_ascii")?.or(ensure_ascii).unwrap_or(false),
        sort_keys: options.get::<Option<bool>>("sort_keys")?.unwrap_or(false),
        indent,
        after_item,
        after_key,
    };
    options.assert_all_used()?;
    writer.value(value, 0)?;
    Ok(writer.text)
}

impl Writer {
    fn value(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        match value.kind() {
            ValueKind::None => self.text.push_str("null"),
            ValueKind::Bool => self.text.push_str(if value.is_true() { "true" } else { "false" }),
            ValueKind::Number => self.text.push_str(&value.to_string()),
            ValueKind::String => self.string(&value.to_string()),
            ValueKind::Seq | ValueKind::Iterable | ValueKind::Map => self.collection(value, depth)?,
            kind => return Err(invalid_operation(format!("tojson can't write a value that is {kind}"))),
        }
        Ok(())
    }

    fn collection(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        if depth == MAX_DEPTH {
            return Err(invalid_operation(format!("tojson met a value nested over {MAX_DEPTH} deep")));
        }
        let is_map = value.kind() == ValueKind::Map;
        let mut items: Vec<Value> = value.try_iter()?.collect();
        if is_map && self.sort_keys {
            items.sort();
        }
        self.text.push(if is_map { '{' } else { '[' });
        for (index, item) in items.iter().enumerate() {
            if index > 0 {
                self.text.push_str(&self.after_item);
            }
            self.new_line(depth + 1);
            if is_map {
                self.string(&item.to_string());
                self.text.push_str(&self.after_key);
                self.value(&value.get_item(item)?, depth + 1)?;
            } else {
                self.value(item, depth + 1)?;
            }
        }
        if !items.is_empty() {
            self.new_line(depth);
        }
        self.text.push(if is_map { '}' } else { ']' });
        Ok(())
    }

    fn string(&mut self, text: &str) {
        for character in serde_json::Value::from(text).to_string().chars() {
            if self.ensure_ascii && character > '~' {
                let mut units = [0; 2];
                self.text
                    .extend(character.encode_utf16(&mut units).iter().map(|unit| format!("\\u{unit:04x}")));
            } else {
                self.text.push(character);
            }
        }
    }

    fn new_line(&mut self, depth: usize) {
        if let Some(indent) = self.indent {
            self.text.push('\n');
            self.text.extend(std::iter::repeat_n(' ', indent * depth));
        }
    }
}
