//! Reads a [`Membership`] from the text of `/zookeeper/config` or from a `reconfig` request. Both
//! are in Java's properties syntax.

use std::str::FromStr;

use super::properties::{self, Property};
use super::values::Parsed;
#[cfg(any(test, feature = "cluster"))]
use super::values::items;
use crate::membership::{MAX_TEXT_BYTES, Member, Membership, text_too_long};

/// An error never quotes the text, which may come from the network.
impl FromStr for Membership {
    type Err = String;

    fn from_str(text: &str) -> Parsed<Self> {
        if text.len() >= MAX_TEXT_BYTES {
            return Err(text_too_long());
        }
        let membership = parse(text, str::parse)?;
        membership.check_size()?;
        Ok(membership)
    }
}

#[cfg(any(test, feature = "cluster"))]
impl Membership {
    /// The membership that a `reconfig` request asks for, or `None` if its arguments are bad. An
    /// empty string is an absent argument, and `members` overrules the other two.
    pub(crate) fn reconfigured(&self, joining: &str, leaving: &str, members: &str) -> Option<Self> {
        if [joining, leaving, members].iter().any(|list| list.len() >= MAX_TEXT_BYTES) {
            return None;
        }
        let next = match members {
            "" => amend(self.clone(), joining, leaving)?,
            _ => parse(&members.replace(',', "\n"), Member::from_full_form).ok()?,
        };
        next.check_size().ok()?;
        next.check_addresses().ok()?;
        Some(Self { version: self.version, ..next })
    }
}

/// Removes the ids in `leaving`, and then adds the `server.N=` lines in `joining`.
#[cfg(any(test, feature = "cluster"))]
fn amend(mut membership: Membership, joining: &str, leaving: &str) -> Option<Membership> {
    for id in items(leaving) {
        // ZooKeeper ignores an id that is not listed, whatever its size.
        if let Ok(id) = id.parse::<i64>().ok()?.try_into() {
            membership.members.remove(&crate::membership::MemberId(id));
        }
    }
    for line in items(joining) {
        let (key, value) = line.split_once('=')?;
        let member = Member::from_full_form(value).ok().filter(|new| new.client.is_some())?;
        membership.members.insert(key.rsplit('.').next()?.parse().ok()?, member);
    }
    Some(membership)
}

fn parse(text: &str, parse_member: fn(&str) -> Parsed<Member>) -> Parsed<Membership> {
    let at_line = |(line, problem)| format!("line {line}: {problem}");
    let mut membership = Membership::default();
    for Property { line, key, value } in properties::parse(text).map_err(at_line)? {
        let named = |problem| at_line((line, problem));
        if let Some(id) = key.strip_prefix("server.") {
            let id = id.parse().map_err(named)?;
            membership.members.insert(id, parse_member(&value).map_err(named)?);
        } else if key == "version" {
            let version = u64::from_str_radix(value.trim(), 16).map(u64::cast_signed);
            membership.version = version.map_err(|_| named("expected hexadecimal".into()))?;
        } else {
            return Err(named("expected server.N or version".into()));
        }
    }
    Ok(membership)
}
