//! Coordination built on a [`Client`], which stays right when connections break and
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

use std::thread;
use std::time::{Duration, Instant};

use super::{Client, ErrorCode, Result};

/// How long to wait before looking again, when no event will say that it is time.
const RECHECK: Duration = Duration::from_millis(50);

/// Errors that say nothing about the request, and that the session survives.
const PASSING: &[ErrorCode] = &[
    ErrorCode::ConnectionLoss,
    ErrorCode::NotReadOnly,
    ErrorCode::SessionMoved,
    ErrorCode::Throttled,
];

/// `None` in place of an error with one of these codes.
fn unless<T>(result: Result<T>, codes: &[ErrorCode]) -> Result<Option<T>> {
    match result {
        Err(error) if codes.contains(&error.code()) => Ok(None),
        result => result.map(Some),
    }
}

/// `None`, after a pause, if the work is worth trying again.
fn unless_passing<T>(result: Result<T>) -> Result<Option<T>> {
    let outcome = unless(result, PASSING)?;
    if outcome.is_none() {
        thread::sleep(RECHECK);
    }
    Ok(outcome)
}

/// Tries again for as long as a session could last without a server that does the work.
fn persist<T>(client: &Client, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let started = Instant::now();
    while started.elapsed() < client.session_timeout() * 2 {
        if let Some(output) = unless_passing(attempt())? {
            return Ok(output);
        }
    }
    attempt()
}
