//! Access control lists, in their wire encoding.

use std::{fmt, ops};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

use super::{Decode, Encode, Malformed, Reader};

/// A set of permissions on a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Perms(pub(crate) i32);

impl Perms {
    /// No permission.
    pub const NONE: Self = Self(0);
    /// Get the node's data and list its children.
    pub const READ: Self = Self(1);
    /// Set the node's data.
    pub const WRITE: Self = Self(2);
    /// Create children.
    pub const CREATE: Self = Self(4);
    /// Delete children.
    pub const DELETE: Self = Self(8);
    /// Set the node's ACL.
    pub const ADMIN: Self = Self(16);
    /// Every permission.
    pub const ALL: Self = Self(31);

    /// Whether the two sets share a permission.
    pub fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

impl ops::BitOr for Perms {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Encode for Perms {
    fn encode(&self, out: &mut Vec<u8>) {
        self.0.encode(out);
    }
}

impl Decode<'_> for Perms {
    fn decode(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        reader.get().map(Self)
    }
}

record! {
    #[derive(Hash)]
    AclEntry<'a> {
        perms: Perms,
        scheme: &'a str,
        /// Not always UTF-8: Jute writes each half of a surrogate pair on its own.
        id: &'a [u8],
    }
}

impl AclEntry<'_> {
    pub fn is_for_anyone(&self) -> bool {
        self.scheme == "world" && self.id == b"anyone"
    }
}

/// A vector of [`AclEntry`], left encoded: most are only compared and copied.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct AclList<'a>(&'a [u8]);

impl<'a> AclList<'a> {
    /// Anyone may do anything.
    pub const OPEN: Self = Self(b"\0\0\0\x01\0\0\0\x1f\0\0\0\x05world\0\0\0\x06anyone");
    /// Anyone may read.
    pub const READ_ONLY: Self = Self(b"\0\0\0\x01\0\0\0\x01\0\0\0\x05world\0\0\0\x06anyone");
    /// Only the super user may do anything.
    pub const CLOSED: Self = Self(b"\0\0\0\x01\0\0\0\0\0\0\0\x05world\0\0\0\x06anyone");

    /// Views bytes that were written as a vector of entries.
    pub fn from_encoded(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    pub fn is_null(self) -> bool {
        self.0 == (-1_i32).to_be_bytes()
    }

    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    pub fn entries(self) -> impl Iterator<Item = AclEntry<'a>> {
        Reader::new(self.0.get(4..).unwrap_or_default()).items()
    }
}

impl fmt::Debug for AclList<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.entries()).finish()
    }
}

impl Encode for AclList<'_> {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.0);
    }
}

impl<'a> Decode<'a> for AclList<'a> {
    fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let start = reader.remaining();
        if start.starts_with(Self::OPEN.0) {
            return reader.take(Self::OPEN.0.len()).map(Self);
        }
        for _ in 0..reader.get::<i32>()? {
            reader.get::<AclEntry>()?;
        }
        Ok(Self(&start[..start.len() - reader.remaining().len()]))
    }
}

/// The id that the `digest` scheme gives to `user:password`.
pub fn digest_id(user_and_password: &str) -> String {
    let hash = sha1_smol::Sha1::from(user_and_password).digest().bytes();
    format!("{}:{}", user_name(user_and_password), BASE64.encode(hash))
}

/// The part of a digest id or credential that is no secret.
pub fn user_name(text: &str) -> &str {
    text.split_once(':').map_or(text, |(user, _)| user)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_constant_lists_hold_one_entry_for_anyone() {
        for (list, perms) in [(AclList::OPEN, 31), (AclList::READ_ONLY, 1), (AclList::CLOSED, 0)] {
            let entries: Vec<AclEntry> = Reader::new(list.as_bytes()).get().unwrap();
            assert_eq!(entries, [AclEntry { perms: Perms(perms), scheme: "world", id: b"anyone" }]);
            assert!(list.entries().eq(entries));
        }
    }
}
