//! One X.509 certificate, of any version, as `x509-cert` reads it.

use std::net::IpAddr;

use der::asn1::ObjectIdentifier;
use der::oid::AssociatedOid;
use der::{Decode, DecodeOwned, ErrorKind, Sequence};
use rustls::pki_types::UnixTime;
use x509_cert::Version;
use x509_cert::certificate::{CertificateInner, Raw, TbsCertificateInner};
use x509_cert::ext::Extension;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{self, SubjectAltName};

use super::signature::{Algorithm, PublicKey};
use super::{Checked, asn1, subject};
use crate::tls::Names;

/// Names in the log are cut short, since a stranger chooses them.
const MAX_LOGGED_CHARACTERS: usize = 200;

pub struct Certificate {
    parsed: CertificateInner<Raw>,
    /// The bytes as they came. Encoding `parsed` again may give others.
    pub der: Vec<u8>,
    signed_part: Vec<u8>,
    /// The issuer, the subject and the key, each in its original encoding.
    pub issuer: Vec<u8>,
    pub subject: Vec<u8>,
    pub key_info: Vec<u8>,
}

/// Defined here because `x509-cert`'s own refuses a path length above 255.
#[derive(Default, Sequence)]
pub struct BasicConstraints {
    #[asn1(default = "Default::default")]
    pub is_authority: bool,
    pub path_length: Option<u32>,
}

impl AssociatedOid for BasicConstraints {
    const OID: ObjectIdentifier = pkix::BasicConstraints::OID;
}

impl Certificate {
    pub fn parse(der: &[u8]) -> der::Result<Self> {
        let parsed = CertificateInner::<Raw>::from_der(der)?;
        let signed_part = *asn1::members(der)?.first().ok_or(ErrorKind::Failed)?;
        let members = asn1::members(signed_part)?;
        // The version comes first, under the tag [0], unless it is 1.
        let has_version = members.first().is_some_and(|first| first.starts_with(&[0xa0]));
        let Some(&[_serial, _algorithm, issuer, _validity, subject, key_info, ..]) =
            members.get(usize::from(has_version)..)
        else {
            return Err(ErrorKind::Failed.into());
        };
        Ok(Self {
            parsed,
            der: der.into(),
            signed_part: signed_part.into(),
            issuer: issuer.into(),
            subject: subject.into(),
            key_info: key_info.into(),
        })
    }

    pub fn fields(&self) -> &TbsCertificateInner<Raw> {
        self.parsed.tbs_certificate()
    }

    pub fn extensions(&self) -> &[Extension] {
        self.fields().extensions().map_or(&[], Vec::as_slice)
    }

    /// An extension that is there twice, or cannot be read, is an error.
    pub fn extension<T>(&self) -> Checked<Option<T>>
    where
        T: AssociatedOid + DecodeOwned<Error = der::Error>,
    {
        let found = self.fields().get_extension::<T>();
        let found = found.map_err(|_| format!("has a damaged extension ({})", T::OID))?;
        Ok(found.map(|(_is_critical, value)| value))
    }

    /// Whether it claims to sign others. A root of version 1 can only say so by naming itself.
    pub fn is_authority(&self) -> bool {
        matches!(self.extension(), Ok(Some(BasicConstraints { is_authority: true, .. })))
            || self.fields().version() == Version::V1 && self.subject == self.issuer
    }

    pub fn check_dates(&self, now: UnixTime) -> Checked<()> {
        let validity = self.fields().validity();
        if now.as_secs() < validity.not_before.to_unix_duration().as_secs() {
            Err(format!("is not valid until {}", validity.not_before))
        } else if now.as_secs() > validity.not_after.to_unix_duration().as_secs() {
            Err(format!("has expired, at {}", validity.not_after))
        } else {
            Ok(())
        }
    }

    pub fn public_key(&self) -> Checked<PublicKey<'_>> {
        PublicKey::new(self.fields().subject_public_key_info())
    }

    /// How its issuer has signed it.
    pub fn signature_algorithm(&self) -> Checked<Algorithm> {
        if self.fields().signature() != self.parsed.signature_algorithm() {
            return Err("names two different signature algorithms".into());
        }
        Algorithm::of_certificate(self.fields().signature())
    }

    pub fn is_signed_with(&self, key: &PublicKey, algorithm: Algorithm) -> bool {
        let signature = self.parsed.signature().as_bytes();
        signature.is_some_and(|signature| key.verifies(algorithm, &self.signed_part, signature))
    }

    pub fn alternative_names(&self) -> Checked<Vec<GeneralName>> {
        Ok(self.extension::<SubjectAltName>()?.unwrap_or_default().0)
    }

    /// Whether the common name stands for its host, for lack of an alternative name that does.
    pub fn goes_by_common_name(&self) -> Checked<bool> {
        let is_host = |name| matches!(name, &GeneralName::DnsName(_) | &GeneralName::IpAddress(_));
        Ok(!self.alternative_names()?.iter().any(is_host))
    }

    /// The most specific common name, if it could be a host's name or address.
    pub fn common_name_as_host(&self) -> Option<String> {
        let name = subject::common_name(self.fields().subject())?;
        let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || "-._*".contains(c));
        (is_name && !name.is_empty() || name.parse::<IpAddr>().is_ok()).then_some(name)
    }

    pub fn names(&self) -> Checked<Names> {
        let subject = subject::text(&self.subject).map_err(|_| "has a damaged subject")?;
        let mut names = Names { subject, ..Names::default() };
        for name in self.alternative_names()? {
            match name {
                GeneralName::DnsName(host) => names.hosts.push(host.to_string()),
                GeneralName::IpAddress(bytes) => {
                    names.addresses.push(address(bytes.as_bytes()).ok_or("has a damaged address")?);
                }
                _ => {}
            }
        }
        if self.goes_by_common_name()?
            && let Some(host) = self.common_name_as_host()
        {
            names.addresses.extend(host.parse::<IpAddr>());
            names.hosts.push(host);
        }
        Ok(names)
    }
}

/// An encoded subject or issuer, quoted for the log.
pub fn quoted(name: &[u8]) -> String {
    let text = subject::text(name).unwrap_or_default();
    format!("{:?}", text.chars().take(MAX_LOGGED_CHARACTERS).collect::<String>())
}

pub fn address(bytes: &[u8]) -> Option<IpAddr> {
    let version_4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    version_4.or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}
