//! Eureka: the settings of Paddock's registry, and a discovery client for it and for Netflix's.
//!
//! To serve the registry, set [`Config::eureka`](crate::Config::eureka).

mod client;
mod http_client;
mod instance;
mod protection;
mod record;
mod registry;
pub(crate) mod server;
pub(crate) mod spring;
pub(crate) mod wire;
mod write;

pub use client::{
    Change, ClientBuilder, ClientError, ClientErrorKind, DiscoveryClient, InstanceBuilder,
};
pub use instance::{Action, DataCenter, Instance, Lease, Port, Status};
#[cfg(feature = "inspect")]
pub(crate) use server::check_saved_registry;

pub use crate::config::eureka::{Credentials, PeerSource, ServerConfig, ServiceUrl};
