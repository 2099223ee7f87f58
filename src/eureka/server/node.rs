//! One server of a cluster: its registry, its own instance, and whether its lists can be trusted.

use std::mem;
use std::sync::Arc;
use std::time::Instant;

use log::{info, warn};

use super::store::Loaded;
use crate::clock::Now;
use crate::eureka::registry::Registry;
use crate::eureka::wire::{Change, ChangeKind, Verdict};
use crate::eureka::{Instance, ServerConfig, ServiceUrl};

/// A client that is given an empty or partial list throws the rest of its cache away.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Gate {
    /// The first attempt to copy a peer's registry is under way.
    Copying,
    /// Nothing is saved and no peer has answered. Clients have until then to register again.
    Waiting(Instant),
    Open,
}

pub struct Node {
    pub config: ServerConfig,
    pub registry: Registry,
    pub own: Arc<Instance>,
    pub peers: Vec<ServiceUrl>,
    pub has_saved_state: bool,
    pub started: Instant,
    pub now: Now,
    gate: Gate,
    /// When its own lease is next renewed, if it lists itself.
    renew_at: Option<Instant>,
    /// For the peers.
    changes: Vec<Change>,
}

impl Node {
    pub fn new(
        config: ServerConfig,
        own: Instance,
        peers: Vec<ServiceUrl>,
        saved: Loaded,
        now: Now,
    ) -> Self {
        let lists_itself = config.registers_itself.unwrap_or(!peers.is_empty());
        let gate = match saved {
            _ if !peers.is_empty() => Gate::Copying,
            // This is no first start, so clients have caches to lose.
            Loaded::Damaged if !config.wait_when_empty.is_zero() => {
                warn!("lists are refused for {:?}, while clients register", config.wait_when_empty);
                Gate::Waiting(now.instant + config.wait_when_empty)
            }
            _ => Gate::Open,
        };
        let mut node = Self {
            registry: Registry::new(&config, now),
            config,
            own: Arc::new(own),
            gate,
            peers,
            has_saved_state: matches!(saved, Loaded::Whole(_)),
            started: now.instant,
            now,
            renew_at: lists_itself.then_some(now.instant),
            changes: Vec::new(),
        };
        if let Loaded::Whole(instances) = saved {
            instances.into_iter().for_each(|instance| node.registry.adopt(instance.into(), now));
        }
        if lists_itself {
            node.write(Change::about(ChangeKind::Register, &node.own), false);
        }
        node
    }

    pub fn is_open(&self) -> bool {
        self.gate == Gate::Open
    }

    /// A client's write that succeeds is passed on to the peers.
    pub fn write(&mut self, mut change: Change, is_replication: bool) -> Verdict {
        if let Some(instance) = &mut change.instance {
            let is_own = instance.id() == self.own.id();
            if instance.is_coordinating_server != is_own {
                Arc::make_mut(instance).is_coordinating_server = is_own;
            }
        }
        let verdict = self.registry.apply(&change, is_replication, self.now);
        if verdict.status == 200 && !is_replication && !self.peers.is_empty() {
            let stored = self.registry.get(&change.app, &change.id);
            let current = stored.map(|(instance, _)| Change::about(change.kind, instance));
            self.changes.push(current.unwrap_or(change));
        }
        verdict
    }

    pub fn take_changes(&mut self) -> Vec<Change> {
        mem::take(&mut self.changes)
    }

    /// `None` if it has left since.
    pub fn registration_of(&self, app: &str, id: &str) -> Option<Change> {
        self.registry
            .get(app, id)
            .map(|(instance, _)| Change::about(ChangeKind::Register, instance))
    }

    pub fn handle_newer(&mut self, instance: Arc<Instance>) {
        if self.registry.get(&instance.app, instance.id()).is_some() {
            self.registry.adopt(self.as_listed_here(Arc::unwrap_or_clone(instance)), self.now);
        }
    }

