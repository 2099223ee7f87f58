//! The registry: leases, statuses and the delta. It touches no socket and no clock.

mod assembly;
mod cached;
mod catalog;
mod eviction;
mod leases;
mod pages;
#[cfg(test)]
mod tests;
mod vips;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use assembly::{Document, Encoding};
pub use leases::{LeaseState, Standing};
pub use vips::Vip;

use super::instance::StatusCounts;
use super::wire::{Change, ChangeKind, Verdict};
use super::{Action, Instance, ServerConfig, Status};
use crate::clock::Now;
use catalog::{Catalog, Entry};
use eviction::Preservation;
use vips::VipIndex;

const MAX_INSTANCES: usize = 1_000_000;
const HISTORY_LENGTH: usize = 1_000;

/// When an instance came or went, with its application and id.
pub type History = VecDeque<(i64, String, String)>;

pub struct Registry {
    live: Catalog,
    counts: StatusCounts,
    vips: VipIndex,
    /// Each instance's latest change. An entry's `since` is when that was, and it goes once overdue.
    delta: Catalog,
    /// Starts from the clock, since some clients skip a delta whose version they have seen.
    version: i64,
    swept_version: i64,
    delta_retention: Duration,
    compares_timestamps: bool,
    preservation: Preservation,
    pub registrations: History,
    pub cancellations: History,
    /// Since the start, from clients and peers.
    pub heartbeats: u64,
}

impl Registry {
    pub fn new(config: &ServerConfig, now: Now) -> Self {
        let version = now.wall_ms * 1000;
        Self {
            live: Catalog::default(),
            counts: StatusCounts::default(),
            vips: VipIndex::default(),
            delta: Catalog::default(),
            version,
            swept_version: version,
            delta_retention: config.delta_retention,
            compares_timestamps: config.sync_when_timestamp_differs,
            preservation: Preservation::new(config),
            registrations: History::new(),
            cancellations: History::new(),
            heartbeats: 0,
        }
    }

    /// Rises with every change but a renewal.
    pub fn version(&self) -> i64 {
        self.version
    }

    pub fn len(&self) -> usize {
        self.counts.total()
    }

    /// How many applications there are, and how many instances are up.
    pub fn census(&self) -> (usize, usize) {
        (self.live.entries().application_count(), self.counts.of(Status::Up))
    }

    /// Whether nothing in it can lapse.
    pub fn is_idle(&self) -> bool {
        self.live.is_empty() && self.delta.is_empty()
    }

    pub fn instances(&self) -> impl Iterator<Item = &Arc<Instance>> {
        self.live.entries().iter().map(|entry| &entry.instance)
    }

    pub fn instances_of(&self, app: &str) -> impl Iterator<Item = &Arc<Instance>> {
        self.live.entries().of(app).map(|entry| &entry.instance)
    }

    /// With the time of its last renewal.
    pub fn get(&self, app: &str, id: &str) -> Option<(&Arc<Instance>, i64)> {
        self.live.get(app, id).map(|entry| (&entry.instance, entry.renewed_ms))
    }

    /// The first application that has this id.
    pub fn app_of(&self, id: &str) -> Option<&str> {
        self.live.entries().find(id).map(|entry| entry.instance.app.as_str())
    }

    /// `is_replication` says that a peer has decided already, and so has the last word on status.
    pub fn apply(&mut self, change: &Change, is_replication: bool, now: Now) -> Verdict {
        let stored = || self.live.get(&change.app, &change.id).cloned();
        match (change.kind, &change.instance) {
            (ChangeKind::Heartbeat, _) => self.heartbeat(change, is_replication, now),
            (ChangeKind::Register, Some(new)) => match stored() {
                None if self.len() >= MAX_INSTANCES => 429.into(),
                old => self.register(new, old, is_replication, now),
            },
            (ChangeKind::Register, None) => 400.into(),
            (ChangeKind::Cancel, _) => stored().map_or(404.into(), |old| self.remove(old, now)),
            (ChangeKind::StatusUpdate | ChangeKind::DeleteStatusOverride, _) => {
                stored().map_or(404.into(), |old| self.change_override(old, change, now))
            }
        }
    }

