//! One shared copy of each distinct ACL.

use std::borrow::Borrow;
use std::collections::HashSet;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::protocol::{AclList, Perms};

/// Unused lists are not looked for until the cache holds this much.
const MIN_SWEEP_BYTES: usize = 64 << 10;

/// A handle to an ACL, one pointer wide.
#[derive(Clone)]
pub struct SharedAcl(Arc<Stored>);

struct Stored {
    encoded: Box<[u8]>,
    /// Settles most checks without a look at the entries.
    granted_to_anyone: Perms,
}

impl SharedAcl {
    fn new(list: AclList) -> Self {
        let granted_to_anyone = match list.entries().next() {
            // No request can store an empty list, but ZooKeeper reads one in a file as open.
            None => Perms(-1),
            Some(_) => list
                .entries()
                .filter(|entry| entry.is_for_anyone())
                .fold(Perms::NONE, |granted, entry| granted | entry.perms),
        };
        Self(Arc::new(Stored { encoded: list.as_bytes().into(), granted_to_anyone }))
    }

    pub fn list(&self) -> AclList<'_> {
        AclList::from_encoded(&self.0.encoded)
    }

    #[inline]
    pub fn granted_to_anyone(&self) -> Perms {
        self.0.granted_to_anyone
    }

    /// Equal for two handles exactly when they share one list.
    pub fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}

/// Keyed by the encoded list.
struct Cached(SharedAcl);

impl Borrow<[u8]> for Cached {
    fn borrow(&self) -> &[u8] {
        self.0.list().as_bytes()
    }
}

impl Hash for Cached {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.list().as_bytes().hash(state);
    }
}

impl PartialEq for Cached {
    fn eq(&self, other: &Self) -> bool {
        self.0.list() == other.0.list()
    }
}

impl Eq for Cached {}

pub struct AclCache {
    open: SharedAcl,
    others: HashSet<Cached>,
    cached_bytes: usize,
    sweep_at_bytes: usize,
}

impl AclCache {
    pub fn new() -> Self {
        Self {
            open: SharedAcl::new(AclList::OPEN),
            others: HashSet::new(),
            cached_bytes: 0,
            sweep_at_bytes: MIN_SWEEP_BYTES,
        }
    }

    pub fn share(&mut self, list: AclList) -> SharedAcl {
        if list == AclList::OPEN {
            return self.open.clone();
        }
        if let Some(Cached(shared)) = self.others.get(list.as_bytes()) {
            return shared.clone();
        }
        if self.cached_bytes >= self.sweep_at_bytes {
            self.sweep();
        }
        let shared = SharedAcl::new(list);
        self.cached_bytes += list.as_bytes().len();
        self.others.insert(Cached(shared.clone()));
        shared
    }

    /// Drops the lists that only the cache holds. Waiting for it to double keeps this cheap.
    fn sweep(&mut self) {
        self.others.retain(|Cached(shared)| Arc::strong_count(&shared.0) > 1);
        self.cached_bytes = self.others.iter().map(|Cached(shared)| shared.0.encoded.len()).sum();
        self.sweep_at_bytes = MIN_SWEEP_BYTES.max(self.cached_bytes * 2);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::{AclEntry, Put};

    #[test]
    fn lists_in_use_stay_shared_and_unused_ones_go() {
        let mut cache = AclCache::new();
        let kept = cache.share(AclList::READ_ONLY);
        for user in 0..50_000 {
            let id = &format!("user{user}:hash").into_bytes();
            let mut encoded = Vec::new();
            encoded.put_all([AclEntry { perms: Perms::READ, scheme: "digest", id }]);
            cache.share(AclList::from_encoded(&encoded));
        }
        assert!(cache.others.len() < 5_000);
        assert_eq!(cache.share(AclList::READ_ONLY).address(), kept.address());
    }
}
