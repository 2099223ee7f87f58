//! Takes snapshots, and gets one to a member that the log no longer reaches.
//!
//! Raft sends only a descriptor. The receiver holds it back, fetches the file a piece at a time,
//! loads it on a helper thread, and only then lets Raft see it.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use log::info;
use raft::eraftpb::{self, Snapshot};
use raft::{ProgressState, SnapshotStatus};

use super::Consensus;
use super::ids::{member_id, raft_id};
use super::log::Log;
use super::point::Point;
use crate::cluster::job::{Job, Transfer};
use crate::cluster::message::Message;
use crate::cluster::peers::Peers;
use crate::cluster::replica::Replica;
use crate::database::ZkDatabase;
use crate::error::Result;
use crate::membership::MemberId;
use crate::storage::SnapshotSchedule;
use crate::storage::raft::{Checkpoint, LogJob};

/// After a snapshot has failed, or a transfer of one.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// A receiver answers every offer, so this is only a backstop.
const UPLOAD_PATIENCE: Duration = Duration::from_secs(120);

pub struct Snapshots {
    pub schedule: SnapshotSchedule,
    writing: Option<Point>,
    not_before: Instant,
    uploads: BTreeMap<MemberId, Upload>,
    download: Option<Download>,
    /// A piece is being stored, or the whole loaded. It may be for a download since abandoned.
    is_receiving: bool,
}

struct Upload {
    checkpoint: Checkpoint,
    is_reading: bool,
    deadline: Instant,
}

struct Download {
    from: MemberId,
    offer: eraftpb::Message,
    point: Point,
    offset: u64,
    database: Option<Box<ZkDatabase>>,
}

impl Snapshots {
    pub fn new(schedule: SnapshotSchedule, now: Instant) -> Self {
        let (writing, uploads, download, is_receiving) = Default::default();
        Self { schedule, writing, not_before: now, uploads, download, is_receiving }
    }
}

/// Taking them, and dropping the entries that are no longer needed.
impl Consensus {
    pub(super) fn keep_house(&mut self, peers: &Peers, replica: &impl Replica) {
        let is_free = self.snapshots.writing.is_none() && self.now >= self.snapshots.not_before;
        if is_free
            && self.applied > 0
            && self.is_applied_durable()
            && self.snapshots.schedule.take_due() | self.node.store().wants_snapshot.take()
        {
            self.take_snapshot(replica);
        }
        let overdue = self.snapshots.uploads.iter().find(|(_, upload)| upload.deadline <= self.now);
        if let Some((&to, upload)) = overdue {
            self.end_upload(to, upload.checkpoint.index, false);
        }
        if self.node.store().bytes() > self.limits.kept_log_bytes {
            let applied = self.node.raft.raft_log.applied;
            let needless = self.last_needless_index(peers).min(applied);
            self.node.mut_store().trim(needless, self.limits.kept_log_bytes);
            self.node.mut_store().trim(applied, self.limits.max_log_bytes);
        }
    }

    /// Unless the newest one already has all that is applied.
    pub fn want_snapshot(&mut self) {
        let log = self.node.store();
        if log.snapshot.as_ref().is_none_or(|newest| newest.index < self.applied) {
            log.wants_snapshot.set(true);
        }
    }

    fn last_needless_index(&self, peers: &Peers) -> u64 {
        let linked = self.node.raft.prs().iter().filter(|&(&id, _)| {
            self.lead.is_some() && member_id(id).is_some_and(|id| peers.link_to(id).is_some())
        });
        let held = linked.map(|(_, progress)| match progress.state {
            ProgressState::Snapshot => progress.pending_snapshot,
            _ => progress.matched,
        });
        held.min().unwrap_or(u64::MAX)
    }

