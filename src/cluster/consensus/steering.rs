//! Brings Raft's configuration into line with the membership.
//!
//! A `reconfig` is an ordinary write that names the members wanted. Whoever leads then takes the
//! next step towards them, so a change survives a change of leader, and only one is ever pending.

use log::{info, warn};
use raft::eraftpb::{
    ConfChangeSingle, ConfChangeTransition, ConfChangeType, ConfChangeV2, Entry, EntryType,
};

use super::Consensus;
use super::ids::raft_id;
use crate::cluster::message;
use crate::cluster::peers::Peers;
use crate::config::{Member, Membership};
use crate::database::TxnBatch;
use crate::replica::new_membership;

impl Consensus {
    /// Follows a committed change of Raft's configuration.
    pub(super) fn change_members(&mut self, entry: &Entry) {
        if let Ok(change) = message::parse::<ConfChangeV2>(&entry.data) {
            // A change that Raft refuses is refused on every member alike.
            _ = self.node.apply_conf_change(&change);
        }
    }

    /// Catches up with an entry that recovery has applied to the database alone.
    pub(super) fn follow_replayed(&mut self, entry: &Entry) {
        if entry.entry_type != EntryType::EntryNormal {
            return self.change_members(entry);
        }
        let batch = TxnBatch::from_bytes(entry.data.to_vec());
        if let Some(membership) = batch.txns().filter_map(|txn| new_membership(&txn)).last() {
            self.membership = membership;
        }
    }

    pub(super) fn note_new_members(&mut self) {
        self.is_settled = !self.is_joint() && self.changes_wanted().is_empty();
        self.has_news = true;
        if !self.is_settled {
            return;
        }
        let roles = |membership: &Membership| {
            let role = |(id, member): (_, &Member)| {
                format!("{id}{}", if member.is_observer { " (observer)" } else { "" })
            };
            membership.members.iter().map(role).collect::<Vec<_>>().join(", ")
        };
        let (actual, configured) = (roles(&self.membership), roles(&self.configured));
        match self.membership.version {
            _ if actual == configured => info!("the members are {actual}"),
            0 => warn!("the members are {actual}, not {configured}: only a reconfig changes them"),
            _ => warn!(
                "the members are {actual}: bring this one's settings up to date, in case it is wiped"
            ),
        }
    }

    pub(super) fn steer(&mut self, peers: &Peers) {
        let raft = &self.node.raft;
        if self.is_settled || raft.has_pending_conf() || raft.lead_transferee.is_some() {
            return;
        }
        let is_founding = self.membership.version == 0;
        let change = if !self.is_joint() {
            if is_founding && !self.membership.voters().all(|id| self.is_fit(id, peers)) {
                return;
            }
            let (transition, changes) =
                (ConfChangeTransition::Explicit, self.changes_wanted().into());
            ConfChangeV2 { transition, changes, ..ConfChangeV2::default() }
        } else if self.membership.voters().any(|id| id == self.me) {
            // An empty change leaves the joint configuration.
            ConfChangeV2::default()
        } else {
            self.hand_over(0, peers);
            return;
        };
        // If it is turned away, the next turn tries again.
        let pending_index = self.node.raft.pending_conf_index;
        if self.node.propose_conf_change(Vec::new(), change).is_err() {
            self.node.raft.pending_conf_index = pending_index;
        }
    }

    fn is_joint(&self) -> bool {
        !self.node.raft.prs().conf().to_conf_state().voters_outgoing.is_empty()
    }

    fn changes_wanted(&self) -> Vec<ConfChangeSingle> {
        let mut conf = self.node.raft.prs().conf().to_conf_state();
        let mut changes = Vec::new();
        let mut change = |change_type, node_id| {
            changes.push(ConfChangeSingle { change_type, node_id, ..Default::default() })
        };
        for (&id, member) in &self.membership.members {
            let take =
                |ids: &mut Vec<u64>| ids.extract_if(.., |other| *other == raft_id(id)).count() > 0;
            match (member.is_observer, take(&mut conf.voters), take(&mut conf.learners)) {
                (false, false, _) => change(ConfChangeType::AddNode, raft_id(id)),
                (true, _, false) => change(ConfChangeType::AddLearnerNode, raft_id(id)),
                _ => {}
            }
        }
        conf.voters
            .iter()
            .chain(&conf.learners)
            .for_each(|&id| change(ConfChangeType::RemoveNode, id));
        changes
    }
}
