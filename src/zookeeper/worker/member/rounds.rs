//! Questions to the leader that a quorum must confirm.
//!
//! A round goes with a turn's submissions. Once it is answered, the leader has seen them while it
//! still led. That vouches for the sessions reported alive. It confirms a `sync` too, when this
//! member has applied all that the leader had prepared by then.

use std::collections::VecDeque;
use std::mem;
use std::time::Instant;

use crate::net::ConnectionId;
use crate::zookeeper::submission::Claim;

pub struct Rounds {
    /// Starts at random, so that an answer to an earlier run of this member matches nothing.
    number: u64,
    next: Questions,
    unconfirmed: VecDeque<Round>,
    /// When the latest round to have got that far was sent.
    pub vouched_at: Option<Instant>,
    pub confirmed_at: Option<Instant>,
    /// What was heard before this is known to have reached the present leader.
    reported_until: Option<Instant>,
    term: u64,
    /// Sessions whose connections have gone, and when each was last heard.
    departed: Vec<(Claim, Instant)>,
}

#[derive(Default)]
struct Questions {
    syncs: Vec<ConnectionId>,
    /// `None` in a round that is for syncs alone.
    reported: Option<Vec<ConnectionId>>,
}

struct Round {
    number: u64,
    sent_at: Instant,
    questions: Questions,
}

impl Rounds {
    pub fn new(number: u64) -> Self {
        let (next, unconfirmed, vouched_at, confirmed_at, reported_until, departed) =
            Default::default();
        Self {
            number,
            next,
            unconfirmed,
            vouched_at,
            confirmed_at,
            reported_until,
            term: 0,
            departed,
        }
    }

    pub fn is_unreported(&self, last_heard: Instant) -> bool {
        Some(last_heard) >= self.reported_until
    }

    pub fn add_sync(&mut self, id: ConnectionId) {
        self.next.syncs.push(id);
    }

    pub fn add_report(&mut self, reported: Vec<ConnectionId>) {
        self.next.reported = Some(reported);
    }

    pub fn note_departure(&mut self, claim: Claim, last_heard: Instant) {
        if self.is_unreported(last_heard) {
            self.departed.push((claim, last_heard));
        }
    }

    pub fn departed(&self) -> impl Iterator<Item = Claim> {
        self.departed.iter().map(|&(claim, _)| claim)
    }

    /// The number of a new round, if there is anything to ask.
    pub fn send(&mut self, now: Instant) -> Option<u64> {
        if self.next.syncs.is_empty() && self.next.reported.is_none() {
            return None;
        }
        self.number += 1;
        let questions = mem::take(&mut self.next);
        self.unconfirmed.push_back(Round { number: self.number, sent_at: now, questions });
        Some(self.number)
    }

    /// How many rounds an answer to `number` covers. Those before it went the same way ahead of it.
    fn covered_by(&self, number: u64) -> usize {
        let position = self.unconfirmed.binary_search_by_key(&number, |round| round.number);
        position.map_or(0, |position| position + 1)
    }

    /// Returns the reports, each with when it was sent.
    pub fn vouch(&mut self, number: u64) -> Vec<(Instant, Vec<ConnectionId>)> {
        let (count, since, mut reports) = (self.covered_by(number), self.vouched_at, Vec::new());
        let fresh = self
            .unconfirmed
            .range_mut(..count)
            .rev()
            .take_while(|round| Some(round.sent_at) >= since);
        for Round { sent_at, questions, .. } in fresh {
            self.vouched_at = self.vouched_at.max(Some(*sent_at));
            if let Some(reported) = questions.reported.take() {
                self.reported_until = self.reported_until.max(Some(*sent_at));
                reports.insert(0, (*sent_at, reported));
            }
        }
        self.departed.retain(|&(_, last_heard)| Some(last_heard) >= self.reported_until);
        reports
    }

    /// Returns the syncs.
    pub fn confirm(&mut self, number: u64) -> Vec<ConnectionId> {
        let mut syncs = Vec::new();
        for round in self.unconfirmed.drain(..self.covered_by(number)) {
            self.confirmed_at = Some(round.sent_at);
            syncs.extend(round.questions.syncs);
        }
        syncs
    }

    /// Gives up on the rounds under way. Their syncs go into the next, since asking twice is safe.
    pub fn abandon(&mut self) {
        let abandoned = self.unconfirmed.drain(..).map(|round| round.questions.syncs);
        let syncs = abandoned.flatten().chain(self.next.syncs.drain(..)).collect();
        self.next = Questions { syncs, reported: None };
    }

    /// A new leader must hear of every session, since it may not know their timeouts.
    pub fn report_to(&mut self, term: u64) {
        if mem::replace(&mut self.term, term) != term {
            self.reported_until = None;
        }
    }

    /// Keeps a leader that never answers from costing memory without end.
    pub fn is_backed_up(&self) -> bool {
        self.unconfirmed.len() >= 1 << 16
    }
}
