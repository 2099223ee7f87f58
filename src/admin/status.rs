//! The server at one moment, and the way to ask for it.

use std::sync::mpsc;
use std::time::Duration;

use super::{ConnectionStatus, Histogram, Listing, SessionStatus, Traffic, WatchSummary};
use crate::config::Config;
use crate::database::ZkDatabase;
use crate::membership::{MemberId, Membership};
use crate::protocol::Zxid;

/// The running server, on its worker's thread. Clients wait while it is looked at.
pub trait Source {
    fn config(&self) -> &Config;
    fn database(&self) -> &ZkDatabase;
    fn status(&self) -> Status;
    fn connections(&self) -> Vec<ConnectionStatus>;
    fn sessions(&self) -> Vec<SessionStatus>;
    fn ephemerals(&self) -> Listing;
    /// As in ZooKeeper, these two leave out watches on children alone.
    fn watch_summary(&self) -> WatchSummary;
    fn watches(&self) -> Listing;
    fn reset_traffic(&mut self);
    fn reset_connections(&mut self);
    /// Kept for the tools that set and read it. `RUST_LOG` decides what is logged.
    fn trace_mask(&mut self) -> &mut i64;
    /// Has a snapshot written to the data directory soon.
    fn want_snapshot(&mut self);
    /// Replaces all the data. `done` is told the new zxid once that is durable, or why not.
    fn restore(&mut self, database: ZkDatabase, done: mpsc::Sender<Result<Zxid, String>>);
}

#[derive(Clone, Debug, Default)]
pub struct Status {
    /// `None` for a member that is not serving.
    pub mode: Option<Mode>,
    pub uptime: Duration,
    pub traffic: Traffic,
    /// Since the start, whatever is reset. The writes are among the requests.
    pub request_times: Histogram,
    pub write_times: Histogram,
    /// Of each append to the log, with its sync.
    pub sync_times: Histogram,
    pub connections: usize,
    /// Requests taken up and not yet answered, and on a leader the `sync`s among them.
    pub outstanding: usize,
    pub pending_syncs: usize,
    pub sessions: usize,
    pub zxid: Zxid,
    pub nodes: usize,
    pub ephemerals: usize,
    pub watches: usize,
    /// Of every node's path and data.
    pub data_bytes: u64,
    /// The zxid and the size of the newest one in the data directory.
    pub last_snapshot: Option<(Zxid, u64)>,
    pub ensemble: Option<EnsembleStatus>,
}

impl Status {
    /// ZooKeeper counts the root twice.
    pub(super) fn znode_count(&self) -> usize {
        self.nodes + 1
    }
}

#[derive(Clone, Debug)]
pub struct EnsembleStatus {
    pub id: MemberId,
    pub leader: Option<MemberId>,
    pub term: u64,
    pub last_index: u64,
    pub commit_index: u64,
    pub applied_index: u64,
    pub membership: Membership,
    /// The other members.
    pub peers: Vec<PeerStatus>,
}

impl EnsembleStatus {
    /// For a member that has yet to found or join a cluster.
    pub fn unformed(
        id: MemberId,
        members: &Membership,
        is_linked: impl Fn(MemberId) -> bool,
    ) -> Self {
        let others = members.members.iter().filter(|(peer, _)| **peer != id);
        let peers = others.map(|(&id, member)| PeerStatus {
            id,
            is_observer: member.is_observer,
            is_linked: is_linked(id),
            matched_index: None,
            is_synced: false,
        });
        let (leader, term, last_index, commit_index, applied_index) = Default::default();
        let (membership, peers) = (members.clone(), peers.collect());
        Self { id, leader, term, last_index, commit_index, applied_index, membership, peers }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct PeerStatus {
    pub id: MemberId,
    pub is_observer: bool,
    pub is_linked: bool,
    /// Only the leader knows how much of the log a peer holds, and whether it keeps up.
    pub matched_index: Option<u64>,
    pub is_synced: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Standalone,
    Leader,
    Follower,
    Observer,
    ReadOnly,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Standalone => "standalone",
            Self::Leader => "leader",
            Self::Follower => "follower",
            Self::Observer => "observer",
            Self::ReadOnly => "read-only",
        }
    }
}
