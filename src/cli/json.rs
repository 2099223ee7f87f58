//! Values as scripts read them, with nothing lost.
//!
//! Zxids and session ids are hexadecimal strings, since many readers round a 64-bit number.

use std::fmt::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::text::is_visible;
use crate::protocol::Stat;

/// `value` on one line. Invisible characters are escaped even where JSON allows them, since this
/// output too is read on terminals.
pub fn line(value: &Value) -> String {
    let plain = serde_json::to_string(value).expect("a value is always valid");
    if plain.chars().all(is_visible) {
        return plain;
    }
    let mut line = String::new();
    for character in plain.chars() {
        if is_visible(character) {
            line.push(character);
        } else {
            for unit in character.encode_utf16(&mut [0; 2]) {
                _ = write!(line, "\\u{unit:04x}");
            }
        }
    }
    line
}

/// The fields of both objects.
pub fn merge(mut first: Value, second: Value) -> Value {
    if let (Some(fields), Value::Object(more)) = (first.as_object_mut(), second) {
        fields.extend(more);
    }
    first
}

/// A string if the bytes are UTF-8, and otherwise `{"base64": ...}`.
pub fn bytes(bytes: &[u8]) -> Value {
    str::from_utf8(bytes).map_or_else(|_| json!({ "base64": STANDARD.encode(bytes) }), Value::from)
}

pub fn stat(stat: Stat) -> Value {
    json!({
        "czxid": stat.czxid.to_string(),
        "mzxid": stat.mzxid.to_string(),
        "pzxid": stat.pzxid.to_string(),
        "ctime": stat.ctime,
        "mtime": stat.mtime,
        "version": stat.version,
        "cversion": stat.cversion,
        "aversion": stat.aversion,
        "ephemeral_owner": stat.ephemeral_owner.to_string(),
        "data_length": stat.data_length,
        "num_children": stat.num_children,
    })
}
