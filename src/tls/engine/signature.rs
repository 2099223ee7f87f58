//! Which of ring's algorithms checks a signature, and the words for those that ring lacks.
//!
//! An error completes a sentence whose subject is the certificate.

use der::Sequence;
use der::asn1::{Any, ObjectIdentifier, UintRef};
use der::oid::db::{rfc5912, rfc8410};
use ring::signature::{self as ring_signature, UnparsedPublicKey, VerificationAlgorithm};
use rustls::SignatureScheme;
use x509_cert::{AlgorithmIdentifier, SubjectPublicKeyInfo};

use super::{Checked, asn1};

/// Each value is the length of the hash in bytes.
#[derive(Clone, Copy, PartialEq)]
pub enum Hash {
    Sha256 = 32,
    Sha384 = 48,
    Sha512 = 64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Algorithm {
    Ecdsa(Hash),
    Ed25519,
    RsaPkcs1(Hash),
    /// With a salt as long as the hash.
    RsaPss(Hash),
}

#[derive(Clone, Copy, PartialEq)]
enum KeyKind {
    P256,
    P384,
    Ed25519,
    Rsa,
    /// An RSA key that signs only with PSS.
    RsaPss,
}

/// The signatures taken in a handshake, the preferred first, each with the key that TLS 1.3 asks.
const SCHEMES: [(SignatureScheme, Algorithm, KeyKind); 12] = {
    use Hash::{Sha256, Sha384, Sha512};
    use SignatureScheme as Scheme;
    [
        (Scheme::ECDSA_NISTP384_SHA384, Algorithm::Ecdsa(Sha384), KeyKind::P384),
        (Scheme::ECDSA_NISTP256_SHA256, Algorithm::Ecdsa(Sha256), KeyKind::P256),
        (Scheme::ED25519, Algorithm::Ed25519, KeyKind::Ed25519),
        (Scheme::RSA_PSS_SHA512, Algorithm::RsaPss(Sha512), KeyKind::Rsa),
        (Scheme::RSA_PSS_SHA384, Algorithm::RsaPss(Sha384), KeyKind::Rsa),
        (Scheme::RSA_PSS_SHA256, Algorithm::RsaPss(Sha256), KeyKind::Rsa),
        (Scheme::RSA_PKCS1_SHA512, Algorithm::RsaPkcs1(Sha512), KeyKind::Rsa),
        (Scheme::RSA_PKCS1_SHA384, Algorithm::RsaPkcs1(Sha384), KeyKind::Rsa),
        (Scheme::RSA_PKCS1_SHA256, Algorithm::RsaPkcs1(Sha256), KeyKind::Rsa),
        // RFC 8446's rsa_pss_pss_*. rustls has no names for them, and uses them only in TLS 1.3.
        (Scheme::Unknown(0x080b), Algorithm::RsaPss(Sha512), KeyKind::RsaPss),
        (Scheme::Unknown(0x080a), Algorithm::RsaPss(Sha384), KeyKind::RsaPss),
        (Scheme::Unknown(0x0809), Algorithm::RsaPss(Sha256), KeyKind::RsaPss),
    ]
};

pub fn handshake_schemes() -> Vec<SignatureScheme> {
    SCHEMES.iter().map(|&(scheme, ..)| scheme).collect()
}

impl Algorithm {
    pub fn of_certificate(identifier: &AlgorithmIdentifier) -> Checked<Self> {
        let unsupported = match identifier.oid {
            rfc5912::ECDSA_WITH_SHA_256 => return Ok(Self::Ecdsa(Hash::Sha256)),
            rfc5912::ECDSA_WITH_SHA_384 => return Ok(Self::Ecdsa(Hash::Sha384)),
            rfc8410::ID_ED_25519 => return Ok(Self::Ed25519),
            rfc5912::SHA_256_WITH_RSA_ENCRYPTION => return Ok(Self::RsaPkcs1(Hash::Sha256)),
            rfc5912::SHA_384_WITH_RSA_ENCRYPTION => return Ok(Self::RsaPkcs1(Hash::Sha384)),
            rfc5912::SHA_512_WITH_RSA_ENCRYPTION => return Ok(Self::RsaPkcs1(Hash::Sha512)),
            rfc5912::ID_RSASSA_PSS => match identifier.parameters.as_ref().and_then(pss_parameters)
            {
                Some((hash, salt)) if salt == hash as u32 => return Ok(Self::RsaPss(hash)),
                _ => return Err(UNUSUAL_PSS.into()),
            },
            rfc5912::ECDSA_WITH_SHA_512 => "ECDSA and SHA-512".into(),
            rfc5912::SHA_1_WITH_RSA_ENCRYPTION | ECDSA_WITH_SHA_1 => "SHA-1".into(),
            rfc5912::MD_5_WITH_RSA_ENCRYPTION => "MD5".into(),
            other => name_of(other),
        };
        Err(format!(
            "is signed with {unsupported}, which Paddock does not accept; sign it again with SHA-256 \
             or SHA-384, and RSA or ECDSA"
        ))
    }
}

const UNUSUAL_PSS: &str = "is signed with RSA-PSS in a form that Paddock cannot check; sign it \
    again with SHA-256 and a salt as long as the hash (in openssl, -sigopt rsa_pss_saltlen:digest)";

const ECDSA_WITH_SHA_1: ObjectIdentifier = asn1::oid("1.2.840.10045.4.1");

fn name_of(oid: ObjectIdentifier) -> String {
    match oid {
        rfc5912::SECP_521_R_1 => "P-521".into(),
        rfc8410::ID_ED_448 => "Ed448".into(),
        rfc5912::ID_DSA | rfc5912::DSA_WITH_SHA_256 => "DSA".into(),
        other => format!("the algorithm {other}"),
    }
}

/// RFC 4055's `RSASSA-PSS-params`. The hashes default to SHA-1, so here they must be present.
#[derive(Sequence)]
struct PssParameters {
    #[asn1(context_specific = "0")]
    hash: AlgorithmIdentifier,
    #[asn1(context_specific = "1")]
    mask: AlgorithmIdentifier,
    #[asn1(context_specific = "2", optional = "true")]
    salt_bytes: Option<u32>,
}

/// The hash and the length of the salt, if the mask is made with that same hash.
fn pss_parameters(encoded: &Any) -> Option<(Hash, u32)> {
    const DEFAULT_SALT_BYTES: u32 = 20;
    let PssParameters { hash, mask, salt_bytes } = encoded.decode_as().ok()?;
    let mask_hash: AlgorithmIdentifier = mask.parameters?.decode_as().ok()?;
    let known = match hash.oid {
        rfc5912::ID_SHA_256 => Hash::Sha256,
        rfc5912::ID_SHA_384 => Hash::Sha384,
        rfc5912::ID_SHA_512 => Hash::Sha512,
        _ => return None,
    };
    let is_usual = mask.oid == rfc5912::ID_MGF_1 && mask_hash.oid == hash.oid;
    is_usual.then_some((known, salt_bytes.unwrap_or(DEFAULT_SALT_BYTES)))
}

#[derive(Sequence)]
struct RsaPublicKey<'a> {
    modulus: UintRef<'a>,
    exponent: UintRef<'a>,
}

