//! One place in a queue of ephemeral sequential nodes, whose head holds the lock or leads.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use super::sweep::sweep;
use super::{PASSING, RECHECK, unless, unless_passing};
use crate::client::error::Cause;
use crate::client::op::{Create, GetChildren, GetData, RemoveWatches, SyncPath};
use crate::client::{Client, Error, ErrorCode, Event, Result, State, WatchKind, Watcher, Zxid};
use crate::protocol::path;

/// For the path and for the data. A server hangs up on a request past its limit, and one that is
/// tried again would cost the connection each time.
const MAX_FIELD_BYTES: usize = 64 << 10;

/// Whether a lock, or leadership, is still ours.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// It is.
    Held,
    /// The connection is broken or far behind, and the session may expire at any moment. Stop
    /// acting on it. It is held again if the client is back in touch in time.
    InDoubt,
    /// The session has ended or the node was deleted. Another may hold it.
    Lost,
}

struct Node {
    name: String,
    czxid: Zxid,
}

/// Dropping it leaves the queue.
pub struct Contender {
    client: Client,
    parent: String,
    /// What precedes the sequence number, such as `lock-`.
    marker: &'static str,
    /// Begins our node's name, so that we can find the node when its creation goes unanswered.
    tag: String,
    data: Vec<u8>,
    node: Option<Node>,
    /// Whether a node with our tag may exist, known to us or not.
    may_have_node: bool,
    /// Whether we have been found at the head, and a watch since then would have told us otherwise.
    is_confirmed: bool,
    /// The node before ours, while we wait for it to go.
    awaited: Option<String>,
    watcher: Watcher,
    events: mpsc::Receiver<Event>,
}

impl Contender {
    pub fn new(client: &Client, parent: &str, marker: &'static str, data: Vec<u8>) -> Result<Self> {
        let refuse = |why| Err(Error::new("create", parent, Cause::bad_argument(why)));
        if !path::is_valid(parent) {
            return refuse("not a valid path");
        }
        if parent.len().max(data.len()) > MAX_FIELD_BYTES {
            return refuse("the path or the id is longer than 64 KiB");
        }
        let mut random = [0; 16];
        let fail = |error| Error::new("create", parent, std::io::Error::from(error));
        getrandom::fill(&mut random).map_err(fail)?;
        let hex = format!("{:032x}", u128::from_be_bytes(random));
        let uuid = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-");
        let (sender, events) = mpsc::channel();
        Ok(Self {
            client: client.clone(),
            parent: parent.to_owned(),
            marker,
            tag: format!("_c_{uuid}-"),
            data,
            node: None,
            may_have_node: false,
            is_confirmed: false,
            awaited: None,
            watcher: Watcher::pinned(sender),
            events,
        })
    }

    /// The zxid that created our node. Nodes reach the head in the order of theirs.
    pub fn token(&self) -> Option<Zxid> {
        self.node.as_ref().map(|node| node.czxid)
    }

    /// The names in the queue, head first.
    pub fn queue(&self) -> Result<Vec<String>> {
        let listing =
            unless(self.client.run(GetChildren::new(&self.parent)), &[ErrorCode::NoNode])?;
        let mut names = listing.map(|(names, _)| names).unwrap_or_default();
        // As text, like Curator, so that both agree on the head even among foreign names.
        let sequence = |name: &str| name.rsplit(self.marker).next().unwrap_or_default().to_owned();
        names.sort_by_cached_key(|name| sequence(name));
        Ok(names)
    }

