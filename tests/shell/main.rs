//! `paddock shell`, run against an embedded server.

#![cfg(feature = "shell")]

#[path = "../support/mod.rs"]
mod support;

mod commands;
mod errors;
mod fixture;
#[cfg(feature = "cluster")]
mod reconfig;
mod sasl;
mod scripts;
mod terminal;
mod waiting;