pub struct PublicKey<'a> {
    kind: KeyKind,
    bytes: &'a [u8],
    /// An RSA-PSS key may be bound to one hash.
    only_algorithm: Option<Algorithm>,
}

impl<'a> PublicKey<'a> {
    pub fn new(info: &'a SubjectPublicKeyInfo) -> Checked<Self> {
        const DAMAGED: &str = "has a damaged key";
        let unsupported = |what: &str| {
            format!(
                "has a key of {what}, which Paddock does not accept; use RSA of 2048 to 8192 \
                 bits, ECDSA on P-256 or P-384, or Ed25519"
            )
        };
        let AlgorithmIdentifier { oid, parameters } = &info.algorithm;
        let bytes = info.subject_public_key.as_bytes().ok_or(DAMAGED)?;
        let kind = match *oid {
            rfc5912::RSA_ENCRYPTION => KeyKind::Rsa,
            rfc5912::ID_RSASSA_PSS => KeyKind::RsaPss,
            rfc8410::ID_ED_25519 => KeyKind::Ed25519,
            rfc5912::ID_EC_PUBLIC_KEY => match parameters.as_ref().map(Any::decode_as) {
                Some(Ok(rfc5912::SECP_256_R_1)) => KeyKind::P256,
                Some(Ok(rfc5912::SECP_384_R_1)) => KeyKind::P384,
                Some(Ok(other)) => return Err(unsupported(&name_of(other))),
                _ => return Err(unsupported("a curve without a name")),
            },
            other => return Err(unsupported(&name_of(other))),
        };
        if matches!(kind, KeyKind::Rsa | KeyKind::RsaPss) {
            let key: RsaPublicKey = asn1::decode(bytes).map_err(|_| DAMAGED)?;
            let bits = 8 * key.modulus.as_bytes().len();
            if !(2048..=8192).contains(&bits) {
                return Err(unsupported(&format!("RSA with {bits} bits")));
            }
        }
        let only_algorithm = match parameters {
            Some(parameters) if kind == KeyKind::RsaPss => match pss_parameters(parameters) {
                // A key gives the shortest salt that it allows.
                Some((hash, salt_bytes)) if salt_bytes <= hash as u32 => {
                    Some(Algorithm::RsaPss(hash))
                }
                _ => return Err(unsupported("RSA-PSS with unusual parameters")),
            },
            _ => None,
        };
        Ok(Self { kind, bytes, only_algorithm })
    }

