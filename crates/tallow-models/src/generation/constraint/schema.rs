//! A JSON schema, narrowed to what its author most likely wants written.
//!
//! Given the freedom, a small model fills its answer with white space or invents properties without end.

use serde_json::{Map, Value, json};

type Schema = Map<String, Value>;

/// Everything that satisfies the result satisfies `schema`.
pub(super) fn narrowed(schema: Schema) -> Value {
    let mut closed = schema.clone();
    let mut schema = if close(&mut closed) { closed } else { schema };
    let layout = json!({"whitespace_flexible": false, "item_separator": ", ?", "key_separator": ": ?"});
    schema.entry("x-guidance").or_insert(layout);
    schema.into()
}

/// Limits each object that lists properties, and says nothing of others, to those.
///
/// Gives up if schemas are combined anywhere, since one of them may need a property that another doesn't list.
fn close(schema: &mut Schema) -> bool {
    let has = |keywords: &[&str]| keywords.iter().any(|&keyword| schema.contains_key(keyword));
    let has_own_parts = has(&["properties", "required", "minProperties", "items", "prefixItems"]);
    if has(&["allOf", "oneOf", "patternProperties"]) || has(&["anyOf", "$ref"]) && has_own_parts {
        return false;
    }
    let listed = schema.get("properties").and_then(Value::as_object).filter(|listed| !listed.is_empty());
    let mut required =
        schema.get("required").and_then(Value::as_array).into_iter().flatten().flat_map(Value::as_str);
    if listed.is_some_and(|listed| required.all(|name| listed.contains_key(name))) && !has(&["minProperties"])
    {
        schema.entry("additionalProperties").or_insert(false.into());
    }
    schema.iter_mut().all(|(keyword, value)| {
        let parts: Vec<&mut Value> = match (keyword.as_str(), value) {
            ("properties" | "$defs" | "definitions", Value::Object(parts)) => parts.values_mut().collect(),
            ("anyOf" | "prefixItems" | "items", Value::Array(parts)) => parts.iter_mut().collect(),
            ("items" | "additionalProperties", part) => vec![part],
            _ => Vec::new(),
        };
        parts.into_iter().filter_map(Value::as_object_mut).all(close)
    })
}
