//! The blocking work that a node asks for, and what comes of it.

use std::net::IpAddr;

use log::warn;

use super::message::SnapshotPiece;
use crate::database::{Rules, ZkDatabase};
use crate::membership::{MemberId, Membership};
use crate::storage::raft::{Checkpoint, LogJob, MemberDirectory};

/// Jobs of one kind are done in order, except lookups. No kind waits for another.
pub enum Job {
    Log(LogJob),
    /// Writes the members into the member's config file. It is done in order with the log's jobs,
    /// so the file knows of a change before the member's log takes the next step of it.
    RecordMembers(Membership),
    /// Writes a snapshot of the replica as it is when the turn ends.
    Snapshot(Checkpoint),
    Transfer(Transfer),
    /// Finds a host's addresses.
    LookUp(String),
}

/// The file work of sending a snapshot to another member: read a piece, store one, load the whole.
pub enum Transfer {
    Read { to: MemberId, checkpoint: Checkpoint, offset: u64, max_bytes: usize },
    Receive { offset: u64, bytes: Vec<u8> },
    Load(Checkpoint),
}

/// The result of a [`Job`]. A failure has been logged already.
pub enum Done {
    /// This many more of the log's jobs are durable.
    Written(usize),
    /// The size of the snapshot that was written, or `None` if that failed.
    Snapshot { bytes: Option<u64> },
    /// The piece that member `to` asked for.
    Read { to: MemberId, piece: SnapshotPiece },
    /// Whether the piece that came is on disk.
    Received { is_stored: bool },
    /// The snapshot that came, or `None` if it cannot be loaded.
    Loaded(Option<Box<ZkDatabase>>),
    /// The host's addresses, of which an unknown one has none.
    LookedUp { host: String, addresses: Vec<IpAddr> },
}

impl Transfer {
    /// A failure costs only this attempt, and the leader makes another.
    pub fn run(self, directory: &MemberDirectory, rules: Rules) -> Done {
        let log = |error: &_| warn!("a snapshot was not transferred: {error}");
        match self {
            Self::Read { to, checkpoint, offset, max_bytes } => {
                let bytes =
                    directory.read_snapshot(&checkpoint, offset, max_bytes).inspect_err(log).ok();
                Done::Read { to, piece: SnapshotPiece { index: checkpoint.index, offset, bytes } }
            }
            Self::Receive { offset, bytes } => {
                let outcome = directory.receive_snapshot(offset, &bytes).inspect_err(log);
                Done::Received { is_stored: outcome.is_ok() }
            }
            Self::Load(checkpoint) => {
                let outcome = directory.load_received(&checkpoint, rules).inspect_err(log);
                Done::Loaded(outcome.ok().map(Box::new))
            }
        }
    }
}
