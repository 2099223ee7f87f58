//! What goes with a snapshot: where in the log it stands, and who the members were there.

use std::collections::BTreeSet;

use protobuf::Message as _;
use raft::eraftpb::{ConfState, Snapshot};

use super::ids::member_id;
use crate::cluster::message::{self, MAX_COUNT};
use crate::membership::Membership;
use crate::protocol::{Malformed, Put, Reader, Zxid};
use crate::storage::raft::Checkpoint;

#[derive(Clone, Debug)]
pub struct Point {
    pub index: u64,
    pub term: u64,
    pub zxid: Zxid,
    pub conf: ConfState,
    pub membership: Membership,
}

impl Point {
    pub fn checkpoint(&self) -> Checkpoint {
        let mut note = Vec::new();
        let conf = self.conf.write_to_bytes().expect("a vector takes all that is written");
        note.put((conf.as_slice(), &self.membership));
        Checkpoint { index: self.index, term: self.term, zxid: self.zxid, membership: note }
    }

    pub fn from_checkpoint(
        &Checkpoint { index, term, zxid, membership: ref note }: &Checkpoint,
    ) -> Result<Self, Malformed> {
        let (conf, membership) = Reader::new(note).get()?;
        let conf = message::parse(conf)?;
        let are_counts = [index, term].iter().all(|count| (1..MAX_COUNT).contains(count));
        let is_valid = are_counts && (0..i64::MAX / 2).contains(&zxid.0) && is_restorable(&conf);
        is_valid.then_some(Self { index, term, zxid, conf, membership }).ok_or(Malformed)
    }

    /// What Raft sends in place of the snapshot itself.
    pub fn descriptor(&self) -> Snapshot {
        let (mut snapshot, mut data) = (Snapshot::default(), Vec::new());
        data.put((self.zxid, self.checkpoint().membership.as_slice()));
        snapshot.data = data.into();
        let metadata = snapshot.mut_metadata();
        (metadata.index, metadata.term) = (self.index, self.term);
        metadata.set_conf_state(self.conf.clone());
        snapshot
    }

    pub fn from_descriptor(snapshot: &Snapshot) -> Result<Self, Malformed> {
        let (zxid, note): (_, &[u8]) = Reader::new(&snapshot.data).get()?;
        let (index, term) = (snapshot.get_metadata().index, snapshot.get_metadata().term);
        let point =
            Self::from_checkpoint(&Checkpoint { index, term, zxid, membership: note.to_vec() })?;
        (point.conf == *snapshot.get_metadata().get_conf_state()).then_some(point).ok_or(Malformed)
    }

    pub fn includes(&self, raft_id: u64) -> bool {
        let ConfState { voters, learners, voters_outgoing, .. } = &self.conf;
        [voters, learners, voters_outgoing].iter().any(|ids| ids.contains(&raft_id))
    }
}

/// Raft panics on a configuration that it could not have made itself.
fn is_restorable(conf: &ConfState) -> bool {
    let lists = [&conf.voters, &conf.learners, &conf.voters_outgoing, &conf.learners_next];
    let sets = lists.map(|ids| {
        ids.iter().copied().filter(|&id| member_id(id).is_some()).collect::<BTreeSet<_>>()
    });
    let [voters, learners, outgoing, next_learners] = &sets;
    lists.iter().zip(&sets).all(|(list, set)| list.len() == set.len() && set.len() <= 1 << 10)
        && !conf.auto_leave
        && !voters.is_empty()
        && learners.is_disjoint(voters)
        && learners.is_disjoint(outgoing)
        && next_learners.is_subset(outgoing)
        && next_learners.is_disjoint(voters)
}
