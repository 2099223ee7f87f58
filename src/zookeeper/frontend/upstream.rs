//! The frontend's one way to the sequencer, which may be in this process or on another server.

use std::time::Instant;

use super::Connection;
use crate::database::ZkDatabase;
use crate::protocol::{OpCode, Write};
use crate::status::Mode;
use crate::zookeeper::sequencer::{SessionRequest, Verdict};

/// An implementation must keep each connection's requests in order, and pass each on at most once.
/// If one may have been lost, it must have that connection closed.
pub trait Upstream {
    /// The state that has been committed and applied here.
    fn database(&self) -> &ZkDatabase;

    /// `None` while no session may be opened or resumed.
    fn mode(&self) -> Option<Mode>;

    /// Whether the connection may pass on a write, a `sync` or a `createSession` now. If not, the
    /// request stays in its input until the connection is next scheduled.
    fn has_room_for(&self, connection: &Connection, opcode: OpCode) -> bool;

    /// Passes on a write, which is answered when its transaction is applied. `frame` is the same
    /// request as the client encoded it. Returns roughly the bytes that it holds until then.
    fn write(&mut self, connection: &Connection, xid: i32, write: &Write, frame: &[u8]) -> usize;

    /// Has `Frontend::complete` called for the connection, once everything that the sequencer has
    /// prepared by now is applied here.
    fn sync(&mut self, connection: &Connection);

    /// Asks to open or resume a session, whose password the frontend has checked. Returns the
    /// verdict if it is known at once. Unless that is a refusal, the handshake then waits as a
    /// `sync` does.
    fn claim(&mut self, connection: &mut Connection, request: SessionRequest) -> Option<Verdict>;

    /// The connection's session was alive at `last_heard`.
    fn report_alive(&mut self, connection: &Connection, last_heard: Instant);

    /// The connection has gone. Its session lives on for a timeout from when it was last heard, or
    /// last reported alive if that is later.
    fn report_departure(&mut self, connection: &Connection);
}
