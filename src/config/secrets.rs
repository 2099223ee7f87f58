//! Which settings are secret, and secrets that are kept in files.

use std::path::Path;

use super::file::{self, NOT_UTF8};
use crate::error::Result;

/// Shown in the place of a secret.
pub const HIDDEN: &str = "(hidden)";

/// Whether `key`'s value must not be shown. This goes by the words in the name, so that it also
/// holds for keys that are refused, unknown or yet to be added.
pub fn is_secret(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    ["passw", "passphrase", "secret", "superdigest", "credential"].iter().any(|w| key.contains(w))
        && !["path", "file"].iter().any(|end| key.ends_with(end))
}

/// Reads a file that holds a secret on one line. The line's ending is not part of the secret.
pub fn read_secret(path: &Path) -> Result<String> {
    file::parse(path, |text| {
        let secret = text.trim_end_matches(['\r', '\n']);
        let problem = if secret.contains(['\0', char::REPLACEMENT_CHARACTER]) {
            NOT_UTF8
        } else if secret.trim().is_empty() {
            "the file is empty"
        } else if secret.contains(['\r', '\n']) {
            "the secret must be one line"
        } else {
            return Ok(secret.to_owned());
        };
        Err((1, problem.into()))
    })
}
