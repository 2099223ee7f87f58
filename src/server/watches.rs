//! Which connections watch which paths.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use crate::net::ConnectionId;
use crate::protocol::{EventType, WatchKind};

/// A watch counts once more for each this many bytes of its path.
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

    /// How many there are, as the limit on them counts.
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

/// The watches of one kind, indexed both ways. No set in it is empty.
#[derive(Default)]
pub struct WatchTable {
    by_path: HashMap<Arc<str>, BTreeSet<ConnectionId>>,
    by_connection: HashMap<ConnectionId, HashSet<Arc<str>>>,
    /// No watched path is longer, so a deep path's longer ancestors need no look.
    longest_path: usize,
    weight: usize,
    weights: HashMap<ConnectionId, usize>,
}

impl WatchTable {
    pub fn add(&mut self, connection: ConnectionId, path: &str) {
        let shared =
            self.by_path.get_key_value(path).map_or_else(|| path.into(), |(p, _)| p.clone());
        if self.by_path.entry(Arc::clone(&shared)).or_default().insert(connection) {
            self.by_connection.entry(connection).or_default().insert(shared);
            self.longest_path = self.longest_path.max(path.len());
            self.weight += weight(path);
            *self.weights.entry(connection).or_default() += weight(path);
        }
    }

    pub fn watches(&self) -> impl Iterator<Item = (ConnectionId, &str)> {
        self.by_connection
            .iter()
            .flat_map(|(&id, paths)| paths.iter().map(move |path| (id, &**path)))
    }

    pub fn watch_count(&self) -> usize {
        self.by_connection.values().map(HashSet::len).sum()
    }

    pub fn path_count(&self) -> usize {
        self.by_path.len()
    }

    pub fn has_watcher(&self, connection: ConnectionId) -> bool {
        self.by_connection.contains_key(&connection)
    }

    fn contains(&self, connection: ConnectionId, path: &str) -> bool {
        self.by_path.get(path).is_some_and(|watchers| watchers.contains(&connection))
    }

    #[inline]
    fn find_watchers(&self, path: &str, found: &mut Vec<ConnectionId>) {
        found.extend(self.by_path.get(path).into_iter().flatten());
    }

    #[inline]
    fn find_watchers_at_or_above(&self, path: &str, found: &mut Vec<ConnectionId>) {
        if self.by_path.is_empty() {
            return;
        }
        let ends = path.match_indices('/').map(|(slash, _)| slash.max(1)).chain([path.len()]);
        for end in ends.take_while(|&end| end <= self.longest_path) {
            self.find_watchers(&path[..end], found);
        }
    }

    #[inline]
    fn take_watchers(&mut self, path: &str, found: &mut Vec<ConnectionId>) {
        // Unlike a lookup, a removal hashes the path even when there is nothing to find.
        if self.by_path.is_empty() {
            return;
        }
        for connection in self.by_path.remove(path).into_iter().flatten() {
            self.forget_path(connection, path);
            found.push(connection);
        }
    }

    fn remove(&mut self, connection: ConnectionId, path: &str) -> bool {
        self.forget_path(connection, path);
        self.forget_watcher(connection, path)
    }

    fn remove_all(&mut self, connection: ConnectionId) {
        self.weight -= self.weights.remove(&connection).unwrap_or(0);
        for path in self.by_connection.remove(&connection).into_iter().flatten() {
            self.forget_watcher(connection, &path);
        }
    }

    fn forget_path(&mut self, connection: ConnectionId, path: &str) {
        let Some(paths) = self.by_connection.get_mut(&connection) else { return };
        if paths.remove(path) {
            self.weight -= weight(path);
            self.weights.entry(connection).and_modify(|sum| *sum -= weight(path));
        }
        if paths.is_empty() {
            self.by_connection.remove(&connection);
            self.weights.remove(&connection);
        }
    }

    fn forget_watcher(&mut self, connection: ConnectionId, path: &str) -> bool {
        let Some(watchers) = self.by_path.get_mut(path) else { return false };
        let was_watching = watchers.remove(&connection);
        if watchers.is_empty() {
            self.by_path.remove(path);
        }
        was_watching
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
        let is_empty =
            |table: &mut WatchTable| table.by_path.len() + table.by_connection.len() == 0;
        assert!(watches.tables(WatchKind::Any).all(is_empty));
    }
}
