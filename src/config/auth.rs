//! The settings for how clients prove who they are.

use super::Config;
use super::keys::{Key, Refusal, refuse};
use super::values::Parsed;

/// How clients prove who they are.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Auth {
    /// The subject of the client certificate that ACLs do not bind.
    /// `X509AuthenticationProvider.superUser`.
    pub x509_super_user: Option<String>,
}

impl Auth {
    pub(super) fn check(&self, _: &Config) -> Parsed<()> {
        Ok(())
    }
}

pub const KEYS: &[Key] = &[Key {
    name: "X509AuthenticationProvider.superUser",
    flag: "x509-super-user",
    hint: Some("SUBJECT"),
    help: "the subject of the client certificate that ACLs do not bind",
    apply: |config, value| {
        config.auth.x509_super_user = Some(value.to_owned()).filter(|name| !name.is_empty());
        Ok(())
    },
}];

pub const REFUSALS: &[Refusal] = &[
    refuse("authProvider.", None, "authentication providers beyond digest and ip"),
    refuse("java.security.auth.login.config", None, "SASL"),
    refuse("requireClientAuthScheme", None, "required authentication"),
    refuse("sessionRequireClientSASLAuth", Some("false"), "required authentication"),
    refuse("enforce.auth.enabled", Some("false"), "required authentication"),
    refuse("ensembleAuthName", None, "ensemble authentication"),
    refuse("DigestAuthenticationProvider.enabled", Some("true"), "turning the digest scheme off"),
    refuse("DigestAuthenticationProvider.digestAlg", Some("SHA1"), "digests other than SHA1"),
];