    pub fn handle_copy(&mut self, instances: Option<Vec<Instance>>) {
        match instances {
            Some(instances) => {
                info!("copied {} instances from a peer", instances.len());
                if instances.iter().any(|instance| instance.app != self.own.app) {
                    self.registry.disown_leases_until(self.started);
                }
                for instance in instances {
                    self.registry.catch_up(self.as_listed_here(instance), self.now);
                }
                self.gate = Gate::Open;
            }
            None if self.has_saved_state || self.config.wait_when_empty.is_zero() => {
                self.gate = Gate::Open
            }
            None if self.gate == Gate::Copying => {
                let wait = self.config.wait_when_empty;
                warn!(
                    "no peer answers and nothing is saved, so lists are refused for up to {wait:?}"
                );
                self.gate = Gate::Waiting(self.started + wait);
            }
            None => {}
        }
    }

    fn as_listed_here(&self, instance: Instance) -> Arc<Instance> {
        let is_coordinating_server = instance.id() == self.own.id();
        Instance { is_coordinating_server, ..instance }.into()
    }

    pub fn sweep(&mut self) {
        let now = self.now.instant;
        if matches!(self.gate, Gate::Waiting(until) if now >= until) {
            self.gate = Gate::Open;
        }
        if self.renew_at.is_some_and(|at| now >= at) {
            self.renew_at = Some(now + self.own.lease.interval());
            if self.write(Change::about(ChangeKind::Heartbeat, &self.own), false).status != 200 {
                self.write(Change::about(ChangeKind::Register, &self.own), false);
            }
        }
        self.registry.sweep(self.now);
    }

    pub fn leave(&mut self) {
        if self.renew_at.is_some() {
            self.write(Change::about(ChangeKind::Cancel, &self.own), false);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn node(has_peers: bool, saved: Option<Vec<Instance>>) -> Node {
        let peers = Vec::from_iter(has_peers.then(|| "http://peer/".parse().unwrap()));
        Node::new(
            ServerConfig::default(),
            Instance::new("eureka", "me", "1"),
            peers,
            saved.map_or(Loaded::Nothing, Loaded::Whole),
            Now::read(),
        )
    }

    fn pass(node: &mut Node, seconds: u64) {
        node.now.instant += Duration::from_secs(seconds);
        node.sweep();
    }

    #[test]
    fn lists_wait_only_while_they_could_be_partial() {
        assert!(node(false, None).is_open());
        for (saved, copied, is_open) in
            [(false, true, true), (true, false, true), (false, false, false)]
        {
            let mut node = node(true, saved.then(Vec::new));
            assert!(!node.is_open());
            node.handle_copy(copied.then(Vec::new));
            pass(&mut node, 89);
            assert_eq!(node.is_open(), is_open);
            pass(&mut node, 1);
            assert!(node.is_open());
        }
    }

    #[test]
    fn restored_leases_that_a_peer_lacks_are_no_mass_loss() {
        let shop = |id: u8| Instance::new("shop", id.to_string(), "1");
        for (copy, remaining) in [(vec![shop(0)], 1), (vec![], 5)] {
            let mut node = node(true, Some((0..5).map(shop).collect()));
            pass(&mut node, 1);
            node.handle_copy(Some(copy));
            pass(&mut node, 88);
            assert_eq!(node.registry.len(), 1 + 5);
            pass(&mut node, 1);
            assert_eq!(node.registry.len(), 1 + remaining);
        }
    }

    #[test]
    fn with_peers_it_lists_renews_and_cancels_itself() {
        assert_eq!(node(false, None).registry.len(), 0);
        let mut node = node(true, None);
        (0..4).for_each(|_| pass(&mut node, 30));
        assert_eq!(node.registry.len(), 1);
        node.leave();
        let mut kinds: Vec<_> = node.take_changes().iter().map(|change| change.kind).collect();
        kinds.dedup();
        assert_eq!(kinds, [ChangeKind::Register, ChangeKind::Heartbeat, ChangeKind::Cancel]);
    }

    #[test]
    fn a_peers_write_is_not_passed_on() {
        let mut node = node(true, None);
        node.take_changes();
        node.write(
            Change::about(ChangeKind::Register, &Instance::new("app", "a", "1").into()),
            true,
        );
        assert_eq!((node.registry.len(), node.take_changes()), (2, vec![]));
    }
}
