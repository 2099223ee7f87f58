//! Distinguished names as Java writes them, since `x509` ACLs hold that text.

use super::der::{self, Decoded, Element, Reader, SEQUENCE, SET};

const COMMON_NAME: &str = "2.5.4.3";

/// RFC 2253's. Any other attribute is written as its OID and its encoding in hexadecimal.
const KEYWORDS: [(&str, &str); 9] = [
    (COMMON_NAME, "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

/// Returns the text of an encoded name, and its most specific common name.
pub fn read(name: &[u8]) -> Decoded<(String, Option<String>)> {
    let (mut parts, mut common_name) = (Vec::new(), None);
    let mut sets = Reader(name).enter(SEQUENCE)?;
    while sets.has_more() {
        let (mut set, mut attributes) = (sets.enter(SET)?, Vec::new());
        while set.has_more() {
            let (oid, mut rest) = set.labelled()?;
            let value = rest.any()?;
            if oid == COMMON_NAME {
                common_name = text(value);
            }
            attributes.push(attribute(&oid, value));
        }
        parts.push(attributes.join("+"));
    }
    parts.reverse();
    Ok((parts.join(","), common_name))
}

fn attribute(oid: &str, value: Element) -> String {
    let keyword = KEYWORDS.iter().find(|(known, _)| *known == oid).map(|(_, keyword)| *keyword);
    match (keyword, text(value)) {
        (Some(keyword), Some(text)) => format!("{keyword}={}", escape(&text)),
        _ => {
            let digits: String = value.whole.iter().map(|byte| format!("{byte:02x}")).collect();
            format!("{}=#{digits}", keyword.unwrap_or(oid))
        }
    }
}

fn text(value: Element) -> Option<String> {
    match value.tag {
        // UTF8String, PrintableString, IA5String and GeneralString.
        0x0c | 0x13 | 0x16 | 0x1b => String::from_utf8(value.content.into()).ok(),
        // T61String, which in practice is Latin-1.
        0x14 => Some(value.content.iter().copied().map(char::from).collect()),
        0x1e => Some(der::utf16(value.content)),
        _ => None,
    }
}

fn escape(text: &str) -> String {
    let padding = [' ', '\r'];
    let start = text.len() - text.trim_start_matches(padding).len();
    let unpadded = start..text.trim_end_matches(padding).len();
    let mut escaped = String::new();
    for (index, character) in text.char_indices() {
        match character {
            '\0' => escaped.push_str("\\00"),
            _ if ",=+<>#;\"\\".contains(character) || !unpadded.contains(&index) => {
                escaped.extend(['\\', character]);
            }
            _ => escaped.push(character),
        }
    }
    escaped
}
