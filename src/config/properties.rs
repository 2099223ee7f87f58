//! Parses Java's properties syntax, as `java.util.Properties` does.

use std::str::Chars;

use super::file::{LineError, NOT_UTF8};

const BLANKS: [char; 3] = [' ', '\t', '\x0c'];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Property {
    /// The line on which it begins, counting from 1.
    pub line: usize,
    pub key: String,
    pub value: String,
}

pub fn parse(text: &str) -> Result<Vec<Property>, LineError> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let mut lines = (1..).zip(text.split(['\n', '\r']).map(|line| line.trim_start_matches(BLANKS)));
    let mut properties = Vec::new();
    while let Some((number, first)) = lines.next() {
        if first.contains('\0') {
            return Err((number, NOT_UTF8.into()));
        }
        if first.is_empty() || first.starts_with(['#', '!']) {
            continue;
        }
        let (mut line, mut last) = (String::new(), first);
        // An odd number of backslashes at its end continues the line.
        while last.bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 1 {
            line += &last[..last.len() - 1];
            last = lines.next().map_or("", |(_, continued)| continued);
        }
        line += last;
        let (key, value) = split(&line);
        let bad_escape = || (number, r"\u must be followed by four hexadecimal digits".into());
        let (key, value) = unescape(key).zip(unescape(value)).ok_or_else(bad_escape)?;
        properties.push(Property { line: number, key, value });
    }
    Ok(properties)
}

/// The start of `key` that is safe to show. After a mistyped separator, the rest may be a secret.
pub fn printable(key: &str) -> &str {
    let is_foreign = |character: char| !(character.is_alphanumeric() || "._-".contains(character));
    key.trim().split(is_foreign).next().unwrap_or_default()
}

/// Splits a line into its key and its value, both still escaped.
fn split(line: &str) -> (&str, &str) {
    let mut is_escaped = false;
    let key_end = line.find(|character| {
        let ends_key =
            !is_escaped && (matches!(character, '=' | ':') || BLANKS.contains(&character));
        is_escaped = !is_escaped && character == '\\';
        ends_key
    });
    let (key, rest) = line.split_at(key_end.unwrap_or(line.len()));
    let rest = rest.trim_start_matches(BLANKS);
    (key, rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start_matches(BLANKS))
}

fn unescape(text: &str) -> Option<String> {
    // Escapes give UTF-16 units, and two of them may make one character.
    let mut units = Vec::new();
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        let character = match character {
            '\\' => match characters.next()? {
                'u' => {
                    units.push(hexadecimal_unit(&mut characters)?);
                    continue;
                }
                't' => '\t',
                'n' => '\n',
                'r' => '\r',
                'f' => '\x0c',
                other => other,
            },
            plain => plain,
        };
        units.extend_from_slice(character.encode_utf16(&mut [0; 2]));
    }
    Some(String::from_utf16_lossy(&units))
}

fn hexadecimal_unit(characters: &mut Chars) -> Option<u16> {
    (0..4).try_fold(0, |unit, _| Some(unit << 4 | characters.next()?.to_digit(16)? as u16))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(text: &str) -> Vec<String> {
        parse(text).unwrap().iter().map(|p| format!("{}: {}|{}", p.line, p.key, p.value)).collect()
    }

    #[test]
    fn every_separator_comment_and_line_ending_is_read() {
        let text = "\u{feff}a=1\r\n  b : 2\r# c=3\\\n! d\n\ne 4 = 5\nf\ng==h";
        assert_eq!(pairs(text), ["1: a|1", "2: b|2", "6: e|4 = 5", "7: f|", "8: g|=h"]);
    }

    #[test]
    fn escapes_and_continuations_are_read() {
        let text = "a\\ b\\=c=x\\\n    y\\\\\nd=\\u00e9\\t\\ud83d\\udc0e\\";
        assert_eq!(pairs(text), ["1: a b=c|xy\\", "3: d|é\t🐎"]);
    }

    /// A `reconfig` request is in this syntax too.
    #[test]
    fn a_long_run_of_continuations_is_read_in_one_pass() {
        let text = format!("a={}", "\\\\\\\n".repeat(100_000));
        assert_eq!(parse(&text).unwrap()[0].value, "\\".repeat(100_000));
    }

    #[test]
    fn a_bad_escape_names_its_line() {
        assert_eq!(parse("a=1\ndataDir=C:\\users").unwrap_err().0, 2);
    }
}
