//! A local copy of a subtree.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};

use log::warn;

use super::{persist, unless, unless_passing};
use crate::client::op::{AddWatch, GetData, RemoveWatches};
use crate::client::{
    Client, Error, ErrorCode, Event, Result, Stat, State, WatchKind, Watcher, lock,
};
use crate::protocol::path;

/// A node that the client may not read is treated as missing.
const UNSEEN: &[ErrorCode] = &[ErrorCode::NoNode, ErrorCode::NoAuth];

/// Reading all at once would hold a second copy of the subtree after each break.
const READS_PER_BATCH: usize = 1024;

/// A node as it was last read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CachedNode {
    /// Its path.
    pub path: String,
    /// Its data.
    pub data: Vec<u8>,
    /// Its metadata. What concerns its children or its ACL is not kept current.
    pub stat: Stat,
}

/// A change to a [`Cache`]. Several quick changes to one node may come as one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// A node has appeared.
    Created(Arc<CachedNode>),
    /// A node's data was set.
    Updated(Arc<CachedNode>),
    /// A node has gone. This is how it was last seen.
    Deleted(Arc<CachedNode>),
}

#[derive(Default)]
struct Contents {
    nodes: BTreeMap<String, Arc<CachedNode>>,
    subscribers: Vec<mpsc::Sender<Change>>,
    /// Whether the copy was whole at the last event, and no break has come since.
    is_following: bool,
    has_ended: bool,
}

/// A copy of a subtree that follows the server, on a thread of its own. After a break it reads the
/// subtree again and reports the differences. It ends with the session, or when dropped.
///
/// Servers send no event for a change of ACL, so a node that one hides or reveals stays as it was
/// until the next break. Use ZooKeeper 3.9 or later: before it, a one-shot watch on the root, from
/// the same client, replaces the cache's.
///
/// ```
/// # let server = paddock::Server::start(paddock::Config::in_memory())?;
/// # let client = paddock::Client::connect(&server.address().to_string())?;
/// use paddock::client::recipes::{Cache, Change};
///
/// let cache = Cache::start(&client, "/config")?;
/// let changes = cache.subscribe();
/// client.create("/config", "v1")?;
/// assert!(matches!(changes.recv()?, Change::Created(_)));
/// assert_eq!(cache.get("/config").unwrap().data, b"v1");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Cache {
    client: Client,
    contents: Arc<Mutex<Contents>>,
    /// Reaches the thread, as the client's events do.
    events: mpsc::Sender<Event>,
    thread: Option<JoinHandle<()>>,
}

impl Cache {
    /// Returns once the subtree at `root`, which need not exist, has been read.
    pub fn start(client: &Client, root: &str) -> Result<Self> {
        let (sender, events) = mpsc::channel();
        let (contents, watcher) = (Arc::default(), Watcher::pinned(sender.clone()));
        let follower = Follower {
            client: client.clone(),
            root: root.to_owned(),
            contents: Arc::clone(&contents),
            watcher,
        };
        persist(client, || follower.read_all())?;
        let thread = thread::Builder::new().name("paddock-cache".into());
        let thread = thread.spawn(move || follower.follow(&events));
        let thread = Some(thread.map_err(|error| Error::new("cache", root, error))?);
        Ok(Self { client: client.clone(), contents, events: sender, thread })
    }

    /// The node at `path`.
    pub fn get(&self, path: &str) -> Option<Arc<CachedNode>> {
        lock(&self.contents).nodes.get(path).cloned()
    }

    /// The children of the node at `path`, by name.
    pub fn children(&self, path: &str) -> Vec<Arc<CachedNode>> {
        let (prefix, contents) = (path::join(path, ""), lock(&self.contents));
        let (mut children, mut nodes) = (Vec::new(), contents.nodes.range(prefix.clone()..));
        while let Some((path, node)) = nodes.next()
            && let Some(rest) = path.strip_prefix(&prefix)
        {
            match rest.split_once('/') {
                // `0` follows `/`, so this passes over all of that child's descendants.
                Some((child, _)) => nodes = contents.nodes.range(format!("{prefix}{child}0")..),
                None if rest.is_empty() => {}
                None => children.push(node.clone()),
            }
        }
        children
    }

    /// Every node, by path.
    pub fn nodes(&self) -> Vec<Arc<CachedNode>> {
        lock(&self.contents).nodes.values().cloned().collect()
    }

