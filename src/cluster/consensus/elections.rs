//! When a member stands for election, and how a leader steps aside.

use std::time::{Duration, Instant};

use log::info;
use raft::{INVALID_ID, ProgressState, StateRole};

use super::Consensus;
use super::ids::{member_id, raft_id};
use crate::cluster::peers::Peers;
use crate::cluster::replica::Route;
use crate::membership::MemberId;

const TICK: Duration = Duration::from_millis(50);
pub const HEARTBEAT_TICKS: usize = 2;
pub const ELECTION_TICKS: usize = 20;

/// Between the candidacies of those who have seen their leader die.
const STAGGER: Duration = Duration::from_millis(20);

/// A member that answers heartbeats is heard several times in this.
const FIT_SILENCE: Duration = Duration::from_millis(500);

/// A leader that cannot write cannot apply, and so holds up those who can.
const STALLED_DISK: Duration = Duration::from_secs(2);

pub struct Elections {
    next_tick: Instant,
    /// The term whose leader is known to be gone, and when next to stand in its place.
    vacancy: Option<(u64, Instant)>,
    last_led_term: u64,
    is_retiring: bool,
    has_handed_over: bool,
}

impl Elections {
    pub fn new(term: u64, now: Instant) -> Self {
        Self {
            next_tick: now,
            vacancy: None,
            last_led_term: term,
            is_retiring: false,
            has_handed_over: false,
        }
    }

    pub fn deadline(&self) -> Instant {
        self.vacancy.map_or(self.next_tick, |(_, due)| due.min(self.next_tick))
    }
}

impl Consensus {
    pub(super) fn keep_time(&mut self, peers: &Peers) {
        let raft = &self.node.raft;
        if raft.leader_id != INVALID_ID {
            self.elections.last_led_term = raft.term;
            self.elections.next_tick = self.elections.next_tick.min(self.now + TICK);
        }
        // One tick however late, so that a pause of this member's own is not held against its leader.
        if self.now >= self.elections.next_tick {
            // Elections that fail may have been too short for the disks, so each gets longer.
            let failures = (raft.term - self.elections.last_led_term).saturating_sub(1);
            self.elections.next_tick = self.now + TICK * (1 << failures.min(3));
            self.tick();
        }
        self.fill_vacancy();
        let is_stalled =
            self.writes.busy_since().is_some_and(|since| self.now >= since + STALLED_DISK);
        if self.elections.is_retiring {
            self.elections.has_handed_over |= self.hand_over(0, peers);
        } else if is_stalled {
            self.hand_over(self.node.raft.raft_log.persisted + 1, peers);
        }
    }

    fn tick(&mut self) {
        let raft = &self.node.raft;
        if raft.state == StateRole::Leader {
            // Raft tells a successor only once, and one with a change still to apply does not stand.
            let is_ready = |id: &u64| {
                raft.prs().get(*id).is_some_and(|it| it.matched == raft.raft_log.last_index())
            };
            if let Some(successor) = raft.lead_transferee.filter(is_ready) {
                self.node.raft.send_timeout_now(successor);
            }
            self.node.tick();
        } else if !self.can_stand() {
            // Its faith in a silent leader must still run out, or it would vote for no other.
            self.node.raft.election_elapsed += 1;
        } else if raft.prs().is_singleton() && raft.promotable() {
            _ = self.node.campaign();
        } else {
            // In turn and not at random, which avoids split votes and lets a simulation repeat.
            let ticks = ELECTION_TICKS + 1 + 2 * self.rank(INVALID_ID) % (ELECTION_TICKS - 1);
            self.node.raft.set_randomized_election_timeout(ticks);
            self.node.tick();
        }
    }

    /// Raft insists that a new leader's log is all on disk.
    pub(super) fn can_stand(&self) -> bool {
        let log = &self.node.raft.raft_log;
        !self.is_catching_up && !self.elections.is_retiring && log.persisted == log.last_index()
    }

    /// How many voters come before this one, apart from `absent`.
    fn rank(&self, absent: u64) -> usize {
        let raft = &self.node.raft;
        raft.prs().conf().voters().ids().iter().filter(|&id| id < raft.id && id != absent).count()
    }

    /// A leader that refuses a redial is dead, which there is no need to wait a timeout to learn.
    /// If only this member thinks so, the others ignore its pre-vote.
    pub(super) fn suspect(&mut self, member: MemberId, peers: &Peers) {
        if self.leader() == Some(member) && peers.link_to(member).is_none() {
            let term = self.node.raft.term;
            self.node.raft.become_follower(term, INVALID_ID);
            let wait = STAGGER / 4 + STAGGER * self.rank(raft_id(member)) as u32;
            self.elections.vacancy = Some((term, self.now + wait));
        }
    }

    fn fill_vacancy(&mut self) {
        let raft = &self.node.raft;
        let is_open = |&(term, _): &(u64, _)| {
            term == raft.term && raft.leader_id == INVALID_ID && raft.promotable()
        };
        self.elections.vacancy = self.elections.vacancy.filter(is_open);
        let voters = || raft.prs().conf().voters().ids().iter().count() as u32;
        if let Some((_, due)) = self.elections.vacancy.as_mut().filter(|(_, due)| *due <= self.now)
        {
            *due = self.now + STAGGER * voters();
            if self.can_stand() {
                _ = self.node.campaign();
            }
        }
    }

    pub fn retire(&mut self) {
        self.elections.is_retiring = true;
    }

    /// The successor may need this member's vote.
    pub fn is_handing_over(&self, peers: &Peers) -> bool {
        match self.leader() {
            Some(leader) => leader == self.me && self.successor(0, peers).is_some(),
            None => self.elections.has_handed_over,
        }
    }

    /// Returns whether a transfer of the lead is under way.
    pub(super) fn hand_over(&mut self, min_index: u64, peers: &Peers) -> bool {
        if self.node.raft.lead_transferee.is_none()
            && let Some(successor) = self.successor(min_index, peers)
        {
            info!("handing the lead to member {successor}");
            self.node.transfer_leader(raft_id(successor));
        }
        self.node.raft.lead_transferee.is_some()
    }

    fn successor(&self, min_index: u64, peers: &Peers) -> Option<MemberId> {
        let progress = self.node.raft.prs();
        let candidates = self.membership.voters().filter_map(|id| {
            let is_able = id != self.me
                && progress.conf().voters().contains(raft_id(id))
                && self.is_fit(id, peers);
            Some((progress.get(raft_id(id)).filter(|_| is_able)?.matched, id))
        });
        candidates.max().filter(|&(matched, _)| matched >= min_index).map(|(_, id)| id)
    }

    /// Whether the member is in touch with this leader, keeps up with it, and may vote.
    pub(super) fn is_fit(&self, id: MemberId, peers: &Peers) -> bool {
        let raft = &self.node.raft;
        let keeps_up = raft
            .prs()
            .get(raft_id(id))
            .is_some_and(|progress| progress.state == ProgressState::Replicate);
        let may_vote = || {
            peers
                .status_of(id)
                .and_then(|status| status.joined())
                .is_some_and(|joined| !joined.is_catching_up)
        };
        raft.state == StateRole::Leader
            && (id == self.me || keeps_up && may_vote() && peers.has_heard_from(id, FIT_SILENCE))
    }

    pub(super) fn log_route(&self, route: Option<Route>) {
        match (route, member_id(self.node.raft.leader_id)) {
            (Some(Route { term, link: None }), _) => info!("this member leads term {term}"),
            (Some(Route { term, .. }), Some(leader)) => {
                info!("following member {leader} in term {term}")
            }
            _ => info!("looking for a leader"),
        }
    }
}
