//! Judges the other side's certificate.
//!
//! rustls checks chains. Java accepts three things more, which existing stores rely on: a
//! certificate that is itself in the trust store, one of version 1, and a host in the common name.

use std::sync::Arc;
use std::{fmt, io};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, OtherError, PeerMisbehaved,
    RootCertStore, SignatureScheme,
};

use super::Loaded;
use super::certificate::Certificate;
use super::der::Malformed;
use crate::tls::{ClientAuth, Names, Settings};

/// Java's clients refuse a handshake message of over 32 KiB.
const MAX_HINT_BYTES: usize = 16 << 10;

pub struct Trust {
    certificates: Vec<CertificateDer<'static>>,
    authorities: Arc<RootCertStore>,
    /// `None` without authorities.
    client_chains: Option<Arc<dyn ClientCertVerifier>>,
    /// The issuers by which a client picks among its keys.
    hints: Vec<DistinguishedName>,
    algorithms: WebPkiSupportedAlgorithms,
    needs_client_certificate: bool,
    verifies_host_names: bool,
}

impl Trust {
    pub fn new(
        certificates: Vec<CertificateDer<'static>>,
        settings: &Settings,
        provider: &Arc<CryptoProvider>,
    ) -> Loaded<Self> {
        if certificates.is_empty() {
            return Err("it holds no trusted certificate".into());
        }
        let (mut authorities, mut hints) = (RootCertStore::empty(), Vec::new());
        for der in &certificates {
            let certificate = Certificate::parse(der)?;
            if certificate.is_authority() {
                authorities.add_parsable_certificates([der.clone()]);
                hints.push(certificate.subject);
            } else {
                hints.push(certificate.issuer);
            }
        }
        if hints.iter().map(|name| name.len()).sum::<usize>() > MAX_HINT_BYTES {
            hints.clear();
        }
        let authorities = Arc::new(authorities);
        let client_chains =
            WebPkiClientVerifier::builder_with_provider(authorities.clone(), provider.clone());
        Ok(Self {
            hints: hints.into_iter().map(|name| name.to_vec().into()).collect(),
            certificates,
            authorities,
            client_chains: client_chains.build().ok(),
            algorithms: provider.signature_verification_algorithms,
            needs_client_certificate: settings.client_auth == ClientAuth::Need,
            verifies_host_names: settings.verify_host_names,
        })
    }

    fn verify(
        &self,
        der: &CertificateDer,
        now: UnixTime,
        verify_chain: impl FnOnce() -> Result<(), Error>,
    ) -> Result<Names, Error> {
        let certificate = Certificate::parse(der)?;
        if now.as_secs() < *certificate.validity.start() {
            return Err(CertificateError::NotValidYet.into());
        } else if now.as_secs() > *certificate.validity.end() {
            return Err(CertificateError::Expired.into());
        }
        match self.certificates.iter().any(|trusted| trusted == der) {
            true => {}
            false if !certificate.is_version_1 => verify_chain()?,
            false if self.has_issuer_of(&certificate) => {}
            false => return Err(CertificateError::UnknownIssuer.into()),
        }
        Ok(certificate.names()?)
    }

    /// rustls holds alternative names to an authority's constraints, but not the common name.
    fn escapes_constraints(&self, der: &CertificateDer, above: &[CertificateDer]) -> bool {
        let constrains = |der: &[u8]| Certificate::parse(der).is_ok_and(|it| it.constrains_names());
        !Certificate::parse(der).is_ok_and(|it| it.has_alternative_hosts())
            && !self.certificates.iter().any(|trusted| trusted == der)
            && above.iter().chain(&self.certificates).any(|der| constrains(der))
    }

    fn has_issuer_of(&self, issued: &Certificate) -> bool {
        let trusted = self.certificates.iter().filter_map(|der| Certificate::parse(der).ok());
        trusted.filter(|ca| ca.is_authority() && !ca.constrains_names()).any(|authority| {
            authority.subject == issued.issuer
                && self.algorithms.all.iter().any(|&algorithm| {
                    *algorithm.signature_alg_id() == *issued.signature_algorithm
                        && authority.has_signed(issued.signed_part, issued.signature, algorithm)
                })
        })
    }

    /// In TLS 1.3 a scheme names its curve, and so allows only the first of its algorithms.
    fn verify_signature(
        &self,
        message: &[u8],
        der: &CertificateDer,
        signed: &DigitallySignedStruct,
        is_tls13: bool,
    ) -> Result<HandshakeSignatureValid, Error> {
        use SignatureScheme::{RSA_PKCS1_SHA256, RSA_PKCS1_SHA384, RSA_PKCS1_SHA512};
        let is_old =
            matches!(signed.scheme, RSA_PKCS1_SHA256 | RSA_PKCS1_SHA384 | RSA_PKCS1_SHA512);
        let offered = self.algorithms.mapping.iter().find(|(scheme, _)| *scheme == signed.scheme);
        let (_, algorithms) = (offered.filter(|_| !(is_tls13 && is_old)))
            .ok_or(PeerMisbehaved::SignedHandshakeWithUnadvertisedSigScheme)?;
        let certificate = Certificate::parse(der)?;
        let mut allowed = algorithms.iter().take(if is_tls13 { 1 } else { usize::MAX });
        match allowed.any(|&each| certificate.has_signed(message, signed.signature(), each)) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }
}

/// What rustls's two traits have in common.
macro_rules! handshake_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            der: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.verify_signature(message, der, signed, false)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            der: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.verify_signature(message, der, signed, true)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.algorithms.supported_schemes()
        }
    };
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        der: &CertificateDer<'_>,
        above: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let mut names = self.verify(der, now, || {
            let (parsed, all) = (ParsedCertificate::try_from(der)?, self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(&parsed, &self.authorities, above, now, all)
        })?;
        if self.escapes_constraints(der, above) {
            names = Names::default();
        }
        if self.verifies_host_names && !names.includes(&host.to_str()) {
            let why = io::Error::other(names.mismatch(&host.to_str()));
            return Err(CertificateError::Other(OtherError(Arc::new(why))).into());
        }
        Ok(ServerCertVerified::assertion())
    }

    handshake_signatures!();
}

impl ClientCertVerifier for Trust {
    fn client_auth_mandatory(&self) -> bool {
        self.needs_client_certificate
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.hints
    }

    fn verify_client_cert(
        &self,
        der: &CertificateDer<'_>,
        above: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.verify(der, now, || {
            let chains = self.client_chains.as_ref().ok_or(CertificateError::UnknownIssuer)?;
            chains.verify_client_cert(der, above, now).map(drop)
        })?;
        Ok(ClientCertVerified::assertion())
    }

    handshake_signatures!();
}

impl From<Malformed> for Error {
    fn from(_: Malformed) -> Self {
        CertificateError::BadEncoding.into()
    }
}

impl fmt::Debug for Trust {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trust").finish_non_exhaustive()
    }
}
