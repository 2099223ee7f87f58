//! The user and password for a SASL login.

use std::fmt;
use std::path::Path;

use crate::config::{Jaas, read_secret};
use crate::error::Error;

/// A user and password for SASL's DIGEST-MD5, which [`Builder::sasl`](super::Builder::sasl) takes.
///
/// The password is never sent, and the server must prove that it knows it too. The connection is
/// not encrypted by this.
///
/// ```
/// use paddock::client::{Client, Sasl};
///
/// let mut config = paddock::Config::in_memory();
/// config.auth.sasl_users.insert("ann".into(), "secret".into());
/// let server = paddock::Server::start(config)?;
///
/// let hosts = server.address().to_string();
/// let client = Client::builder(&hosts).sasl(Sasl::new("ann", "secret")).connect()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Sasl {
    pub(super) user: String,
    pub(super) password: String,
    pub(super) is_optional: bool,
}

impl Sasl {
    /// A login that must succeed.
    pub fn new(user: impl Into<String>, password: impl Into<String>) -> Self {
        Self { user: user.into(), password: password.into(), is_optional: false }
    }

    /// A login whose password is the only line of the file at `path`.
    pub fn from_password_file(user: &str, path: impl AsRef<Path>) -> Result<Self, Error> {
        Ok(Self::new(user, read_secret(path.as_ref())?))
    }

    /// Takes `username` and `password` from a section of a JAAS file. Java's is called `Client`.
    pub fn from_jaas(path: impl AsRef<Path>, section: &str) -> Result<Self, Error> {
        let (jaas, file) = (Jaas::read(path.as_ref())?, path.as_ref().display());
        let options =
            jaas.options(section)?.ok_or_else(|| Error::Config(jaas.missing_section(section)))?;
        let option = |name| {
            options
                .get(name)
                .ok_or_else(|| Error::Config(format!("{file}: {section} has no {name}")))
        };
        Ok(Self::new(option("username")?, option("password")?))
    }

    /// Continues unauthenticated if the server has no SASL, or tolerates a failed login. A server
    /// that refuses the login, or cannot prove that it knows the password, still ends the client.
    pub fn optional(mut self, is_optional: bool) -> Self {
        self.is_optional = is_optional;
        self
    }
}

/// Leaves the password out.
impl fmt::Debug for Sasl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sasl").field("user", &self.user).finish_non_exhaustive()
    }
}
