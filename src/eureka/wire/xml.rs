//! XML as XStream has it: reading it into a tree, and the escaping of names.

use std::fmt::Write;

use quick_xml::Reader;
use quick_xml::escape::unescape;
use quick_xml::events::{BytesStart, Event};
use serde_json::{Map, Value};

use super::Decoded;

/// Eureka's own documents go six deep.
const MAX_DEPTH: usize = 32;

#[derive(Default)]
struct Element {
    name: String,
    members: Map<String, Value>,
    text: String,
}

impl Element {
    fn open(start: &BytesStart) -> Result<Self, quick_xml::Error> {
        let mut element = Self { name: unescape_name(start.name().0), ..Self::default() };
        for attribute in start.attributes().with_checks(false) {
            let attribute = attribute?;
            let value = unescape(&attribute.value)?;
            element.members.insert(format!("@{}", attribute.key.0), value.into());
        }
        Ok(element)
    }

    /// Adds a finished child element. A repeated name becomes a list.
    fn add_child(&mut self, Self { name, mut members, text }: Self) {
        let value = if members.is_empty() {
            Value::String(text)
        } else {
            if !text.trim().is_empty() {
                members.insert("$".into(), text.into());
            }
            Value::Object(members)
        };
        match self.members.get_mut(&name) {
            Some(Value::Array(list)) => list.push(value),
            Some(first) => *first = Value::Array(vec![first.take(), value]),
            None => _ = self.members.insert(name, value),
        }
    }
}

/// Returns an object whose one member is the root element.
pub fn parse(text: &str) -> Decoded<Value> {
    let malformed = |error: quick_xml::Error| format!("the XML is malformed: {error}");
    let mut reader = Reader::from_str(text);
    reader.config_mut().expand_empty_elements = true;
    let (mut current, mut ancestors) = (Element::default(), Vec::new());
    loop {
        match reader.read_event().map_err(malformed)? {
            Event::Start(_) if ancestors.len() == MAX_DEPTH => {
                return Err(format!("the XML is nested more than {MAX_DEPTH} deep"));
            }
            Event::Start(start) => {
                let child = Element::open(&start).map_err(malformed)?;
                ancestors.push(std::mem::replace(&mut current, child));
            }
            Event::End(_) => {
                let parent = ancestors.pop().ok_or("the XML closes an element that is not open")?;
                let child = std::mem::replace(&mut current, parent);
                current.add_child(child);
            }
            Event::Text(text) => current.text += &text.xml10_content(),
            Event::CData(text) => current.text += &text.xml10_content(),
            Event::GeneralRef(name) => {
                current.text +=
                    &unescape(&format!("&{};", &*name)).map_err(|e| malformed(e.into()))?;
            }
            Event::DocType(_) => return Err("XML with a document type is not accepted".into()),
            Event::Eof if ancestors.is_empty() => return Ok(Value::Object(current.members)),
            Event::Eof => return Err("the XML ends within an element".into()),
            Event::Empty(_) | Event::Comment(_) | Event::Decl(_) | Event::PI(_) => {}
        }
    }
}

/// Escapes more characters than XStream does, so that every parser takes the result.
pub fn escape_name(name: &str) -> String {
    let mut escaped = String::with_capacity(name.len());
    for (index, unit) in name.encode_utf16().enumerate() {
        match u8::try_from(unit) {
            Ok(b'_') => escaped += "__",
            Ok(b'$') => escaped += "_-",
            Ok(byte @ (b'a'..=b'z' | b'A'..=b'Z')) => escaped.push(byte.into()),
            Ok(byte @ (b'0'..=b'9' | b'.' | b'-')) if index > 0 => escaped.push(byte.into()),
            _ => _ = write!(escaped, "_.{unit:04x}"),
        }
    }
    escaped
}

fn unescape_name(mut name: &str) -> String {
    let mut units = Vec::new();
    while let Some((plain, rest)) = name.split_once('_') {
        let hex =
            rest.strip_prefix('.').and_then(|hex| u16::from_str_radix(hex.get(..4)?, 16).ok());
        let (unit, length) = match (rest.as_bytes().first(), hex) {
            (_, Some(unit)) => (unit, 5),
            (Some(b'_'), _) => (b'_'.into(), 1),
            (Some(b'-'), _) => (b'$'.into(), 1),
            _ => (b'_'.into(), 0),
        };
        units.extend(plain.encode_utf16().chain([unit]));
        name = &rest[length..];
    }
    String::from_utf16_lossy(&units) + name
}

/// What XML cannot hold, even as a reference, becomes U+FFFD.
pub fn escape_text(text: &str, out: &mut Vec<u8>) {
    let is_illegal = |character| match character {
        '\t' | '\n' | '\r' => false,
        _ => character < ' ' || matches!(character, '\u{fffe}' | '\u{ffff}'),
    };
    let escaped = quick_xml::escape::escape(text);
    for (index, part) in escaped.split(is_illegal).enumerate() {
        if index > 0 {
            out.extend_from_slice("\u{fffd}".as_bytes());
        }
        out.extend_from_slice(part.as_bytes());
    }
}