    fn take_snapshot(&mut self, replica: &impl Replica) {
        let raft = &self.node.raft;
        let point = Point {
            index: self.applied,
            term: raft.raft_log.term(self.applied).expect("only entries before it are dropped"),
            zxid: replica.last_applied(),
            conf: raft.prs().conf().to_conf_state(),
            membership: self.membership.clone(),
        };
        self.write(LogJob::Roll, 0);
        self.jobs.push(Job::Snapshot(point.checkpoint()));
        self.snapshots.writing = Some(point);
    }

    pub(super) fn handle_snapshot_written(&mut self, bytes: Option<u64>) {
        let (point, log) = (self.snapshots.writing.take(), self.node.mut_store());
        let Some((point, bytes)) = point.zip(bytes) else {
            self.snapshots.not_before = self.now + RETRY_PAUSE;
            return;
        };
        self.snapshots.schedule.snapshot_bytes = bytes;
        // Raft asks again if this one will not do either.
        log.wants_snapshot.set(false);
        if log.snapshot.as_ref().is_none_or(|newest| newest.index <= point.index) {
            log.snapshot = Some(point);
        }
    }
}

/// Sending one.
impl Consensus {
    /// Returns the snapshot's index.
    pub(super) fn begin_upload(&mut self, to: MemberId, descriptor: &Snapshot) -> u64 {
        let point = Point::from_descriptor(descriptor).expect("this member made it");
        info!("offering member {to} the snapshot of zxid {}", point.zxid);
        let upload = Upload {
            checkpoint: point.checkpoint(),
            is_reading: false,
            deadline: self.now + UPLOAD_PATIENCE,
        };
        self.snapshots.uploads.insert(to, upload);
        point.index
    }

    pub(super) fn handle_fetch(
        &mut self,
        to: MemberId,
        index: u64,
        offset: u64,
        peers: &mut Peers,
    ) {
        match self
            .snapshots
            .uploads
            .get_mut(&to)
            .filter(|upload| upload.checkpoint.index == index && !upload.is_reading)
        {
            Some(upload) => {
                (upload.is_reading, upload.deadline) = (true, self.now + UPLOAD_PATIENCE);
                let (checkpoint, max_bytes) =
                    (upload.checkpoint.clone(), self.limits.snapshot_piece_bytes);
                self.jobs.push(Job::Transfer(Transfer::Read { to, checkpoint, offset, max_bytes }));
            }
            None => _ = peers.send(to, &Message::Piece { index, offset, bytes: None }),
        }
    }

    pub(super) fn send_piece(
        &mut self,
        to: MemberId,
        index: u64,
        offset: u64,
        bytes: Option<Vec<u8>>,
        peers: &mut Peers,
    ) {
        if bytes.is_none() {
            self.node.mut_store().snapshot.take_if(|point| point.index == index);
        }
        if let Some(upload) =
            self.snapshots.uploads.get_mut(&to).filter(|upload| upload.checkpoint.index == index)
        {
            upload.is_reading = false;
            peers.send(to, &Message::Piece { index, offset, bytes });
        }
    }

    /// Raft sends a member nothing more until it hears how this went.
    pub(super) fn end_upload(&mut self, to: MemberId, index: u64, is_installed: bool) {
        if self.snapshots.uploads.get(&to).is_some_and(|upload| upload.checkpoint.index == index) {
            self.snapshots.uploads.remove(&to);
            let status =
                if is_installed { SnapshotStatus::Finish } else { SnapshotStatus::Failure };
            self.node.report_snapshot(raft_id(to), status);
        }
    }

    pub(super) fn abandon_transfers(&mut self, member: MemberId) {
        self.snapshots.download.take_if(|download| download.from == member);
        if let Some(upload) = self.snapshots.uploads.get(&member) {
            self.end_upload(member, upload.checkpoint.index, false);
        }
    }
}

