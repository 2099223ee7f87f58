//! The settings for TLS.

use super::Config;
use super::keys::{Key, Refusal, refuse};
use super::values::Parsed;

/// How connections are encrypted.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Tls {}

impl Tls {
    pub(super) fn check(&self, _: &Config) -> Parsed<()> {
        Ok(())
    }
}

pub const KEYS: &[Key] = &[];

pub const REFUSALS: &[Refusal] = &[
    refuse("secureClientPort", None, "TLS"),
    refuse("client.portUnification", Some("false"), "TLS"),
];
