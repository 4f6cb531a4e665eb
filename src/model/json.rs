//! Reads JSON whose shape is not certain. What is missing, or of another kind, counts as empty.

use serde_json::Value;

pub(crate) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