    pub fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let read = self.client.get_data(&path::join(&self.parent, name));
        Ok(unless(read, &[ErrorCode::NoNode])?.map(|(data, _)| data))
    }

    /// Takes a place in the queue, unless we have one.
    pub fn enter(&mut self) -> Result<()> {
        if self.node.is_none() && self.may_have_node {
            self.node = self.find_own_node()?;
        }
        if self.node.is_none() {
            self.may_have_node = true;
            let path = path::join(&self.parent, &[&self.tag, self.marker].concat());
            let create = Create::new(path).data(self.data.clone()).ephemeral().sequential();
            let created =
                self.client.create_with_ancestors(&create, |up| Create::new(up).container())?;
            let name = path::split(&created.path).unwrap_or_default().1.to_owned();
            self.node = Some(Node { name, czxid: created.stat.czxid });
        }
        Ok(())
    }

    fn find_own_node(&self) -> Result<Option<Node>> {
        // This server may be behind the one that took the create.
        self.client.run(SyncPath::new(&self.parent))?;
        let Some(name) = self.queue()?.into_iter().find(|name| name.starts_with(&self.tag)) else {
            return Ok(None);
        };
        let stat = self.client.exists(&path::join(&self.parent, &name))?;
        Ok(stat.map(|stat| Node { name, czxid: stat.czxid }))
    }

    /// Returns whether we reached the head in time. A node that someone deletes is made again, at
    /// the back.
    pub fn wait_for_head(&mut self, timeout: Duration) -> Result<bool> {
        let started = Instant::now();
        loop {
            self.events.try_iter().for_each(drop);
            let is_head = unless_passing(self.advance())?;
            // A read-only server may still show the head to a session that the others have expired.
            if is_head == Some(true) && self.standing() == Standing::Held {
                return Ok(true);
            }
            let Some(rest) = timeout.checked_sub(started.elapsed()) else { return Ok(false) };
            match is_head {
                Some(false) if self.events.recv_timeout(rest).is_err() => return Ok(false),
                Some(true) => _ = self.events.recv_timeout(rest.min(RECHECK)),
                Some(false) | None => {}
            }
        }
    }

    /// Returns whether we are at the head. Either way, a watch will tell when that may change.
    fn advance(&mut self) -> Result<bool> {
        loop {
            self.is_confirmed = false;
            self.enter()?;
            let queue = self.queue()?;
            let own =
                self.node.as_ref().and_then(|own| queue.iter().position(|name| *name == own.name));
            let Some(place) = own else {
                self.node = None;
                continue;
            };
            // Only the one before us, so that a release wakes one contender and not all.
            let watched = path::join(&self.parent, &queue[place.saturating_sub(1)]);
            let read = self.client.run(GetData::new(&watched).watch(&self.watcher));
            if unless(read, &[ErrorCode::NoNode])?.is_some() {
                (self.is_confirmed, self.awaited) = (place == 0, (place > 0).then_some(watched));
                return Ok(place == 0);
            }
        }
    }

    /// For a contender that has reached the head. It asks the server only after an event.
    pub fn standing(&mut self) -> Standing {
        self.is_confirmed &= self.events.try_iter().count() == 0;
        let (Some(node), state) = (&self.node, self.client.state()) else { return Standing::Lost };
        match state {
            State::Connected if !self.client.is_vouched_for() => return Standing::InDoubt,
            State::Connected if self.is_confirmed => return Standing::Held,
            State::Connected => {}
            state if state.is_final() => return Standing::Lost,
            _ => return Standing::InDoubt,
        }
        // An `Exists` would leave a watch for good on a node that has gone.
        let read = GetData::new(path::join(&self.parent, &node.name)).watch(&self.watcher);
        match unless(self.client.run(read), &[ErrorCode::NoNode]) {
            Ok(Some((_, stat))) if stat.czxid == node.czxid => {
                self.is_confirmed = true;
                self.standing()
            }
            Err(_) if !self.client.state().is_final() => Standing::InDoubt,
            _ => {
                self.node = None;
                Standing::Lost
            }
        }
    }

    /// Returns as soon as the standing is not `current`, or at the end of `timeout`.
    pub fn wait_while(&mut self, current: Standing, timeout: Duration) -> Standing {
        let started = Instant::now();
        loop {
            let standing = self.standing();
            match timeout.checked_sub(started.elapsed()) {
                Some(rest) if standing == current && standing != Standing::Lost => {
                    // No event tells of late replies, or of anything while there is no watch.
                    let pause = match standing {
                        Standing::Held => self.client.session_timeout() / 12,
                        _ => RECHECK,
                    };
                    self.is_confirmed &= self.events.recv_timeout(pause.min(rest)).is_err();
                }
                _ => return standing,
            }
        }
    }

    /// If no server is in reach, the node is removed in the background once one is.
    pub fn leave(&mut self) -> Result<()> {
        if let Some(path) = self.awaited.take() {
            drop(self.client.submit(RemoveWatches::new(path, WatchKind::Data).only(&self.watcher)));
        }
        // Without a session nothing was sent, and no expiry would ever end a sweep.
        if !std::mem::take(&mut self.may_have_node) || self.client.session().is_none() {
            return Ok(());
        }
        let node = self.node.take().filter(|_| self.client.state() == State::Connected);
        let deleted = node.map(|node| self.client.delete(&path::join(&self.parent, &node.name)));
        match deleted
            .map(|outcome| unless(outcome, &[ErrorCode::NoNode, ErrorCode::SessionExpired]))
        {
            Some(Ok(_)) => Ok(()),
            Some(Err(error)) if !PASSING.contains(&error.code()) => Err(error),
            _ if self.client.state().is_final() => Ok(()),
            _ => sweep(&self.client, &self.parent, &self.tag),
        }
    }
}

impl Drop for Contender {
    fn drop(&mut self) {
        if let Err(error) = self.leave() {
            log::warn!("{error}");
        }
    }
}
