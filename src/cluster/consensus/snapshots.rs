//! Takes snapshots, and gets one to a member that the log no longer reaches.
//!
//! Raft's own message carries only a descriptor, the *offer*. The receiver holds the offer back,
//! fetches the file a piece at a time, and loads it on a helper thread. Only then does it give Raft
//! the offer, so Raft never acknowledges a snapshot that the member could not load. The member's
//! state may have moved on meanwhile, and Raft decides then whether the snapshot is still wanted.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use log::info;
use raft::eraftpb::{self, Snapshot};

use super::Consensus;
use super::log::Log;
use super::snapshot_meta::SnapshotMeta;
use crate::cluster::job::{Job, Transfer};
use crate::cluster::message::{Message, SnapshotPiece};
use crate::cluster::peers::Peers;
use crate::cluster::replica::Replica;
use crate::database::ZkDatabase;
use crate::error::Result;
use crate::membership::MemberId;
use crate::storage::SnapshotSchedule;
use crate::storage::raft::{Checkpoint, LogJob};

/// The wait after a snapshot could not be written or received.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// An upload without progress ends after this. It is a backstop: a receiver answers every offer.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Snapshots {
    pub schedule: SnapshotSchedule,
    /// The snapshot that this member is writing.
    writing: Option<SnapshotMeta>,
    not_before: Instant,
    uploads: BTreeMap<MemberId, Upload>,
    download: Option<Download>,
    /// A helper is storing a piece or loading the file, perhaps for a download since abandoned. No
    /// other download begins meanwhile, so that the helper's result cannot be taken for its own.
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
    meta: SnapshotMeta,
    offset: u64,
    database: Option<Box<ZkDatabase>>,
}

impl Snapshots {
    pub fn new(schedule: SnapshotSchedule, now: Instant) -> Self {
        Self {
            schedule,
            writing: None,
            not_before: now,
            uploads: BTreeMap::new(),
            download: None,
            is_receiving: false,
        }
    }
}

/// Taking snapshots, and dropping old entries from memory.
impl Consensus {
    /// Asks for a snapshot, unless the newest one already has all that is applied.
    pub fn want_snapshot(&mut self) {
        let log = self.raft.log();
        if log.snapshot.as_ref().is_none_or(|newest| newest.index < self.applied) {
            log.wants_snapshot.set(true);
        }
    }

    /// Drops applied entries from memory. A leader keeps those that a linked member still needs, up
    /// to a larger limit, beyond which that member gets a snapshot instead.
    pub(super) fn trim_log(&mut self, peers: &Peers) {
        if self.raft.log().bytes() <= self.setup.limits.kept_log_bytes {
            return;
        }
        let applied = self.raft.applied_index();
        let is_waiting = |id| self.leadership.is_some() && peers.link_to(id).is_some();
        let waiting = self.raft.replication_points().filter(|&(id, _)| is_waiting(id));
        let unneeded = waiting.map(|(_, index)| index).fold(applied, u64::min);
        self.raft.log_mut().trim(unneeded, self.setup.limits.kept_log_bytes);
        self.raft.log_mut().trim(applied, self.setup.limits.max_log_bytes);
    }

    pub(super) fn take_snapshot_if_due(&mut self, replica: &impl Replica) {
        let is_free = self.snapshots.writing.is_none() && self.now >= self.snapshots.not_before;
        if !is_free || self.applied == 0 || !self.is_applied_durable() {
            return;
        }
        // One snapshot meets both requests, so both are taken.
        let is_scheduled = self.snapshots.schedule.take_due();
        let is_wanted = self.raft.log().wants_snapshot.take();
        if !is_scheduled && !is_wanted {
            return;
        }
        let meta = SnapshotMeta {
            index: self.applied,
            term: self.raft.term_at(self.applied),
            zxid: replica.last_applied(),
            conf: self.raft.conf_state(),
            membership: self.membership.clone(),
        };
        self.write(LogJob::Roll, 0);
        self.jobs.push(Job::Snapshot(meta.checkpoint()));
        self.snapshots.writing = Some(meta);
    }

