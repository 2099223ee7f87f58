//! The worker as a member of an ensemble.
//!
//! Writes and handshakes are submitted to the leader, which prepares them. Each member answers its
//! own clients as it applies the log. Nothing is ever submitted twice: when the way to the leader
//! changes, a connection whose write is still unanswered is closed.

mod leading;
mod replica;
mod rounds;
mod service;

use std::time::Instant;

use super::Worker;
use crate::cluster::replica::{MemberState, Proposal};
use crate::config::Config;
use crate::database::Identities;
use crate::net::ConnectionId;
use crate::protocol::{OpCode, Put, Zxid};
use crate::status::Mode;
use crate::zookeeper::connection::{Connection, Pending};
use crate::zookeeper::sessions::Sessions;
use crate::zookeeper::submission::{Claim, Submission};
use rounds::Rounds;
use service::Service;

/// What a transaction adds to the request behind it, roughly.
const TXN_OVERHEAD_BYTES: usize = 32;

/// Of one turn. More would flood the link to the leader.
const MAX_SUBMISSION_BYTES: usize = 16 << 20;

pub struct Member {
    issuer: i64,
    standing: MemberState,
    service: Service,
    rounds: Rounds,
    /// This turn's, and the connection that the last write among them came from.
    submissions: Vec<u8>,
    author: Option<ConnectionId>,
    /// The leader's output, and the claims that will go with what is being prepared.
    proposals: Vec<Proposal>,
    claims: Vec<u8>,
    pub has_expired: bool,
    /// A `reconfig` is prepared and not yet applied.
    is_reconfiguring: bool,
    /// One is applied, and a client may be waiting for it to take effect.
    is_settling: bool,
}

impl Member {
    pub fn new(config: &Config, sessions: &mut Sessions, now: Instant) -> Option<Box<Self>> {
        let ensemble = config.ensemble.as_ref()?;
        sessions.number_for(ensemble.id);
        // Random, and never another's.
        let issuer = sessions.unused_id().0;
        Some(Box::new(Self {
            issuer,
            standing: MemberState::default(),
            service: Service::new(config, ensemble.read_only_mode, now),
            rounds: Rounds::new(issuer as u64),
            submissions: Vec::new(),
            author: None,
            proposals: Vec::new(),
            claims: Vec::new(),
            has_expired: false,
            is_reconfiguring: false,
            is_settling: false,
        }))
    }

    pub fn mode(&self) -> Option<Mode> {
        self.service.mode
    }

    pub fn deadline(&self) -> Instant {
        self.service.next_review
    }

    /// Whether there is a leader to take submissions now.
    pub fn has_room(&self) -> bool {
        self.standing.route.is_some()
            && !self.standing.is_congested
            && self.submissions.len() < MAX_SUBMISSION_BYTES
    }

    /// Writes pipeline and so do syncs, but their answers come by different ways and must not cross.
    #[inline]
    pub fn can_submit(&self, connection: &Connection, opcode: OpCode) -> bool {
        let is_plain_write = |opcode| !matches!(opcode, OpCode::Sync | OpCode::Reconfig);
        self.has_room()
            && match connection.first_waiting() {
                None => true,
                Some(&Pending::Write { opcode: ahead, .. }) => {
                    is_plain_write(ahead) && is_plain_write(opcode)
                }
                Some(Pending::Sync { .. }) => opcode == OpCode::Sync,
                Some(_) => false,
            }
    }

    /// Returns the write's share of the connection's load.
    #[inline]
    pub fn submit_write(&mut self, connection: &Connection, frame: &[u8]) -> usize {
        if self.author.replace(connection.id) != Some(connection.id) {
            self.submit(Submission::Author(self.claim(connection), &connection.identities));
        }
        self.submit(Submission::Write(frame));
        frame.len() + TXN_OVERHEAD_BYTES
    }

    pub fn submit_claim(&mut self, connection: &Connection, is_new: bool, seen: Zxid) {
        let claim = self.claim(connection);
        self.submit(if is_new {
            Submission::Open(claim, seen)
        } else {
            Submission::Resume(claim, seen)
        });
    }

    pub fn submit_sync(&mut self, id: ConnectionId) {
        self.rounds.add_sync(id);
    }

    pub fn note_departure(&mut self, connection: &Connection) {
        self.rounds.note_departure(self.claim(connection), connection.last_heard);
    }

    fn claim(&self, connection: &Connection) -> Claim {
        Claim::of(connection, self.issuer)
    }

    #[inline]
    fn submit(&mut self, submission: Submission<&Identities>) {
        self.submissions.put(submission);
    }
}

impl Worker {
    /// Whether stopping now would leave a client in doubt.
    pub fn owes_replies(&self) -> bool {
        self.connections.iter().any(|connection| !connection.waiting().is_empty())
    }

    fn member(&mut self) -> &mut Member {
        self.member.as_mut().expect("only a member is driven as one")
    }
}
