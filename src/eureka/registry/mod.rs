//! The registry: leases, statuses and the delta. It touches no socket and no clock.

mod activity;
mod assembly;
mod cached;
mod catalog;
mod eviction;
mod leases;
mod merging;
mod pages;
#[cfg(test)]
mod tests;
mod tombstones;
mod vips;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use activity::{Event, History, Source, clipped};
pub use assembly::{Document, Encoding};
pub use leases::{LeaseState, Standing};
pub use vips::Vip;

use super::instance::StatusCounts;
use super::record::{Key, Registration, Stamp, Tombstone, Version, decide_status};
use super::wire::{Change, ChangeKind, Verdict};
use super::{Action, Instance, ServerConfig, Status};
use crate::clock::Now;
use activity::Activity;
use catalog::{Catalog, Entry};
use eviction::Preservation;
use tombstones::Tombstones;
use vips::VipIndex;

/// The longest that silence is blamed on the network or on this server, and not on the instance. It
/// limits both self-preservation and the age of a saved lease that is listed.
pub const MAX_SILENCE: Duration = Duration::from_secs(15 * 60);
const MAX_INSTANCES: usize = 1_000_000;
/// Beyond this, an instance's edits count as a new registration and lose their own stamps.
const MAX_EDIT_BYTES: usize = 16 << 10;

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
    /// Not listed until they renew.
    dormant: BTreeMap<Key, Entry>,
    tombstones: Tombstones,
    revision: u64,
    started: Instant,
    /// Keeps this server's stamps apart from its peers'.
    tie_breaker: u16,
    /// Whether it holds all that its peers do, so that an instance that it lacks is new.
    pub is_complete: bool,
    pub activity: Activity,
}

