//! Who belongs to an ensemble, as `/zookeeper/config` says it.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use super::member::{Member, MemberId};
use super::properties::{self, Property};
use super::values::{Parsed, items};

const MAX_MEMBERS: usize = 255;
const MAX_TEXT_BYTES: usize = 32 << 10;
/// Kept free, so that no version can take the text over its limit.
const MAX_VERSION_DIGITS: usize = 16;

/// The members of an ensemble. Its text is that of `/zookeeper/config`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Membership {
    /// Voters and observers: at most 255, whose text is under 32 KiB.
    pub members: BTreeMap<MemberId, Member>,
    /// The zxid of the change that made it.
    pub version: i64,
}

impl Membership {
    /// The members that are not observers.
    pub fn voters(&self) -> impl Iterator<Item = MemberId> {
        self.members.iter().filter(|(_, member)| !member.is_observer).map(|(id, _)| *id)
    }

    /// What a `reconfig` request asks for, or `None` if its arguments are bad. An empty string is
    /// absent, and `members` overrules the other two.
    pub(crate) fn reconfigured(&self, joining: &str, leaving: &str, members: &str) -> Option<Self> {
        if [joining, leaving, members].iter().any(|list| list.len() >= MAX_TEXT_BYTES) {
            return None;
        }
        let next = match members {
            "" => self.amended(joining, leaving)?,
            _ => Self::parse(&members.replace(',', "\n"), Member::from_full_form).ok()?,
        };
        next.check_size().and_then(|()| next.check_addresses()).ok()?;
        Some(Self { version: self.version, ..next })
    }

    /// Whether members that were put together by hand can be sent to peers and told apart.
    pub(super) fn check(&self) -> Parsed<()> {
        for (id, member) in &self.members {
            let named = |problem| format!("member {id}: {problem}");
            id.to_string().parse::<MemberId>().map_err(named)?;
            if member.to_string().parse::<Member>().map_err(named)? != *member {
                return Err(named("a host is a bare name or address".into()));
            }
        }
        self.check_size()?;
        self.check_addresses()
    }

    fn amended(&self, joining: &str, leaving: &str) -> Option<Self> {
        let mut next = self.clone();
        for id in items(leaving) {
            // ZooKeeper passes over an id that is not listed, whatever its size.
            if let Ok(id) = id.parse::<i64>().ok()?.try_into() {
                next.members.remove(&MemberId(id));
            }
        }
        for line in items(joining) {
            let (key, value) = line.split_once('=')?;
            let member = Member::from_full_form(value).ok().filter(|new| new.client.is_some())?;
            next.members.insert(key.rsplit('.').next()?.parse().ok()?, member);
        }
        Some(next)
    }

    fn parse(text: &str, member: fn(&str) -> Parsed<Member>) -> Parsed<Self> {
        let at_line = |(line, problem)| format!("line {line}: {problem}");
        let mut membership = Self::default();
        for Property { line, key, value } in properties::parse(text).map_err(at_line)? {
            let named = |problem| at_line((line, problem));
            if let Some(id) = key.strip_prefix("server.") {
                let id = id.parse().map_err(named)?;
                membership.members.insert(id, member(&value).map_err(named)?);
            } else if key == "version" {
                let version = u64::from_str_radix(value.trim(), 16).map(u64::cast_signed);
                membership.version = version.map_err(|_| named("expected hexadecimal".into()))?;
            } else {
                return Err(named("expected server.N or version".into()));
            }
        }
        Ok(membership)
    }

    fn check_size(&self) -> Parsed<()> {
        let text_bytes = || Self { version: 0, ..self.clone() }.to_string().len();
        if self.voters().next().is_none() {
            Err("an ensemble needs a member that is not an observer".into())
        } else if self.members.len() > MAX_MEMBERS {
            Err(format!("an ensemble has at most {MAX_MEMBERS} members"))
        } else if text_bytes() + MAX_VERSION_DIGITS > MAX_TEXT_BYTES {
            Err(too_long())
        } else {
            Ok(())
        }
    }

    fn check_addresses(&self) -> Parsed<()> {
        for (id, member) in &self.members {
            let mut earlier = self.members.range(..id);
            if let Some((first, _)) = earlier.find(|(_, other)| other.collides_with(member)) {
                return Err(format!("members {first} and {id} have the same address and port"));
            }
        }
        Ok(())
    }
}

impl fmt::Display for Membership {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.members.iter().try_for_each(|(id, member)| writeln!(f, "server.{id}={member}"))?;
        write!(f, "version={:x}", self.version)
    }
}

/// An error never quotes the text, which may be a stranger's.
impl FromStr for Membership {
    type Err = String;

    fn from_str(text: &str) -> Parsed<Self> {
        if text.len() >= MAX_TEXT_BYTES {
            return Err(too_long());
        }
        let membership = Self::parse(text, str::parse)?;
        membership.check_size().map(|()| membership)
    }
}

fn too_long() -> String {
    format!("the list of members must be under {} KiB", MAX_TEXT_BYTES >> 10)
}
