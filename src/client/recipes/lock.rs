//! A lock with a fencing token.

use std::time::Duration;

use super::contender::{Contender, Standing};
use crate::client::{Client, Result, Zxid};

/// A fair lock, shared with Curator's `InterProcessMutex` on the same path. It is not reentrant.
///
/// A holder can lose it without knowing, as during a long pause. Pass the guard's
/// [`token`](LockGuard::token) to whatever the lock protects, and have that refuse any token lower
/// than the highest it has seen.
///
/// ```
/// # let server = paddock::Server::start(paddock::Config::in_memory())?;
/// # let client = paddock::Client::connect(&server.address().to_string())?;
/// use std::time::Duration;
/// use paddock::client::recipes::Lock;
///
/// let lock = Lock::new(&client, "/locks/report");
/// let first = lock.acquire()?;
/// assert!(lock.try_acquire(Duration::ZERO)?.is_none());
///
/// let first_token = first.token();
/// first.release()?;
/// assert!(lock.acquire()?.token() > first_token);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Lock {
    client: Client,
    path: String,
}

impl Lock {
    /// Contenders queue under `path`, which is created as a container if it is missing.
    pub fn new(client: &Client, path: impl Into<String>) -> Self {
        Self { client: client.clone(), path: path.into() }
    }

    /// Waits for the lock, through any disconnection that the session survives.
    pub fn acquire(&self) -> Result<LockGuard> {
        loop {
            if let Some(guard) = self.try_acquire(Duration::MAX)? {
                return Ok(guard);
            }
        }
    }

    /// As [`acquire`](Self::acquire), but leaves the queue after `timeout`. A request under way is
    /// waited for, so with a zero timeout it gets a lock that is free.
    pub fn try_acquire(&self, timeout: Duration) -> Result<Option<LockGuard>> {
        let mut contender = Contender::new(&self.client, &self.path, "lock-", Vec::new())?;
        let is_held = contender.wait_for_head(timeout)?;
        Ok(contender.token().filter(|_| is_held).map(|token| LockGuard { contender, token }))
    }
}

/// A lock that was acquired. Dropping it releases the lock.
#[must_use = "dropping it releases the lock"]
#[derive(Debug)]
pub struct LockGuard {
    contender: Contender,
    token: Zxid,
}

impl LockGuard {
    /// The fencing token, which is higher than that of every earlier holder.
    pub fn token(&self) -> Zxid {
        self.token
    }

    /// Whether the lock is still ours. Cheap, unless something has happened since the last call.
    pub fn standing(&mut self) -> Standing {
        self.contender.standing()
    }

    /// Waits for the standing to differ from `current`, for at most `timeout`, and returns it.
    pub fn wait_while(&mut self, current: Standing, timeout: Duration) -> Standing {
        self.contender.wait_while(current, timeout)
    }

    /// Releases the lock, and reports whether it was held until now.
    ///
    /// If it was lost, another client may have held it in the meantime. The error's code is then
    /// `SessionExpired` or `AuthFailed` if the client has ended, and `NoNode` if the lock's node
    /// was deleted.
    ///
    /// A disconnected client tries to reconnect for at most a second, and otherwise finishes the
    /// release in the background. That counts as success unless the session may have timed out by
    /// now, in which case the code is `ConnectionLoss`. Such a client cannot know if someone has
    /// deleted its node or closed its session by force; only the fencing token guards against that.
    pub fn release(mut self) -> Result<()> {
        self.contender.release("release", self.token)
    }
}
