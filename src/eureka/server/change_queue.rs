//! The changes that wait for one peer.

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use crate::eureka::wire::{Change, ChangeKind};

type Key = (ChangeKind, String, String);

/// A change with its place in the queue.
pub struct Queued {
    serial: u64,
    expires: Instant,
    pub change: Change,
}

impl Queued {
    fn key(&self) -> Key {
        (self.change.kind, self.change.app.clone(), self.change.id.clone())
    }
}

/// A change replaces an earlier one of its kind for its instance, so a chatty client takes no more
/// room than a quiet one. It goes to the back, so an instance's last change stays last.
pub struct ChangeQueue {
    in_order: BTreeMap<u64, Queued>,
    serials: HashMap<Key, u64>,
    next_serial: u64,
    capacity: usize,
}

impl ChangeQueue {
    pub fn new(capacity: usize) -> Self {
        Self { in_order: BTreeMap::new(), serials: HashMap::new(), next_serial: 0, capacity }
    }

    pub fn is_empty(&self) -> bool {
        self.in_order.is_empty()
    }

    /// A full queue drops its oldest. The instance's next heartbeat then mends the peer.
    pub fn push(&mut self, change: Change, expires: Instant) {
        let queued = Queued { serial: self.next_serial, expires, change };
        self.next_serial += 1;
        if let Some(replaced) = self.serials.insert(queued.key(), queued.serial) {
            self.in_order.remove(&replaced);
        }
        self.in_order.insert(queued.serial, queued);
        if self.in_order.len() > self.capacity {
            self.pop();
        }
    }

    /// The oldest that has not expired.
    pub fn take(&mut self, now: Instant) -> Option<Queued> {
        std::iter::from_fn(|| self.pop()).find(|queued| queued.expires > now)
    }

    /// Puts changes that could not be sent where they were, unless later ones have replaced them.
    pub fn put_back(&mut self, batch: Vec<Queued>) {
        for queued in batch.into_iter().rev() {
            if self.in_order.len() < self.capacity && !self.serials.contains_key(&queued.key()) {
                self.serials.insert(queued.key(), queued.serial);
                self.in_order.insert(queued.serial, queued);
            }
        }
    }

    fn pop(&mut self) -> Option<Queued> {
        self.in_order
            .pop_first()
            .map(|(_, queued)| queued)
            .inspect(|queued| _ = self.serials.remove(&queued.key()))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use ChangeKind::*;

    fn fill(queue: &mut ChangeQueue, changes: &[(ChangeKind, &str)], expires: Instant) {
        changes.iter().for_each(|&(kind, id)| queue.push(Change::new(kind, "app", id), expires));
    }

    fn drain(queue: &mut ChangeQueue, now: Instant) -> String {
        let changes = std::iter::from_fn(|| queue.take(now)).map(|queued| queued.change);
        changes.map(|change| format!("{:?} {}, ", change.kind, change.id)).collect()
    }

    #[test]
    fn a_chatty_instance_crowds_no_other_out_and_its_last_word_stays_last() {
        let (now, mut queue) = (Instant::now(), ChangeQueue::new(3));
        let later = now + Duration::from_secs(1);
        fill(&mut queue, &[(Register, "quiet")], later);
        (0..100).for_each(|_| fill(&mut queue, &[(Cancel, "chatty"), (Register, "chatty")], later));
        assert_eq!(drain(&mut queue, now), "Register quiet, Cancel chatty, Register chatty, ");
    }

    #[test]
    fn the_oldest_and_the_expired_are_dropped() {
        let (now, mut queue) = (Instant::now(), ChangeQueue::new(2));
        fill(&mut queue, &[(Register, "oldest")], now + Duration::from_secs(1));
        fill(&mut queue, &[(Register, "expired")], now);
        fill(&mut queue, &[(Register, "kept")], now + Duration::from_secs(1));
        assert_eq!(drain(&mut queue, now), "Register kept, ");
    }

    #[test]
    fn a_retry_keeps_its_place_unless_it_was_replaced() {
        let (now, mut queue) = (Instant::now(), ChangeQueue::new(9));
        let later = now + Duration::from_secs(1);
        fill(&mut queue, &[(Register, "a"), (Register, "b")], later);
        let batch = std::iter::from_fn(|| queue.take(now)).collect();
        fill(&mut queue, &[(Cancel, "a"), (Register, "b")], later);
        queue.put_back(batch);
        assert_eq!(drain(&mut queue, now), "Register a, Cancel a, Register b, ");
    }
}
