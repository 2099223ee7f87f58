//! The key from which session passwords are derived.

use crate::error::{Error, Result};

#[derive(Clone)]
pub struct Secret(pub [u8; 32]);

impl Secret {
    pub fn random() -> Result<Self> {
        let mut bytes = [0; _];
        getrandom::fill(&mut bytes).map_err(|error| Error::System(error.into()))?;
        Ok(Self(bytes))
    }
}