    pub(super) fn handle_snapshot_written(&mut self, bytes: Option<u64>) {
        let (Some(meta), Some(bytes)) = (self.snapshots.writing.take(), bytes) else {
            self.snapshots.not_before = self.now + RETRY_PAUSE;
            return;
        };
        self.snapshots.schedule.snapshot_bytes = bytes;
        let log = self.raft.log_mut();
        // Raft asks again if this snapshot does not suit its receiver either.
        log.wants_snapshot.set(false);
        if log.snapshot.as_ref().is_none_or(|newest| newest.index <= meta.index) {
            log.snapshot = Some(meta);
        }
    }
}

/// Sending a snapshot.
impl Consensus {
    /// Returns the snapshot's index.
    pub(super) fn begin_upload(&mut self, to: MemberId, descriptor: &Snapshot) -> u64 {
        let meta = SnapshotMeta::from_descriptor(descriptor).expect("this member made it");
        info!("offering member {to} the snapshot of zxid {}", meta.zxid);
        let (checkpoint, deadline) = (meta.checkpoint(), self.now + UPLOAD_TIMEOUT);
        self.snapshots.uploads.insert(to, Upload { checkpoint, is_reading: false, deadline });
        meta.index
    }

    pub(super) fn handle_fetch(
        &mut self,
        to: MemberId,
        index: u64,
        offset: u64,
        peers: &mut Peers,
    ) {
        let upload = self.snapshots.uploads.get_mut(&to);
        let Some(upload) = upload.filter(|it| it.checkpoint.index == index && !it.is_reading)
        else {
            peers.send(to, &Message::Piece(SnapshotPiece { index, offset, bytes: None }));
            return;
        };
        upload.is_reading = true;
        upload.deadline = self.now + UPLOAD_TIMEOUT;
        let checkpoint = upload.checkpoint.clone();
        let max_bytes = self.setup.limits.snapshot_piece_bytes;
        self.jobs.push(Job::Transfer(Transfer::Read { to, checkpoint, offset, max_bytes }));
    }

    pub(super) fn send_piece(&mut self, to: MemberId, piece: SnapshotPiece, peers: &mut Peers) {
        // A snapshot that cannot be read is forgotten, so that Raft asks for a new one.
        if piece.bytes.is_none() {
            self.raft.log_mut().snapshot.take_if(|meta| meta.index == piece.index);
        }
        let upload = self.snapshots.uploads.get_mut(&to);
        if let Some(upload) = upload.filter(|upload| upload.checkpoint.index == piece.index) {
            upload.is_reading = false;
            peers.send(to, &Message::Piece(piece));
        }
    }

    /// Every upload must end here: Raft sends the member no entries until it hears the result.
    pub(super) fn end_upload(&mut self, to: MemberId, index: u64, is_installed: bool) {
        if self.snapshots.uploads.get(&to).is_some_and(|upload| upload.checkpoint.index == index) {
            self.snapshots.uploads.remove(&to);
            self.raft.report_snapshot(to, is_installed);
        }
    }

    pub(super) fn expire_upload(&mut self) {
        let overdue = self.snapshots.uploads.iter().find(|(_, upload)| upload.deadline <= self.now);
        if let Some((&to, upload)) = overdue {
            self.end_upload(to, upload.checkpoint.index, false);
        }
    }

    pub(super) fn abandon_transfers(&mut self, member: MemberId) {
        self.snapshots.download.take_if(|download| download.from == member);
        if let Some(upload) = self.snapshots.uploads.get(&member) {
            self.end_upload(member, upload.checkpoint.index, false);
        }
    }
}

