//! The log lines, counters and history of what happens to instances.

use std::collections::VecDeque;
use std::fmt;

use log::{Level, log};

use crate::clock::Now;
use crate::eureka::Instance;

const HISTORY_LENGTH: usize = 1_000;
/// Of a name in a log line or a list. An instance may be as large as its registration.
const MAX_NAME_BYTES: usize = 1 << 10;

/// When an instance came or went, with its application and id.
pub type History = VecDeque<(i64, String, String)>;

/// Where a write comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// A client, or this server itself.
    Here,
    Peer,
    /// The saved registry, or the whole of a peer's. Nothing new has happened to such an instance.
    Copy,
}

#[derive(Clone, Copy)]
pub enum Event {
    Registered,
    Cancelled,
    Evicted,
    StatusChanged,
    MetadataChanged,
}

/// Since the start, from clients and peers.
#[derive(Default)]
pub struct Activity {
    pub registrations: History,
    pub cancellations: History,
    pub heartbeats: u64,
    counts: [u64; 5],
}

impl Activity {
    pub fn count(&self, event: Event) -> u64 {
        self.counts[event as usize]
    }

    pub fn note(&mut self, event: Event, instance: &Instance, source: Source, now: Now) {
        let (verb, history) = match event {
            Event::Registered => ("registered", Some(&mut self.registrations)),
            Event::Cancelled => ("cancelled", Some(&mut self.cancellations)),
            Event::Evicted => ("evicted", Some(&mut self.cancellations)),
            Event::StatusChanged => ("changed the status of", None),
            Event::MetadataChanged => ("changed the metadata of", None),
        };
        if let Some(history) = history {
            history.push_front((now.wall_ms, instance.app.clone(), instance.id().to_owned()));
            history.truncate(HISTORY_LENGTH);
        }
        self.counts[event as usize] += u64::from(source != Source::Copy);
        let (level, origin) = match source {
            Source::Here => (Level::Info, ""),
            Source::Peer => (Level::Info, " (from a peer)"),
            Source::Copy => (Level::Debug, " (from a copy)"),
        };
        log!(level, "{verb} {}{origin}", Described(instance));
    }
}

struct Described<'a>(&'a Instance);

impl fmt::Display for Described<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Instance { app, host_name, port, status, .. } = self.0;
        let [id, app, host] = [self.0.id(), app, host_name].map(clipped);
        write!(f, "{id:?} of {app:?} at {host:?}:{}: {status}", port.number)?;
        match self.0.own_override() {
            Some(status) => write!(f, ", with the override {status}"),
            None => Ok(()),
        }
    }
}

pub fn clipped(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_NAME_BYTES)]
}