/// Receiving one.
impl Consensus {
    pub(super) fn handle_offer(
        &mut self,
        from: MemberId,
        offer: eraftpb::Message,
        peers: &mut Peers,
    ) {
        let point = Point::from_descriptor(offer.get_snapshot()).expect("it has been vetted");
        let (index, raft) = (point.index, &self.node.raft);
        let is_free = !self.snapshots.is_receiving
            && self.is_applied_durable()
            && self.now >= self.snapshots.not_before;
        if index < raft.raft_log.committed || raft.raft_log.match_term(index, point.term) {
            // Raft answers that this member has it all already.
            self.step(offer);
            peers.send(from, &Message::Fetched { index, is_installed: true });
        } else if is_free && offer.term == raft.term && self.leader() == Some(from) {
            self.fail_download(peers);
            info!("fetching the snapshot of zxid {} from member {from}", point.zxid);
            self.snapshots.download =
                Some(Download { from, offer, point, offset: 0, database: None });
            peers.send(from, &Message::Fetch { index, offset: 0 });
        } else {
            peers.send(from, &Message::Fetched { index, is_installed: false });
        }
    }

    pub(super) fn handle_piece(
        &mut self,
        from: MemberId,
        index: u64,
        offset: u64,
        bytes: Option<Vec<u8>>,
        peers: &mut Peers,
    ) {
        let Snapshots { download, is_receiving, .. } = &mut self.snapshots;
        let is_due = |d: &&mut Download| {
            (d.from, d.point.index, d.offset) == (from, index, offset) && !*is_receiving
        };
        let Some(download) = download.as_mut().filter(is_due) else { return };
        let Some(bytes) = bytes else { return self.fail_download(peers) };
        *is_receiving = true;
        download.offset += bytes.len() as u64;
        self.jobs.push(Job::Transfer(match bytes.is_empty() {
            true => Transfer::Load(download.point.checkpoint()),
            false => Transfer::Receive { offset, bytes },
        }));
    }

    pub(super) fn handle_piece_stored(&mut self, is_stored: bool, peers: &mut Peers) {
        self.snapshots.is_receiving = false;
        match &self.snapshots.download {
            Some(Download { from, point, offset, .. }) if is_stored => {
                peers.send(*from, &Message::Fetch { index: point.index, offset: *offset });
            }
            _ => self.pause_downloads(peers),
        }
    }

    pub(super) fn handle_loaded(&mut self, database: Option<Box<ZkDatabase>>, peers: &mut Peers) {
        self.snapshots.is_receiving = false;
        match &mut self.snapshots.download {
            Some(download) if database.is_some() => download.database = database,
            _ => self.pause_downloads(peers),
        }
    }

    pub(super) fn install_snapshot(
        &mut self,
        peers: &mut Peers,
        replica: &mut impl Replica,
    ) -> Result {
        let loaded = self.snapshots.download.take_if(|download| download.database.is_some());
        let Some(Download { from, offer, point, offset, database: Some(database) }) = loaded else {
            return Ok(());
        };
        let index = point.index;
        if index > self.node.raft.raft_log.committed {
            self.step(offer);
        }
        let is_installed = self.node.snap().is_some();
        if is_installed {
            info!("installing the snapshot of zxid {}", point.zxid);
            self.write(LogJob::Install { checkpoint: point.checkpoint(), state: self.state() }, 0);
            replica.install_snapshot(*database);
            self.snapshots.schedule.snapshot_bytes = offset;
            (self.applied, self.membership) = (index, point.membership.clone());
            let (base, hard_state) = ((index, point.term), self.node.raft.hard_state());
            *self.node.mut_store() = Log::new(Some(point), base, VecDeque::new(), hard_state);
            self.note_new_members();
        }
        peers.send(from, &Message::Fetched { index, is_installed });
        // Now, so that no entry comes between the snapshot and its write.
        self.handle_ready(peers, replica)
    }

    fn pause_downloads(&mut self, peers: &mut Peers) {
        if self.snapshots.download.is_some() {
            self.snapshots.not_before = self.now + RETRY_PAUSE;
            self.fail_download(peers);
        }
    }

    fn fail_download(&mut self, peers: &mut Peers) {
        if let Some(Download { from, point, .. }) = self.snapshots.download.take() {
            peers.send(from, &Message::Fetched { index: point.index, is_installed: false });
        }
    }
}
