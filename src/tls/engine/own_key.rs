//! Finds in a key store this side's key, and the chain of certificates above it.

use std::sync::Arc;

use log::warn;
use rustls::crypto::ring::sign::any_supported_type;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::sign::{CertifiedKey, SigningKey};

use super::Loaded;
use super::certificate::Certificate;
use super::der::{self, BITS, EXPLICIT, INTEGER, OCTETS, Reader, SEQUENCE};
use super::store::{Contents, Key};

pub fn choose(contents: &Contents, alias: Option<&str>) -> Loaded<CertifiedKey> {
    let is_wanted = |key: &&Key| match (alias, &key.alias) {
        (Some(wanted), Some(name)) => name.eq_ignore_ascii_case(wanted),
        _ => true,
    };
    let key = contents.keys.iter().find(is_wanted).ok_or_else(|| match alias {
        Some(alias) => format!("it holds no private key named {alias:?}"),
        None => "it holds no private key".into(),
    })?;
    let mut others = Vec::new();
    for der in &contents.certificates {
        others.push((der, Certificate::parse(der)?));
    }
    if others.is_empty() {
        return Err("it holds no certificate".into());
    }
    let found = (others.iter().enumerate())
        .find_map(|(index, (_, certificate))| Some((index, signer(&key.der, certificate)?)));
    let (index, signer) = found.ok_or(match any_supported_type(&key.der) {
        Ok(_) => "its key belongs to none of its certificates",
        Err(_) => {
            "its key belongs to none of its certificates, or is not RSA of 2048 to 4096 bits, \
             ECDSA on P-256 or P-384, or Ed25519"
        }
    })?;
    let (der, mut last) = others.remove(index);
    if !last.validity.contains(&UnixTime::now().as_secs()) {
        warn!("the certificate of {:?} has expired, or is not valid yet", last.names()?.subject);
    }
    let mut chain: Vec<CertificateDer> = vec![der.clone()];
    while last.issuer != last.subject
        && let Some(index) = others.iter().position(|(_, other)| other.subject == last.issuer)
    {
        let (der, issuer) = others.remove(index);
        chain.push(der.clone());
        last = issuer;
    }
    Ok(CertifiedKey::new(chain, signer))
}

/// `None` unless `key` is the one that `certificate` is for.
fn signer(key: &PrivateKeyDer, certificate: &Certificate) -> Option<Arc<dyn SigningKey>> {
    let signer = any_supported_type(key)
        .ok()
        .or_else(|| any_supported_type(&with_public_half(key, certificate)?).ok())?;
    let is_match = *signer.public_key()? == *certificate.key_info;
    is_match.then_some(signer)
}

/// Java leaves the public half out of an elliptic-curve key, and ring needs it.
fn with_public_half(
    key: &PrivateKeyDer,
    certificate: &Certificate,
) -> Option<PrivateKeyDer<'static>> {
    let mut pkcs8 = Reader(key.secret_der()).enter(SEQUENCE).ok()?;
    pkcs8.number().and(pkcs8.take(SEQUENCE)).ok()?;
    let mut sec1 = Reader(pkcs8.octets().ok()?).enter(SEQUENCE).ok()?;
    let (version, secret) = (sec1.take(INTEGER).ok()?, sec1.take(OCTETS).ok()?);
    let public = der::encode(BITS, &[&[0], certificate.public_key])?;
    let public = der::encode(EXPLICIT + 1, &[&public])?;
    let whole = der::encode(SEQUENCE, &[version.whole, secret.whole, &public])?;
    Some(PrivateKeyDer::Sec1(whole.into()))
}
