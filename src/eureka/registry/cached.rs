//! Encodings that are kept until they have missed a renewal for too long.

use std::time::Instant;

use super::Encoding;

/// When something was read from a catalog, and how many renewals that had seen by then.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp {
    pub at: Instant,
    pub renewals: u64,
}

/// What a reader asks for.
#[derive(Clone, Copy)]
pub struct Reading {
    pub encoding: Encoding,
    pub now: Stamp,
    /// What was read after this time will do, even if it has missed renewals.
    pub fresh_since: Instant,
}

impl Reading {
    fn accepts(&self, stamp: Stamp) -> bool {
        stamp.renewals == self.now.renewals || stamp.at > self.fresh_since
    }
}

/// A value in each encoding that has been asked for.
pub struct Cached<T>(Vec<(Encoding, Stamp, T)>);

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Clone> Cached<T> {
    pub fn get(&self, reading: Reading) -> Option<(Stamp, T)> {
        let (_, stamp, value) = self.0.iter().find(|(kept, ..)| *kept == reading.encoding)?;
        reading.accepts(*stamp).then(|| (*stamp, value.clone()))
    }

    pub fn put(&mut self, encoding: Encoding, stamp: Stamp, value: &T) {
        self.0.retain(|(kept, ..)| *kept != encoding);
        self.0.reserve_exact(1);
        self.0.push((encoding, stamp, value.clone()));
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}
