//! An ensemble: Raft in the place of one server's log, and the links between members.
//!
//! Consensus is the `raft` crate's. A [`Node`] feeds it and drives a [`Replica`], and like the
//! worker it touches no socket, file or clock.
//!
//! [`Replica`]: crate::cluster::replica::Replica

mod calls;
mod consensus;
mod entropy;
mod formation;
mod job;
mod message;
mod node;
mod peers;
pub mod replica;

pub use calls::{CallEvent, CallId};
pub use formation::SettingsState;
pub use job::{Done, Job, Transfer};
pub use node::{Limits, Node, Setup, StoredState};
pub use peers::GREETING_BYTES;
