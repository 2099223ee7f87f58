//! Records from the saved registry and from peers.
//!
//! Such a record says nothing of whether its instance is still alive. Until it is renewed after this
//! server's start, its lease is *unconfirmed*: it lasts one term, and self-preservation ignores it.
//! If its last renewal is older than [`MAX_SILENCE`] it is also *dormant*: it is not listed, and is
//! kept only so that a heartbeat brings it back with its override and metadata.

use std::sync::Arc;
use std::time::Duration;

use super::catalog::Entry;
use super::{Event, MAX_INSTANCES, MAX_SILENCE, Registry, Source};
use crate::clock::Now;
use crate::eureka::record::{Key, Record, Registration, Tombstone};
use crate::eureka::wire::Renewal;
use crate::eureka::{Action, Instance, Lease};

impl Registry {
    pub fn has_dormant(&self) -> bool {
        !self.dormant.is_empty()
    }

    pub fn record(&self, app: &str, id: &str, now: Now) -> Option<Record> {
        if let Some(entry) = self.live.get(app, id) {
            return Some(entry.record(now));
        }
        let key = (app.to_owned(), id.to_owned());
        let dormant = self.dormant.get(&key).map(|entry| entry.record(now));
        dormant.or_else(|| self.tombstones.get(&key).cloned().map(Record::Removed))
    }

    pub fn records(&self, now: Now) -> Vec<Record> {
        let entries = self.live.entries().iter().chain(self.dormant.values());
        let tombstones = self.tombstones.iter_from(&Key::default()).cloned().map(Record::Removed);
        entries.map(|entry| entry.record(now)).chain(tombstones).collect()
    }

    /// The first `limit` records from `start` up to `end`, which is left out, in order.
    pub fn records_in(
        &self,
        start: &Key,
        end: Option<&Key>,
        limit: usize,
        now: Now,
    ) -> Vec<Record> {
        let mut records = Vec::new();
        let is_before_end = |record: &Record| {
            end.is_none_or(|(app, id)| record.key() < (app.as_str(), id.as_str()))
        };
        let mut add = |sorted: &mut dyn Iterator<Item = Record>| {
            records.extend(sorted.take_while(is_before_end).take(limit));
        };
        add(&mut self.live.entries().iter_from(&start.0, &start.1).map(|it| it.record(now)));
        add(&mut self.dormant.range::<Key, _>(start..).map(|(_, entry)| entry.record(now)));
        add(&mut self.tombstones.iter_from(start).cloned().map(Record::Removed));
        records.sort_by(|a, b| a.key().cmp(&b.key()));
        records.truncate(limit);
        records
    }

    /// Returns whether the record held a write that was new here.
    pub fn merge(&mut self, record: Record, source: Source, now: Now) -> bool {
        let key = record.owned_key();
        let old = self.live.get(&key.0, &key.1).or_else(|| self.dormant.get(&key)).cloned();
        let has_changed = match record {
            Record::Registered(new) => self.merge_registration(key, new, old, source, now),
            Record::Removed(new) => self.merge_tombstone(new, old, source, now),
        };
        self.revision += u64::from(has_changed);
        has_changed
    }

    /// Returns whether the peer's record is the same as ours.
    pub fn merge_renewal(&mut self, renewal: &Renewal, now: Now) -> bool {
        let (app, id) = &renewal.key;
        self.wake(app, id, now);
        let Some(entry) = self.live.get_for_renewal(app, id) else { return false };
        self.activity.heartbeats += 1;
        let theirs = Registration { renewed_ms: renewal.renewed_ms, ..entry.registration(now) };
        entry.note_renewal(&theirs, now.instant - self.started, now);
        theirs.fingerprint() == renewal.fingerprint
    }

    /// Whether this server lacks the instance, and has been running for long enough to have heard
    /// from it.
    pub fn knows_dead(&self, theirs: &Registration, now: Now) -> bool {
        let (instance, uptime) = (&theirs.instance, now.instant - self.started);
        uptime.min(theirs.silence(now.wall_ms)) >= instance.lease.term()
            && self.live.get(&instance.app, instance.id()).is_none()
    }

    /// Drops an unconfirmed lease that a peer lacks, if the peer has been running for long enough to
    /// have heard from the instance. Returns whether it did.
    pub fn drop_if_silent(&mut self, ours: &Registration, peer_uptime: Duration, now: Now) -> bool {
        let Instance { app, lease, .. } = &*ours.instance;
        let key = (app.clone(), ours.instance.id().to_owned());
        let entry = self.live.get(&key.0, &key.1).or_else(|| self.dormant.get(&key));
        let is_silent = peer_uptime.min(ours.silence(now.wall_ms)) >= lease.term();
        let Some(entry) = entry.filter(|entry| is_silent && !entry.is_confirmed).cloned() else {
            return false;
        };
        // It leaves no tombstone, since another peer may know better.
        self.unlist(&key, &entry, Event::Evicted, Source::Copy, now);
        true
    }

