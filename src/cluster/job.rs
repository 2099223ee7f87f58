//! The blocking work that a node asks for, and what comes of it.

use std::net::IpAddr;

use log::warn;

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

/// The result of a [`Job`]. `None` stands for a failure, which has been logged.
pub enum Done {
    /// This many more of the log's jobs are durable.
    Written(usize),
    Snapshot {
        bytes: Option<u64>,
    },
    Read {
        to: MemberId,
        index: u64,
        offset: u64,
        bytes: Option<Vec<u8>>,
    },
    Received(Option<()>),
    Loaded(Option<Box<ZkDatabase>>),
    LookedUp {
        host: String,
        addresses: Vec<IpAddr>,
    },
}

impl Transfer {
    /// A failure costs only this attempt, and the leader makes another.
    pub fn run(self, directory: &MemberDirectory, rules: Rules) -> Done {
        let warn_once = |error| warn!("a snapshot was not transferred: {error}");
        match self {
            Self::Read { to, checkpoint, offset, max_bytes } => {
                let bytes =
                    directory.read_snapshot(&checkpoint, offset, max_bytes).map_err(warn_once).ok();
                Done::Read { to, index: checkpoint.index, offset, bytes }
            }
            Self::Receive { offset, bytes } => {
                Done::Received(directory.receive_snapshot(offset, &bytes).map_err(warn_once).ok())
            }
            Self::Load(checkpoint) => Done::Loaded(
                directory.load_received(&checkpoint, rules).map(Box::new).map_err(warn_once).ok(),
            ),
        }
    }
}
