//! Backpressure: bounds the memory that unanswered requests take, by blocking their callers.

use std::mem;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use super::lock;

/// A new request blocks while the unanswered ones add up to this much.
const MAX_UNANSWERED_BYTES: usize = 32 << 20;

#[derive(Default)]
pub struct Budget {
    /// The bytes in use, and whether a caller is waiting. The flag saves a system call per reply.
    state: Mutex<(usize, bool)>,
    has_room: Condvar,
}

/// Gives its bytes back when dropped.
pub struct Permit(Arc<Budget>, usize);

impl Budget {
    pub fn take(self: &Arc<Self>, bytes: usize) -> Permit {
        let waited = self.has_room.wait_while(lock(&self.state), |(taken, is_awaited)| {
            *is_awaited |= *taken >= MAX_UNANSWERED_BYTES;
            *taken >= MAX_UNANSWERED_BYTES
        });
        waited.unwrap_or_else(PoisonError::into_inner).0 += bytes;
        Permit(self.clone(), bytes)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let (taken, is_awaited) = &mut *lock(&self.0.state);
        *taken -= self.1;
        if *taken < MAX_UNANSWERED_BYTES && mem::take(is_awaited) {
            self.0.has_room.notify_all();
        }
    }
}
