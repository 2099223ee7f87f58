//! A cache of encoded pages or listings.
//!
//! A write clears the caches that it affects. A heartbeat does not, since it changes only a
//! timestamp and encoding is costly. An encoding that has missed heartbeats expires with time.

use std::time::Instant;

use crate::eureka::wire::Encoding;

/// When a table was read, and how many renewals it had seen by then.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReadTime {
    pub at: Instant,
    pub renewals: u64,
}

/// The encoding that a reader wants, and how fresh it must be.
#[derive(Clone, Copy)]
pub struct Query {
    pub encoding: Encoding,
    pub now: ReadTime,
    /// What was read after this time will do, even if it has missed renewals.
    pub fresh_since: Instant,
}

/// A value in each encoding that has been asked for.
pub struct Cached<T>(Vec<(Encoding, ReadTime, T)>);

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Clone> Cached<T> {
    pub fn get(&self, query: Query) -> Option<(ReadTime, T)> {
        let (_, read, value) = self.0.iter().find(|(kept, ..)| *kept == query.encoding)?;
        let is_fresh = read.renewals == query.now.renewals || read.at > query.fresh_since;
        is_fresh.then(|| (*read, value.clone()))
    }

    pub fn put(&mut self, encoding: Encoding, read: ReadTime, value: &T) {
        self.0.retain(|(kept, ..)| *kept != encoding);
        // There is a cache for each page and application, and most hold one encoding.
        self.0.reserve_exact(1);
        self.0.push((encoding, read, value.clone()));
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}
