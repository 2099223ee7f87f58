//! Requests from one member of an ensemble to another, outside Raft's log.
//!
//! They travel on the peer links, so they need no address, password or certificate of their own.
//! The members' Eureka servers replicate through them.

use std::io;
use std::time::Duration;

use super::MemberId;

/// Calls other members. A call blocks, so it belongs on a helper thread.
pub trait Caller: Send + Sync {
    /// Sends `request` at most once, and gives up after `timeout` without progress.
    ///
    /// Fails with [`io::ErrorKind::Unsupported`] if that member has no [`Callee`], and with
    /// another kind if it cannot be reached or this server is stopping.
    fn call(&self, to: MemberId, request: Vec<u8>, timeout: Duration) -> io::Result<Vec<u8>>;

    /// Has `callee` answer the other members' calls to this one.
    fn set_callee(&self, callee: Box<dyn Callee>);
}

/// Takes the answer to one call, on any thread.
pub type Reply = Box<dyn FnOnce(Vec<u8>) + Send>;

/// Answers calls. It runs on the thread that drives Raft, so it must not block.
pub trait Callee: Send {
    /// Names the other members whenever they change. `None` while this server is no member itself.
    fn set_members(&self, others: Option<Vec<MemberId>>);

    /// Takes one request. `reply` may be kept and used later.
    fn answer(&self, from: MemberId, request: Vec<u8>, reply: Reply);
}
