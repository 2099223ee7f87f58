//! How each lease stands, for operators.

use std::time::{Duration, Instant};

use super::Registry;
use super::catalog::Entry;
use crate::eureka::{Action, Instance};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeaseState {
    Current,
    /// It has missed a heartbeat.
    Late,
    /// Only self-preservation keeps it past the next sweep.
    Lapsed,
}

pub struct Standing {
    pub state: LeaseState,
    /// Since the last renewal.
    pub silence: Duration,
    /// The silence at which it lapses.
    pub term: Duration,
}

impl Entry {
    fn with_standing(&self, now: Instant) -> (&Instance, Standing) {
        let state = match now >= self.overdue_at() {
            true if self.has_lapsed(now) => LeaseState::Lapsed,
            true => LeaseState::Late,
            false => LeaseState::Current,
        };
        (
            &self.instance,
            Standing { state, silence: now - self.since, term: self.instance.lease.term() },
        )
    }
}

impl Registry {
    /// By application, and then by id.
    pub fn leases(&self, now: Instant) -> impl Iterator<Item = (&Instance, Standing)> {
        self.live.entries().iter().map(move |entry| entry.with_standing(now))
    }

    pub fn lease(&self, app: &str, id: &str, now: Instant) -> Option<(&Instance, Standing)> {
        self.live.get(app, id).map(|entry| entry.with_standing(now))
    }

    /// Those in the delta whose latest change was to their status.
    pub fn lately_modified(&self) -> impl Iterator<Item = &Instance> {
        let changed = self.delta.entries().iter().map(|entry| &*entry.instance);
        changed.filter(|instance| instance.action == Some(Action::Modified))
    }
}
