//! Which settings are secret, and secrets that are kept in files.

use std::path::Path;

use super::file::{self, NOT_UTF8};
use super::values::Parsed;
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
    file::parse(path, |text| secret(text.trim_end_matches(['\r', '\n'])).map_err(|why| (1, why)))
}

/// Refuses a secret that is blank, or that nobody could present because it was saved wrongly.
pub fn secret(text: &str) -> Parsed<String> {
    if text.contains(['\0', char::REPLACEMENT_CHARACTER]) {
        Err(NOT_UTF8.into())
    } else if text.trim().is_empty() {
        Err("the secret is empty".into())
    } else if text.contains(['\r', '\n']) {
        Err("the secret must be one line".into())
    } else {
        Ok(text.into())
    }
}
