//! Whom a member may go on serving, going by what a quorum has lately confirmed.

use std::mem;
use std::time::{Duration, Instant};

use log::info;

use super::{Member, Worker};
use crate::config::Config;
use crate::protocol::SessionId;
use crate::status::Mode;
use crate::zookeeper::connection::Connection;
use crate::zookeeper::submission::Submission;

/// Long enough for a silent leader to be replaced.
const PATIENCE: Duration = Duration::from_millis(2500);

/// A member that cannot apply, as with a hung disk, would keep its clients from their watches.
const MAX_LAG: Duration = Duration::from_secs(10);

const MIN_REPORT_INTERVAL: Duration = Duration::from_millis(10);
const MAX_REPORT_INTERVAL: Duration = Duration::from_millis(250);

pub struct Service {
    /// `None` while no client is served.
    pub mode: Option<Mode>,
    pub next_review: Instant,
    next_report: Instant,
    report_interval: Duration,
    /// Not at once, since a quorum is usually a moment away.
    read_only_from: Option<Instant>,
}

impl Service {
    pub fn new(config: &Config, read_only_mode: bool, now: Instant) -> Self {
        let report_interval = config.session_timeouts().0 / 16;
        Self {
            mode: None,
            next_review: now,
            next_report: now,
            report_interval: report_interval.clamp(MIN_REPORT_INTERVAL, MAX_REPORT_INTERVAL),
            read_only_from: read_only_mode.then(|| now + PATIENCE),
        }
    }

    /// Has the next turn review the service, and report.
    pub fn hurry(&mut self, now: Instant) {
        (self.next_review, self.next_report) = (now, now);
    }
}

impl Member {
    fn deserved_mode(&self, now: Instant) -> Option<Mode> {
        let has_quorum = self.rounds.vouched_at.is_some_and(|at| now < at + PATIENCE)
            && self.rounds.confirmed_at.is_some_and(|at| now < at + MAX_LAG);
        match self.standing {
            standing if !standing.is_ready => None,
            _ if !has_quorum => {
                self.service.read_only_from.filter(|&from| from <= now).map(|_| Mode::ReadOnly)
            }
            standing if standing.is_leader() => Some(Mode::Leader),
            standing if standing.is_observer => Some(Mode::Observer),
            _ => Some(Mode::Follower),
        }
    }

    /// When the connection must go, lest its client believe in a session that has expired.
    fn lease_end(&self, connection: &Connection) -> Option<Instant> {
        let Connection { session, timeout, vouched_at, last_heard, is_read_only, .. } = *connection;
        match self.rounds.vouched_at {
            _ if session == SessionId::NONE => None,
            Some(at) if !is_read_only => Some((at + timeout / 3).min(vouched_at + timeout)),
            _ => Some(last_heard + timeout),
        }
    }
}

impl Worker {
    pub(in crate::zookeeper::worker) fn review_service(&mut self) {
        let now = self.now.instant;
        if self.member.as_ref().is_none_or(|member| now < member.service.next_review) {
            return;
        }
        self.update_mode();
        if self.member().service.next_report <= now {
            self.report();
        }
        let Some(member) = &mut self.member else { return };
        let (mut next_review, mut lapsed) = (member.service.next_report, Vec::new());
        for connection in self.connections.iter() {
            match member.lease_end(connection) {
                Some(end) if end <= now => lapsed.push(connection.id),
                end => next_review = next_review.min(end.unwrap_or(next_review)),
            }
        }
        member.service.next_review = next_review;
        if !lapsed.is_empty() {
            info!("closing {} connections whose sessions may be about to expire", lapsed.len());
        }
        lapsed.into_iter().for_each(|id| self.abort(id));
    }

    pub(super) fn update_mode(&mut self) {
        let now = self.now.instant;
        let mode = self.member().deserved_mode(now);
        if mem::replace(&mut self.member().service.mode, mode) == mode {
            return;
        }
        match mode {
            Some(mode) => info!("serving clients, in {} mode", mode.name()),
            None => info!("serving no clients until there is a quorum"),
        }
        // Clients could not be heard until now.
        if mode == Some(Mode::Leader) {
            self.sessions.renew_all(now);
        }
        let is_read_only = mode.map(|mode| mode == Mode::ReadOnly);
        self.abort_where(|c| c.session != SessionId::NONE && Some(c.is_read_only) != is_read_only);
        self.connections.schedule_all();
    }

    /// Tells the leader which sessions are alive. A client that waits for us counts as heard.
    fn report(&mut self) {
        let Some(member) = &mut self.member else { return };
        member.service.next_report = self.now.instant + member.service.report_interval;
        if member.standing.route.is_none() || member.rounds.is_backed_up() {
            return;
        }
        let alive = self.connections.iter().filter(|connection| {
            let is_heard = member.rounds.is_unreported(connection.last_heard)
                || !connection.waiting().is_empty();
            let has_session =
                connection.session != SessionId::NONE && !connection.is_shaking_hands();
            is_heard && has_session && !connection.is_read_only
        });
        let mut claims: Vec<_> = member.rounds.departed().collect();
        let reported = alive.map(|connection| {
            claims.push(member.claim(connection));
            connection.id
        });
        let reported = reported.collect();
        member.rounds.add_report(reported);
        claims.into_iter().for_each(|claim| member.submit(Submission::Alive(claim)));
    }
}
