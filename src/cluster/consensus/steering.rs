//! Brings Raft's configuration into line with the membership.
//!
//! A `reconfig` is an ordinary write that names the members wanted. Whoever leads then takes the
//! next step towards them, so a change survives a change of leader, and only one is ever pending.
//!
//! Raft's configuration changes as entries are applied, and a restarted member applies them only up
//! to the commit index on its disk. Raft never asks for that index to be written. So a member
//! writes it at the end of a change, and says so in its status. The change is settled, and its
//! `reconfig` answered, once a majority of the new voters have. From then on any majority of them
//! has a member that knows of the change, and its requests for votes tell the others.

use log::{info, warn};
use raft::eraftpb::{
    ConfChangeSingle, ConfChangeTransition, ConfChangeType, ConfChangeV2, Entry, EntryType,
};

use super::Consensus;
use super::ids::raft_id;
use crate::cluster::job::Job;
use crate::cluster::message::{self, ChangeStage};
use crate::cluster::peers::Peers;
use crate::cluster::replica::new_membership;
use crate::database::TxnBatch;
use crate::membership::{Member, Membership};

/// The latest change of members.
pub struct Change {
    pub stage: ChangeStage,
    /// Of the last entry that took part in it.
    index: u64,
    /// Until the log is applied this far, the membership may be one that is long out of date.
    recovered_commit: u64,
    /// Of the membership that was last given to the config file.
    recorded_version: i64,
}

impl Change {
    pub fn new(recovered_commit: u64) -> Self {
        Self { stage: ChangeStage::Pending, index: 0, recovered_commit, recorded_version: 0 }
    }
}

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
        (self.change.stage, self.change.index) = (ChangeStage::Pending, self.applied);
        self.has_news = true;
        if !self.is_joint() && self.changes_wanted().is_empty() {
            self.change.stage = ChangeStage::Applied;
        }
    }

    /// Takes the change as far as this member's disk and the others' statuses allow.
    pub(super) fn follow_change(&mut self, peers: &Peers) {
        if self.applied < self.change.recovered_commit {
            return;
        }
        let version = self.membership.version;
        // A member that has just joined replays memberships older than the one that it was told.
        if version > self.change.recorded_version {
            self.change.recorded_version = version;
            self.jobs.push(Job::RecordMembers(self.membership.clone()));
        }
        let before = self.change.stage;
        if self.change.stage == ChangeStage::Applied {
            if self.writes.durable.hard.commit >= self.change.index {
                self.change.stage = ChangeStage::Stored;
                self.log_members();
            } else if self.writes.latest().hard.commit < self.change.index {
                self.save_state();
            }
        }
        if self.change.stage == ChangeStage::Stored && self.is_stored_by_a_majority(peers) {
            self.change.stage = ChangeStage::Settled;
        }
        self.has_news |= self.change.stage != before;
    }

    /// Takes another member's word for it, since this one may have no link to some of them.
    fn is_stored_by_a_majority(&self, peers: &Peers) -> bool {
        let stage_of = |id| {
            let status =
                peers.status_of(id).filter(|it| it.membership.version == self.membership.version);
            let theirs = status.and_then(|status| Some(status.joined()?.change));
            if id == self.me { Some(self.change.stage) } else { theirs }
        };
        let stages = || self.membership.voters().map(stage_of);
        stages().any(|stage| stage == Some(ChangeStage::Settled))
            || 2 * stages().filter(|&stage| stage >= Some(ChangeStage::Stored)).count()
                > stages().count()
    }

    fn log_members(&self) {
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
            _ if self.has_config_file => info!("the members are {actual}"),
            _ => warn!(
                "the members are {actual}: bring this one's settings up to date, in case it is wiped"
            ),
        }
    }

    pub(super) fn steer(&mut self, peers: &Peers) {
        let raft = &self.node.raft;
        if self.change.stage > ChangeStage::Pending
            || raft.has_pending_conf()
            || raft.lead_transferee.is_some()
        {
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

    pub(super) fn is_joint(&self) -> bool {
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
