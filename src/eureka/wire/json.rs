//! Reads JSON as a tree, or one level at a time. A tree can be eighty times the size of its text,
//! so of a long list only one item at a time becomes a tree.

use std::collections::BTreeMap;

use serde_json::Value;
use serde_json::value::RawValue;

use super::Decoded;

/// Eureka sends up to 250 items in a batch.
const MAX_ITEMS: usize = 10_000;
/// Enough for the largest registration, escaped.
const MAX_ITEM_BYTES: usize = 2 << 20;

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
    match raw.filter(|raw| raw.get().starts_with('[')) {
        Some(list) => serde_json::from_str(list.get()).map_err(malformed),
        None => Ok(raw.into_iter().filter(|raw| raw.get() != "null").collect()),
    }
}

/// The items of the list called `name`, which must be there, each parsed when its turn comes.
pub fn bounded_items<'a>(
    list: Option<&'a RawValue>,
    name: &str,
) -> Decoded<impl Iterator<Item = Decoded<Value>> + use<'a>> {
    let list = list.filter(|list| list.get().starts_with('['));
    let items = items(Some(list.ok_or_else(|| format!("there is no list `{name}`"))?))?;
    if items.len() > MAX_ITEMS {
        return Err(format!("`{name}` has more than {MAX_ITEMS} items"));
    }
    Ok(items.into_iter().map(|item| match item.get() {
        text if text.len() <= MAX_ITEM_BYTES => parse(text),
        _ => Err(format!("an item exceeds {MAX_ITEM_BYTES} bytes")),
    }))
}

fn malformed(error: serde_json::Error) -> String {
    format!("the JSON is malformed: {error}")
}