/// Receiving a snapshot.
impl Consensus {
    pub(super) fn handle_offer(
        &mut self,
        from: MemberId,
        offer: eraftpb::Message,
        peers: &mut Peers,
    ) {
        let meta =
            SnapshotMeta::from_descriptor(offer.get_snapshot()).expect("it has been validated");
        let index = meta.index;
        let is_free = !self.snapshots.is_receiving
            && self.is_applied_durable()
            && self.now >= self.snapshots.not_before;
        if index < self.raft.commit_index() || self.raft.term_at(index) == meta.term {
            // This member's log already covers the snapshot, and Raft tells the leader so.
            self.raft.step(offer);
            peers.send(from, &Message::Fetched { index, is_installed: true });
        } else if is_free && offer.term == self.raft.term() && self.raft.leader() == Some(from) {
            self.fail_download(peers);
            info!("fetching the snapshot of zxid {} from member {from}", meta.zxid);
            self.snapshots.download =
                Some(Download { from, offer, meta, offset: 0, database: None });
            peers.send(from, &Message::Fetch { index, offset: 0 });
        } else {
            peers.send(from, &Message::Fetched { index, is_installed: false });
        }
    }

    pub(super) fn handle_piece(&mut self, from: MemberId, piece: SnapshotPiece, peers: &mut Peers) {
        let SnapshotPiece { index, offset, bytes } = piece;
        let Snapshots { download, is_receiving, .. } = &mut self.snapshots;
        let is_due = |d: &&mut Download| {
            (d.from, d.meta.index, d.offset) == (from, index, offset) && !*is_receiving
        };
        let Some(download) = download.as_mut().filter(is_due) else { return };
        let Some(bytes) = bytes else { return self.fail_download(peers) };
        *is_receiving = true;
        download.offset += bytes.len() as u64;
        self.jobs.push(Job::Transfer(if bytes.is_empty() {
            Transfer::Load(download.meta.checkpoint())
        } else {
            Transfer::Receive { offset, bytes }
        }));
    }

    pub(super) fn handle_piece_stored(&mut self, is_stored: bool, peers: &mut Peers) {
        self.snapshots.is_receiving = false;
        match &self.snapshots.download {
            Some(Download { from, meta, offset, .. }) if is_stored => {
                peers.send(*from, &Message::Fetch { index: meta.index, offset: *offset });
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

    /// Gives Raft the offer of a download that has been loaded. If Raft accepts it, the snapshot
    /// replaces the replica's data and the whole log.
    pub(super) fn install_snapshot(
        &mut self,
        peers: &mut Peers,
        replica: &mut impl Replica,
    ) -> Result {
        let loaded = self.snapshots.download.take_if(|download| download.database.is_some());
        let Some(Download { from, offer, meta, offset, database: Some(database) }) = loaded else {
            return Ok(());
        };
        let index = meta.index;
        if index > self.raft.commit_index() {
            self.raft.step(offer);
        }
        let is_installed = self.raft.has_accepted_snapshot();
        if is_installed {
            info!("installing the snapshot of zxid {}", meta.zxid);
            self.write(LogJob::Install { checkpoint: meta.checkpoint(), state: self.state() }, 0);
            replica.install_snapshot(*database);
            self.snapshots.schedule.snapshot_bytes = offset;
            self.applied = index;
            self.membership = meta.membership.clone();
            let base = (index, meta.term);
            *self.raft.log_mut() =
                Log::new(Some(meta), base, VecDeque::new(), self.raft.hard_state());
            self.note_new_members();
        }
        peers.send(from, &Message::Fetched { index, is_installed });
        // Raft must hand the snapshot over before any message can append entries after it.
        self.handle_ready(peers, replica)
    }

    fn pause_downloads(&mut self, peers: &mut Peers) {
        if self.snapshots.download.is_some() {
            self.snapshots.not_before = self.now + RETRY_PAUSE;
            self.fail_download(peers);
        }
    }

    fn fail_download(&mut self, peers: &mut Peers) {
        if let Some(Download { from, meta, .. }) = self.snapshots.download.take() {
            peers.send(from, &Message::Fetched { index: meta.index, is_installed: false });
        }
    }
}
