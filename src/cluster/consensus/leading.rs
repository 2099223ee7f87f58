//! The leader's work: has submissions prepared, proposes the result, and confirms rounds.

use std::collections::VecDeque;
use std::mem;

use raft::StateRole;
use raft::eraftpb::{self, Entry, MessageType};

use super::Consensus;
use super::ids::raft_id;
use crate::cluster::message::{Answer, Message};
use crate::cluster::peers::Peers;
use crate::cluster::replica::{Proposal, ReconfigContext, Replica, Submissions};
use crate::membership::MemberId;
use crate::protocol::{Put, Reader};

/// What lasts as long as one term's lead.
#[derive(Default)]
pub struct Lead {
    term: u64,
    /// A follower can have applied the term's first entry before its leader has.
    submitted: Vec<(MemberId, Submissions)>,
    /// Prepared, and turned away by Raft for now: too much is uncommitted, or the lead is on offer.
    held: VecDeque<Entry>,
    rounds: VecDeque<Round>,
    expiry_index: u64,
    /// With the term it names each question to the quorum. A name used twice could be answered by
    /// the heartbeats of its first use.
    last_question: u64,
}

struct Round {
    question: u64,
    member: MemberId,
    /// Its index is never less than the commit index that Raft would give.
    answer: Answer,
}

impl Lead {
    pub fn is_backed_up(&self) -> bool {
        !self.held.is_empty()
    }
}

impl Consensus {
    pub(super) fn track_lead(&mut self) {
        let raft = &mut self.node.raft;
        // Raft would keep a removed leader in office, dropping every proposal.
        if raft.state == StateRole::Leader && !raft.promotable() {
            let term = raft.term;
            raft.become_follower(term, raft::INVALID_ID);
        }
        let term = (raft.state == StateRole::Leader).then_some(raft.term);
        if term != self.lead.as_ref().map(|lead| lead.term) {
            self.lead = term.map(|term| Lead { term, ..Lead::default() });
        }
    }

    /// Submissions for a lead that has ended are dropped. Their member learns it from the next.
    pub(super) fn take_in(
        &mut self,
        from: MemberId,
        term: u64,
        submissions: Submissions,
        peers: &mut Peers,
    ) {
        match self.lead.as_mut().filter(|lead| lead.term == term) {
            Some(_) if self.node.raft.prs().get(raft_id(from)).is_none() => {
                peers.dismiss(from, "it is no longer a member")
            }
            Some(lead) => lead.submitted.push((from, submissions)),
            None => {}
        }
    }

    pub(super) fn lead(&mut self, peers: &mut Peers, replica: &mut impl Replica) {
        // A follower would pass a proposal on to its leader, who did not prepare it.
        let Some(mut lead) = self.lead.take() else { return };
        let mut asked = Vec::new();
        for (member, Submissions { bytes, round }) in mem::take(&mut lead.submitted) {
            let is_synced = &|id| self.is_fit(id, peers);
            let roster = ReconfigContext {
                membership: &self.membership,
                min_voters: self.min_voters,
                is_synced,
            };
            if replica.prepare(&bytes, &roster).is_err() {
                peers.dismiss(member, "its submissions cannot be decoded");
            }
            asked.extend(round.map(|number| (member, number)));
        }
        lead.held.extend(replica.take_proposals().into_iter().map(|Proposal { txns, claims }| {
            Entry { data: txns.into_bytes().into(), context: claims.into(), ..Entry::default() }
        }));
        while lead.held.front().is_some_and(|entry| self.propose(entry)) {
            lead.held.pop_front();
        }
        let index = self.node.raft.raft_log.last_index() + lead.held.len() as u64;
        if replica.take_has_proposed_expiry() {
            lead.expiry_index = index;
        }
        if !asked.is_empty() {
            lead.last_question += 1;
            let (question, expiry_index) = (lead.last_question, lead.expiry_index);
            lead.rounds.extend(asked.into_iter().map(|(member, round)| Round {
                question,
                member,
                answer: Answer { round, expiry_index, index },
            }));
            self.node.read_index(mem::take(Vec::new().put((lead.term, question))));
        }
        if lead.held.is_empty() {
            self.steer(peers);
        }
        self.lead = Some(lead);
    }

    /// Returns the index that it will have: while any entry is held, nothing else is proposed.
    pub(super) fn queue_empty_entry(&mut self) -> u64 {
        let held = &mut self.lead.as_mut().expect("the caller leads").held;
        held.push_back(Entry::default());
        self.node.raft.raft_log.last_index() + held.len() as u64
    }

    /// Unlike Raft's own `propose`, this leaves the entry with the caller if it is turned away.
    fn propose(&mut self, entry: &Entry) -> bool {
        let (msg_type, from, entries) =
            (MessageType::MsgPropose, self.node.raft.id, vec![entry.clone()].into());
        self.node
            .raft
            .step(eraftpb::Message { msg_type, from, entries, ..Default::default() })
            .is_ok()
    }

    /// A quorum has answered the heartbeat that went out with `context`.
    pub(super) fn handle_quorum(&mut self, context: &[u8], peers: &mut Peers) {
        let Ok((term, answered)) = Reader::new(context).get::<(u64, u64)>() else { return };
        let Some(lead) = self.lead.as_mut().filter(|lead| lead.term == term) else { return };
        while let Some(Round { member, answer, .. }) =
            lead.rounds.pop_front_if(|round| round.question <= answered)
        {
            if member == self.me {
                self.unvouched.push_back(answer);
            } else {
                peers.send(member, &Message::Confirm { term, answer });
            }
        }
    }
}