    /// Gives [`Change::Created`] for each node now there, and then every change. The channel closes
    /// when the cache ends.
    pub fn subscribe(&self) -> mpsc::Receiver<Change> {
        let ((sender, receiver), mut contents) = (mpsc::channel(), lock(&self.contents));
        contents.nodes.values().for_each(|node| _ = sender.send(Change::Created(node.clone())));
        if !contents.has_ended {
            contents.subscribers.push(sender);
        }
        receiver
    }

    /// False from a break until the copy has caught up, and for good once the session has ended.
    pub fn is_following(&self) -> bool {
        let is_connected = matches!(self.client.state(), State::Connected | State::ReadOnly);
        is_connected && lock(&self.contents).is_following
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        _ = self.events.send(Event::State(State::Closed));
        self.thread.take().map(JoinHandle::join);
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nodes = lock(&self.contents).nodes.len();
        f.debug_struct("Cache").field("nodes", &nodes).finish_non_exhaustive()
    }
}

/// Reads a node whenever its watch fires. A read may show a later change than the event, but that
/// change has an event of its own to come, so the copy always catches up.
struct Follower {
    client: Client,
    root: String,
    contents: Arc<Mutex<Contents>>,
    watcher: Watcher,
}

impl Follower {
    fn follow(self, events: &mpsc::Receiver<Event>) {
        loop {
            let is_following = lock(&self.contents).is_following;
            let first = is_following.then(|| events.recv().ok()).flatten();
            let (mut changed, mut has_gap) = (Vec::new(), !is_following);
            for event in first.into_iter().chain(events.try_iter()) {
                match event {
                    Event::Node { path, .. } => changed.push(path),
                    Event::State(state) if state.is_final() => return,
                    Event::State(state) => has_gap |= state == State::Connecting,
                }
            }
            let outcome = if has_gap { self.read_all() } else { self.read(changed) };
            lock(&self.contents).is_following = outcome.is_ok();
            if let Err(error) = unless_passing(outcome) {
                return warn!("the cache of {} has ended: {error}", self.root);
            }
        }
    }

    fn read_all(&self) -> Result<()> {
        lock(&self.contents).is_following = false;
        self.client.run(AddWatch::recursive(&self.root, &self.watcher))?;
        let found = unless(self.client.walk(&self.root, UNSEEN), UNSEEN)?.unwrap_or_default();
        let is_found: HashSet<_> = found.iter().collect();
        let known: Vec<_> = lock(&self.contents).nodes.keys().rev().cloned().collect();
        let mut paths: Vec<_> = known.into_iter().filter(|path| !is_found.contains(path)).collect();
        paths.extend(found);
        self.read(paths)?;
        lock(&self.contents).is_following = true;
        Ok(())
    }

    fn read(&self, mut paths: Vec<String>) -> Result<()> {
        let mut seen = HashSet::new();
        paths.retain(|path| seen.insert(path.clone()));
        for batch in paths.chunks(READS_PER_BATCH) {
            let reads = batch.iter().map(|path| (path, self.client.submit(GetData::new(path))));
            for (path, read) in reads.collect::<Vec<_>>() {
                let found = unless(read.wait(), UNSEEN)?;
                lock(&self.contents).update(path.clone(), found);
            }
        }
        Ok(())
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        let remove = RemoveWatches::new(&self.root, WatchKind::Recursive).only(&self.watcher);
        drop(self.client.submit(remove));
        let mut contents = lock(&self.contents);
        (contents.is_following, contents.has_ended, contents.subscribers) =
            (false, true, Vec::new());
    }
}

impl Contents {
    fn update(&mut self, path: String, found: Option<(Vec<u8>, Stat)>) {
        let new = found.map(|(data, stat)| Arc::new(CachedNode { path: path.clone(), data, stat }));
        let old = match &new {
            Some(node) => self.nodes.insert(path, node.clone()),
            None => self.nodes.remove(&path),
        };
        let changes = match (old, new) {
            (Some(old), Some(new)) if old.stat.czxid == new.stat.czxid => {
                [(old.stat.mzxid != new.stat.mzxid).then_some(Change::Updated(new)), None]
            }
            (old, new) => [old.map(Change::Deleted), new.map(Change::Created)],
        };
        for change in changes.into_iter().flatten() {
            self.subscribers.retain(|subscriber| subscriber.send(change.clone()).is_ok());
        }
    }
}
