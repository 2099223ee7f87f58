//! As much of DER as certificates and key stores need.

use std::fmt::Write;

pub const BOOLEAN: u8 = 0x01;
pub const INTEGER: u8 = 0x02;
pub const BITS: u8 = 0x03;
pub const OCTETS: u8 = 0x04;
const OID: u8 = 0x06;
pub const SEQUENCE: u8 = 0x30;
pub const SET: u8 = 0x31;
/// The constructed, context-specific tag `[0]`.
pub const EXPLICIT: u8 = 0xa0;

#[derive(Debug)]
pub struct Malformed;

impl From<Malformed> for String {
    fn from(_: Malformed) -> Self {
        "it is damaged, or not encoded as keytool and openssl would".into()
    }
}

pub type Decoded<T> = Result<T, Malformed>;

#[derive(Clone, Copy)]
pub struct Element<'a> {
    pub tag: u8,
    pub content: &'a [u8],
    /// With its tag and length.
    pub whole: &'a [u8],
}

#[derive(Clone, Copy)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn has_more(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn any(&mut self) -> Decoded<Element<'a>> {
        let (&[tag, first], rest) = self.0.split_first_chunk().ok_or(Malformed)?;
        let (length, rest) = match first {
            0..=0x7f => (first.into(), rest),
            0x81..=0x84 => {
                let (digits, rest) = rest.split_at_checked((first & 7).into()).ok_or(Malformed)?;
                (digits.iter().fold(0, |sum, &digit| sum << 8 | usize::from(digit)), rest)
            }
            _ => return Err(Malformed),
        };
        let (content, rest) = rest.split_at_checked(length).ok_or(Malformed)?;
        let whole = &self.0[..self.0.len() - rest.len()];
        self.0 = rest;
        Ok(Element { tag, content, whole })
    }

    pub fn optional(&mut self, tag: u8) -> Decoded<Option<Element<'a>>> {
        (self.0.first() == Some(&tag)).then(|| self.any()).transpose()
    }

    pub fn take(&mut self, tag: u8) -> Decoded<Element<'a>> {
        self.optional(tag)?.ok_or(Malformed)
    }

    pub fn enter(&mut self, tag: u8) -> Decoded<Self> {
        self.take(tag).map(|element| Self(element.content))
    }

    pub fn octets(&mut self) -> Decoded<&'a [u8]> {
        self.take(OCTETS).map(|element| element.content)
    }

    /// A string of whole bytes.
    pub fn bits(&mut self) -> Decoded<&'a [u8]> {
        self.take(BITS)?.content.strip_prefix(&[0]).ok_or(Malformed)
    }

    pub fn number(&mut self) -> Decoded<u32> {
        let mut digits = self.take(INTEGER)?.content.iter();
        let number = digits.try_fold(0_u32, |sum, &d| Some(sum.checked_mul(256)? | u32::from(d)));
        number.ok_or(Malformed)
    }

    /// In dotted form.
    pub fn oid(&mut self) -> Decoded<String> {
        let (mut text, mut arc) = (String::new(), 0_u128);
        let digits = self.take(OID)?.content;
        if digits.last().is_none_or(|&digit| digit >= 0x80) {
            return Err(Malformed);
        }
        for &digit in digits {
            arc = arc.checked_mul(128).ok_or(Malformed)? | u128::from(digit & 0x7f);
            if digit < 0x80 {
                if text.is_empty() {
                    let first = (arc / 40).min(2);
                    (text, arc) = (first.to_string(), arc - first * 40);
                }
                _ = write!(text, ".{arc}");
                arc = 0;
            }
        }
        Ok(text)
    }

    /// A sequence that begins with an OID, which says what the rest is.
    pub fn labelled(&mut self) -> Decoded<(String, Self)> {
        let mut rest = self.enter(SEQUENCE)?;
        Ok((rest.oid()?, rest))
    }
}

/// `None` for content too long for a length of one byte.
pub fn encode(tag: u8, parts: &[&[u8]]) -> Option<Vec<u8>> {
    let content = parts.concat();
    let head: &[u8] = match u8::try_from(content.len()).ok()? {
        length @ 0..0x80 => &[tag, length],
        length => &[tag, 0x81, length],
    };
    Some([head, &content].concat())
}

/// The text of a BMPString.
pub fn utf16(bytes: &[u8]) -> String {
    let units: Vec<_> = bytes.as_chunks().0.iter().copied().map(u16::from_be_bytes).collect();
    String::from_utf16_lossy(&units)
}
