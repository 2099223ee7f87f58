//! The client as its users meet it, against an embedded Paddock or, with
//! `PADDOCK_TEST_SERVER=zookeeper`, against Apache ZooKeeper. The assertions are the same.
//!
//! Tests that need Java whatever the server are ignored; `make interop` runs them.

#[path = "../support/mod.rs"]
mod support;

mod access;
mod broken_connections;
mod cache;
mod callbacks;
mod curator;
mod election;
mod ensembles;
mod fault_hooks;
mod fixture;
mod hosts;
mod lock;
mod operations;
mod pipelining;
mod sasl;
mod sessions;
mod subtrees;
mod threads;
mod watches;
