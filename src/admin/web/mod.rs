//! The admin routes over HTTP.
//!
//! A port's thread hands each request in at a [`Counter`], and goes on. The [`Desk`] answers on a
//! thread of its own, which is free to wait for the workers.

mod backend;
mod backup;
mod caller;
mod commands;
mod desk;
mod endpoint;
mod key;
mod login;
mod metrics;
mod origin;
mod port;
mod routes;
#[cfg(test)]
mod tests;

pub use backend::{Backend, Visit};
pub use caller::{Caller, Denial, Reader};
pub use desk::{Counter, Desk, Open};
pub use key::{dashboard_link, new_dashboard_key};
pub use port::{PortDriver, PortRunning};
pub use routes::Port;
