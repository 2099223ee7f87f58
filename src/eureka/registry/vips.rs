//! Which applications have instances under each VIP address.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use crate::eureka::Instance;
use crate::eureka::instance::Vip;

#[derive(Default)]
pub struct VipIndex {
    /// An application's name, and how often its instances give the VIP. The key is the hashes of
    /// the VIP and of that name, so that many VIPs do not multiply the cost of a long name.
    uses: BTreeMap<(u64, u64), (Arc<str>, usize)>,
    hasher: RandomState,
}

impl VipIndex {
    /// Adds `instance`, which replaces `old` in the same application.
    pub fn replace(&mut self, old: Option<&Instance>, instance: &Instance) {
        if let Some(old) = old {
            if old.vips().eq(instance.vips()) {
                return;
            }
            self.remove(old);
        }
        let (app, mut name) = (self.hasher.hash_one(&instance.app), None);
        for vip in instance.vips() {
            let key = (self.hasher.hash_one(vip), app);
            let mut shared_name =
                || Arc::clone(name.get_or_insert_with(|| instance.app.as_str().into()));
            self.uses.entry(key).or_insert_with(|| (shared_name(), 0)).1 += 1;
        }
    }

    pub fn remove(&mut self, instance: &Instance) {
        let app = self.hasher.hash_one(&instance.app);
        for vip in instance.vips() {
            if let Entry::Occupied(mut uses) = self.uses.entry((self.hasher.hash_one(vip), app)) {
                uses.get_mut().1 -= 1;
                if uses.get().1 == 0 {
                    uses.remove();
                }
            }
        }
    }

    pub fn applications(&self, vip: Vip) -> impl Iterator<Item = &str> {
        let vip = self.hasher.hash_one(vip);
        self.uses.range((vip, 0)..=(vip, u64::MAX)).map(|(_, (name, _))| &**name)
    }
}
