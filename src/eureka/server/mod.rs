//! The Eureka server: a worker of its own, behind the shared poll thread.
//!
//! [`node::Node`], with its [`routes`] and its [`replication`], is the logic. [`service`] runs it,
//! and starts a thread for each thing that blocks: every peer, encoding lists, and saving.

mod activity;
mod actuator;
mod dashboard;
mod encoder;
mod identity;
mod node;
mod ports;
mod readiness;
mod replication;
mod routes;
mod saver;
mod service;
mod status;
mod store;
#[cfg(test)]
mod tests;

pub use dashboard::{Search, Showing};
pub use node::Node;
pub use service::{Handle, Setup, start};
#[cfg(feature = "inspect")]
pub use store::check_saved_registry;
