//! The settings for the admin commands and the metrics.

use super::Config;
use super::keys::{Key, Refusal};
use super::values::Parsed;

/// Where the admin commands and the metrics are served.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Admin {}

impl Admin {
    pub(super) fn check(&self, _: &Config) -> Parsed<()> {
        Ok(())
    }
}

pub const KEYS: &[Key] = &[];

pub const REFUSALS: &[Refusal] = &[];
