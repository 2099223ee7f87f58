//! Ends leases that have lapsed, unless so many have that the fault is probably ours.

use std::mem;
use std::time::{Duration, Instant};

use log::{info, warn};

use super::Registry;
use super::catalog::Entry;
use crate::clock::Now;
use crate::eureka::ServerConfig;

/// Fewer than this are never a mass loss.
const MIN_OVERDUE: usize = 3;
const MAX_SUSPENSION: Duration = Duration::from_secs(15 * 60);
/// Of leases, and of changes in the delta. The rest wait, so that heartbeats do not.
pub const MAX_REMOVALS_PER_SWEEP: usize = 5_000;

pub struct Preservation {
    /// The share of leases that may be overdue, if there is a limit.
    max_overdue_share: Option<f64>,
    /// Since when more have been.
    since: Option<Instant>,
    /// A lease last renewed at this time or before is neither counted nor kept.
    disowned_until: Option<Instant>,
}

impl Preservation {
    pub fn new(config: &ServerConfig) -> Self {
        let max_overdue_share = config.self_preservation.then_some(1.0 - config.renewal_threshold);
        Self { max_overdue_share, since: None, disowned_until: None }
    }

    fn observe(&mut self, overdue: usize, leases: usize, now: Instant) {
        let is_mass_loss = overdue >= MIN_OVERDUE
            && self.max_overdue_share.is_some_and(|share| overdue as f64 > leases as f64 * share);
        match (is_mass_loss, self.since) {
            (true, None) => warn!("suspending eviction: {overdue} of {leases} leases are overdue"),
            (false, Some(_)) => info!("eviction is no longer suspended"),
            _ => return,
        }
        self.since = is_mass_loss.then_some(now);
    }

    fn is_active(&self, now: Instant) -> bool {
        self.since.is_some_and(|since| now - since < MAX_SUSPENSION)
    }
}

impl Entry {
    /// One late heartbeat never ends a lease.
    pub(super) fn term(&self) -> Duration {
        let lease = &self.instance.lease;
        Duration::from_secs(lease.duration_secs.into()).max(lease.interval() * 2)
    }

    pub(super) fn has_lapsed(&self, now: Instant) -> bool {
        now - self.since >= self.term()
    }
}

impl Registry {
    pub fn is_preserving(&self, now: Instant) -> bool {
        self.preservation.is_active(now)
    }

    /// For restored leases that a peer lacks. They ended while this server was down, so their
    /// silence is no sign of a fault here.
    pub fn disown_leases_until(&mut self, restored_at: Instant) {
        self.preservation.disowned_until = Some(restored_at);
    }

    /// Evicts, and drops old changes from the delta. Peers do the same for themselves.
    pub fn sweep(&mut self, now: Now) {
        let overdue = self.live.overdue(now.instant);
        let disowned_until = self.preservation.disowned_until;
        let is_disowned = |entry: &Entry| Some(entry.since) <= disowned_until;
        let disowned = overdue.iter().filter(|entry| is_disowned(entry)).count();
        let leases = self.counts.total();
        self.preservation.observe(overdue.len() - disowned, leases - disowned, now.instant);
        let may_evict = !self.preservation.is_active(now.instant);
        let lapsed = overdue
            .into_iter()
            .filter(|entry| (may_evict || is_disowned(entry)) && entry.has_lapsed(now.instant));
        for entry in lapsed.take(MAX_REMOVALS_PER_SWEEP).cloned().collect::<Vec<_>>() {
            info!("evicting {:?} of {:?}", entry.instance.id(), entry.instance.app);
            self.remove(entry, now);
        }
        // As many again as have come, so that no rate of change outruns the sweeps.
        let new_changes = self.version - mem::replace(&mut self.swept_version, self.version);
        let allowance = MAX_REMOVALS_PER_SWEEP + new_changes as usize;
        let stale = self.delta.overdue(now.instant).into_iter().take(allowance);
        for instance in stale.map(|entry| entry.instance.clone()).collect::<Vec<_>>() {
            self.delta.remove(&instance.app, instance.id());
        }
    }
}
