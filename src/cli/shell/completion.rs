//! What Tab offers: the names of commands, and paths from the server.

use std::sync::Arc;
use std::time::Duration;

use rustyline::completion::{Completer, Pair};
use rustyline::{Context, Helper, highlight, hint, validate};

use super::session::Session;
use super::{commands, words};
use crate::cli::text::is_visible;
use crate::client::op::GetChildren;

/// How long a slow server may block the keyboard.
const TIMEOUT: Duration = Duration::from_secs(1);

pub struct Completion(pub Arc<Session>);

impl Completer for Completion {
    type Candidate = Pair;

    fn complete(
        &self,
        line: &str,
        at: usize,
        _: &Context,
    ) -> rustyline::Result<(usize, Vec<Pair>)> {
        Ok(complete(&line[..at], |path| {
            let listing = self.0.client().submit(GetChildren::new(path)).wait_timeout(TIMEOUT);
            listing.ok().and_then(Result::ok).map(|(names, _)| names).unwrap_or_default()
        }))
    }
}

impl hint::Hinter for Completion {
    type Hint = String;
}
impl highlight::Highlighter for Completion {}
impl validate::Validator for Completion {}
impl Helper for Completion {}

/// Where the last word of `typed` begins, and what may replace it.
fn complete(typed: &str, children: impl Fn(&str) -> Vec<String>) -> (usize, Vec<Pair>) {
    let mut earlier: Vec<_> = words::scan(typed).collect();
    let last = earlier.pop_if(|word| word.end == typed.len());
    let (start, text, quote) =
        last.map_or((typed.len(), "", None), |word| (word.start, word.text, word.quote));
    let candidates = match earlier.first().map(|command| command.text) {
        None | Some("help") => command_names(text),
        Some(name) if commands::takes_no_arguments(name) => Vec::new(),
        Some(_) if text.is_empty() => paths("/", quote, children),
        Some(_) if text.starts_with('/') => paths(text, quote, children),
        Some(_) => Vec::new(),
    };
    (start, candidates)
}

fn command_names(prefix: &str) -> Vec<Pair> {
    let prefix = prefix.to_ascii_lowercase();
    let names = commands::names().filter(|name| name.to_ascii_lowercase().starts_with(&prefix));
    names.map(|name| Pair { display: name.into(), replacement: format!("{name} ") }).collect()
}

fn paths(prefix: &str, quote: Option<char>, children: impl Fn(&str) -> Vec<String>) -> Vec<Pair> {
    let (parent, stem) = prefix.rsplit_once('/').unwrap_or_default();
    let mut names = children(if parent.is_empty() { "/" } else { parent });
    // The editor would send an invisible character to the terminal as it is.
    names.retain(|name| name.starts_with(stem) && name.chars().all(is_visible));
    names.sort_unstable();
    let needed_quote = names.iter().any(|name| name.contains(' ')).then(|| {
        if prefix.contains('"') || names.iter().any(|name| name.contains('"')) { '\'' } else { '"' }
    });
    let quote = quote.or(needed_quote).map(String::from).unwrap_or_default();
    // A path cannot end in a slash, so only a second Tab adds one.
    let descends = names == [stem] && !children(prefix).is_empty();
    let end = if descends { "/" } else { &quote };
    let pair = |name| Pair { replacement: format!("{quote}{parent}/{name}{end}"), display: name };
    names.into_iter().map(pair).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn children(path: &str) -> Vec<String> {
        let names: &[_] = match path {
            "/" => &["my node", "apple", "app", "ap\u{202e}"],
            "/my node" => &["é"],
            _ => &[],
        };
        names.iter().map(|&name| name.into()).collect()
    }

    #[test]
    fn commands_and_paths_are_completed_and_quoted() {
        for (typed, lines) in [
            ("geta", &["getAcl ", "getAllChildrenNumber "][..]),
            ("help tr", &["help tree "]),
            ("ls -s /ap", &["ls -s /app", "ls -s /apple"]),
            ("ls /apple", &["ls /apple"]),
            ("ls /m", &["ls \"/my node\""]),
            ("ls \"/my node\"", &["ls \"/my node/"]),
            ("ls '/my node/", &["ls '/my node/é'"]),
            ("set /app ap", &[]),
            ("rec", &["reconfig "]),
            ("reconfig -file /ap", &[]),
        ] {
            let (start, pairs) = complete(typed, children);
            let completed = pairs.iter().map(|pair| [&typed[..start], &pair.replacement].concat());
            assert_eq!(completed.collect::<Vec<_>>(), lines);
        }
    }
}