    /// Lists a dormant instance.
    pub(super) fn wake(&mut self, app: &str, id: &str, now: Now) {
        if self.has_dormant()
            && let Some(entry) = self.dormant.remove(&(app.to_owned(), id.to_owned()))
        {
            self.activity.note(Event::Registered, &entry.instance, Source::Copy, now);
            self.list(entry, Action::Added, Source::Copy, now);
        }
    }

    fn merge_registration(
        &mut self,
        key: Key,
        new: Registration,
        old: Option<Entry>,
        source: Source,
        now: Now,
    ) -> bool {
        let (uptime, silence) = (now.instant - self.started, new.silence(now.wall_ms));
        let ours = old.as_ref().map(|old| old.registration(now));
        if ours.is_none() {
            if self.tombstones.get(&key).is_some_and(|it| it.ends(&new, silence < uptime))
                || self.len() + self.dormant.len() >= MAX_INSTANCES
            {
                return false;
            }
            self.tombstones.remove(&key);
        }
        let merged = ours.as_ref().map_or_else(|| new.clone(), |ours| ours.merged_with(&new));
        let has_changed = ours.is_none_or(|ours| ours.fingerprint() != merged.fingerprint());
        let mut entry = Entry::unconfirmed(merged, now);
        if let Some(old) = &old {
            (entry.renewed_ms, entry.since) = (old.renewed_ms, old.since);
            entry.is_confirmed = old.is_confirmed;
        }
        entry.note_renewal(&new, uptime, now);
        match old.filter(|_| self.dormant.remove(&key).is_none()) {
            Some(listed) => self.update_listed(&listed, entry, source, now),
            None if entry.is_too_old_to_list(now) => _ = self.dormant.insert(key, entry),
            None => {
                self.activity.note(Event::Registered, &entry.instance, source, now);
                self.list(entry, Action::Added, source, now);
            }
        }
        has_changed
    }

    fn update_listed(&mut self, old: &Entry, entry: Entry, source: Source, now: Now) {
        if look_alike(&old.instance, &entry.instance) {
            let kept = self.live.get_for_renewal(&old.instance.app, old.instance.id());
            *kept.expect("it is listed") = Entry { instance: old.instance.clone(), ..entry };
            return;
        }
        let has_registered = entry.version.registered != old.version.registered;
        let has_new_metadata = entry.instance.metadata != old.instance.metadata;
        if has_registered || has_new_metadata {
            let event = if has_registered { Event::Registered } else { Event::MetadataChanged };
            self.activity.note(event, &entry.instance, source, now);
            self.list(entry, Action::Added, source, now);
        } else {
            self.list(entry, Action::Modified, source, now);
        }
    }

    fn merge_tombstone(
        &mut self,
        new: Tombstone,
        old: Option<Entry>,
        source: Source,
        now: Now,
    ) -> bool {
        if let Some(old) = old {
            if !new.ends(&old.registration(now), old.is_confirmed) {
                return false;
            }
            let event = if new.is_eviction() { Event::Evicted } else { Event::Cancelled };
            self.unlist(&new.key, &old, event, source, now);
        } else if let Some(known) = self.tombstones.get(&new.key)
            && known.version.cancelled >= new.version.cancelled
        {
            return false;
        }
        self.tombstones.insert(new);
        true
    }

    /// Forgets the dormant instances that have had a term in which to renew.
    pub(super) fn expire_dormant(&mut self, limit: usize, now: Now) {
        let lapsed = self.dormant.extract_if(.., |_, entry| entry.has_lapsed(now.instant));
        self.revision += lapsed.take(limit).count() as u64;
    }
}

impl Entry {
    fn record(&self, now: Now) -> Record {
        Record::Registered(self.registration(now))
    }

    fn registration(&self, now: Now) -> Registration {
        // By the monotonic clock where it can be, since the other may have been set.
        let renewed_ms = if self.is_confirmed {
            now.wall_ms - (now.instant - self.since).as_millis() as i64
        } else {
            self.renewed_ms
        };
        Registration {
            instance: Arc::clone(&self.instance),
            status_override: self.status_override,
            version: self.version.clone(),
            renewed_ms,
        }
    }

    /// Takes over the renewal in a peer's record, if it is the later.
    fn note_renewal(&mut self, theirs: &Registration, uptime: Duration, now: Now) {
        let silence = theirs.silence(now.wall_ms);
        if silence < uptime {
            let since = now.instant - silence;
            if !self.is_confirmed || since > self.since {
                (self.renewed_ms, self.since, self.is_confirmed) = (theirs.renewed_ms, since, true);
            }
        } else if !self.is_confirmed {
            self.renewed_ms = self.renewed_ms.max(theirs.renewed_ms);
        }
    }

    fn is_too_old_to_list(&self, now: Now) -> bool {
        let silence = self.registration(now).silence(now.wall_ms);
        silence > MAX_SILENCE.max(self.instance.lease.term())
    }
}

/// Whether they differ at most in what each server keeps for itself.
fn look_alike(a: &Instance, b: &Instance) -> bool {
    let Lease { renewal_interval_secs, duration_secs, .. } = b.lease;
    let lease = Lease { renewal_interval_secs, duration_secs, ..a.lease };
    *a == Instance { lease, last_updated_ms: a.last_updated_ms, action: a.action, ..b.clone() }
}
