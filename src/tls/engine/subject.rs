//! Distinguished names as Java writes them, since `x509` ACLs hold that text.

use der::asn1::{Any, ObjectIdentifier};
use der::oid::db::rfc4519;
use der::{Decode, Encode, Tag, Tagged};
use x509_cert::attr::AttributeTypeAndValue;
use x509_cert::name::Name;

use super::asn1::{self, oid};

const EMAIL_ADDRESS: ObjectIdentifier = oid("1.2.840.113549.1.9.1");

/// The keywords of RFC 2253. Any other attribute is written as its OID and its encoding in
/// hexadecimal.
const KEYWORDS: [(ObjectIdentifier, &str); 9] = [
    (rfc4519::CN, "CN"),
    (rfc4519::C, "C"),
    (rfc4519::L, "L"),
    (rfc4519::ST, "ST"),
    (rfc4519::STREET, "STREET"),
    (rfc4519::O, "O"),
    (rfc4519::OU, "OU"),
    (rfc4519::UID, "UID"),
    (rfc4519::DC, "DC"),
];

/// Takes an encoded name, because a [`Name`] sorts the attributes of each part and Java does not.
pub fn text(name: &[u8]) -> der::Result<String> {
    let mut parts = Vec::new();
    for part in asn1::members(name)?.into_iter().rev() {
        let attributes = asn1::members(part)?.into_iter().map(attribute);
        parts.push(attributes.collect::<der::Result<Vec<_>>>()?.join("+"));
    }
    Ok(parts.join(","))
}

/// The most specific common name.
pub fn common_name(name: &Name) -> Option<String> {
    string(&name.iter().filter(|attribute| attribute.oid == rfc4519::CN).last()?.value)
}

pub fn email_addresses(name: &Name) -> impl Iterator<Item = String> {
    let addresses = name.iter().filter(|attribute| attribute.oid == EMAIL_ADDRESS);
    addresses.filter_map(|attribute| string(&attribute.value))
}

fn attribute(der: &[u8]) -> der::Result<String> {
    let AttributeTypeAndValue { oid, value } = AttributeTypeAndValue::from_der(der)?;
    let keyword = KEYWORDS.iter().find(|(known, _)| *known == oid).map(|(_, keyword)| *keyword);
    if let (Some(keyword), Some(text)) = (keyword, string(&value)) {
        return Ok(format!("{keyword}={}", escape(&text)));
    }
    let digits: String = value.to_der()?.iter().map(|byte| format!("{byte:02x}")).collect();
    Ok(format!("{}=#{digits}", keyword.map_or_else(|| oid.to_string(), String::from)))
}

fn string(value: &Any) -> Option<String> {
    match value.tag() {
        Tag::Utf8String | Tag::PrintableString | Tag::Ia5String | Tag::GeneralString => {
            String::from_utf8(value.value().into()).ok()
        }
        // In practice this is Latin-1.
        Tag::TeletexString => Some(value.value().iter().copied().map(char::from).collect()),
        Tag::BmpString => Some(asn1::utf16(value.value())),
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
