//! Carries out what Raft has decided: write, send, apply.
//!
//! Writes are asynchronous, so that a slow disk delays no heartbeat. A message that promises
//! something waits for the write that makes it true.

use std::collections::VecDeque;
use std::io;
use std::time::Instant;

use raft::eraftpb::{self, Entry, EntryType, MessageType};

use super::Consensus;
use super::ids::{member_id, raft_id};
use crate::cluster::job::Job;
use crate::cluster::message::Message;
use crate::cluster::peers::Peers;
use crate::cluster::replica::{Diverged, Proposal, Replica};
use crate::database::TxnBatch;
use crate::error::{Error, Result};
use crate::storage::raft::{LogJob, PersistentState, entry_bytes};

/// A follower whose disk has hung takes no more than this.
const MAX_UNWRITTEN_BYTES: usize = 128 << 20;

pub struct Writes {
    /// One for each job that the log has been given.
    pending: VecDeque<Write>,
    pending_bytes: usize,
    pub durable: PersistentState,
}

struct Write {
    state: PersistentState,
    bytes: usize,
    since: Instant,
    /// The last of Raft's batches that is durable with it, and the messages that wait.
    ready: Option<u64>,
    messages: Vec<eraftpb::Message>,
}

impl Writes {
    pub fn new(durable: PersistentState) -> Self {
        Self { pending: VecDeque::new(), pending_bytes: 0, durable }
    }

    /// What will be durable once the pending writes are.
    pub fn latest(&self) -> &PersistentState {
        self.pending.back().map_or(&self.durable, |write| &write.state)
    }

    pub fn has_room(&self) -> bool {
        self.pending_bytes < MAX_UNWRITTEN_BYTES
    }

    pub fn busy_since(&self) -> Option<Instant> {
        self.pending.front().map(|write| write.since)
    }
}

impl Consensus {
    pub(super) fn handle_ready(&mut self, peers: &mut Peers, replica: &mut impl Replica) -> Result {
        if !self.node.has_ready() {
            return Ok(());
        }
        let mut ready = self.node.ready();
        let (number, must_sync, entries) =
            (ready.number(), ready.must_sync(), ready.take_entries());
        let (free, mut bound) = (ready.take_messages(), ready.take_persisted_messages());
        let (committed, reads) = (ready.take_committed_entries(), ready.take_read_states());
        self.node.mut_store().append(&entries);
        self.node.advance_append_async(ready);

        // A new term must be durable before anything is said in it. Given that, a heartbeat's answer
        // promises nothing.
        let is_term_durable = self.writes.durable.hard.term == self.node.raft.term;
        let (mut free, early) =
            if is_term_durable { (free, Vec::new()) } else { (Vec::new(), free) };
        free.extend(bound.extract_if(.., |message| {
            is_term_durable && message.msg_type == MessageType::MsgHeartbeatResponse
        }));
        bound.extend(early);
        if must_sync {
            let bytes = entries.iter().map(entry_bytes).sum();
            self.write(LogJob::Append { entries, state: self.state() }, bytes);
        }
        match self.writes.pending.back_mut() {
            Some(write) => {
                let bytes = size_of_val(bound.as_slice());
                self.writes.pending_bytes += bytes;
                (write.ready, write.bytes) = (Some(number), write.bytes + bytes);
                write.messages.append(&mut bound);
            }
            None => self.node.on_persist_ready(number),
        }
        free.into_iter().chain(bound).for_each(|message| self.send(message, peers));

        committed.iter().try_for_each(|entry| self.apply(entry, replica))?;
        self.note_applied();
        reads.iter().for_each(|read| self.handle_quorum(&read.request_ctx, peers));
        Ok(())
    }

    pub(super) fn handle_written(&mut self, count: usize, peers: &mut Peers) {
        for write in self.writes.pending.drain(..count).collect::<Vec<_>>() {
            self.has_news |= self.writes.durable.is_catching_up != write.state.is_catching_up;
            self.writes.pending_bytes -= write.bytes;
            self.writes.durable = write.state;
            write.ready.into_iter().for_each(|number| self.node.on_persist_ready(number));
            write.messages.into_iter().for_each(|message| self.send(message, peers));
        }
        self.note_applied();
    }

    /// The commit index goes along, though only a change of members is a reason to write it.
    pub(super) fn state(&self) -> PersistentState {
        PersistentState { hard: self.node.raft.hard_state(), is_catching_up: self.is_catching_up }
    }

    pub(super) fn save_state(&mut self) {
        self.write(LogJob::Append { entries: Vec::new(), state: self.state() }, 0);
    }

    pub(super) fn write(&mut self, job: LogJob, bytes: usize) {
        let state = match &job {
            LogJob::Append { state, .. } | LogJob::Install { state, .. } => state,
            _ => self.writes.latest(),
        };
        let write = Write {
            state: state.clone(),
            bytes,
            since: self.now,
            ready: None,
            messages: Vec::new(),
        };
        self.writes.pending.push_back(write);
        self.writes.pending_bytes += bytes;
        self.jobs.push(Job::Log(job));
    }

    /// Not true of a snapshot that is still being installed.
    pub(super) fn is_applied_durable(&self) -> bool {
        self.applied <= self.node.raft.raft_log.persisted
    }

    fn note_applied(&mut self) {
        if self.is_applied_durable() {
            self.node.advance_apply_to(self.applied);
        }
    }

    fn send(&mut self, message: eraftpb::Message, peers: &mut Peers) {
        let Some(to) = member_id(message.to) else { return };
        let offered = message.has_snapshot().then(|| self.begin_upload(to, message.get_snapshot()));
        if !peers.send(to, &Message::Raft(Box::new(message))) {
            offered.into_iter().for_each(|index| self.end_upload(to, index, false));
            self.node.report_unreachable(raft_id(to));
        }
    }

    fn apply(&mut self, entry: &Entry, replica: &mut impl Replica) -> Result {
        self.applied = entry.index;
        if entry.entry_type != EntryType::EntryNormal {
            self.change_members(entry);
            self.note_new_members();
            return Ok(());
        }
        let proposal = Proposal {
            txns: TxnBatch::from_bytes(entry.data.to_vec()),
            claims: entry.context.to_vec(),
        };
        let applied = replica.apply(proposal).map_err(|Diverged { found, expected }| {
            let problem = format!("entry {} has zxid {found} where {expected} is due", entry.index);
            Error::System(io::Error::other(problem))
        })?;
        self.snapshots.schedule.count(applied.txns, entry_bytes(entry));
        if let Some(membership) = applied.membership {
            self.membership = membership;
            self.note_new_members();
        }
        Ok(())
    }
}
