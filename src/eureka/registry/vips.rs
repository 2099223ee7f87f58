//! Which applications have instances under each VIP address.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use crate::eureka::Instance;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Vip<'a> {
    pub name: &'a str,
    pub is_secure: bool,
}

impl<'a> Vip<'a> {
    pub fn all_of(instance: &'a Instance) -> impl Iterator<Item = Self> {
        let lists = [(&instance.vip_address, false), (&instance.secure_vip_address, true)];
        lists.into_iter().flat_map(|(list, is_secure)| {
            list.iter().flat_map(|list| list.split(',')).map(move |name| Self { name, is_secure })
        })
    }
}

#[derive(Default)]
pub struct VipIndex {
    /// An application's name, and how often its instances give the VIP. The key is the hashes of the
    /// VIP and of that name, so that many VIPs do not multiply the cost of a long name.
    uses: BTreeMap<(u64, u64), (Arc<str>, usize)>,
    hasher: RandomState,
}

impl VipIndex {
    pub fn add(&mut self, instance: &Instance) {
        let (app, name) = (self.hasher.hash_one(&instance.app), Arc::<str>::from(&*instance.app));
        for vip in Vip::all_of(instance) {
            let key = (self.hasher.hash_one(vip), app);
            self.uses.entry(key).or_insert_with(|| (name.clone(), 0)).1 += 1;
        }
    }

    pub fn remove(&mut self, instance: &Instance) {
        let app = self.hasher.hash_one(&instance.app);
        for vip in Vip::all_of(instance) {
            match self.uses.entry((self.hasher.hash_one(vip), app)) {
                Entry::Occupied(last) if last.get().1 == 1 => _ = last.remove(),
                other => _ = other.and_modify(|(_, count)| *count -= 1),
            }
        }
    }

    /// In no order.
    pub fn applications(&self, vip: Vip) -> impl Iterator<Item = &str> {
        let vip = self.hasher.hash_one(vip);
        self.uses.range((vip, 0)..=(vip, u64::MAX)).map(|(_, (name, _))| &**name)
    }
}