    /// Takes a record that a peer holds, or that was saved, with its override.
    pub fn adopt(&mut self, instance: Arc<Instance>, now: Now) {
        let change = Change::about(ChangeKind::Register, &instance);
        let stored = self.live.get(&change.app, &change.id).cloned();
        if let Some(stored) =
            stored.filter(|old| old.instance.last_dirty_ms < instance.last_dirty_ms)
        {
            self.store_override(stored, instance.overridden_status, now);
        }
        self.apply(&change, true, now);
    }

    /// As `adopt`, from a peer that has been up while this server was not. It may have seen an
    /// override change or go, which no timestamp shows.
    pub fn catch_up(&mut self, instance: Arc<Instance>, now: Now) {
        match self.live.get(&instance.app, instance.id()) {
            Some(old) if old.instance.last_dirty_ms <= instance.last_dirty_ms => {
                let old = Entry { status_override: None, ..old.clone() };
                self.register(&instance, Some(old), true, now);
            }
            _ => self.adopt(instance, now),
        }
    }

    fn register(
        &mut self,
        new: &Instance,
        old: Option<Entry>,
        is_replication: bool,
        now: Now,
    ) -> Verdict {
        let old_instance = old.as_ref().map(|old| &*old.instance);
        let newest =
            old_instance.filter(|old| old.last_dirty_ms > new.last_dirty_ms).unwrap_or(new);
        let mut instance = newest.clone();
        let own_override = Some(instance.overridden_status).filter(|own| *own != Status::Unknown);
        let status_override = old.as_ref().and_then(|old| old.status_override).or(own_override);
        let old_status = old_instance.map(|old| old.status).filter(|_| !is_replication);
        instance.status = decide_status(instance.status, status_override, old_status);
        instance.overridden_status = status_override.unwrap_or(Status::Unknown);
        (instance.lease.registered_ms, instance.lease.evicted_ms) = (now.wall_ms, 0);
        instance.lease.up_since_ms = old_instance.map_or(0, |old| old.lease.up_since_ms);
        remember(&mut self.registrations, &instance, now);
        self.store(instance, status_override, Action::Added, now);
        200.into()
    }

    fn heartbeat(&mut self, change: &Change, is_replication: bool, now: Now) -> Verdict {
        let Some(entry) = self.live.get_for_renewal(&change.app, &change.id) else {
            return 404.into();
        };
        self.heartbeats += 1;
        let Entry { status_override, .. } = *entry;
        let status = decide_status(entry.instance.status, status_override, None);
        if status == Status::Unknown {
            return 404.into();
        }
        entry.renew(now);
        let ours = entry.instance.last_dirty_ms;
        if status != entry.instance.status {
            let changed = Instance { status, ..Instance::clone(&entry.instance) };
            self.store(changed, status_override, Action::Modified, now);
        }
        match change.last_dirty_ms.filter(|_| self.compares_timestamps) {
            Some(theirs) if theirs > ours => {
                let stored = self.live.get(&change.app, &change.id).cloned();
                if let (Some(stored), Some(status), true) =
                    (stored, change.overridden_status, is_replication)
                {
                    self.store_override(stored, status, now);
                }
                404.into()
            }
            Some(theirs) if theirs < ours && is_replication => Verdict {
                status: 409,
                instance: self.get(&change.app, &change.id).map(|(now, _)| now.clone()),
            },
            _ => 200.into(),
        }
    }

    /// An override that a peer knows of. It takes effect at the next registration or heartbeat.
    fn store_override(&mut self, entry: Entry, status: Status, now: Now) {
        if status != Status::Unknown && entry.status_override != Some(status) {
            let instance =
                Instance { overridden_status: status, ..Instance::clone(&entry.instance) };
            self.store(instance, Some(status), Action::Modified, now);
        }
    }

