//! Reads a running member's snapshots and log, for another member that is catching up.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, SeekFrom};
use std::path::PathBuf;

use raft::eraftpb::Entry;

use super::manifest::{Manifest, Segment};
use super::segment::{Salt, SegmentReader, decode_record};
use super::store::{Series, Store};
use crate::error::{FileContext, Result};
use crate::storage::files::{DiskFile, FileHeader};

/// An open snapshot. A purge takes only its name away, and it can still be read to its end.
pub struct SnapshotReader {
    file: Box<dyn DiskFile>,
    path: PathBuf,
}

impl SnapshotReader {
    pub(super) fn open(store: &Store, index: u64) -> Result<Self> {
        let file = store.open_file(Series::Snapshot, index)?;
        Ok(Self { file, path: store.path_of(Series::Snapshot, index) })
    }

    /// Returns less than `max_bytes` only at the end of the file.
    pub fn read(&mut self, offset: u64, max_bytes: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        (self.file.seek(SeekFrom::Start(offset)))
            .and_then(|_| (&mut self.file).take(max_bytes as u64).read_to_end(&mut bytes))
            .during("read", || self.path.clone())?;
        Ok(bytes)
    }
}

/// Consecutive entries of one term, which are durable and committed.
#[derive(Clone, Copy)]
pub struct EntryRange {
    pub first: u64,
    pub last: u64,
    pub term: u64,
}

/// A place in the log, so that a read that follows on from the last needs no search.
///
/// The segments also hold entries that were later replaced. An index and a term name one entry in
/// all of a cluster's history, so those are told apart by their terms. And an entry is never first
/// written before the one that precedes it, so one pass finds them all.
#[derive(Default)]
pub struct LogReader {
    /// The index that follows the last read. It is zero if there was none, or if it failed.
    next_index: u64,
    /// Where the next record begins.
    segment: u64,
    offset: u64,
    /// What is left of the record before it.
    entries: VecDeque<Entry>,
}

impl LogReader {
    /// `None` if the entries have been purged.
    pub(super) fn read(&mut self, store: &Store, range: EntryRange) -> Result<Option<Vec<Entry>>> {
        if std::mem::take(&mut self.next_index) != range.first {
            *self = Self::default();
        }
        let (manifest, mut found) = (store.manifest(), Vec::new());
        let outcome = self.search(store, &manifest, range, &mut found);
        if outcome.is_ok() {
            self.next_index = range.last + 1;
            return Ok(Some(found));
        }
        let may_be_purged = Some(range.first) <= store.manifest().log_start;
        if may_be_purged { Ok(None) } else { outcome.map(|()| None) }
    }

    fn search(
        &mut self,
        store: &Store,
        manifest: &Manifest,
        range: EntryRange,
        found: &mut Vec<Entry>,
    ) -> Result {
        let mut is_complete = self.take_entries(range, found);
        for &Segment { number, seal } in &manifest.segments {
            let wanted = range.first + found.len() as u64;
            if is_complete {
                break;
            } else if number < self.segment || seal.is_some_and(|it| it.highest_index < wanted) {
                continue;
            } else if number > self.segment {
                self.segment = number;
                self.offset = FileHeader::BYTES as u64;
            }
            // Opened afresh for each read, since what lies past the last record may change.
            let path = || store.path_of(Series::Segment, number);
            let mut file = store.open_file(Series::Segment, number)?;
            file.seek(SeekFrom::Start(self.offset)).during("read", path)?;
            let mut reader = SegmentReader::at(self.offset, file, Salt::new(manifest, number));
            while !is_complete && let Some(body) = reader.next_record().during("read", path)? {
                let Ok((entries, _)) = decode_record(body) else { break };
                let wanted = range.first + found.len() as u64;
                if entries.first().is_some_and(|it| it.index > wanted && it.term == range.term) {
                    return Err(missing(wanted)).during("read", path);
                }
                self.entries = entries.into();
                self.offset = reader.offset();
                is_complete = self.take_entries(range, found);
            }
            if !is_complete && seal.is_none_or(|seal| seal.bytes != self.offset) {
                return Err(missing(range.first + found.len() as u64)).during("read", path);
            }
        }
        let outcome = if is_complete { Ok(()) } else { Err(missing(range.last)) };
        outcome.during("read", || store.logs.path().to_owned())
    }

    /// Moves the wanted entries of the current record to `found`. Returns whether that has them all.
    fn take_entries(&mut self, range: EntryRange, found: &mut Vec<Entry>) -> bool {
        loop {
            let wanted = range.first + found.len() as u64;
            if wanted > range.last {
                return true;
            }
            let Some(entry) = self.entries.pop_front() else { return false };
            if (entry.index, entry.term) == (wanted, range.term) {
                found.push(entry);
            }
        }
    }
}

fn missing(index: u64) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("it is damaged at or before entry {index}"))
}
