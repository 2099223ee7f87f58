//! A line, split into words.
//!
//! The rules are zkCli's and not a Unix shell's: a quote counts only at the start of a word, and a
//! backslash never does. So `set /a {"path":"c:\\x"}` stores just what it says.

use crate::cli::Exit;

pub struct Word<'a> {
    /// The offset of its first byte in the line, counting its quote.
    pub start: usize,
    /// The offset just past its last byte.
    pub end: usize,
    pub text: &'a str,
    pub quote: Option<char>,
    /// Whether a quote, if there is one, is closed and ends the word.
    is_well_formed: bool,
}

/// Finds the words of any text, even a half-typed line whose quote is not closed.
pub fn scan(line: &str) -> impl Iterator<Item = Word<'_>> {
    let is_space = |character: char| character.is_ascii_whitespace();
    let mut end = 0;
    std::iter::from_fn(move || {
        let rest = line[end..].trim_start_matches(is_space);
        let start = line.len() - rest.len();
        let quote = Some(rest.chars().next()?).filter(|first| matches!(first, '"' | '\''));
        let (text, after, is_well_formed) = match quote.map(|quote| rest[1..].split_once(quote)) {
            Some(Some((text, after))) => (text, after, after.chars().next().is_none_or(is_space)),
            Some(None) => (&rest[1..], "", false),
            None => {
                let (text, after) = rest.split_at(rest.find(is_space).unwrap_or(rest.len()));
                (text, after, true)
            }
        };
        end = line.len() - after.len();
        Some(Word { start, end, text, quote, is_well_formed })
    })
}

/// A comment starts at a `#` that begins the line or stands alone, so `#fff` can be data.
pub fn split(line: &str) -> Result<Vec<String>, Exit> {
    if line.trim_start().starts_with('#') {
        return Ok(Vec::new());
    }
    let words = scan(line).take_while(|word| word.text != "#" || word.quote.is_some());
    let texts = words.map(|word| word.is_well_formed.then(|| word.text.to_owned()));
    let rule = "a quoted word must end with its quote, and can hold only the other kind of quote";
    texts.collect::<Option<_>>().ok_or_else(|| Exit::Usage(rule.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_and_comments_count_only_where_they_cannot_be_data() {
        for (line, words) in [
            (" a\t'b \"c\"' \"\" \r", &["a", "b \"c\"", ""][..]),
            (r#"a {"b":"c\\"} it's"#, &["a", r#"{"b":"c\\"}"#, "it's"]),
            ("a #fff '#' # isn't 'data", &["a", "#fff", "#"]),
            ("  #a 'b", &[]),
        ] {
            assert_eq!(split(line).ok().unwrap(), words);
        }
        for line in ["'", "a 'b", "a 'b'c", r#"a "b\"c""#] {
            assert!(split(line).is_err(), "{line}");
        }
    }
}
