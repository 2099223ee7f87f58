//! The Eureka server: a worker of its own, behind the shared poll thread.
//!
//! [`node::Node`], with its [`routes`] and its [`replication`], is the logic. [`service`] runs it,
//! and starts a thread for each thing that blocks: every peer, encoding lists, and saving.

mod activity;
mod actuator;
mod change_queue;
mod dashboard;
mod encoder;
mod gate;
mod identity;
mod links;
mod node;
mod peer;
mod replication;
mod replicator;
mod routes;
mod service;
#[cfg(test)]
mod simulation;
mod site;
mod status;
mod store;
#[cfg(test)]
mod tests;
mod transport;

pub use dashboard::{Search, Showing};
pub use node::Node;
pub use service::{Handle, Setup, start};
#[cfg(feature = "inspect")]
pub use store::check_saved_registry;
