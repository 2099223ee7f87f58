//! The recent entries, which Raft reads. The disk has them too, but is read only at the start.

use std::cell::Cell;
use std::collections::VecDeque;

use raft::eraftpb::{Entry, HardState, Snapshot};
use raft::{GetEntriesContext, RaftState, StorageError};

use super::snapshot_meta::SnapshotMeta;
use crate::storage::raft::entry_bytes;

pub struct Log {
    /// The index and term of the entry before the first.
    base: (u64, u64),
    entries: VecDeque<Entry>,
    bytes: usize,
    /// The newest snapshot on disk.
    pub snapshot: Option<SnapshotMeta>,
    /// A new snapshot has been asked for. Raft asks through a shared reference, hence the `Cell`.
    pub wants_snapshot: Cell<bool>,
    /// The term, vote and commit index that Raft starts from. It reads them only once.
    hard_state: HardState,
}

impl Log {
    pub fn new(
        snapshot: Option<SnapshotMeta>,
        base: (u64, u64),
        entries: VecDeque<Entry>,
        hard_state: HardState,
    ) -> Self {
        Self {
            base,
            bytes: entries.iter().map(entry_bytes).sum(),
            entries,
            snapshot,
            wants_snapshot: Cell::new(false),
            hard_state,
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Appends `entries`, in place of any that the log has from their first index on.
    pub fn append(&mut self, entries: &[Entry]) {
        let Some(first) = entries.first() else { return };
        for replaced in self.entries.drain(self.position(first.index)..) {
            self.bytes -= entry_bytes(&replaced);
        }
        self.bytes += entries.iter().map(entry_bytes).sum::<usize>();
        self.entries.extend(entries.iter().cloned());
    }

    /// Drops entries up to `index`, but only while there are more than `kept_bytes`.
    pub fn trim(&mut self, index: u64, kept_bytes: usize) {
        while self.bytes > kept_bytes
            && let Some(entry) = self.entries.pop_front_if(|entry| entry.index <= index)
        {
            self.bytes -= entry_bytes(&entry);
            self.base = (entry.index, entry.term);
        }
        if self.entries.capacity() / 4 > self.entries.len() {
            self.entries.shrink_to(2 * self.entries.len());
        }
    }

    fn position(&self, index: u64) -> usize {
        (index - self.base.0 - 1) as usize
    }
}

impl raft::Storage for Log {
    fn initial_state(&self) -> raft::Result<RaftState> {
        let conf = self.snapshot.as_ref().map(|meta| meta.conf.clone());
        Ok(RaftState::new(self.hard_state.clone(), conf.unwrap_or_default()))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_bytes: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        if low <= self.base.0 {
            return Err(StorageError::Compacted.into());
        }
        let (max_bytes, mut bytes) = (max_bytes.into().unwrap_or(u64::MAX), 0);
        let fitting =
            self.entries.range(self.position(low)..self.position(high)).take_while(|entry| {
                bytes += entry_bytes(entry) as u64;
                entry.index == low || bytes <= max_bytes
            });
        Ok(fitting.cloned().collect())
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        match self.base {
            (base, _) if index < base => Err(StorageError::Compacted.into()),
            (base, term) if index == base => Ok(term),
            _ => Ok(self.entries.get(self.position(index)).ok_or(StorageError::Unavailable)?.term),
        }
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.base.0 + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.base.0 + self.entries.len() as u64)
    }

    /// A snapshot is of use only if the entries after it are still here, and its configuration
    /// lists the receiver. Otherwise a new one is taken, and Raft tries again later.
    fn snapshot(&self, _: u64, to: u64) -> raft::Result<Snapshot> {
        let usable =
            self.snapshot.as_ref().filter(|meta| meta.index >= self.base.0 && meta.includes(to));
        self.wants_snapshot.update(|wants| wants || usable.is_none());
        Ok(usable.ok_or(StorageError::SnapshotTemporarilyUnavailable)?.descriptor())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_memory_of_a_long_log_is_given_back() {
        let entries = (1..=10_000).map(|index| Entry { index, ..Entry::default() }).collect();
        let mut log = Log::new(None, (0, 0), entries, HardState::default());
        log.trim(u64::MAX, 100 * size_of::<Entry>());
        assert_eq!((log.base.0, log.entries.len()), (9_900, 100));
        assert!(log.entries.capacity() < 400);
    }
}
