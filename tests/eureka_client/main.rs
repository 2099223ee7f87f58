//! The discovery client as its users meet it, against an embedded Paddock or against the server at
//! `PADDOCK_TEST_EUREKA=HOST:PORT`. The assertions are the same.
//!
//! `make interop` runs it against Netflix's server, with that one's response caches turned off.

#![cfg(feature = "eureka")]

#[path = "../support/mod.rs"]
mod support;

mod failover;
mod fetching;
mod fixture;
#[path = "../eureka/proxy.rs"]
#[allow(dead_code, reason = "the server's tests use the rest")]
mod proxy;
mod registration;
mod threads;
