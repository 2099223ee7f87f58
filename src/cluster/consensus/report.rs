//! What operators are told of the consensus.

use raft::{Progress, ProgressState};

use super::Consensus;
use super::ids::raft_id;
use crate::cluster::peers::Peers;
use crate::membership::{Member, MemberId};
use crate::protocol::Zxid;
use crate::status::{EnsembleStatus, PeerStatus};

impl Consensus {
    pub fn report(&self, peers: &Peers) -> EnsembleStatus {
        let raft = &self.node.raft;
        let describe = |(&id, member): (&MemberId, &Member)| {
            let is_linked = peers.link_to(id).is_some();
            let progress = raft.prs().get(raft_id(id)).filter(|_| self.lead.is_some());
            let keeps_up = |progress: &Progress| progress.state == ProgressState::Replicate;
            PeerStatus {
                id,
                is_observer: member.is_observer,
                is_linked,
                matched_index: progress.map(|progress| progress.matched),
                is_synced: is_linked && progress.is_some_and(keeps_up),
            }
        };
        let others = self.membership.members.iter().filter(|(id, _)| **id != self.me);
        EnsembleStatus {
            id: self.me,
            leader: self.leader(),
            term: raft.term,
            last_index: raft.raft_log.last_index(),
            commit_index: raft.raft_log.committed,
            applied_index: self.applied,
            membership: self.membership.clone(),
            peers: others.map(describe).collect(),
        }
    }

    /// Its zxid and its size.
    pub fn last_snapshot(&self) -> Option<(Zxid, u64)> {
        let point = self.node.store().snapshot.as_ref()?;
        Some((point.zxid, self.snapshots.schedule.snapshot_bytes))
    }
}