    pub fn verifies(&self, algorithm: Algorithm, message: &[u8], signature: &[u8]) -> bool {
        use Algorithm::{Ecdsa, RsaPkcs1, RsaPss};
        use Hash::{Sha256, Sha384, Sha512};
        use KeyKind::{P256, P384, Rsa};
        let verifier: &dyn VerificationAlgorithm = match (self.kind, algorithm) {
            _ if self.only_algorithm.is_some_and(|only| only != algorithm) => return false,
            (P256, Ecdsa(Sha256)) => &ring_signature::ECDSA_P256_SHA256_ASN1,
            (P256, Ecdsa(Sha384)) => &ring_signature::ECDSA_P256_SHA384_ASN1,
            (P384, Ecdsa(Sha256)) => &ring_signature::ECDSA_P384_SHA256_ASN1,
            (P384, Ecdsa(Sha384)) => &ring_signature::ECDSA_P384_SHA384_ASN1,
            (KeyKind::Ed25519, Algorithm::Ed25519) => &ring_signature::ED25519,
            (Rsa, RsaPkcs1(Sha256)) => &ring_signature::RSA_PKCS1_2048_8192_SHA256,
            (Rsa, RsaPkcs1(Sha384)) => &ring_signature::RSA_PKCS1_2048_8192_SHA384,
            (Rsa, RsaPkcs1(Sha512)) => &ring_signature::RSA_PKCS1_2048_8192_SHA512,
            (Rsa | KeyKind::RsaPss, RsaPss(Sha256)) => &ring_signature::RSA_PSS_2048_8192_SHA256,
            (Rsa | KeyKind::RsaPss, RsaPss(Sha384)) => &ring_signature::RSA_PSS_2048_8192_SHA384,
            (Rsa | KeyKind::RsaPss, RsaPss(Sha512)) => &ring_signature::RSA_PSS_2048_8192_SHA512,
            _ => return false,
        };
        UnparsedPublicKey::new(verifier, self.bytes).verify(message, signature).is_ok()
    }

    /// `None` if this key may not use `scheme` in a handshake of that version.
    pub fn handshake_algorithm(
        &self,
        scheme: SignatureScheme,
        is_tls13: bool,
    ) -> Option<Algorithm> {
        let &(_, algorithm, kind) = SCHEMES.iter().find(|(known, ..)| *known == scheme)?;
        let is_allowed = match algorithm {
            Algorithm::RsaPkcs1(_) if is_tls13 => false,
            // TLS 1.2 leaves the curve open.
            Algorithm::Ecdsa(_) if !is_tls13 => true,
            _ => kind == self.kind,
        };
        is_allowed.then_some(algorithm)
    }
}
