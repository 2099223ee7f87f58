//! Which connections watch which paths.
//!
//! A watch belongs to a connection and ends with it. A client that reconnects sets its watches again.

use std::collections::{BTreeMap, BTreeSet};

use crate::database::{CowSlab, PathIndex};
use crate::net::ConnectionId;
use crate::protocol::{EventType, WatchKind, path};

/// Towards `maxWatches`, a watch counts as one, plus one for every so many bytes of its path.
const PATH_BYTES_PER_WATCH: usize = 256;

fn weight(path: &str) -> usize {
    1 + path.len() / PATH_BYTES_PER_WATCH
}

#[derive(Default)]
pub struct Watches {
    pub data: WatchTable,
    pub children: WatchTable,
    pub persistent: WatchTable,
    pub recursive: WatchTable,
}

impl Watches {
    /// Puts in `watchers` each connection to be told of the event, once, and ends the one-shot
    /// watches that it sets off.
    #[inline]
    pub fn trigger(&mut self, event: EventType, path: &str, watchers: &mut Vec<ConnectionId>) {
        watchers.clear();
        if event != EventType::ChildrenChanged {
            self.data.take_watchers(path, watchers);
            self.recursive.find_watchers_at_or_above(path, watchers);
        }
        if let EventType::ChildrenChanged | EventType::Deleted = event {
            self.children.take_watchers(path, watchers);
        }
        self.persistent.find_watchers(path, watchers);
        watchers.sort_unstable();
        watchers.dedup();
    }

    pub fn contains(&mut self, connection: ConnectionId, path: &str, kind: WatchKind) -> bool {
        self.tables(kind).any(|table| table.contains(connection, path))
    }

    /// Returns whether there was any to remove.
    pub fn remove(&mut self, connection: ConnectionId, path: &str, kind: WatchKind) -> bool {
        self.tables(kind).fold(false, |removed, table| table.remove(connection, path) | removed)
    }

    pub fn remove_all(&mut self, connection: ConnectionId) {
        self.tables(WatchKind::Any).for_each(|table| table.remove_all(connection));
    }

    /// The number of watches, as `maxWatches` counts them.
    #[inline]
    pub fn weight(&self) -> usize {
        self.data.weight + self.children.weight + self.persistent.weight + self.recursive.weight
    }

    pub fn weight_of(&self, connection: ConnectionId) -> usize {
        let tables = [&self.data, &self.children, &self.persistent, &self.recursive];
        tables.iter().filter_map(|table| table.weights.get(&connection)).sum()
    }

    fn tables(&mut self, wanted: WatchKind) -> impl Iterator<Item = &mut WatchTable> {
        let tables = [
            (WatchKind::Data, &mut self.data),
            (WatchKind::Children, &mut self.children),
            (WatchKind::Persistent, &mut self.persistent),
            (WatchKind::Recursive, &mut self.recursive),
        ];
        let is_wanted = move |kind| wanted == kind || wanted == WatchKind::Any;
        tables.into_iter().filter_map(move |(kind, table)| is_wanted(kind).then_some(table))
    }
}

type PathId = u32;

/// The watches of one kind, indexed both ways. Every part grows and shrinks in small steps, so a
/// million watches bring no pause and leave no memory behind.
#[derive(Default)]
pub struct WatchTable {
    /// The paths that have a watcher.
    paths: CowSlab<Box<str>>,
    path_count: usize,
    index: PathIndex,
    by_path: BTreeSet<(PathId, ConnectionId)>,
    by_connection: BTreeSet<(ConnectionId, PathId)>,
    /// No watched path is longer, so longer ancestors of a changed path need no lookup.
    longest_path: usize,
    weight: usize,
    /// Each connection's part of `weight`. A connection without watches has no entry.
    weights: BTreeMap<ConnectionId, usize>,
}

impl WatchTable {
    pub fn add(&mut self, connection: ConnectionId, path: &str) {
        let id = self.find(path).unwrap_or_else(|| self.add_path(path));
        if self.by_path.insert((id, connection)) {
            self.by_connection.insert((connection, id));
            self.weight += weight(path);
            *self.weights.entry(connection).or_default() += weight(path);
        }
    }

    pub fn watches(&self) -> impl Iterator<Item = (ConnectionId, &str)> {
        self.by_connection.iter().map(|&(connection, id)| (connection, self.path(id)))
    }

    pub fn watch_count(&self) -> usize {
        self.by_path.len()
    }

    pub fn path_count(&self) -> usize {
        self.path_count
    }

    pub fn has_watcher(&self, connection: ConnectionId) -> bool {
        self.weights.contains_key(&connection)
    }

    fn contains(&self, connection: ConnectionId, path: &str) -> bool {
        self.find(path).is_some_and(|id| self.by_path.contains(&(id, connection)))
    }

    #[inline]
    fn find_watchers(&self, path: &str, found: &mut Vec<ConnectionId>) {
        if let Some(id) = self.find(path) {
            found.extend(self.watchers(id));
        }
    }

    #[inline]
    fn find_watchers_at_or_above(&self, path: &str, found: &mut Vec<ConnectionId>) {
        if self.path_count > 0 {
            for path in path::prefixes(path, self.longest_path) {
                self.find_watchers(path, found);
            }
        }
    }

