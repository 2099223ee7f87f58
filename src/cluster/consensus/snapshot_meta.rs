//! A snapshot's metadata: where in the log it stands, and who the members were there.
//!
//! It has two encodings: a [`Checkpoint`] for the disk, and a descriptor for Raft's messages.

use std::collections::BTreeSet;

use protobuf::Message as _;
use raft::eraftpb::{ConfState, Snapshot};

use super::adapter::member_id;
use crate::cluster::message::{self, MAX_TERM_OR_INDEX};
use crate::membership::Membership;
use crate::protocol::{Malformed, Put, Reader, Zxid};
use crate::storage::raft::Checkpoint;

#[derive(Clone, Debug)]
pub struct SnapshotMeta {
    pub index: u64,
    pub term: u64,
    pub zxid: Zxid,
    pub conf: ConfState,
    pub membership: Membership,
}

impl SnapshotMeta {
    pub fn checkpoint(&self) -> Checkpoint {
        let mut encoded = Vec::new();
        let conf = self.conf.write_to_bytes().expect("a vector takes all that is written");
        encoded.put((conf.as_slice(), &self.membership));
        Checkpoint { index: self.index, term: self.term, zxid: self.zxid, membership: encoded }
    }

    pub fn from_checkpoint(checkpoint: &Checkpoint) -> Result<Self, Malformed> {
        let Checkpoint { index, term, zxid, .. } = *checkpoint;
        let (conf, membership) = Reader::new(&checkpoint.membership).get()?;
        let conf = message::parse(conf)?;
        let are_in_range = [index, term].iter().all(|it| (1..MAX_TERM_OR_INDEX).contains(it));
        let is_valid = are_in_range && (0..i64::MAX / 2).contains(&zxid.0) && is_restorable(&conf);
        is_valid.then_some(Self { index, term, zxid, conf, membership }).ok_or(Malformed)
    }

    /// What Raft sends in place of the snapshot itself.
    pub fn descriptor(&self) -> Snapshot {
        let mut data = Vec::new();
        data.put((self.zxid, self.checkpoint().membership.as_slice()));
        let mut snapshot = Snapshot { data: data.into(), ..Snapshot::default() };
        let metadata = snapshot.mut_metadata();
        metadata.index = self.index;
        metadata.term = self.term;
        metadata.set_conf_state(self.conf.clone());
        snapshot
    }

    pub fn from_descriptor(snapshot: &Snapshot) -> Result<Self, Malformed> {
        let (zxid, encoded): (_, &[u8]) = Reader::new(&snapshot.data).get()?;
        let (index, term) = (snapshot.get_metadata().index, snapshot.get_metadata().term);
        let meta =
            Self::from_checkpoint(&Checkpoint { index, term, zxid, membership: encoded.to_vec() })?;
        (meta.conf == *snapshot.get_metadata().get_conf_state()).then_some(meta).ok_or(Malformed)
    }

    /// Whether the configuration lists this member in any role.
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
