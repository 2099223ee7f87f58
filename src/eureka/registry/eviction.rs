//! Ends leases that have lapsed, unless so many have that the fault is probably ours.

use std::mem;
use std::time::{Duration, Instant};

use log::{info, warn};

use super::catalog::Entry;
use super::{Event, MAX_SILENCE, Registry, Source};
use crate::clock::Now;
use crate::eureka::ServerConfig;
use crate::eureka::record::Tombstone;

/// Fewer than this are never a mass loss.
const MIN_OVERDUE: usize = 3;
/// Of leases, and of changes in the delta. The rest wait, so that heartbeats do not.
pub const MAX_REMOVALS_PER_SWEEP: usize = 5_000;
/// After a suspension, this share of the leases may go in two renewal intervals, or in
/// [`MAX_RELEASE_PERIOD`] if that is shorter. With the default leases it is Eureka's own pace.
const RELEASE_SHARE: f64 = 0.15;
const MAX_RELEASE_PERIOD: Duration = Duration::from_secs(60);
/// How far a release may catch up with its pace in one sweep.
const MAX_RELEASE_LAG: Duration = Duration::from_secs(1);

pub struct Preservation {
    /// The share of leases that may be overdue, if there is a limit.
    max_overdue_share: Option<f64>,
    /// Since when more have been.
    mass_loss_since: Option<Instant>,
    is_suspended: bool,
    release: Option<Release>,
}

/// The gradual eviction of the leases that a suspension kept.
struct Release {
    began: Instant,
    /// Whether the suspension ended because heartbeats came back. The last of them are then still
    /// on their way, so each lease gets two more intervals.
    is_recovery: bool,
    leases_per_period: f64,
    next_at: Instant,
}

impl Preservation {
    pub fn new(config: &ServerConfig) -> Self {
        let max_overdue_share = config.self_preservation.then_some(1.0 - config.renewal_threshold);
        Self { max_overdue_share, mass_loss_since: None, is_suspended: false, release: None }
    }

    fn observe(&mut self, overdue: usize, leases: usize, now: Instant) {
        let is_mass_loss = overdue >= MIN_OVERDUE
            && self.max_overdue_share.is_some_and(|share| overdue as f64 > leases as f64 * share);
        self.mass_loss_since = is_mass_loss.then(|| self.mass_loss_since.unwrap_or(now));
        let is_suspended = self.mass_loss_since.is_some_and(|since| now - since < MAX_SILENCE);
        if is_suspended && !self.is_suspended {
            warn!("suspending eviction: {overdue} of {leases} leases are overdue");
        } else if self.is_suspended && !is_suspended {
            info!("eviction resumes, gradually: {overdue} of {leases} leases are overdue");
            self.release = Some(Release {
                began: now,
                is_recovery: !is_mass_loss,
                leases_per_period: (leases as f64 * RELEASE_SHARE).max(1.0),
                next_at: now,
            });
        }
        self.is_suspended = is_suspended;
    }

    /// Which of the overdue leases to evict now.
    fn select<'a>(&mut self, mut overdue: Vec<&'a Entry>, now: Instant) -> Vec<&'a Entry> {
        if self.is_suspended {
            return Vec::new();
        }
        if let Some(release) = &mut self.release {
            let is_mass_loss = self.mass_loss_since.is_some();
            let was_kept = |entry: &mut &Entry| is_mass_loss || entry.since < release.began;
            let kept: Vec<_> = overdue.extract_if(.., was_kept).collect();
            if kept.is_empty() {
                self.release = None;
            } else {
                overdue.extend(release.select(kept, now));
            }
        }
        overdue.retain(|entry| entry.has_lapsed(now));
        overdue
    }
}

impl Release {
    /// The longest silent go first.
    fn select<'a>(&mut self, mut kept: Vec<&'a Entry>, now: Instant) -> Vec<&'a Entry> {
        let two_intervals = |entry: &Entry| entry.instance.lease.interval() * 2;
        let is_awaited =
            |entry: &Entry| self.is_recovery && now - self.began < two_intervals(entry);
        kept.retain(|entry| entry.has_lapsed(now) && !is_awaited(entry));
        kept.sort_by_key(|entry| entry.since);
        self.next_at = self.next_at.max(now.checked_sub(MAX_RELEASE_LAG).unwrap_or(now));
        let mut selected = Vec::new();
        for entry in kept {
            if self.next_at > now {
                break;
            }
            let period = two_intervals(entry).min(MAX_RELEASE_PERIOD);
            self.next_at += period.div_f64(self.leases_per_period);
            selected.push(entry);
        }
        selected
    }
}

impl Entry {
    pub(super) fn has_lapsed(&self, now: Instant) -> bool {
        now - self.since >= self.instance.lease.term()
    }
}

impl Registry {
    pub fn is_preserving(&self) -> bool {
        self.preservation.is_suspended
    }

    /// Evicts, and drops what has grown old. Returns the tombstones of the evicted.
    pub fn sweep(&mut self, now: Now) -> Vec<Tombstone> {
        // An unconfirmed lease may have ended while this server was down, so its silence is no sign
        // of a fault here.
        let (confirmed, mut lapsed): (Vec<_>, Vec<_>) =
            self.live.overdue(now.instant).into_iter().partition(|entry| entry.is_confirmed);
        self.preservation.observe(confirmed.len(), self.counts.total() - lapsed.len(), now.instant);
        lapsed.retain(|entry| entry.has_lapsed(now.instant));
        lapsed.extend(self.preservation.select(confirmed, now.instant));
        let lapsed: Vec<_> = lapsed.into_iter().take(MAX_REMOVALS_PER_SWEEP).cloned().collect();
        let evict = |entry| self.remove(entry, Event::Evicted, Source::Here, now);
        let evicted = lapsed.into_iter().map(evict).collect();
        self.expire_dormant(MAX_REMOVALS_PER_SWEEP, now);
        self.tombstones.expire(now.wall_ms);
        // As many again as have come, so that no rate of change outruns the sweeps.
        let new_changes = self.version - mem::replace(&mut self.swept_version, self.version);
        let allowance = MAX_REMOVALS_PER_SWEEP + new_changes as usize;
        let stale = self.delta.overdue(now.instant).into_iter().take(allowance);
        for instance in stale.map(|entry| entry.instance.clone()).collect::<Vec<_>>() {
            self.delta.remove(&instance.app, instance.id());
        }
        evicted
    }
}
