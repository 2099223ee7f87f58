//! Finds the name that a mistyped word was meant to be.

/// The one of `names` nearest to `typed`, if it is near enough to be what was meant: within one
/// edit, or for a longer word one in five letters, up to three. Letter case does not count.
#[cfg(feature = "suggestions")]
pub fn nearest<T: AsRef<str>>(typed: &str, names: impl IntoIterator<Item = T>) -> Option<T> {
    let typed = typed.to_ascii_lowercase();
    let max_edits = (typed.len() / 5).clamp(1, 3);
    names
        .into_iter()
        // The distance takes quadratic time, and `typed` may be a whole line of a file.
        .filter(|name| name.as_ref().len().abs_diff(typed.len()) <= max_edits)
        .map(|name| (strsim::osa_distance(&typed, &name.as_ref().to_ascii_lowercase()), name))
        .filter(|&(edits, _)| edits <= max_edits && edits < typed.len())
        .min_by_key(|&(edits, _)| edits)
        .map(|(_, name)| name)
}

#[cfg(not(feature = "suggestions"))]
pub fn nearest<T: AsRef<str>>(_: &str, _: impl IntoIterator<Item = T>) -> Option<T> {
    None
}
