//! The state that Raft starts from, on a member that restarts, founds a cluster or joins one.

use std::collections::VecDeque;
use std::io;

use raft::eraftpb::{ConfState, Entry, HardState};

use super::ids::raft_id;
use super::snapshot_meta::SnapshotMeta;
use crate::error::{Error, Result};
use crate::membership::{MemberId, Membership};
use crate::protocol::{Malformed, Zxid};
use crate::storage::raft::{Checkpoint, Identity, PersistentState, Replayed};

#[derive(Clone)]
pub struct InitialState {
    pub identity: Identity,
    pub state: PersistentState,
    pub(super) snapshot: Option<SnapshotMeta>,
    pub(super) replayed: Replayed,
    pub(super) entries: VecDeque<Entry>,
    /// The members named in a joiner's admission. Any other member has them in its snapshot.
    pub(super) membership: Option<Membership>,
}

impl InitialState {
    pub fn recovered(
        identity: Identity,
        state: PersistentState,
        checkpoint: Option<Checkpoint>,
        replayed: Replayed,
        entries: VecDeque<Entry>,
    ) -> Result<Self> {
        let problem = "the newest snapshot's list of members cannot be read";
        let snapshot = checkpoint.as_ref().map(SnapshotMeta::from_checkpoint).transpose();
        let snapshot = snapshot.map_err(|Malformed| Error::System(io::Error::other(problem)))?;
        Ok(Self { identity, state, snapshot, replayed, entries, membership: None })
    }

    /// The founder begins as the only voter, since the others must not vote until they have its
    /// data. It makes them voters before any client is served.
    pub fn for_founder(
        identity: Identity,
        me: MemberId,
        membership: &Membership,
        zxid: Zxid,
    ) -> (Self, Checkpoint) {
        let others = membership.members.keys().filter(|&&id| id != me).map(|&id| raft_id(id));
        let conf = ConfState::from(([raft_id(me)], others));
        let meta = SnapshotMeta { index: 1, term: 1, zxid, conf, membership: membership.clone() };
        let state = PersistentState {
            hard: HardState { term: 1, commit: 1, ..HardState::default() },
            is_catching_up: false,
        };
        let replayed = Replayed { index: meta.index, term: meta.term, ..Replayed::default() };
        let checkpoint = meta.checkpoint();
        (Self { snapshot: Some(meta), replayed, ..Self::empty(identity, state) }, checkpoint)
    }

    /// A joiner starts in its leader's term with an empty log, and is catching up.
    pub fn for_joiner(identity: Identity, term: u64, membership: Membership) -> Self {
        let state = PersistentState {
            hard: HardState { term, ..HardState::default() },
            is_catching_up: true,
        };
        Self { membership: Some(membership), ..Self::empty(identity, state) }
    }

    fn empty(identity: Identity, state: PersistentState) -> Self {
        let (replayed, entries) = (Replayed::default(), VecDeque::new());
        Self { identity, state, snapshot: None, replayed, entries, membership: None }
    }
}
