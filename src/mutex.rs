//! Takes a lock even if it is poisoned. That is safe because no lock in this crate guards state
//! that a panic could leave half changed.

use std::sync::{Mutex, MutexGuard, PoisonError};

pub fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
