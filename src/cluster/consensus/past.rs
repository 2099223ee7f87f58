//! The state that Raft starts from.

use std::collections::VecDeque;
use std::io;

use raft::eraftpb::{ConfState, Entry, HardState};

use super::ids::raft_id;
use super::point::Point;
use crate::error::{Error, Result};
use crate::membership::{MemberId, Membership};
use crate::protocol::{Malformed, Zxid};
use crate::storage::raft::{Checkpoint, Identity, PersistentState, Replayed};

#[derive(Clone)]
pub struct Past {
    pub identity: Identity,
    pub state: PersistentState,
    pub(super) snapshot: Option<Point>,
    pub(super) replayed: Replayed,
    pub(super) entries: VecDeque<Entry>,
    /// For a member that has no snapshot to tell it.
    pub(super) membership: Option<Membership>,
}

impl Past {
    pub fn recovered(
        identity: Identity,
        state: PersistentState,
        checkpoint: Option<Checkpoint>,
        replayed: Replayed,
        entries: VecDeque<Entry>,
    ) -> Result<Self> {
        let snapshot =
            checkpoint.as_ref().map(Point::from_checkpoint).transpose().map_err(|Malformed| {
                Error::System(io::Error::other(
                    "the newest snapshot's list of members cannot be read",
                ))
            })?;
        Ok(Self { identity, state, snapshot, replayed, entries, membership: None })
    }

    /// The founder begins as the only voter, since the others must not vote until they have its
    /// data. It makes them voters before any client is served.
    pub fn of_founder(
        identity: Identity,
        me: MemberId,
        membership: &Membership,
        zxid: Zxid,
    ) -> (Self, Checkpoint) {
        let others = membership.members.keys().filter(|&&id| id != me).map(|&id| raft_id(id));
        let conf = ConfState::from(([raft_id(me)], others));
        let point = Point { index: 1, term: 1, zxid, conf, membership: membership.clone() };
        let state = PersistentState {
            hard: HardState { term: 1, commit: 1, ..HardState::default() },
            is_catching_up: false,
        };
        let replayed = Replayed { index: point.index, term: point.term, ..Replayed::default() };
        let (checkpoint, snapshot, entries) = (point.checkpoint(), Some(point), VecDeque::new());
        (Self { identity, state, snapshot, replayed, entries, membership: None }, checkpoint)
    }

    pub fn of_joiner(identity: Identity, term: u64, membership: Membership) -> Self {
        let state = PersistentState {
            hard: HardState { term, ..HardState::default() },
            is_catching_up: true,
        };
        let (snapshot, replayed, entries) = Default::default();
        Self { identity, state, snapshot, replayed, entries, membership: Some(membership) }
    }
}
