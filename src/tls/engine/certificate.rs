//! The fields of an X.509 certificate. Unlike rustls, this also reads version 1, which is what
//! `openssl x509 -req` made until 3.2 and what Java accepts.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::time::UNIX_EPOCH;

use rustls::pki_types::SignatureVerificationAlgorithm;

use super::der::{BOOLEAN, Decoded, EXPLICIT, INTEGER, Malformed, Reader, SEQUENCE};
use super::subject;
use crate::tls::Names;

const ALTERNATIVE_NAMES: &str = "2.5.29.17";
const BASIC_CONSTRAINTS: &str = "2.5.29.19";
const NAME_CONSTRAINTS: &str = "2.5.29.30";

const DNS_NAME: u8 = 0x82;
const IP_ADDRESS: u8 = 0x87;

pub struct Certificate<'a> {
    pub is_version_1: bool,
    /// These three are whole elements.
    pub issuer: &'a [u8],
    pub subject: &'a [u8],
    pub key_info: &'a [u8],
    pub public_key: &'a [u8],
    key_algorithm: &'a [u8],
    /// In seconds since 1970.
    pub validity: RangeInclusive<u64>,
    pub signed_part: &'a [u8],
    pub signature_algorithm: &'a [u8],
    pub signature: &'a [u8],
    extensions: Vec<(String, &'a [u8])>,
}

impl<'a> Certificate<'a> {
    pub fn parse(der: &'a [u8]) -> Decoded<Self> {
        let mut outer = Reader(der).enter(SEQUENCE)?;
        let signed_part = outer.take(SEQUENCE)?;
        let mut fields = Reader(signed_part.content);
        let is_version_1 = fields.optional(EXPLICIT)?.is_none();
        fields.take(INTEGER)?;
        let signature_algorithm = fields.take(SEQUENCE)?.content;
        let issuer = fields.take(SEQUENCE)?.whole;
        let mut validity = fields.enter(SEQUENCE)?;
        let subject = fields.take(SEQUENCE)?.whole;
        let key_info = fields.take(SEQUENCE)?;
        let mut key = Reader(key_info.content);
        if outer.take(SEQUENCE)?.content != signature_algorithm || is_version_1 && fields.has_more()
        {
            return Err(Malformed);
        }
        Ok(Self {
            is_version_1,
            issuer,
            subject,
            key_info: key_info.whole,
            key_algorithm: key.take(SEQUENCE)?.content,
            public_key: key.bits()?,
            validity: time(&mut validity)?..=time(&mut validity)?,
            signed_part: signed_part.whole,
            signature_algorithm,
            signature: outer.bits()?,
            extensions: extensions(fields)?,
        })
    }

    fn extension(&self, oid: &str) -> Option<Reader<'a>> {
        self.extensions.iter().find(|(name, _)| name == oid).map(|&(_, value)| Reader(value))
    }

    /// Whether it may vouch for others. An old root has no way to say so but to sign itself.
    pub fn is_authority(&self) -> bool {
        let flag = self
            .extension(BASIC_CONSTRAINTS)
            .and_then(|mut value| value.enter(SEQUENCE).and_then(|mut s| s.take(BOOLEAN)).ok());
        flag.is_some_and(|flag| flag.content != [0])
            || self.is_version_1 && self.subject == self.issuer
    }

    pub fn constrains_names(&self) -> bool {
        self.extension(NAME_CONSTRAINTS).is_some()
    }

    pub fn has_alternative_hosts(&self) -> bool {
        self.alternative_names().is_ok_and(|names| names != Names::default())
    }

    /// Whether this certificate's key made `signature`.
    pub fn has_signed(
        &self,
        message: &[u8],
        signature: &[u8],
        algorithm: &dyn SignatureVerificationAlgorithm,
    ) -> bool {
        *algorithm.public_key_alg_id() == *self.key_algorithm
            && algorithm.verify_signature(self.public_key, message, signature).is_ok()
    }

    pub fn names(&self) -> Decoded<Names> {
        let (subject, common_name) = subject::read(self.subject)?;
        let mut names = Names { subject, ..self.alternative_names()? };
        if !self.has_alternative_hosts() {
            names.addresses.extend(common_name.iter().filter_map(|n| n.parse::<IpAddr>().ok()));
            names.hosts.extend(common_name);
        }
        Ok(names)
    }

    fn alternative_names(&self) -> Decoded<Names> {
        let mut names = Names::default();
        let list = self.extension(ALTERNATIVE_NAMES).map(|mut value| value.enter(SEQUENCE));
        let mut list = list.transpose()?.unwrap_or(Reader(&[]));
        while list.has_more() {
            let name = list.any()?;
            match name.tag {
                DNS_NAME => names.hosts.push(String::from_utf8_lossy(name.content).into()),
                IP_ADDRESS => names.addresses.push(address(name.content)?),
                _ => {}
            }
        }
        Ok(names)
    }
}

fn address(bytes: &[u8]) -> Decoded<IpAddr> {
    let old = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    old.or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).map_err(|_| Malformed)
}

fn extensions(mut fields: Reader<'_>) -> Decoded<Vec<(String, &[u8])>> {
    let mut extensions = Vec::new();
    while fields.has_more() {
        let field = fields.any()?;
        if field.tag == EXPLICIT + 3 {
            let mut list = Reader(field.content).enter(SEQUENCE)?;
            while list.has_more() {
                let (oid, mut rest) = list.labelled()?;
                rest.optional(BOOLEAN)?;
                extensions.push((oid, rest.octets()?));
            }
        }
    }
    Ok(extensions)
}

/// Any time before 1970 is zero.
fn time(reader: &mut Reader) -> Decoded<u64> {
    let text = str::from_utf8(reader.any()?.content).ok().filter(|text| text.is_ascii());
    let full = match text.and_then(|text| text.strip_suffix('Z')).ok_or(Malformed)? {
        short if short.len() == 12 => format!("{}{short}", if short < "50" { 20 } else { 19 }),
        full if full.len() == 14 => full.into(),
        _ => return Err(Malformed),
    };
    if &full[..4] < "1970" {
        return Ok(0);
    }
    let [month, day, hour, minute, second] = [4, 6, 8, 10, 12].map(|at| &full[at..at + 2]);
    let text = format!("{}-{month}-{day}T{hour}:{minute}:{second}Z", &full[..4]);
    let time = humantime::parse_rfc3339(&text).map_err(|_| Malformed)?;
    Ok(time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs())
}
