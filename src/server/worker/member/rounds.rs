//! Questions to the leader that a quorum must confirm.
//!
//! A round goes with a turn's submissions. Once it is confirmed, the leader has seen them while it
//! still led, and this member has applied all that the leader had prepared by then. That answers a
//! `sync`, and it vouches for the sessions that the round reported alive.

use std::collections::VecDeque;
use std::mem;
use std::time::Instant;

use crate::net::ConnectionId;
use crate::server::submission::Claim;

pub struct Rounds {
    /// Starts at random, so that an answer to an earlier run of this member matches nothing.
    number: u64,
    next: Questions,
    unconfirmed: VecDeque<Round>,
    /// When the latest confirmed round was sent.
    pub confirmed_at: Option<Instant>,
    /// What was heard before this is known to have reached a leader.
    pub reported_until: Instant,
    /// Sessions whose connections have gone, and when each was last heard.
    departed: Vec<(Claim, Instant)>,
}

#[derive(Default)]
pub struct Questions {
    pub syncs: Vec<ConnectionId>,
    /// `None` in a round that is for syncs alone.
    pub reported: Option<Vec<ConnectionId>>,
}

pub struct Round {
    number: u64,
    pub sent_at: Instant,
    pub questions: Questions,
}

impl Rounds {
    pub fn new(number: u64, now: Instant) -> Self {
        let (next, unconfirmed, departed) = Default::default();
        Self { number, next, unconfirmed, confirmed_at: None, reported_until: now, departed }
    }

    pub fn add_sync(&mut self, id: ConnectionId) {
        self.next.syncs.push(id);
    }

    pub fn add_report(&mut self, reported: Vec<ConnectionId>) {
        self.next.reported = Some(reported);
    }

    pub fn note_departure(&mut self, claim: Claim, last_heard: Instant) {
        if last_heard >= self.reported_until {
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

    /// Takes the round `number` and those before it, which went the same way ahead of it.
    pub fn confirm(&mut self, number: u64) -> Vec<Round> {
        let count =
            self.unconfirmed.iter().position(|round| round.number == number).map_or(0, |at| at + 1);
        let confirmed: Vec<_> = self.unconfirmed.drain(..count).collect();
        for round in &confirmed {
            self.confirmed_at = Some(round.sent_at);
            if round.questions.reported.is_some() {
                self.reported_until = round.sent_at;
            }
        }
        self.departed.retain(|&(_, last_heard)| last_heard >= self.reported_until);
        confirmed
    }

    /// Gives up on the rounds under way. Their syncs go into the next, since asking twice is safe.
    pub fn abandon(&mut self) {
        let abandoned = self.unconfirmed.drain(..).map(|round| round.questions.syncs);
        let syncs = abandoned.flatten().chain(self.next.syncs.drain(..)).collect();
        self.next = Questions { syncs, reported: None };
    }

    /// Keeps a leader that never answers from costing memory without end.
    pub fn is_backed_up(&self) -> bool {
        self.unconfirmed.len() >= 1 << 16
    }
}
