//! The watches that are set, and who listens to each.

use std::collections::{BTreeMap, HashSet};

use crate::client::watcher::Listener;
use crate::protocol::{EventType, SetWatches, WatchKind, Zxid, path};

/// The most that one request restores, so that it stays far below any server's limit.
const RESTORE_BATCH_BYTES: usize = 128 << 10;
/// The length prefix, the header, the zxid and five counts.
const RESTORE_OVERHEAD_BYTES: usize = 4 + 8 + 8 + 5 * 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Watch {
    Data,
    /// A watch for the creation of a missing node. On a node that exists, `exists` sets `Data`.
    Exists,
    Children,
    Persistent,
    Recursive,
}

impl Watch {
    pub const ALL: [Self; 5] =
        [Self::Data, Self::Exists, Self::Children, Self::Persistent, Self::Recursive];

    pub fn is_of(self, kind: WatchKind) -> bool {
        match kind {
            WatchKind::Any => true,
            WatchKind::Data => matches!(self, Self::Data | Self::Exists),
            WatchKind::Children => self == Self::Children,
            WatchKind::Persistent => self == Self::Persistent,
            WatchKind::Recursive => self == Self::Recursive,
        }
    }
}

/// For each [`Watch`], the listeners by the server's path. No list is empty.
#[derive(Default)]
pub struct Watches([BTreeMap<String, Vec<Listener>>; 5]);

impl Watches {
    pub fn add(&mut self, watch: Watch, path: String, listener: Listener) {
        // Most paths have one listener, and a list would begin with room for four.
        let listeners = self.0[watch as usize].entry(path).or_insert_with(|| Vec::with_capacity(1));
        if listeners.iter().all(|other| other.identity() != listener.identity()) {
            listeners.push(listener);
        }
    }

    pub fn contains(&self, path: &str, kind: WatchKind) -> bool {
        let mut tables = Watch::ALL.iter().zip(&self.0);
        tables.any(|(watch, table)| watch.is_of(kind) && table.contains_key(path))
    }

    /// Removes the listener with the identity `only`, or else all but those of recipes. Returns
    /// whether there was any.
    pub fn remove(&mut self, path: &str, kind: WatchKind, only: Option<usize>) -> bool {
        let mut removed = false;
        for (_, table) in Watch::ALL.iter().zip(&mut self.0).filter(|(watch, _)| watch.is_of(kind))
        {
            let Some(listeners) = table.get_mut(path) else { continue };
            let is_removed = |listener: &mut Listener| match only {
                Some(identity) => identity == listener.identity(),
                None => !listener.belongs_to_recipe(),
            };
            removed |= listeners.extract_if(.., is_removed).count() > 0;
            if listeners.is_empty() {
                table.remove(path);
            }
        }
        removed
    }

    /// Calls `notify` once for each listener of the event, and removes the one-shot watches.
    pub fn trigger(&mut self, event: EventType, path: &str, notify: impl FnMut(&Listener)) {
        let one_shots: &[Watch] = match event {
            EventType::Created | EventType::DataChanged => &[Watch::Data, Watch::Exists],
            EventType::ChildrenChanged => &[Watch::Children],
            EventType::Deleted => &[Watch::Data, Watch::Exists, Watch::Children],
        };
        let fired: Vec<_> =
            one_shots.iter().filter_map(|&watch| self.0[watch as usize].remove(path)).collect();
        let recursive = path::prefixes(path, usize::MAX)
            .take_while(|_| event != EventType::ChildrenChanged)
            .filter_map(|path| self.0[Watch::Recursive as usize].get(path));
        let lists =
            fired.iter().chain(self.0[Watch::Persistent as usize].get(path)).chain(recursive);
        distinct(lists.flatten()).for_each(notify);
    }

    /// Every listener, once for each watch that it has.
    pub fn listeners(&self) -> impl Iterator<Item = &Listener> {
        self.0.iter().flat_map(BTreeMap::values).flatten()
    }

    /// The requests that set every watch again.
    pub fn restore(&self, last_zxid_seen: Zxid) -> Vec<SetWatches<'_>> {
        let (mut batches, mut room) = (Vec::new(), 0);
        for (watch, table) in Watch::ALL.iter().zip(&self.0) {
            for path in table.keys() {
                let bytes = 4 + path.len();
                if bytes > room {
                    batches.push(SetWatches { last_zxid_seen, ..SetWatches::default() });
                    room = RESTORE_BATCH_BYTES - RESTORE_OVERHEAD_BYTES;
                }
                room = room.saturating_sub(bytes);
                let batch = batches.last_mut().expect("the first path starts one");
                let list = match watch {
                    Watch::Data => &mut batch.data,
                    Watch::Exists => &mut batch.exists,
                    Watch::Children => &mut batch.children,
                    Watch::Persistent => &mut batch.persistent,
                    Watch::Recursive => &mut batch.recursive,
                };
                list.push(path.into());
            }
        }
        batches
    }
}

/// Keeps the first listener of each watcher.
pub fn distinct<'a>(
    listeners: impl Iterator<Item = &'a Listener>,
) -> impl Iterator<Item = &'a Listener> {
    let mut seen = HashSet::new();
    listeners.filter(move |listener| seen.insert(listener.identity()))
}
