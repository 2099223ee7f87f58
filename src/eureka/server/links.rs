//! A queue and a thread for each peer, so that a dead one delays no other.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};

use log::info;

use super::change_queue::{ChangeQueue, Queued};
use super::node::Node;
use super::peer::{Audience, PeerId, Update};
use super::replicator::Replicator;
use super::service::Message;
use super::transport::Transport;
use crate::error::Result;
use crate::membership::calls::Caller;
use crate::mutex::lock;
use crate::thread::{Supervisor, Thread};

pub const MAX_BATCH_UPDATES: usize = 250;
/// Escaping can make text six times as long, which a peer must still take.
pub const MAX_BATCH_BYTES: usize = 1 << 20;

pub struct Links {
    caller: Option<Arc<dyn Caller>>,
    reporter: mpsc::Sender<Message>,
    supervisor: Supervisor,
    current: Vec<(PeerId, Arc<Link>)>,
    /// Those of former peers too, since waiting for one would hold up the worker.
    threads: Vec<Thread>,
}

/// Between the worker and one peer's thread.
pub struct Link {
    state: Mutex<LinkState>,
    changed: Condvar,
}

pub struct LinkState {
    pub queue: ChangeQueue,
    /// No other Eureka server is there, so nothing is queued.
    pub is_absent: bool,
    pub is_closing: bool,
}

impl Link {
    pub fn lock(&self) -> MutexGuard<'_, LinkState> {
        lock(&self.state)
    }

    /// Empty if nothing has come by `deadline`, or if it is closing and drained.
    pub fn next_batch(&self, deadline: Instant) -> Vec<Queued> {
        let is_idle = |state: &mut LinkState| state.queue.is_empty() && !state.is_closing;
        let patience = deadline.saturating_duration_since(Instant::now());
        let waited = self.changed.wait_timeout_while(self.lock(), patience, is_idle);
        let queue = &mut waited.unwrap_or_else(PoisonError::into_inner).0.queue;
        let (now, mut batch, mut bytes) = (Instant::now(), Vec::new(), 0);
        while batch.len() < MAX_BATCH_UPDATES && bytes < MAX_BATCH_BYTES {
            let Some(queued) = queue.take(now) else { break };
            bytes += queued.update.record.approximate_bytes();
            batch.push(queued);
        }
        batch
    }

    /// Returns whether it is closing, which ends the pause early.
    pub fn pause(&self, time: Duration) -> bool {
        let waited = self.changed.wait_timeout_while(self.lock(), time, |state| !state.is_closing);
        waited.unwrap_or_else(PoisonError::into_inner).0.is_closing
    }

    fn close(&self) {
        self.lock().is_closing = true;
        self.changed.notify_one();
    }
}

impl Links {
    pub fn new(
        caller: Option<Arc<dyn Caller>>,
        reporter: &mpsc::Sender<Message>,
        supervisor: &Supervisor,
    ) -> Self {
        Self {
            caller,
            reporter: reporter.clone(),
            supervisor: supervisor.clone(),
            current: Vec::new(),
            threads: Vec::new(),
        }
    }

    /// Opens and closes links until they are those of the node's peers.
    pub fn follow(&mut self, node: &Node) -> Result {
        let is_former = |(id, _): &mut (PeerId, _)| node.peers.iter().all(|peer| peer.id != *id);
        for (id, link) in self.current.extract_if(.., is_former) {
            info!("no longer replicating to {id}");
            link.close();
        }
        self.threads.retain(Thread::is_running);
        for peer in &node.peers {
            if self.current.iter().any(|(id, _)| *id == peer.id) {
                continue;
            }
            let Some(transport) = Transport::to(&peer.id, &node.config, &self.caller) else {
                continue;
            };
            info!("replicating to {}", peer.id);
            let queue = ChangeQueue::new(node.config.max_queued_changes);
            let state = Mutex::new(LinkState { queue, is_absent: false, is_closing: false });
            let link = Arc::new(Link { state, changed: Condvar::new() });
            self.current.push((peer.id.clone(), link.clone()));
            let replicator =
                Replicator::new(node, peer.id.clone(), transport, link, &self.reporter);
            self.threads.push(self.supervisor.spawn("paddock-peer", || {
                replicator.run();
                Ok(())
            })?);
        }
        Ok(())
    }

    /// Returns how many updates the queues have dropped since they were last sent any.
    pub fn send(&self, updates: &[(Audience, Update)], expires: Instant) -> u64 {
        let mut dropped = 0;
        for (id, link) in self.current.iter().filter(|_| !updates.is_empty()) {
            let LinkState { queue, is_absent: false, .. } = &mut *link.lock() else { continue };
            if queue.is_empty() {
                link.changed.notify_one();
            }
            for (audience, update) in updates.iter().filter(|(audience, _)| audience.includes(id)) {
                match audience {
                    Audience::Only(_) => queue.push_repair(update.clone(), expires),
                    Audience::All | Audience::Members => queue.push(update.clone(), expires),
                }
            }
            dropped += queue.take_dropped();
        }
        dropped
    }

    /// Each peer that answers still gets what is left for it.
    pub fn close(&self) {
        self.current.iter().for_each(|(_, link)| link.close());
    }
}

impl Drop for Links {
    fn drop(&mut self) {
        self.close();
    }
}
