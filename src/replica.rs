//! What an ensemble asks of each member's state machine.
//!
//! ```text
//! a member's clients --submissions--> leader: prepare --proposals--> Raft --> each member: apply
//! ```

use crate::config::{MemberId, Membership};
use crate::database::{Body, Change, Image, Txn, TxnBatch, ZkDatabase};
use crate::net::ConnectionId;
use crate::protocol::{Malformed, OpCode, Zxid};
use crate::storage::Secret;

pub trait Replica {
    fn set_standing(&mut self, standing: Standing);

    /// For the leader. Those taken under one route reach it in order, until one is lost.
    fn take_submissions(&mut self) -> Submissions;

    /// Called only while the route says that this member leads, as is `take_proposals`.
    fn prepare(&mut self, submissions: &[u8], roster: &Roster) -> Result<(), Malformed>;

    fn take_proposals(&mut self) -> Vec<Proposal>;

    /// Whether a session expires in what has been proposed since this was last asked.
    fn take_has_expired(&mut self) -> bool;

    /// Takes each committed proposal, whoever prepared it.
    fn apply(&mut self, proposal: Proposal) -> Result<Applied, Diverged>;

    /// The leader still had a quorum after it saw `round`, and any expiry that it had prepared is
    /// applied.
    fn vouch(&mut self, round: u64);

    /// So is all else that it had prepared.
    fn confirm(&mut self, round: u64);

    fn last_applied(&self) -> Zxid;

    fn image(&self) -> Image;

    /// Its data is about to become a new cluster's, and the membership is written at `zxid`.
    fn found(&mut self, membership: &Membership, zxid: Zxid);

    /// Takes on the cluster's key for session passwords.
    fn adopt(&mut self, secret: Secret);

    /// Takes the leader's snapshot in place of its own state.
    fn restore(&mut self, database: ZkDatabase);
}

/// A member's place in the ensemble.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    /// `None` until there is a leader, and all that earlier leaders committed is applied.
    pub route: Option<Route>,
    /// The route has more than enough waiting on it.
    pub is_congested: bool,
    /// The cluster has formed, and this member has caught up with it once.
    pub is_whole: bool,
    /// Raft counts the votes that the membership names.
    pub is_settled: bool,
    pub is_observer: bool,
}

impl Standing {
    pub fn leads(self) -> bool {
        self.route.is_some_and(|route| route.link.is_none())
    }
}

/// The way to the leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    pub term: u64,
    /// `None` on the leader itself.
    pub link: Option<ConnectionId>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Submissions {
    pub bytes: Vec<u8>,
    /// To be confirmed once they are seen.
    pub round: Option<u64>,
}

/// What a leader needs in order to judge a `reconfig`.
pub struct Roster<'a> {
    pub membership: &'a Membership,
    pub min_voters: usize,
    /// Whether a member is in touch and up to date.
    pub is_fit: &'a dyn Fn(MemberId) -> bool,
}

/// One entry of the log.
pub struct Proposal {
    pub txns: TxnBatch,
    /// Sessions that change hands after them. These take no zxid, and a snapshot needs none.
    pub claims: Vec<u8>,
}

#[derive(Default)]
pub struct Applied {
    pub txns: u64,
    /// From a `reconfig` among them.
    pub membership: Option<Membership>,
}

/// The members that `txn` names, if it is a `reconfig`.
#[inline]
pub fn new_membership(txn: &Txn) -> Option<Membership> {
    match (txn.header.opcode, &txn.body) {
        (OpCode::Reconfig, Body::Single(Change::SetData { data: Some(text), .. })) => {
            String::from_utf8_lossy(text).parse().ok()
        }
        _ => None,
    }
}

/// The log does not follow from this member's state.
#[derive(Debug)]
pub struct Diverged {
    pub found: Zxid,
    pub expected: Zxid,
}