    fn change_override(&mut self, entry: Entry, change: &Change, now: Now) -> Verdict {
        let status = change.status.unwrap_or(Status::Unknown);
        let (status_override, changes_anything) = match change.kind {
            ChangeKind::StatusUpdate => (Some(status), status != entry.instance.status),
            _ => (None, entry.status_override.is_some()),
        };
        if changes_anything {
            let old = Instance::clone(&entry.instance);
            let last_dirty_ms = old.last_dirty_ms.max(change.last_dirty_ms.unwrap_or(i64::MIN));
            let overridden_status = status_override.unwrap_or(Status::Unknown);
            let instance = Instance { status, overridden_status, last_dirty_ms, ..old };
            self.store(instance, status_override, Action::Modified, now);
        } else if let Some(entry) = self.live.get_for_renewal(&change.app, &change.id) {
            entry.renew(now);
        }
        200.into()
    }

    /// Every change renews the lease too.
    fn store(
        &mut self,
        mut instance: Instance,
        status_override: Option<Status>,
        action: Action,
        now: Now,
    ) {
        if instance.status == Status::Up && instance.lease.up_since_ms == 0 {
            instance.lease.up_since_ms = now.wall_ms;
        }
        instance.lease.renewed_ms = now.wall_ms;
        self.counts.add(instance.status);
        self.vips.add(&instance);
        // A lease is overdue once a heartbeat is half an interval late.
        let patience = instance.lease.interval() * 3 / 2;
        let entry = Entry { status_override, patience, ..self.publish(instance, action, now) };
        if let Some(old) = self.live.insert(entry) {
            self.counts.remove(old.instance.status);
            self.vips.remove(&old.instance);
        }
    }

    fn remove(&mut self, entry: Entry, now: Now) -> Verdict {
        let mut instance = Instance::clone(&entry.instance);
        (instance.lease.renewed_ms, instance.lease.evicted_ms) = (entry.renewed_ms, now.wall_ms);
        self.live.remove(&instance.app, instance.id());
        self.counts.remove(instance.status);
        self.vips.remove(&instance);
        remember(&mut self.cancellations, &instance, now);
        self.publish(instance, Action::Deleted, now);
        200.into()
    }

    fn publish(&mut self, instance: Instance, action: Action, now: Now) -> Entry {
        let instance = Instance { action: Some(action), last_updated_ms: now.wall_ms, ..instance };
        let entry = Entry {
            renewed_ms: instance.lease.renewed_ms,
            instance: Arc::new(instance),
            status_override: None,
            since: now.instant,
            patience: self.delta_retention,
        };
        self.version += 1;
        self.delta.insert(entry.clone());
        entry
    }

    pub fn listing(&mut self, encoding: Encoding, now: Instant) -> Document {
        self.live.listing(1, &self.counts, encoding, now)
    }

    pub fn delta_listing(&mut self, encoding: Encoding, now: Instant) -> Document {
        self.delta.listing(self.version, &self.counts, encoding, now)
    }

    pub fn application(&mut self, app: &str, encoding: Encoding, now: Instant) -> Option<Document> {
        self.live.application(app, encoding, now)
    }

    pub fn vip_listing(&mut self, vip: Vip, encoding: Encoding, now: Instant) -> Document {
        let serves = |instance: &Instance| Vip::all_of(instance).any(|other| other == vip);
        self.live.excerpt(self.vips.applications(vip), serves, encoding, now)
    }
}

/// Eureka's rules, of which the first that applies wins.
fn decide_status(own: Status, status_override: Option<Status>, before: Option<Status>) -> Status {
    let is_in_service_or_out =
        |status: &Status| matches!(status, Status::Up | Status::OutOfService);
    match is_in_service_or_out(&own) {
        true => status_override.or(before.filter(is_in_service_or_out)).unwrap_or(own),
        false => own,
    }
}

fn remember(history: &mut History, instance: &Instance, now: Now) {
    history.push_front((now.wall_ms, instance.app.clone(), instance.id().to_owned()));
    history.truncate(HISTORY_LENGTH);
}
