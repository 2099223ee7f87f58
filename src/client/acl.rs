//! ACL entries as callers write them.

use std::fmt::{self, Write};
use std::str::FromStr;

use super::Error;
use super::error::Cause;
use crate::protocol::{AclEntry, Perms, Put, digest_id};

const LETTERS: [(char, Perms); 5] = [
    ('c', Perms::CREATE),
    ('d', Perms::DELETE),
    ('r', Perms::READ),
    ('w', Perms::WRITE),
    ('a', Perms::ADMIN),
];

/// One entry of a node's access control list. As text it is `scheme:id:cdrwa`, as in zkCli.
///
/// ```
/// use paddock::client::{Acl, Perms};
///
/// assert_eq!("world:anyone:r".parse(), Ok(Acl::anyone(Perms::READ)));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Acl {
    /// The permissions that the entry grants.
    pub perms: Perms,
    /// The authentication scheme: `world`, `auth`, `digest`, `ip`, `sasl` or `x509`.
    pub scheme: String,
    /// The identity, within that scheme, that is granted the permissions.
    pub id: String,
}

impl Acl {
    /// An entry of any scheme.
    pub fn new(scheme: impl Into<String>, id: impl Into<String>, perms: Perms) -> Self {
        Self { perms, scheme: scheme.into(), id: id.into() }
    }

    /// An entry for every client.
    pub fn anyone(perms: Perms) -> Self {
        Self::new("world", "anyone", perms)
    }

    /// An entry for each identity that this client has, as from [`AddAuth`](super::op::AddAuth).
    pub fn creator(perms: Perms) -> Self {
        Self::new("auth", "", perms)
    }

    /// An entry for clients that know this password. It holds only the password's hash.
    pub fn digest(user: &str, password: &str, perms: Perms) -> Self {
        Self::new("digest", digest_id(&format!("{user}:{password}")), perms)
    }

    pub(super) fn from_entry(entry: AclEntry) -> Self {
        Self::new(entry.scheme, String::from_utf8_lossy(entry.id), entry.perms)
    }

    pub(super) fn encode_all(acl: &[Self]) -> Vec<u8> {
        let mut encoded = Vec::new();
        encoded.put_all(acl.iter().map(|Self { perms, scheme, id }| (perms, scheme, id)));
        encoded
    }
}

impl fmt::Display for Acl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.scheme, self.id, self.perms)
    }
}

impl FromStr for Acl {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = || {
            let (scheme, rest) = text.split_once(':')?;
            let (id, letters) = rest.rsplit_once(':')?;
            let perms = letters.chars().try_fold(Perms::NONE, |perms, letter| {
                Some(perms | LETTERS.iter().find(|(known, _)| *known == letter)?.1)
            })?;
            Some(Self::new(scheme, id, perms))
        };
        let expected = Cause::bad_argument("expected scheme:id: and then any of cdrwa");
        // The text is left out of the error, since it may hold a password.
        parse().ok_or_else(|| Error::new("parse an ACL", "", expected))
    }
}

/// Prints the permissions as letters of `cdrwa`.
impl fmt::Display for Perms {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut held = LETTERS.iter().filter(|(_, perms)| self.intersects(*perms));
        held.try_for_each(|(letter, _)| f.write_char(*letter))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_survives_a_round_trip_and_nonsense_is_refused() {
        for text in ["world:anyone:cdrwa", "digest:ann:aGFzaA==:rw", "ip:::1/128:r", "auth::"] {
            assert_eq!(text.parse::<Acl>().unwrap().to_string(), text);
        }
        for text in ["", "world:anyone", "world:anyone:x"] {
            assert!(text.parse::<Acl>().is_err(), "{text}");
        }
    }
}