    #[inline]
    fn take_watchers(&mut self, path: &str, found: &mut Vec<ConnectionId>) {
        let Some(id) = self.find(path) else { return };
        let first = found.len();
        found.extend(self.watchers(id));
        for &connection in &found[first..] {
            self.unlink(connection, id);
        }
        self.remove_path_if_unwatched(id);
    }

    fn remove(&mut self, connection: ConnectionId, path: &str) -> bool {
        let Some(id) = self.find(path) else { return false };
        let was_watching = self.unlink(connection, id);
        self.remove_path_if_unwatched(id);
        was_watching
    }

    fn remove_all(&mut self, connection: ConnectionId) {
        let Some(weight) = self.weights.remove(&connection) else { return };
        self.weight -= weight;
        let all = (connection, PathId::MIN)..=(connection, PathId::MAX);
        for (_, id) in Vec::from_iter(self.by_connection.extract_if(all, |_| true)) {
            self.by_path.remove(&(id, connection));
            self.remove_path_if_unwatched(id);
        }
    }

    fn path(&self, id: PathId) -> &str {
        &self.paths.slots()[id]
    }

    #[inline]
    fn find(&self, path: &str) -> Option<PathId> {
        // Most tables are empty, and need no hash.
        let key = (self.path_count > 0).then(|| self.index.key(path))?;
        self.index.find(key.hash, |id| self.path(id) == path)
    }

    fn watchers(&self, id: PathId) -> impl Iterator<Item = ConnectionId> {
        let from_first = self.by_path.range((id, ConnectionId { slot: 0, generation: 0 })..);
        from_first.map_while(move |&(other, connection)| (other == id).then_some(connection))
    }

    fn add_path(&mut self, path: &str) -> PathId {
        let id = self.paths.insert(path.into());
        self.index.insert(self.index.key(path), id);
        self.path_count += 1;
        self.longest_path = self.longest_path.max(path.len());
        id
    }

    fn remove_path_if_unwatched(&mut self, id: PathId) {
        if self.watchers(id).next().is_none() {
            let path = self.paths.remove(id);
            self.index.remove(self.index.key(&path), id);
            self.path_count -= 1;
        }
    }

    /// Returns whether the connection was watching.
    fn unlink(&mut self, connection: ConnectionId, id: PathId) -> bool {
        if !self.by_path.remove(&(id, connection)) {
            return false;
        }
        self.by_connection.remove(&(connection, id));
        let weight = weight(self.path(id));
        self.weight -= weight;
        let sum = self.weights.entry(connection).or_default();
        *sum -= weight;
        if *sum == 0 {
            self.weights.remove(&connection);
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use EventType::*;

    fn id(slot: u32) -> ConnectionId {
        ConnectionId { slot, generation: 0 }
    }

    fn trigger(watches: &mut Watches, event: EventType, path: &str) -> Vec<u32> {
        let mut watchers = Vec::new();
        watches.trigger(event, path, &mut watchers);
        watchers.iter().map(|watcher| watcher.slot).collect()
    }

    /// Connections 0 to 3 hold one kind each, and 4 holds them all.
    fn every_kind_on(path: &str) -> Watches {
        let mut watches = Watches::default();
        for (slot, table) in (0..).zip(watches.tables(WatchKind::Any)) {
            table.add(id(slot), path);
            table.add(id(4), path);
        }
        watches
    }

    #[test]
    fn each_kind_hears_its_events_and_one_shots_hear_one() {
        for (event, path, first, second) in [
            (Created, "/a", &[0, 2, 3, 4][..], &[2, 3, 4][..]),
            (DataChanged, "/a", &[0, 2, 3, 4], &[2, 3, 4]),
            (Deleted, "/a", &[0, 1, 2, 3, 4], &[2, 3, 4]),
            (ChildrenChanged, "/a", &[1, 2, 4], &[2, 4]),
            (Created, "/a/b/c", &[3, 4], &[3, 4]),
            (ChildrenChanged, "/a/b", &[], &[]),
            (Created, "/ab", &[], &[]),
        ] {
            let mut watches = every_kind_on("/a");
            assert_eq!(trigger(&mut watches, event, path), first, "{event:?} {path}");
            assert_eq!(trigger(&mut watches, event, path), second, "{event:?} {path}");
        }
    }

    #[test]
    fn a_recursive_watch_on_the_root_hears_everything() {
        let mut watches = every_kind_on("/");
        assert_eq!(trigger(&mut watches, Deleted, "/a/b"), [3, 4]);
        assert_eq!(trigger(&mut watches, DataChanged, "/"), [0, 2, 3, 4]);
    }

    #[test]
    fn removal_goes_by_kind_and_leaves_nothing_behind() {
        let mut watches = every_kind_on("/a");
        assert!(watches.remove(id(4), "/a", WatchKind::Data));
        assert!(!watches.remove(id(4), "/a", WatchKind::Data));
        assert!(watches.contains(id(4), "/a", WatchKind::Any));
        assert!(watches.remove(id(4), "/a", WatchKind::Any));
        assert!(!watches.contains(id(4), "/a", WatchKind::Any));
        (0..4).for_each(|slot| watches.remove_all(id(slot)));
        let is_empty = |table: &mut WatchTable| {
            table.by_path.len() + table.by_connection.len() + table.weights.len() == 0
                && table.paths.slots().iter().count() + table.path_count + table.weight == 0
        };
        assert!(watches.tables(WatchKind::Any).all(is_empty));
    }
}
