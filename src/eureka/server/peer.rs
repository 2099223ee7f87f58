//! Who a peer is, what is known of it, and what it is sent.

use std::fmt;

use crate::eureka::ServiceUrl;
use crate::eureka::protection::Protection;
use crate::eureka::record::Record;
use crate::eureka::wire::Phase;
use crate::eureka::write::{Write, WriteKind};
use crate::membership::MemberId;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PeerId {
    Url(ServiceUrl),
    /// Of this server's ensemble.
    Member(MemberId),
}

impl PeerId {
    pub fn is_member(&self) -> bool {
        matches!(self, Self::Member(_))
    }
}

impl fmt::Display for PeerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Url(url) => url.fmt(f),
            Self::Member(id) => write!(f, "member {id}"),
        }
    }
}

pub struct Peer {
    pub id: PeerId,
    pub contact: Contact,
}

/// How the latest attempt to reach a peer ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contact {
    /// The first attempt, or a copy, is under way.
    Pending,
    /// It cannot be reached, or gives no copy of its registry.
    Silent,
    /// It is this server itself, or a member that serves no Eureka or asks less of its callers.
    Absent,
    /// It is a member whose port asks for this too, which this server's does not.
    Stricter(Protection),
    /// It speaks only Eureka's own protocol, and its list has been copied.
    Netflix,
    /// Its records have been copied since it entered `phase`.
    Paddock {
        server: u64,
        phase: Phase,
        /// Whether any of them was of more than a Eureka server.
        has_clients: bool,
    },
}

impl Contact {
    /// Whether there is another Eureka server there, as far as is known.
    pub fn counts(self) -> bool {
        !matches!(self, Self::Absent | Self::Stricter(_))
    }

    /// `None` unless it has been copied.
    pub fn phase(self) -> Option<Phase> {
        match self {
            Self::Pending | Self::Silent | Self::Absent | Self::Stricter(_) => None,
            Self::Netflix => Some(Phase::Open),
            Self::Paddock { phase, .. } => Some(phase),
        }
    }

    /// Whether its copy is known to be whole. Spring's server lists while it is still copying, and
    /// an empty server may have opened only because it knew of no peer.
    pub fn is_proof(self) -> bool {
        matches!(self, Self::Paddock { phase: Phase::Open, has_clients: true, .. })
    }
}

/// A write, with the record as it left it.
#[derive(Clone, Debug)]
pub struct Update {
    pub kind: WriteKind,
    pub record: Record,
}

impl Update {
    /// One that passes the whole record on.
    pub fn of(record: Record) -> Self {
        let is_removed = matches!(record, Record::Removed(_));
        Self { kind: if is_removed { WriteKind::Cancel } else { WriteKind::Register }, record }
    }

    /// Whether a peer that misses it needs no repair: another heartbeat follows, and every server
    /// evicts for itself.
    pub fn is_dispensable(&self) -> bool {
        match &self.record {
            Record::Registered(_) => self.kind == WriteKind::Heartbeat,
            Record::Removed(tombstone) => tombstone.is_eviction(),
        }
    }

    /// For Netflix's server, which is told of no eviction and would take a lapsed lease for new.
    pub fn to_write(&self, now_ms: i64) -> Option<Write> {
        match &self.record {
            Record::Registered(ours) => (ours.silence(now_ms) < ours.instance.lease.term())
                .then(|| Write::about(self.kind, &ours.instance)),
            Record::Removed(tombstone) => (!tombstone.is_eviction())
                .then(|| Write::new(self.kind, &tombstone.key.0, &tombstone.key.1)),
        }
    }
}

/// Who is sent an update.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Audience {
    All,
    /// The ensemble has one registry, so a member passes on what comes from a peer outside it.
    Members,
    /// To repair that peer.
    Only(PeerId),
}

impl Audience {
    pub fn includes(&self, peer: &PeerId) -> bool {
        match self {
            Self::All => true,
            Self::Members => peer.is_member(),
            Self::Only(only) => only == peer,
        }
    }
}
