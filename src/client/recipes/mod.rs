//! Coordination built on a [`Client`](super::Client), which stays right when connections break and
//! sessions expire.
//!
//! [`Lock`] and [`Election`] name their nodes as Curator's `InterProcessMutex` and `LeaderLatch`
//! do, so Rust and Java programs can contend for the same one. Every call here blocks, and may be
//! made from a callback.

mod cache;
mod contender;
mod election;
mod lock;
mod sweep;

pub use cache::{Cache, CachedNode, Change};
pub use contender::Standing;
pub use election::Election;
pub use lock::{Lock, LockGuard};

use super::{ErrorCode, Result};

/// `None` in place of an error with one of these codes.
fn unless<T>(result: Result<T>, codes: &[ErrorCode]) -> Result<Option<T>> {
    match result {
        Err(error) if codes.contains(&error.code()) => Ok(None),
        result => result.map(Some),
    }
}