impl Registry {
    pub fn new(config: &ServerConfig, tie_breaker: u16, now: Now) -> Self {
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
            dormant: BTreeMap::new(),
            tombstones: Tombstones::default(),
            revision: 0,
            started: now.instant,
            tie_breaker,
            is_complete: false,
            activity: Activity::default(),
        }
    }

    /// Rises with every change to a record but a renewal.
    pub fn revision(&self) -> u64 {
        self.revision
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
        self.live.is_empty() && self.delta.is_empty() && !self.has_dormant()
    }

    #[cfg(test)]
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

    /// A peer has decided already, and so has the last word on status.
    pub fn apply(&mut self, change: &Change, source: Source, now: Now) -> Verdict {
        let Change { kind, app, id, .. } = change;
        if matches!(kind, ChangeKind::Register | ChangeKind::Heartbeat | ChangeKind::Cancel) {
            self.wake(app, id, now);
        }
        if *kind == ChangeKind::Heartbeat {
            return self.heartbeat(change, source, now);
        }
        match (kind, &change.instance, self.live.get(app, id).cloned()) {
            (ChangeKind::Register, None, _) => return 400.into(),
            (ChangeKind::Register, _, None) if self.len() >= MAX_INSTANCES => return 429.into(),
            (ChangeKind::Register, Some(new), old) => self.register(new, old, source, now),
            (_, _, None) => return 404.into(),
            (ChangeKind::Cancel, _, Some(old)) => {
                self.remove(old, Event::Cancelled, source, now);
            }
            (_, _, Some(old)) => self.change_override(old, change, source, now),
        }
        200.into()
    }

    /// Takes a record with a later `lastDirtyTimestamp` from Netflix's server, with its override.
    pub fn adopt(&mut self, instance: &Arc<Instance>, now: Now) {
        let stored = self.live.get(&instance.app, instance.id());
        if let Some(old) = stored.filter(|old| old.instance.last_dirty_ms < instance.last_dirty_ms)
        {
            self.store_override(old.clone(), instance.overridden_status, now);
            self.apply(&Change::about(ChangeKind::Register, instance), Source::Peer, now);
        }
    }

    /// As in Eureka, this counts as a registration that keeps its `lastDirtyTimestamp`.
    pub fn edit_metadata(
        &mut self,
        app: &str,
        id: &str,
        edits: BTreeMap<String, String>,
        now: Now,
    ) {
        let Some(mut entry) = self.live.get(app, id).cloned() else { return };
        let stamp = self.next_stamp(&entry.version, now);
        edits.keys().for_each(|key| entry.version.set_edit(key.clone(), stamp));
        if entry.version.edit_bytes() > MAX_EDIT_BYTES {
            (entry.version.registered, entry.version.edits) = (stamp, None);
        }
        let instance = Arc::make_mut(&mut entry.instance);
        instance.metadata.extend(edits);
        instance.status = decide_status(instance.status, entry.status_override, None);
        instance.lease.registered_ms = now.wall_ms;
        self.activity.note(Event::MetadataChanged, instance, Source::Here, now);
        self.renew_and_list(entry, Action::Added, Source::Here, now);
    }

    fn next_stamp(&self, version: &Version, now: Now) -> Stamp {
        version.next_stamp(now.wall_ms, self.tie_breaker)
    }

    fn register(&mut self, new: &Instance, old: Option<Entry>, source: Source, now: Now) {
        let old_instance = old.as_ref().map(|old| &*old.instance);
        let newest =
            old_instance.filter(|old| old.last_dirty_ms > new.last_dirty_ms).unwrap_or(new);
        let mut instance = newest.clone();
        let old_override = old.as_ref().and_then(|old| old.status_override);
        let status_override = old_override.or(instance.own_override());
        let old_status = old_instance.map(|old| old.status).filter(|_| source == Source::Here);
        instance.status = decide_status(instance.status, status_override, old_status);
        instance.overridden_status = status_override.unwrap_or(Status::Unknown);
        (instance.lease.registered_ms, instance.lease.evicted_ms) = (now.wall_ms, 0);
        instance.lease.up_since_ms = old_instance.map_or(0, |old| old.lease.up_since_ms);
        let mut version = old.map_or_else(|| self.first_version(new, now), |old| old.version);
        (version.registered, version.edits) = (self.next_stamp(&version, now), None);
        if status_override != old_override {
            version.overridden = version.registered;
        }
        self.activity.note(Event::Registered, &instance, source, now);
        let (instance, renewed_ms) = (Arc::new(instance), now.wall_ms);
        let registration = Registration { instance, status_override, version, renewed_ms };
        self.renew_and_list(Entry::unconfirmed(registration, now), Action::Added, source, now);
    }

    /// An override ends with its lease. So a new lease is stamped as having none, later than any
    /// override that this server would have heard of, and earlier than one that it may have missed.
    fn first_version(&mut self, new: &Instance, now: Now) -> Version {
        let mut version = Version::default();
        if let Some(tombstone) = self.tombstones.remove(&(new.app.clone(), new.id().to_owned())) {
            version = tombstone.version;
            version.overridden = version.overridden.successor().max(version.cancelled);
        }
        if self.is_complete {
            let oldest_tombstone = Stamp::at(now.wall_ms - MAX_SILENCE.as_millis() as i64);
            version.overridden = version.overridden.max(oldest_tombstone);
        }
        version
    }

    fn heartbeat(&mut self, change: &Change, source: Source, now: Now) -> Verdict {
        let Some(entry) = self.live.get_for_renewal(&change.app, &change.id) else {
            return 404.into();
        };
        self.activity.heartbeats += 1;
        let status = decide_status(entry.instance.status, entry.status_override, None);
        if status == Status::Unknown {
            return 404.into();
        }
        entry.renew(now);
        let ours = entry.instance.last_dirty_ms;
        if status != entry.instance.status {
            let mut entry = entry.clone();
            Arc::make_mut(&mut entry.instance).status = status;
            self.list(entry, Action::Modified, source, now);
        }
        match change.last_dirty_ms.filter(|_| self.compares_timestamps) {
            Some(theirs) if theirs > ours => {
                if let Some(status) = change.overridden_status.filter(|_| source == Source::Peer)
                    && let Some(stored) = self.live.get(&change.app, &change.id)
                {
                    self.store_override(stored.clone(), status, now);
                }
                404.into()
            }
            Some(theirs) if theirs < ours && source == Source::Peer => Verdict {
                status: 409,
                instance: self.get(&change.app, &change.id).map(|(now, _)| now.clone()),
            },
            _ => 200.into(),
        }
    }

    /// An override that a peer knows of. It takes effect at the next registration or heartbeat.
    fn store_override(&mut self, mut entry: Entry, status: Status, now: Now) {
        if status != Status::Unknown && entry.status_override != Some(status) {
            Arc::make_mut(&mut entry.instance).overridden_status = status;
            entry.status_override = Some(status);
            entry.version.overridden = self.next_stamp(&entry.version, now);
            self.renew_and_list(entry, Action::Modified, Source::Peer, now);
        }
    }

    fn change_override(&mut self, mut entry: Entry, change: &Change, source: Source, now: Now) {
        let status = change.status.unwrap_or(Status::Unknown);
        let (status_override, changes_anything) = match change.kind {
            ChangeKind::StatusUpdate => (Some(status), status != entry.instance.status),
            _ => (None, entry.status_override.is_some()),
        };
        // Even if nothing changes here, it must win over an earlier write that is still on its way.
        entry.version.overridden = self.next_stamp(&entry.version, now);
        if changes_anything {
            let instance = Arc::make_mut(&mut entry.instance);
            instance.status = status;
            instance.overridden_status = status_override.unwrap_or(Status::Unknown);
            instance.last_dirty_ms =
                instance.last_dirty_ms.max(change.last_dirty_ms.unwrap_or(i64::MIN));
            entry.status_override = status_override;
            self.renew_and_list(entry, Action::Modified, source, now);
        } else if let Some(kept) = self.live.get_for_renewal(&change.app, &change.id) {
            entry.renew(now);
            *kept = entry;
            self.revision += 1;
        }
    }

    /// Every write renews the lease too.
    fn renew_and_list(&mut self, mut entry: Entry, action: Action, source: Source, now: Now) {
        entry.renew(now);
        self.list(entry, action, source, now);
    }

    fn list(&mut self, mut entry: Entry, action: Action, source: Source, now: Now) {
        let is_up = entry.instance.status == Status::Up;
        let lease = &mut Arc::make_mut(&mut entry.instance).lease;
        if is_up && lease.up_since_ms == 0 {
            lease.up_since_ms = now.wall_ms;
        }
        self.publish(&mut entry, action, now);
        let new = entry.instance.clone();
        self.counts.add(new.status);
        self.vips.add(&new);
        if let Some(Entry { instance: old, .. }) = self.live.insert(entry) {
            self.counts.remove(old.status);
            self.vips.remove(&old);
            if (old.status, old.overridden_status) != (new.status, new.overridden_status) {
                self.activity.note(Event::StatusChanged, &new, source, now);
            }
        }
    }

    /// `event` is a cancellation or an eviction.
    fn remove(&mut self, entry: Entry, event: Event, source: Source, now: Now) -> Tombstone {
        let key = Arc::new((entry.instance.app.clone(), entry.instance.id().to_owned()));
        self.unlist(&key, &entry, event, source, now);
        let mut version = entry.version;
        if matches!(event, Event::Cancelled) {
            version.cancelled = self.next_stamp(&version, now);
        }
        version.edits = None;
        let tombstone = Tombstone { key, version, removed_ms: now.wall_ms };
        self.tombstones.insert(tombstone.clone());
        tombstone
    }

    fn unlist(&mut self, key: &Key, entry: &Entry, event: Event, source: Source, now: Now) {
        if self.dormant.remove(key).is_some() {
            self.revision += 1;
            return;
        }
        self.live.remove(&key.0, &key.1);
        self.counts.remove(entry.instance.status);
        self.vips.remove(&entry.instance);
        self.activity.note(event, &entry.instance, source, now);
        let mut entry = entry.clone();
        Arc::make_mut(&mut entry.instance).lease.evicted_ms = now.wall_ms;
        self.publish(&mut entry, Action::Deleted, now);
    }

    /// Marks the entry's instance as changed, and puts it in the delta.
    fn publish(&mut self, entry: &mut Entry, action: Action, now: Now) {
        let instance = Arc::make_mut(&mut entry.instance);
        (instance.action, instance.last_updated_ms) = (Some(action), now.wall_ms);
        instance.lease.renewed_ms = entry.renewed_ms;
        self.version += 1;
        self.revision += 1;
        let (since, patience) = (now.instant, self.delta_retention);
        self.delta.insert(Entry { since, patience, ..entry.clone() });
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
