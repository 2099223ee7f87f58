//! The ZooKeeper service.
//!
//! [`worker::Worker`] is the logic, and touches no socket, file or clock. [`commit`] makes its
//! transactions durable. [`service`] runs both on the worker's thread.

pub mod commit;
mod frontend;
mod sequencer;
mod service;
mod session_keys;
#[cfg(all(test, feature = "cluster"))]
mod simulation;
pub mod status;
pub mod worker;

#[cfg(any(feature = "cluster", feature = "eureka"))]
pub use service::STOP_TIMEOUT;
#[cfg(feature = "admin")]
pub use service::Task;
pub use service::{Handle, Service, Setup, State, WordHandler, start};
