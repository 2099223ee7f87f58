//! The key from which session passwords are derived.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

use crate::error::{Error, Result};
use crate::storage::zookeeper::DataDirectory;
use crate::storage::zookeeper::directory::OwnFormat;

pub const FORMAT: OwnFormat = OwnFormat {
    name: "paddock.secret",
    first_line: "paddock-secret 1",
    cost_of_loss: "clients will have to open new sessions",
};

#[derive(Clone)]
pub struct Secret(pub [u8; 32]);

impl Secret {
    pub fn random() -> Result<Self> {
        let mut bytes = [0; _];
        getrandom::fill(&mut bytes).map_err(|error| Error::System(error.into()))?;
        Ok(Self(bytes))
    }

    pub fn load(directory: &DataDirectory) -> Result<Option<Self>> {
        let Some(lines) = directory.read_own(&FORMAT)? else { return Ok(None) };
        let bytes = BASE64.decode(lines.concat()).ok().and_then(|bytes| bytes.try_into().ok());
        let damaged = || directory.own_file_damaged(&FORMAT, "the key is not whole".into());
        bytes.map(|bytes| Some(Self(bytes))).ok_or_else(damaged)
    }

    pub fn create(directory: &DataDirectory) -> Result<Self> {
        let secret = Self::random()?;
        secret.save(directory)?;
        Ok(secret)
    }

    pub fn save(&self, directory: &DataDirectory) -> Result {
        directory.write_own(&FORMAT, [BASE64.encode(self.0).as_str()].into_iter())
    }
}
