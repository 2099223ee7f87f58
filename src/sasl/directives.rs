//! The syntax of a token: `name=value` or `name="value"`, between commas.

/// The RFC's limit.
const MAX_TOKEN_BYTES: usize = 4096;

pub struct Directives<'a>(Vec<(&'a [u8], Vec<u8>)>);

impl<'a> Directives<'a> {
    pub fn parse(token: &'a [u8]) -> Option<Self> {
        if token.len() > MAX_TOKEN_BYTES {
            return None;
        }
        let mut rest = token;
        let mut directives = Vec::new();
        while let Some(start) = rest.iter().position(|byte| !b", \t\r\n".contains(byte)) {
            let (name, after) = split_at(&rest[start..], b'=');
            let value;
            (value, rest) = match after.strip_prefix(b"=")?.trim_ascii_start() {
                [b'"', quoted @ ..] => unquote(quoted)?,
                plain => {
                    let (value, after) = split_at(plain, b',');
                    (value.trim_ascii().into(), after)
                }
            };
            directives.push((name.trim_ascii(), value));
        }
        Some(Self(directives))
    }

    /// The first value of that name.
    pub fn get(&self, name: &str) -> Option<&[u8]> {
        let found = self.0.iter().find(|(key, _)| key.eq_ignore_ascii_case(name.as_bytes()));
        found.map(|(_, value)| value.as_slice())
    }
}

/// Adds `name="value",`.
pub fn put_quoted(token: &mut Vec<u8>, name: &str, value: &[u8]) {
    token.extend_from_slice(name.as_bytes());
    token.extend_from_slice(b"=\"");
    for &byte in value {
        if matches!(byte, b'"' | b'\\') {
            token.push(b'\\');
        }
        token.push(byte);
    }
    token.extend_from_slice(b"\",");
}

fn split_at(bytes: &[u8], separator: u8) -> (&[u8], &[u8]) {
    bytes.split_at(bytes.iter().position(|&byte| byte == separator).unwrap_or(bytes.len()))
}

/// The value up to the closing quote, and what follows that.
fn unquote(quoted: &[u8]) -> Option<(Vec<u8>, &[u8])> {
    let (mut value, mut bytes) = (Vec::new(), quoted.iter());
    loop {
        match *bytes.next()? {
            b'"' => return Some((value, bytes.as_slice())),
            b'\\' => value.push(*bytes.next()?),
            byte => value.push(byte),
        }
    }
}
