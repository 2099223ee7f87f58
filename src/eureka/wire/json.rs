//! JSON as a tree, or one level at a time.

use std::collections::BTreeMap;

use serde_json::Value;
use serde_json::value::RawValue;

use super::Decoded;

pub fn parse(text: &str) -> Decoded<Value> {
    serde_json::from_str(text).map_err(malformed)
}

pub fn root(bytes: &[u8]) -> Decoded<&RawValue> {
    serde_json::from_slice(bytes).map_err(malformed)
}

pub fn members(raw: &RawValue) -> Decoded<BTreeMap<String, &RawValue>> {
    serde_json::from_str(raw.get()).map_err(malformed)
}

/// A lone object counts as a list of one.
pub fn items(raw: Option<&RawValue>) -> Decoded<Vec<&RawValue>> {
    match raw {
        Some(list) if list.get().starts_with('[') => {
            serde_json::from_str(list.get()).map_err(malformed)
        }
        lone => Ok(lone.into_iter().filter(|raw| raw.get() != "null").collect()),
    }
}

fn malformed(error: serde_json::Error) -> String {
    format!("the JSON is malformed: {error}")
}
