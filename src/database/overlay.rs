//! What the prepared, uncommitted transactions will change, as far as later writes need to know.

use std::collections::{HashMap, VecDeque};

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::path_index::PathKey;
use super::quota::Usage;
use super::{Lifetime, SharedAcl};
use crate::protocol::{SessionId, Zxid};

/// The parts of a node that decide whether a write succeeds.
#[derive(Clone)]
pub struct NodeState {
    pub version: i32,
    pub cversion: i32,
    pub aversion: i32,
    pub children: u32,
    pub data_length: u32,
    pub lifetime: Lifetime,
    pub acl: SharedAcl,
}

/// An empty overlay with room for more than this is freed, to give back the memory of a burst.
const MAX_KEPT_UPDATES: usize = 16 << 10;

/// Numbers the updates since the start.
type Serial = usize;

struct Update {
    zxid: Zxid,
    path: Box<str>,
    hash: u64,
    /// `None` for a deletion.
    state: Option<NodeState>,
    /// The previous update to the same path, which is the latest again if this one is rolled back.
    hides: Option<Serial>,
}

#[derive(Default)]
pub struct Overlay {
    /// In zxid order: commits retire them from the front, a failed multi from the back.
    updates: VecDeque<Update>,
    /// The serial of the first of `updates`.
    first_serial: Serial,
    /// Each path's hash and latest update.
    latest: HashTable<(u64, Serial)>,
    /// Ephemeral nodes being created, which closing their session must delete too. Some may have
    /// been rolled back since.
    new_ephemerals: VecDeque<(Zxid, SessionId, String)>,
    /// Changes to subtrees that have a quota, in zxid order, and their sum for each.
    charges: VecDeque<(Zxid, Box<str>, Usage)>,
    usage: HashMap<Box<str>, Usage>,
    /// Sessions about to open (`true`) or close, and the transaction that does it.
    sessions: HashMap<SessionId, (Zxid, bool)>,
}

impl Overlay {
    /// `None` if the tree is up to date at this path, `Some(None)` if the node is being deleted.
    #[inline]
    pub fn node(&self, key: PathKey) -> Option<Option<&NodeState>> {
        let update = |serial| &self.updates[serial - self.first_serial];
        let &(_, serial) =
            self.latest.find(key.hash, |&(_, serial)| *update(serial).path == *key.path)?;
        Some(update(serial).state.as_ref())
    }

    pub fn set_node(&mut self, zxid: Zxid, key: PathKey, state: Option<NodeState>) {
        let serial = self.first_serial + self.updates.len();
        let is_for_path = |&(_, other): &(u64, Serial)| {
            *self.updates[other - self.first_serial].path == *key.path
        };
        let hides = match self.latest.entry(key.hash, is_for_path, |&(hash, _)| hash) {
            Entry::Occupied(mut entry) => Some(std::mem::replace(&mut entry.get_mut().1, serial)),
            Entry::Vacant(entry) => {
                entry.insert((key.hash, serial));
                None
            }
        };
        let (path, hash) = (key.path.into(), key.hash);
        self.updates.push_back(Update { zxid, path, hash, state, hides });
    }

    pub fn note_ephemeral(&mut self, zxid: Zxid, owner: SessionId, path: &str) {
        self.new_ephemerals.push_back((zxid, owner, path.to_owned()));
    }

    /// Paths where `session` may be about to own a node.
    pub fn new_ephemerals(&self, session: SessionId) -> impl Iterator<Item = String> {
        let owned = self.new_ephemerals.iter().filter(move |(_, owner, _)| *owner == session);
        owned.map(|(.., path)| path.clone())
    }

    pub fn usage(&self, top: &str) -> Usage {
        self.usage.get(top).copied().unwrap_or_default()
    }

    pub fn add_usage(&mut self, zxid: Zxid, top: &str, change: Usage) {
        self.charges.push_back((zxid, top.into(), change));
        self.sum_usage(top.into(), change);
    }

    fn sum_usage(&mut self, top: Box<str>, change: Usage) {
        match self.usage(&top) + change {
            Usage { count: 0, bytes: 0 } => self.usage.remove(&top),
            sum => self.usage.insert(top, sum),
        };
    }

    /// Whether the session will be open, if a transaction is about to change that.
    #[inline]
    pub fn session(&self, session: SessionId) -> Option<bool> {
        self.sessions.get(&session).map(|&(_, is_open)| is_open)
    }

    pub fn set_session(&mut self, zxid: Zxid, session: SessionId, is_open: bool) {
        self.sessions.insert(session, (zxid, is_open));
    }

    /// Forgets the node updates of `zxid`, the transaction being prepared.
    pub fn roll_back(&mut self, zxid: Zxid) {
        while let Some((_, top, change)) = self.charges.pop_back_if(|(at, ..)| *at == zxid) {
            self.sum_usage(top, -change);
        }
        while let Some(Update { hash, hides, .. }) = self.updates.pop_back_if(|it| it.zxid == zxid)
        {
            let serial = self.first_serial + self.updates.len();
            let entry = self.latest.find_entry(hash, |&(_, other)| other == serial);
            let mut entry = entry.expect("the last update is its path's latest");
            match hides.filter(|&hidden| hidden >= self.first_serial) {
                Some(hidden) => entry.get_mut().1 = hidden,
                None => _ = entry.remove(),
            }
        }
    }

    /// Forgets the updates up to `applied`, which the tree now shows.
    #[inline]
    pub fn retire_nodes(&mut self, applied: Zxid) {
        while let Some(update) = self.updates.front().filter(|update| update.zxid <= applied) {
            let is_this = |&(_, serial): &(u64, Serial)| serial == self.first_serial;
            if let Ok(entry) = self.latest.find_entry(update.hash, is_this) {
                entry.remove();
            }
            self.updates.pop_front();
            self.first_serial += 1;
        }
        while let Some((_, top, change)) = self.charges.pop_front_if(|(at, ..)| *at <= applied) {
            self.sum_usage(top, -change);
        }
        while self.new_ephemerals.front().is_some_and(|&(zxid, ..)| zxid <= applied) {
            self.new_ephemerals.pop_front();
        }
        if self.updates.is_empty() && self.updates.capacity() > MAX_KEPT_UPDATES {
            self.updates = VecDeque::new();
            self.latest = HashTable::new();
            self.new_ephemerals = VecDeque::new();
            self.charges = VecDeque::new();
        }
    }

    pub fn retire_session(&mut self, applied: Zxid, session: SessionId) {
        if self.sessions.get(&session).is_some_and(|&(zxid, _)| zxid <= applied) {
            self.sessions.remove(&session);
        }
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.updates.is_empty()
            && self.latest.is_empty()
            && self.new_ephemerals.is_empty()
            && self.sessions.is_empty()
            && self.usage.is_empty()
    }
}
