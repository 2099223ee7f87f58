//! What a server's port asks of its callers. The members of an ensemble share a registry only if
//! they ask the same, since the weakest port would open it to all.

use std::fmt;

use super::ServerConfig;
use crate::tls::ClientAuth;

/// A set, with a bit for each of [`NAMES`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Protection(pub u8);

const NAMES: [&str; 3] = [
    "a password (--http-password-file, spring.security.user.*)",
    "TLS (--http-tls-*, server.ssl.*)",
    "a client certificate (server.ssl.client-auth=need)",
];

impl Protection {
    pub fn of(config: &ServerConfig) -> Self {
        let tls = config.tls.as_ref();
        let has_password = u8::from(config.credentials.is_some());
        let has_tls = u8::from(tls.is_some());
        let needs_certificate = u8::from(tls.is_some_and(|it| it.client_auth == ClientAuth::Need));
        Self(has_password | has_tls << 1 | needs_certificate << 2)
    }

    /// What `other` asks for and this does not, if anything.
    pub fn lacks(self, other: Self) -> Option<Self> {
        Some(Self(other.0 & !self.0)).filter(|missing| missing.0 != 0)
    }
}

impl fmt::Display for Protection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = NAMES.into_iter().enumerate().filter(|(bit, _)| self.0 >> bit & 1 == 1);
        f.write_str(&Vec::from_iter(names.map(|(_, name)| name)).join(" and "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tls::Settings;

    #[test]
    fn only_a_certificate_that_is_needed_counts() {
        let [none, want, need] = [ClientAuth::None, ClientAuth::Want, ClientAuth::Need].map(|it| {
            let tls = Some(Settings { client_auth: it, ..Settings::default() });
            Protection::of(&ServerConfig { tls, ..ServerConfig::default() })
        });
        let plain = Protection::of(&ServerConfig::default());
        assert_eq!((none, need.lacks(want)), (want, None));
        assert_eq!(want.lacks(need).unwrap().to_string(), NAMES[2]);
        assert_eq!(plain.lacks(need).unwrap().to_string(), NAMES[1..].join(" and "));
    }
}
