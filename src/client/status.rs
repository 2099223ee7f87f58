//! What callers can see of the session without asking the send thread.

use std::fmt;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::error::Cause;
use super::lock;
use crate::protocol::{ErrorCode, SessionId};

/// Where a client stands with its session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum State {
    /// Looking for a server. A session, and any lock held through it, may expire meanwhile.
    Connecting,
    /// In touch with a server that takes reads and writes.
    Connected,
    /// In touch with a server that has no quorum and takes only reads.
    ReadOnly,
    /// The server refused the credentials. This is final.
    AuthFailed,
    /// The session has expired, or the client was cut off for so long that it must have. This is
    /// final.
    Expired,
    /// The client was closed. This is final.
    Closed,
}

impl State {
    /// Whether the client can never be used again.
    pub fn is_final(self) -> bool {
        self.end().is_some()
    }

    /// Why requests fail in this state, if it is final.
    pub(super) fn end(self) -> Option<Cause> {
        match self {
            Self::Connecting | Self::Connected | Self::ReadOnly => None,
            Self::AuthFailed => Some(ErrorCode::AuthFailed.into()),
            Self::Expired => Some(ErrorCode::SessionExpired.into()),
            Self::Closed => Some(Cause::closed()),
        }
    }
}

/// What it takes to resume a session. Whoever has it can act as the session.
#[derive(Clone, PartialEq, Eq)]
pub struct SessionKey {
    /// The session's id.
    pub id: SessionId,
    /// The password that the server gave with it.
    pub password: Vec<u8>,
}

/// Leaves the password out.
impl fmt::Debug for SessionKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SessionKey").field("id", &self.id).finish_non_exhaustive()
    }
}

pub struct Status {
    pub state: State,
    pub session: Option<SessionKey>,
    pub timeout: Duration,
    /// When the connection counts as broken, unless the server is heard from.
    pub trusted_until: Instant,
    /// No server can have expired the session before this, with a sixth of its timeout to spare.
    pub vouched_until: Instant,
    pub last_failure: Option<String>,
    /// Why the state is `AuthFailed`, if there is more to say.
    pub refusal: Option<Cause>,
}

impl Status {
    /// After a pause of the whole process, a caller may run before the send thread does.
    pub fn state_at(&self, now: Instant) -> State {
        match self.state {
            State::Connected | State::ReadOnly if now >= self.trusted_until => State::Connecting,
            state => state,
        }
    }
}

pub struct StatusCell {
    status: Mutex<Status>,
    changed: Condvar,
}

impl StatusCell {
    pub fn new(status: Status) -> Self {
        Self { status: Mutex::new(status), changed: Condvar::new() }
    }

    pub fn lock(&self) -> MutexGuard<'_, Status> {
        lock(&self.status)
    }

    pub fn set_state(&self, state: State) {
        self.lock().state = state;
        self.changed.notify_all();
    }

    pub fn wait_while_connecting(&self, timeout: Duration) -> MutexGuard<'_, Status> {
        let is_connecting = |status: &mut Status| status.state == State::Connecting;
        let waited = self.changed.wait_timeout_while(self.lock(), timeout, is_connecting);
        waited.unwrap_or_else(PoisonError::into_inner).0
    }
}
