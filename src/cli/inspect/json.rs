//! Values as scripts read them, with nothing lost.
//!
//! Zxids and session ids are hexadecimal strings, since many readers round a 64-bit number.

use std::fmt::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::text::is_visible;
use crate::database::Lifetime;
use crate::error::Error;
use crate::protocol::AclList;

/// Also escapes the invisible characters that JSON allows, since it too is read on terminals.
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

pub fn acl(list: AclList) -> Value {
    let entries = list.entries().map(
        |entry| json!({ "scheme": entry.scheme, "id": bytes(entry.id), "perms": entry.perms.0 }),
    );
    if list.is_null() { Value::Null } else { entries.collect() }
}

pub fn mode(lifetime: Lifetime) -> Value {
    match lifetime {
        Lifetime::Persistent => json!({ "mode": "persistent" }),
        Lifetime::Ephemeral(_) => json!({ "mode": "ephemeral" }),
        Lifetime::Container => json!({ "mode": "container" }),
        Lifetime::Ttl(ttl_ms) => json!({ "mode": "ttl", "ttl_ms": ttl_ms }),
    }
}

pub fn error(error: &Error) -> Value {
    match error {
        Error::Damaged { path, offset, problem, .. } => {
            json!({ "file": path.to_string_lossy(), "offset": offset, "problem": problem })
        }
        _ => json!({ "problem": error.to_string() }),
    }
}
