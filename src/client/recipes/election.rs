//! Leader election.

use std::time::Duration;

use super::contender::{Contender, Standing};
use super::retry;
use crate::client::{Client, Result, Zxid};

/// One candidate in an election, shared with Curator's `LeaderLatch` on the same path. The one that
/// joined first leads. Dropping it resigns.
///
/// ```
/// # let server = paddock::Server::start(paddock::Config::in_memory())?;
/// # let client = paddock::Client::connect(&server.address().to_string())?;
/// use std::time::Duration;
/// use paddock::client::recipes::Election;
///
/// let mut first = Election::join(&client, "/leader", "first")?;
/// let mut second = Election::join(&client, "/leader", "second")?;
/// assert!(first.wait_for_leadership(Duration::from_secs(60))?.is_some());
/// assert_eq!(second.candidates()?, [b"first".to_vec(), b"second".to_vec()]);
///
/// first.resign()?;
/// assert!(second.wait_for_leadership(Duration::from_secs(60))?.is_some());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Election {
    contender: Contender,
    /// The fencing token with which this candidate last became the leader.
    term: Option<Zxid>,
}

impl Election {
    /// Joins the election at `path`, which is created as a container if it is missing. Other
    /// candidates see `id`, which may be at most 64 KiB long.
    pub fn join(client: &Client, path: &str, id: impl Into<Vec<u8>>) -> Result<Self> {
        let mut contender = Contender::new(client, path, "latch-", id.into())?;
        retry(client, || contender.enter())?;
        Ok(Self { contender, term: None })
    }

    /// Returns a fencing token, higher than every earlier leader's, once this candidate leads, or
    /// `None` after `timeout`. It joins again if its node was deleted, and fails if its session
    /// has ended.
    pub fn wait_for_leadership(&mut self, timeout: Duration) -> Result<Option<Zxid>> {
        if !self.contender.wait_for_head(timeout)? {
            return Ok(None);
        }
        self.term = self.contender.token();
        Ok(self.term)
    }

    /// Whether this candidate still has the leadership that it got from
    /// [`wait_for_leadership`](Self::wait_for_leadership). Before that it is [`Standing::Lost`].
    pub fn standing(&mut self) -> Standing {
        self.wait_while(Standing::Lost, Duration::ZERO)
    }

    /// Waits for the standing to differ from `current`, for at most `timeout`, and returns it.
    pub fn wait_while(&mut self, current: Standing, timeout: Duration) -> Standing {
        let is_in_term = self.term.is_some() && self.term == self.contender.token();
        if is_in_term { self.contender.wait_while(current, timeout) } else { Standing::Lost }
    }

    /// The ids of all candidates, the leader's first.
    pub fn candidates(&self) -> Result<Vec<Vec<u8>>> {
        let names = self.contender.queue()?;
        names.iter().filter_map(|name| self.contender.read(name).transpose()).collect()
    }

    /// Leaves the election. A candidate that became the leader and has since lost the leadership
    /// gets the errors of [`LockGuard::release`](super::LockGuard::release).
    pub fn resign(mut self) -> Result<()> {
        match self.term {
            Some(term) => self.contender.release("resign", term),
            None => self.contender.leave(),
        }
    }
}
