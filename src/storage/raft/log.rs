//! Writes the Raft log.

use std::sync::Arc;

use log::warn;
use raft::eraftpb::Entry;

use super::base_dirs::rename;
use super::manifest::Manifest;
use super::segment::{Record, SegmentWriter};
use super::store::{Series, Store};
use super::{Checkpoint, Identity, LogJob, MemberDirectory, PersistentState};
use crate::database::Image;
use crate::error::{FileContext, Result};

/// A longer run of appends takes more than one write.
const MAX_RECORD_BYTES: usize = 64 << 20;

/// A write or sync that fails consumes the log: the system may have dropped the data and would
/// report the next sync as a success.
pub struct RaftLog {
    directory: Arc<MemberDirectory>,
    sync: bool,
    /// `None` until the member founds or joins a cluster.
    open: Option<OpenLog>,
}

pub struct OpenLog {
    store: Arc<Store>,
    segment: SegmentWriter,
    record: Record,
    state: PersistentState,
    last_index: u64,
}

impl RaftLog {
    pub(super) fn new(directory: Arc<MemberDirectory>, sync: bool, open: Option<OpenLog>) -> Self {
        Self { directory, sync, open }
    }

    /// Returns once every job is durable.
    pub fn write(mut self, jobs: Vec<LogJob>) -> Result<Self> {
        let sync = self.sync;
        for job in jobs {
            match job {
                LogJob::Found { identity, checkpoint, image, state } => {
                    self.form(identity, Some((&checkpoint, &image)), state)?;
                }
                LogJob::Join { identity, state } => self.form(identity, None, state)?,
                LogJob::Append { entries, state } => self.open().append(&entries, state, sync)?,
                LogJob::Install { checkpoint, state } => self.open().install(&checkpoint, state)?,
                LogJob::Roll => self.open().roll()?,
            }
        }
        self.open.as_mut().map_or(Ok(()), |log| log.flush(sync))?;
        Ok(self)
    }

    pub fn close(self) -> Result {
        let Some(mut log) = self.open else { return Ok(()) };
        log.finish_segment()?;
        // Everything is safe without it, so a full disk is no failure here.
        let noted = log.store.amend(|m| m.seal_last_segment(log.segment.seal, &log.state));
        noted.unwrap_or_else(|error| warn!("{error}"));
        Ok(())
    }

    fn open(&mut self) -> &mut OpenLog {
        self.open.as_mut().expect("a member founds or joins a cluster first")
    }

    fn form(
        &mut self,
        identity: Identity,
        seed: Option<(&Checkpoint, &Image)>,
        state: PersistentState,
    ) -> Result {
        assert!(self.open.is_none(), "a member has one cluster");
        let store = self.directory.form(identity, seed, state.clone())?;
        let segment = store.create_segment()?;
        store.switch_to(&segment, |_| {})?;
        let last_index = seed.map_or(0, |(checkpoint, _)| checkpoint.index);
        self.open = Some(OpenLog::new(store, segment, state, last_index));
        Ok(())
    }
}

impl OpenLog {
    pub fn new(
        store: Arc<Store>,
        segment: SegmentWriter,
        state: PersistentState,
        last_index: u64,
    ) -> Self {
        Self { store, segment, record: Record::default(), state, last_index }
    }

    fn append(&mut self, entries: &[Entry], state: PersistentState, sync: bool) -> Result {
        for Entry { index, .. } in entries {
            assert!(
                *index <= self.last_index.saturating_add(1),
                "entry {index} follows {}",
                self.last_index
            );
            self.last_index = *index;
            self.segment.seal.highest_index = self.segment.seal.highest_index.max(*index);
        }
        if !entries.is_empty() || state != self.state {
            self.record.add(entries, &state);
            self.state = state;
        }
        if self.record.byte_length() >= MAX_RECORD_BYTES { self.flush(sync) } else { Ok(()) }
    }

    fn flush(&mut self, sync: bool) -> Result {
        if self.record.byte_length() == 0 {
            return Ok(());
        }
        let number = self.segment.number;
        let path = || self.store.path_of(Series::Segment, number);
        self.segment.append(&mut self.record).during("write", path)?;
        if sync { self.segment.sync().during("sync", path) } else { Ok(()) }
    }

    /// Lacking the descriptor or the space for a new segment is no reason to stop serving.
    fn roll(&mut self) -> Result {
        if self.segment.is_empty() && self.record.byte_length() == 0 {
            return Ok(());
        }
        match self.store.create_segment() {
            Ok(next) => self.switch_to(next, |_| {})?,
            Err(error) => warn!("staying with segment {}: {error}", self.segment.number),
        }
        Ok(())
    }

    fn install(&mut self, checkpoint: &Checkpoint, state: PersistentState) -> Result {
        let index = checkpoint.index;
        let [from, to] = [Series::Received, Series::Snapshot].map(|series| series.name(index));
        rename(&*self.store.snapshots, &from, &to)?;
        self.switch_to(self.store.create_segment()?, |manifest| {
            manifest.restart_from(checkpoint);
            manifest.state = state.clone();
        })?;
        (self.state, self.last_index) = (state, index);
        self.store.remove_where(Series::Received, |other| other < index)
    }

    fn switch_to(&mut self, next: SegmentWriter, change: impl FnOnce(&mut Manifest)) -> Result {
        self.finish_segment()?;
        self.store.switch_to(&next, |manifest| {
            manifest.seal_last_segment(self.segment.seal, &self.state);
            change(manifest);
        })?;
        self.segment = next;
        Ok(())
    }

    fn finish_segment(&mut self) -> Result {
        self.flush(false)?;
        let finished = self.segment.finish();
        finished.during("finish", || self.store.path_of(Series::Segment, self.segment.number))
    }
}
