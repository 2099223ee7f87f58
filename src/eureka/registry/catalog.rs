//! Instances by application and id, and the lists of them.

use std::collections::BTreeMap;
use std::ops::Bound::{Included, Unbounded};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::assembly::{Document, Encoding};
use super::cached::{Cached, Reading, Stamp};
use super::pages::{Pages, Selection};
use crate::clock::Now;
use crate::eureka::instance::StatusCounts;
use crate::eureka::record::{Registration, Version};
use crate::eureka::{Instance, Status};

/// A renewal changes only a timestamp, so a large registry is not encoded again for each. This is
/// how long a list may go without showing one.
const LAG_PER_SIX_INSTANCES: Duration = Duration::from_millis(1);
const MAX_LAG: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Entry {
    pub instance: Arc<Instance>,
    pub status_override: Option<Status>,
    pub version: Version,
    /// The last renewal. It is kept here so that a heartbeat copies no instance.
    pub renewed_ms: i64,
    /// When its term began: at the last renewal if it is confirmed, and else when it came here.
    pub since: Instant,
    /// How long after `since` it is overdue.
    pub patience: Duration,
    /// Whether it has been renewed since this server started.
    pub is_confirmed: bool,
}

impl Entry {
    pub fn unconfirmed(registration: Registration, now: Now) -> Self {
        let Registration { instance, status_override, version, renewed_ms } = registration;
        // A lease is overdue once a heartbeat is half an interval late.
        let patience = instance.lease.interval() * 3 / 2;
        let (since, is_confirmed) = (now.instant, false);
        Self { instance, status_override, version, renewed_ms, since, patience, is_confirmed }
    }

    pub fn renew(&mut self, now: Now) {
        (self.renewed_ms, self.since, self.is_confirmed) = (now.wall_ms, now.instant, true);
    }

    pub fn overdue_at(&self) -> Instant {
        self.since + self.patience
    }
}

/// No application is empty.
#[derive(Default)]
pub struct Entries(BTreeMap<String, Application>);

#[derive(Default)]
struct Application {
    by_id: BTreeMap<String, Entry>,
    listing: Cached<Document>,
}

impl Entries {
    pub fn application_count(&self) -> usize {
        self.0.len()
    }

    /// By application, and then by id.
    pub fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.0.values().flat_map(|application| application.by_id.values())
    }

    pub fn iter_from<'a>(&'a self, app: &str, id: &str) -> impl Iterator<Item = &'a Entry> {
        let applications = self.0.range::<str, _>((Included(app), Unbounded));
        applications.flat_map(move |(name, application)| {
            let first = if name == app { Included(id) } else { Unbounded };
            application.by_id.range::<str, _>((first, Unbounded)).map(|(_, entry)| entry)
        })
    }

    pub fn of(&self, app: &str) -> impl Iterator<Item = &Entry> {
        self.0.get(app).into_iter().flat_map(|application| application.by_id.values())
    }

    pub fn get(&self, app: &str, id: &str) -> Option<&Entry> {
        self.0.get(app)?.by_id.get(id)
    }

    /// In the first application that has the id.
    pub fn find(&self, id: &str) -> Option<&Entry> {
        self.0.values().find_map(|application| application.by_id.get(id))
    }
}

#[derive(Default)]
pub struct Catalog {
    entries: Entries,
    len: u32,
    pages: Pages,
    listing: Cached<Document>,
    renewals: u64,
    /// No entry is overdue before this, so a sweep need not look.
    quiet_until: Option<Instant>,
}

impl Catalog {
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn entries(&self) -> &Entries {
        &self.entries
    }

    pub fn get(&self, app: &str, id: &str) -> Option<&Entry> {
        self.entries.get(app, id)
    }

    /// The caller may renew it and change its stamps, but not its instance.
    pub fn get_for_renewal(&mut self, app: &str, id: &str) -> Option<&mut Entry> {
        let entry = self.entries.0.get_mut(app)?.by_id.get_mut(id)?;
        self.renewals += 1;
        Some(entry)
    }

    /// Returns the entry that it replaces.
    pub fn insert(&mut self, entry: Entry) -> Option<Entry> {
        self.quiet_until = self.quiet_until.map(|until| until.min(entry.overdue_at()));
        let instance = entry.instance.clone();
        let application = self.entries.0.entry(instance.app.clone()).or_default();
        let old = application.by_id.insert(instance.id().to_owned(), entry);
        application.listing.clear();
        self.listing.clear();
        self.len += u32::from(old.is_none());
        self.pages.note_insertion(&instance, old.is_none(), &self.entries);
        old
    }

    pub fn remove(&mut self, app: &str, id: &str) {
        let Some(application) = self.entries.0.get_mut(app) else { return };
        let Some(_) = application.by_id.remove(id) else { return };
        application.listing.clear();
        if application.by_id.is_empty() {
            self.entries.0.remove(app);
        }
        self.listing.clear();
        self.len -= 1;
        self.pages.note_removal(app, id);
    }

    pub fn overdue(&mut self, now: Instant) -> Vec<&Entry> {
        if self.quiet_until.is_some_and(|until| now < until) {
            return Vec::new();
        }
        self.quiet_until = None;
        let is_overdue = |entry: &&Entry| {
            let at = entry.overdue_at();
            self.quiet_until = Some(self.quiet_until.map_or(at, |until| until.min(at)));
            now >= at
        };
        self.entries.iter().filter(is_overdue).collect()
    }

    /// `version` and `counts` may change only along with the entries.
    pub fn listing(
        &mut self,
        version: i64,
        counts: &StatusCounts,
        encoding: Encoding,
        now: Instant,
    ) -> Document {
        let reading = self.reading(encoding, now);
        if let Some((_, document)) = self.listing.get(reading) {
            return document;
        }
        let Selection { pieces, stamp } = self.pages.select_all(&self.entries, reading);
        let document = Document::applications(version, counts.hash_code(), pieces, encoding);
        self.listing.put(encoding, stamp, &document);
        document
    }

    pub fn application(&mut self, app: &str, encoding: Encoding, now: Instant) -> Option<Document> {
        let reading = self.reading(encoding, now);
        if let Some((_, document)) = self.entries.0.get(app)?.listing.get(reading) {
            return Some(document);
        }
        let Selection { pieces, stamp } =
            self.pages.select([app], |instance| instance.app == app, &self.entries, reading);
        let document = Document::application(app.to_owned(), pieces, encoding);
        self.entries.0.get_mut(app)?.listing.put(encoding, stamp, &document);
        Some(document)
    }

    /// The instances that are `wanted`, which must all belong to `apps`, with a hash of their own.
    pub fn excerpt<'a>(
        &mut self,
        apps: impl IntoIterator<Item = &'a str>,
        wanted: impl Fn(&Instance) -> bool,
        encoding: Encoding,
        now: Instant,
    ) -> Document {
        let (reading, mut counts) = (self.reading(encoding, now), StatusCounts::default());
        let count =
            |instance: &Instance| wanted(instance).then(|| counts.add(instance.status)).is_some();
        let Selection { pieces, .. } = self.pages.select(apps, count, &self.entries, reading);
        Document::applications(-1, counts.hash_code(), pieces, encoding)
    }

    fn reading(&self, encoding: Encoding, now: Instant) -> Reading {
        let lag = MAX_LAG.min(LAG_PER_SIX_INSTANCES * (self.len / 6));
        let fresh_since = now.checked_sub(lag).unwrap_or(now);
        Reading { encoding, now: Stamp { at: now, renewals: self.renewals }, fresh_since }
    }
}
