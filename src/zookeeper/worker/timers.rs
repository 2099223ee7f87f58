//! What the passing of time does: ends silent sessions and handshakes, and reaps nodes.

use std::time::{Duration, Instant};

use log::info;

use super::Worker;
use crate::config::Config;
use crate::net::LINGER;
use crate::protocol::SessionId;
use crate::zookeeper::connection::{Connection, Phase};
use crate::zookeeper::sessions::Session;

/// Timeouts are found by a sweep, so that hearing from a client costs one store.
const MAX_SWEEP_INTERVAL: Duration = Duration::from_secs(1);

pub struct Timers {
    sweep: Periodic,
    reap: Periodic,
    has_skipped_sweep: bool,
}

impl Timers {
    pub fn new(config: &Config, now: Instant) -> Self {
        let every = |interval| Periodic { interval, due: now + interval };
        let sweep = every(config.tick.min(MAX_SWEEP_INTERVAL));
        Self { sweep, reap: every(config.container_check_interval), has_skipped_sweep: false }
    }

    pub fn next(&self) -> Instant {
        self.sweep.due.min(self.reap.due)
    }

    /// A late sweep means that the whole process may have been paused, with pings still unread in
    /// the sockets. It is skipped, though never twice in a row.
    fn should_sweep(&mut self, now: Instant) -> bool {
        let is_late = now > self.sweep.due + self.sweep.interval;
        if !self.sweep.fire(now) {
            return false;
        }
        self.has_skipped_sweep = is_late && !self.has_skipped_sweep;
        !self.has_skipped_sweep
    }
}

struct Periodic {
    interval: Duration,
    due: Instant,
}

impl Periodic {
    fn fire(&mut self, now: Instant) -> bool {
        let is_due = self.due <= now;
        if is_due {
            self.due = now + self.interval;
        }
        is_due
    }
}

impl Worker {
    pub(super) fn meet_deadlines(&mut self) {
        if self.timers.should_sweep(self.now.instant) {
            if self.is_in_charge() {
                self.expire_sessions();
            }
            self.expire_handshakes();
            self.give_up_on_last_replies();
        }
        if self.timers.reap.fire(self.now.instant) && self.is_in_charge() {
            self.reap();
        }
    }

    fn expire_sessions(&mut self) {
        let lapsed = self.sessions.iter().filter(|(_, session)| self.has_lapsed(session));
        for (id, timeout) in lapsed.map(|(id, session)| (id, session.timeout)).collect::<Vec<_>>() {
            info!("session {id} has expired: nothing was heard of it for {timeout:?}");
            self.expire(id);
        }
    }

    /// A client that waits for our disk is not to blame for its silence.
    fn has_lapsed(&self, session: &Session) -> bool {
        let connection = session.connection.filter(|_| self.member.is_none());
        let last_heard = match connection.and_then(|id| self.connections.get(id)) {
            Some(connection) if !connection.waiting().is_empty() => return false,
            Some(connection) => connection.last_heard,
            None => session.last_heard,
        };
        self.now.instant - last_heard >= session.timeout
    }

    /// Returns whether the session was open.
    pub fn expire_now(&mut self, id: SessionId) -> bool {
        let is_open = self.is_in_charge() && self.sessions.is_open(id);
        if is_open {
            info!("session {id} has expired on request");
            self.expire(id);
        }
        is_open
    }

    pub(super) fn expire(&mut self, id: SessionId) {
        match self.sessions.connection_of(id).and_then(|id| self.connections.get(id)) {
            Some(full) if full.is_full() => {
                self.evict(full.id, "it has stopped reading its replies")
            }
            Some(silent) => self.abort(silent.id),
            None => {}
        }
        self.member.iter_mut().for_each(|member| member.has_expired = true);
        self.sessions.begin_closing(id);
        self.database.prepare_expiry(id, self.now.wall_ms, &mut self.prepared);
    }

    fn expire_handshakes(&mut self) {
        let (now, timeout) = (self.now.instant, self.config.handshake_timeout);
        let silent = self.connections.ids_where(|connection| {
            connection.phase == Phase::Greeting && now - connection.last_heard >= timeout
        });
        for id in silent {
            self.evict(id, format_args!("no handshake came in {timeout:?}"));
        }
    }

    fn give_up_on_last_replies(&mut self) {
        let is_stuck = |it: &Connection| {
            it.phase == Phase::Ended && self.now.instant - it.last_heard >= LINGER
        };
        for id in self.connections.ids_where(is_stuck) {
            self.evict(id, "it is not reading its last replies");
        }
    }

    fn reap(&mut self) {
        let Config { container_check_interval, container_max_per_minute, .. } = self.config;
        let limit = container_max_per_minute as f64 * container_check_interval.as_secs_f64() / 60.0;
        let max_unused_ms = self.config.container_max_unused.map(|time| time.as_millis() as i64);
        let (time_ms, limit) = (self.now.wall_ms, limit.ceil() as usize);
        self.database.prepare_reaping(time_ms, max_unused_ms, limit, &mut self.prepared);
    }
}
