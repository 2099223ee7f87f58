//! The connections on one port that wait for a step of their TLS handshake.
//!
//! A step may sign or verify, which costs as much as a thousand requests, so the poll loop takes
//! only a few in each turn. Handshakes that have begun go first: otherwise, under a load that lasts,
//! each would time out half done and none would finish.

use std::collections::VecDeque;

use super::ConnectionId;

/// A handshake takes two or three steps, and more if its messages come in pieces. After this many
/// it goes to the back, so that a peer that trickles bytes cannot keep the others waiting.
const MAX_PREFERRED_STEPS: u8 = 8;

#[derive(Default)]
pub struct Handshakes {
    begun: VecDeque<ConnectionId>,
    others: VecDeque<ConnectionId>,
}

impl Handshakes {
    pub fn push(&mut self, id: ConnectionId, steps_taken: u8) {
        match steps_taken {
            1..MAX_PREFERRED_STEPS => self.begun.push_back(id),
            _ => self.others.push_back(id),
        }
    }

    pub fn pop(&mut self) -> Option<ConnectionId> {
        self.begun.pop_front().or_else(|| self.others.pop_front())
    }

    pub fn is_empty(&self) -> bool {
        self.begun.is_empty() && self.others.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use std::iter;

    use super::*;

    #[test]
    fn handshakes_that_have_begun_go_first_unless_they_drag_on() {
        let mut queue = Handshakes::default();
        for (slot, steps_taken) in (0..).zip([0, 1, MAX_PREFERRED_STEPS, 0, 2]) {
            queue.push(ConnectionId { slot, generation: 0 }, steps_taken);
        }
        let order = Vec::from_iter(iter::from_fn(|| queue.pop()).map(|id| id.slot));
        assert_eq!(order, [1, 4, 0, 2, 3]);
    }
}
