//! A small, fast server that takes the place of Apache ZooKeeper and Eureka, with clients for both.
//!
//! ```
//! use paddock::{Config, Server};
//!
//! let server = Server::start(Config::in_memory())?;
//! println!("connect any ZooKeeper client to {}", server.address());
//! server.stop()?;
//! # Ok::<(), paddock::Error>(())
//! ```
//!
//! The library is a good guest: it has no globals, installs no logger or signal handler, never
//! exits the process, and ends its threads when their owner is dropped. Any number of servers can
//! share a process.

#[cfg_attr(not(all(feature = "admin", feature = "cluster")), allow(dead_code))]
mod admin;
#[doc(hidden)]
pub mod cli;
pub mod client;
mod clock;
#[cfg(feature = "cluster")]
mod cluster;
mod config;
mod database;
mod error;
#[cfg(feature = "eureka")]
pub mod eureka;
#[cfg(feature = "admin")]
mod http;
mod membership;
mod mutex;
mod net;
mod protocol;
mod resolver;
mod runtime;
mod sasl;
mod secrecy;
mod status;
mod storage;
mod thread;
pub mod tls;
mod zookeeper;

pub use client::Client;
pub use config::{Admin, Auth, Config, Ensemble, Purge, Tls};
pub use error::Error;
pub use membership::{Member, MemberId, Membership};
pub use runtime::{Server, Stopper};

#[cfg(doctest)]
#[doc = include_str!("../docs/embedding.md")]
mod embedding {}
