//! Heartbeat rounds: how a member learns that its leader still has a quorum, without a write.
//!
//! A round is a number that goes to the leader with a turn's submissions. It stands for the syncs
//! that were asked for in that turn, and for the sessions that were reported alive. The leader
//! answers once a quorum has acknowledged a later heartbeat, and the answer takes effect in two steps:
//!
//! 1. The round is *confirmed* once this member has applied any expiry that the leader had prepared.
//!    The reported sessions that are still open have then been renewed, and their leases extend.
//! 2. The round is *synced* once this member has applied all that the leader had prepared. Its syncs
//!    are then answered.
//!
//! Leases need only the first step, so a backlog of writes costs no client its connection. They
//! count from when a round was sent, never from its answer, which may have been delayed.

use std::collections::VecDeque;
use std::mem;
use std::time::Instant;

use crate::net::ConnectionId;
use crate::zookeeper::sequencer::Claim;

/// Keeps a leader that never answers from costing memory without end.
const MAX_IN_FLIGHT: usize = 1 << 16;

#[derive(Default)]
pub struct Rounds {
    last_number: u64,
    next: Contents,
    /// The rounds that are sent and not yet synced, oldest first.
    in_flight: VecDeque<Round>,
    /// When the latest confirmed round was sent.
    pub confirmed_at: Option<Instant>,
    /// When the latest synced round was sent.
    pub synced_at: Option<Instant>,
    /// The leader of `term` is known to have heard of every sign of life before this.
    reported_until: Option<Instant>,
    term: u64,
    /// Sessions whose connections have gone with a sign of life unreported, and the time of that.
    departed: Vec<(Claim, Instant)>,
}

#[derive(Default)]
struct Contents {
    syncs: Vec<ConnectionId>,
    /// The connections whose sessions are reported alive. `None` in a round for syncs alone.
    report: Option<Vec<ConnectionId>>,
}

struct Round {
    number: u64,
    sent_at: Instant,
    contents: Contents,
}

impl Rounds {
    /// Numbers start at `random`, so that an answer to an earlier run of this member matches none.
    /// It is halved, so that they never overflow.
    pub fn new(random: u64) -> Self {
        Self { last_number: random / 2, ..Self::default() }
    }

    pub fn is_backed_up(&self) -> bool {
        self.in_flight.len() >= MAX_IN_FLIGHT
    }

    pub fn is_unreported(&self, last_heard: Instant) -> bool {
        Some(last_heard) >= self.reported_until
    }

    pub fn add_sync(&mut self, id: ConnectionId) {
        self.next.syncs.push(id);
    }

    /// Makes the next round a report, and returns the connections that it covers.
    pub fn report(&mut self) -> &mut Vec<ConnectionId> {
        self.next.report.get_or_insert_default()
    }

    pub fn note_departure(&mut self, claim: Claim, last_heard: Instant) {
        if self.is_unreported(last_heard) {
            self.departed.push((claim, last_heard));
        }
    }

    pub fn departed(&self) -> Vec<Claim> {
        self.departed.iter().map(|&(claim, _)| claim).collect()
    }

    /// Returns the number of a new round, if there is anything to ask.
    pub fn send(&mut self, now: Instant) -> Option<u64> {
        if self.next.syncs.is_empty() && self.next.report.is_none() {
            return None;
        }
        self.last_number += 1;
        let contents = mem::take(&mut self.next);
        self.in_flight.push_back(Round { number: self.last_number, sent_at: now, contents });
        Some(self.last_number)
    }

    /// How many rounds an answer to `number` covers. The earlier ones reached the leader before it.
    fn covered_by(&self, number: u64) -> usize {
        let position = self.in_flight.binary_search_by_key(&number, |round| round.number);
        position.map_or(0, |position| position + 1)
    }

    /// Returns the newly confirmed reports, oldest first, each with when it was sent.
    pub fn confirm(&mut self, number: u64) -> Vec<(Instant, Vec<ConnectionId>)> {
        // Rounds that were confirmed before stay until they are synced, and need no second look.
        let end = self.covered_by(number);
        let start = self.in_flight.partition_point(|it| Some(it.sent_at) < self.confirmed_at);
        let mut reports = Vec::new();
        for Round { sent_at, contents, .. } in self.in_flight.range_mut(start.min(end)..end) {
            self.confirmed_at = Some(*sent_at);
            if let Some(report) = contents.report.take() {
                self.reported_until = Some(*sent_at);
                reports.push((*sent_at, report));
            }
        }
        self.departed.retain(|&(_, last_heard)| Some(last_heard) >= self.reported_until);
        reports
    }

    /// Ends the rounds up to `number`, and returns the connection of each of their syncs.
    pub fn finish(&mut self, number: u64) -> Vec<ConnectionId> {
        let mut syncs = Vec::new();
        for round in self.in_flight.drain(..self.covered_by(number)) {
            self.synced_at = Some(round.sent_at);
            syncs.extend(round.contents.syncs);
        }
        syncs
    }

    /// Gives up on the rounds under way. Their syncs go into the next, since asking twice is safe.
    pub fn abandon(&mut self) {
        let abandoned = self.in_flight.drain(..).flat_map(|round| round.contents.syncs);
        let syncs = abandoned.chain(self.next.syncs.drain(..)).collect();
        self.next = Contents { syncs, report: None };
    }

    /// A new leader must hear of every session, since it may not know their timeouts.
    pub fn set_term(&mut self, term: u64) {
        if mem::replace(&mut self.term, term) != term {
            self.reported_until = None;
        }
    }
}
