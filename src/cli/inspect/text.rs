//! The text form of values that only `inspect` prints. The rest is shared with the shell.

use std::fmt::{self, Display, Formatter};

pub use crate::cli::text::{Data, Escaped, Time};
use crate::database::Lifetime;
use crate::protocol::AclList;

/// An ACL as ZooKeeper's shell takes it: `world:anyone:cdrwa`.
pub struct Acl<'a>(pub AclList<'a>);

impl Display for Acl<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        for (index, entry) in self.0.entries().enumerate() {
            let comma = if index > 0 { "," } else { "" };
            write!(f, "{comma}{}:{}:{}", Escaped(entry.scheme), Escaped(entry.id), entry.perms)?;
        }
        Ok(())
    }
}

/// Nothing for a persistent node, and otherwise a note with a space before it.
pub struct Mode(pub Lifetime);

impl Display for Mode {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self.0 {
            Lifetime::Persistent => Ok(()),
            Lifetime::Ephemeral(session) => write!(f, " [ephemeral {session}]"),
            Lifetime::Container => f.write_str(" [container]"),
            Lifetime::Ttl(ttl_ms) => write!(f, " [ttl {ttl_ms} ms]"),
        }
    }
}

/// A number of bytes.
pub struct Size(pub u64);

impl Display for Size {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let units = [("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];
        f.pad(&match units.into_iter().find(|(_, bytes)| self.0 >= *bytes) {
            Some((unit, bytes)) => format!("{:.1} {unit}", self.0 as f64 / bytes as f64),
            None => format!("{} B", self.0),
        })
    }
}

/// A number and a noun that takes an `s`.
pub struct Count(pub u64, pub &'static str);

impl Display for Count {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "{} {}{}", self.0, self.1, if self.0 == 1 { "" } else { "s" })
    }
}
