//! Instances by application and id, with their encodings kept.
//!
//! An application is encoded in pages of neighbouring ids. A change costs the next reader one page,
//! however large the registry is.

use std::collections::BTreeMap;
use std::ops::Bound::{Included, Unbounded};
use std::sync::Arc;
use std::time::Instant;

use super::assembly::{self, Assembly, Encoding, Piece};
use crate::clock::Now;
use crate::eureka::instance::StatusCounts;
use crate::eureka::{Instance, Status};
use crate::http::Body;

/// Enough for gzip to find the repeats. A page of twice as many is split.
const PAGE_INSTANCES: usize = 32;

#[derive(Clone)]
pub struct Entry {
    pub instance: Arc<Instance>,
    pub status_override: Option<Status>,
    /// The last renewal by both clocks. They are kept here so that a heartbeat copies no instance.
    pub renewed_ms: i64,
    pub since: Instant,
}

/// A value in each [`Encoding`] that has been asked for.
struct Cached<T> {
    /// Each with when it was made, and whether a renewal has come since.
    by_encoding: [Option<(T, Instant, bool)>; Encoding::COUNT],
}

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self { by_encoding: [const { None }; _] }
    }
}

impl<T> Cached<T> {
    fn note_renewal(&mut self) {
        self.by_encoding.iter_mut().flatten().for_each(|(.., is_renewed)| *is_renewed = true);
    }

    /// One that misses a renewal is made again, unless it is newer than `fresh_since`.
    fn get(
        &mut self,
        encoding: Encoding,
        fresh_since: Instant,
        now: Instant,
        make: impl FnOnce() -> T,
    ) -> &T {
        let slot = &mut self.by_encoding[encoding.index()];
        slot.take_if(|(_, made, is_renewed)| *is_renewed && *made <= fresh_since);
        &slot.get_or_insert_with(|| (make(), now, false)).0
    }
}

#[derive(Default)]
pub struct Catalog {
    /// None is empty.
    applications: BTreeMap<String, Application>,
    listing: Cached<Body>,
}

struct Application {
    entries: BTreeMap<String, Entry>,
    /// By the id that each begins at. The first begins at the empty one.
    pages: Vec<(String, Page)>,
}

#[derive(Default)]
struct Page {
    instances: usize,
    encoded: Cached<Piece>,
}

impl Catalog {
    pub fn is_empty(&self) -> bool {
        self.applications.is_empty()
    }

    pub fn application_count(&self) -> usize {
        self.applications.len()
    }

    /// By application, and then by id.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.applications.values().flat_map(|application| application.entries.values())
    }

    pub fn entries_of(&self, app: &str) -> impl Iterator<Item = &Entry> {
        self.applications.get(app).into_iter().flat_map(|application| application.entries.values())
    }

    pub fn get(&self, app: &str, id: &str) -> Option<&Entry> {
        self.applications.get(app)?.entries.get(id)
    }

    pub fn find(&self, id: &str) -> Option<&Entry> {
        self.applications.values().find_map(|application| application.entries.get(id))
    }

    /// Returns the entry that it replaces.
    pub fn insert(&mut self, entry: Entry) -> Option<Entry> {
        self.listing = Cached::default();
        let application =
            self.applications.entry(entry.instance.app.clone()).or_insert_with(|| Application {
                entries: BTreeMap::new(),
                pages: vec![Default::default()],
            });
        let index = application.page_of(entry.instance.id());
        let old = application.entries.insert(entry.instance.id().to_owned(), entry);
        application.resize_page(index, isize::from(old.is_none()));
        old
    }

    pub fn remove(&mut self, app: &str, id: &str) {
        let Some(application) = self.applications.get_mut(app) else { return };
        self.listing = Cached::default();
        match application.entries.remove(id) {
            _ if application.entries.is_empty() => _ = self.applications.remove(app),
            Some(_) => application.resize_page(application.page_of(id), -1),
            None => {}
        }
    }

    pub fn renew(&mut self, app: &str, id: &str, now: Now) {
        let Some(application) = self.applications.get_mut(app) else { return };
        let Some(entry) = application.entries.get_mut(id) else { return };
        (entry.renewed_ms, entry.since) = (now.wall_ms, now.instant);
        let index = application.page_of(id);
        application.pages[index].1.encoded.note_renewal();
        self.listing.note_renewal();
    }

    /// `version` and `counts` may change only along with the entries.
    pub fn listing(
        &mut self,
        version: i64,
        counts: &StatusCounts,
        encoding: Encoding,
        fresh_since: Instant,
        now: Instant,
    ) -> Body {
        let assemble = || {
            Assembly::listing(
                encoding,
                version,
                counts,
                &mut self.applications,
                |assembly, (name, app)| {
                    assembly.application(name, app.pieces(encoding, fresh_since, now));
                },
            )
        };
        let body = self.listing.get(encoding, fresh_since, now, assemble).clone();
        // Pages may have been let off showing a renewal, which must not be put off for ever.
        if fresh_since < now {
            self.listing.note_renewal();
        }
        body
    }

    pub fn application(
        &mut self,
        name: &str,
        encoding: Encoding,
        fresh_since: Instant,
        now: Instant,
    ) -> Option<Body> {
        let pieces = self.applications.get_mut(name)?.pieces(encoding, fresh_since, now);
        Some(Assembly::lone_application(encoding, name, pieces))
    }
}

impl Application {
    fn page_of(&self, id: &str) -> usize {
        self.pages.partition_point(|(first, _)| first.as_str() <= id) - 1
    }

    /// After a change to the page, which leaves it neither empty nor overfull.
    fn resize_page(&mut self, index: usize, change: isize) {
        let (first, page) = &mut self.pages[index];
        let instances = page.instances.saturating_add_signed(change);
        *page = Page { instances, encoded: Cached::default() };
        if instances == 0 {
            let (first, _) = self.pages.remove(index);
            if index == 0 {
                self.pages[0].0 = first;
            }
        } else if instances == 2 * PAGE_INSTANCES {
            page.instances = PAGE_INSTANCES;
            let mut ids = self.entries.range::<str, _>((Included(first.as_str()), Unbounded));
            let (middle, _) = ids.nth(PAGE_INSTANCES).expect("the page holds twice as many");
            let half = Page { instances: PAGE_INSTANCES, encoded: Cached::default() };
            self.pages.insert(index + 1, (middle.clone(), half));
        }
    }

    fn pieces(
        &mut self,
        encoding: Encoding,
        fresh_since: Instant,
        now: Instant,
    ) -> impl Iterator<Item = &Piece> {
        let entries = &self.entries;
        self.pages.iter_mut().map(move |(first, Page { instances, encoded })| {
            let own =
                entries.range::<str, _>((Included(first.as_str()), Unbounded)).take(*instances);
            encoded.get(encoding, fresh_since, now, || {
                assembly::page(own.map(|(_, entry)| entry), encoding)
            })
        })
    }
}
