//! The JSON form of values that only `inspect` prints. The rest is shared with the shell.

use serde_json::{Value, json};

pub use crate::cli::json::{bytes, line, merge, stat};
use crate::database::Lifetime;
use crate::error::Error;
use crate::protocol::AclList;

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
