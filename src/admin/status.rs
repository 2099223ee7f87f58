//! The server at one moment, and the way to ask for it.

use std::sync::mpsc;

use crate::config::Config;
use crate::database::ZkDatabase;
use crate::protocol::Zxid;
use crate::zookeeper::status::{ConnectionStatus, Listing, SessionStatus, Status, WatchSummary};

/// The running server, on its worker's thread. Clients wait while it is looked at.
pub trait Source {
    fn config(&self) -> &Config;
    fn database(&self) -> &ZkDatabase;
    fn status(&self) -> Status;
    fn connections(&self) -> Vec<ConnectionStatus>;
    fn sessions(&self) -> Vec<SessionStatus>;
    fn ephemerals(&self) -> Listing;
    /// As in ZooKeeper, these two leave out watches on children alone.
    fn watch_summary(&self) -> WatchSummary;
    fn watches(&self) -> Listing;
    fn reset_traffic(&mut self);
    fn reset_connections(&mut self);
    /// Kept for the tools that set and read it. `RUST_LOG` decides what is logged.
    fn trace_mask(&mut self) -> &mut i64;
    /// Has a snapshot written to the data directory soon.
    fn want_snapshot(&mut self);
    /// Replaces all the data. `done` is told the new zxid once that is durable, or why not.
    fn restore(&mut self, database: ZkDatabase, done: mpsc::Sender<Result<Zxid, String>>);
}
