//! Decides when a member without Raft state may join.
//!
//! Such a member may have been wiped, and so have forgotten a vote. A vote is a promise to choose
//! no other candidate in that term, and to accept nothing from the leaders of earlier terms. The
//! candidate may still be counting, and need not have told anyone else. So asking the other voters
//! for their terms proves nothing.
//!
//! Instead the forgotten vote is made worthless. When a member without state is in touch, the leader
//! appends an empty entry, the *fence*, and admits the member only once that is committed. The
//! member takes no part in Raft until then, so a majority of the others has the fence.
//!
//! Why that is safe. Take any candidate that the member voted for before the wipe.
//!
//! - If it stood in a later term than the leader's, it cannot win. It stood before the fence was
//!   made, so its log lacks the fence. Every majority has a voter that holds the fence. That voter
//!   had not yet voted in the later term, or it would have refused the leader's entry. And now it
//!   refuses the candidate, whose log is behind its own.
//! - If it stood in the leader's term or an earlier one, its election no longer matters. The member
//!   joins at the leader's term, and votes only once it has caught up. Its log is then ahead of
//!   that of anyone who still stands in that term.
//!
//! Of two voters, one alone can commit no fence. Nor is one needed: every majority includes the
//! survivor, which remembers every vote and every committed entry.

use super::Consensus;
use super::ids::raft_id;
use crate::cluster::message::{Admission, Message};
use crate::cluster::peers::Peers;
use crate::membership::MemberId;
use crate::net::ConnectionId;

/// A member without Raft state.
#[derive(Clone, Copy)]
pub struct Joiner {
    /// On another link it may have been wiped again, and needs another fence.
    link: ConnectionId,
    step: Step,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Fenced { term: u64, index: u64 },
    Admitted,
}

impl Consensus {
    pub(super) fn admit_joiners(&mut self, peers: &mut Peers) {
        for (member, link) in peers.without_raft_state() {
            let joiner = self.joiners.get(&member).filter(|joiner| joiner.link == link);
            let raft = &self.node.raft;
            let step = match joiner.map(|joiner| joiner.step) {
                Some(Step::Admitted) => continue,
                _ if self.is_one_of_two_voters_with(member) => Step::Admitted,
                _ if !self.standing.is_leader() || raft.prs().get(raft_id(member)).is_none() => {
                    continue;
                }
                // A leader never replaces an entry of its own term, so this one is the fence.
                Some(Step::Fenced { term, index }) if term == raft.term => {
                    if raft.raft_log.committed < index {
                        continue;
                    }
                    Step::Admitted
                }
                _ => Step::Fenced { term: raft.term, index: self.queue_empty_entry() },
            };
            if step == Step::Admitted {
                let admission = Admission {
                    cluster: self.identity.cluster,
                    secret: self.identity.secret.0,
                    term: self.node.raft.term,
                    membership: self.membership.clone(),
                };
                peers.send(member, &Message::Admit(admission));
            }
            self.joiners.insert(member, Joiner { link, step });
        }
    }

    fn is_one_of_two_voters_with(&self, other: MemberId) -> bool {
        let raft = &self.node.raft;
        let voters = raft.prs().conf().voters();
        // An entry that is committed and not yet applied may have added a third.
        self.applied == raft.raft_log.committed
            && !self.is_catching_up
            && !self.is_joint()
            && voters.ids().iter().count() == 2
            && [self.me, other].into_iter().all(|id| voters.contains(raft_id(id)))
    }
}
