//! `paddock bench`, as a program, against Paddock and against servers that misbehave.

#![cfg(feature = "bench")]

#[path = "../support/mod.rs"]
mod support;

#[cfg(feature = "eureka")]
mod eureka;
mod zookeeper;

use std::fmt::Display;

use support::process::{Process, paddock};

fn start(server: impl Display, flags: &str) -> Process {
    Process::spawn(&mut paddock(&format!("bench --server {server} {flags}")))
}

/// The standard output of a success, or the standard error of a failure.
fn finish(mut process: Process) -> Result<String, String> {
    let status = process.wait();
    match status.code() {
        Some(0) => Ok(process.stdout()),
        Some(1 | 2) => Err(process.stderr()),
        _ => panic!("the generator ended with {status}"),
    }
}

fn bench(server: impl Display, flags: &str) -> Result<String, String> {
    finish(start(server, &format!("--warm-up 0s {flags}")))
}

/// The text without its numbers, which differ from run to run.
fn without_figures(text: &str) -> String {
    text.replace(|c: char| c.is_ascii_digit() || c == '.', "")
}
