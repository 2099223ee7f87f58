//! What black-box tests share: a `paddock` process to run, and a client to talk to it.
//!
//! The client has its own Jute code, so that a mistake in the server's cannot cancel itself out.

#![allow(dead_code, reason = "each test binary uses its own part")]

pub mod client;
pub mod files;
#[cfg(feature = "admin")]
pub mod http;
pub mod jute;
pub mod leaks;
pub mod port;
pub mod process;
pub mod request;
pub mod wire;

use std::io::{self, Write};
use std::time::{Duration, Instant};
use std::{env, thread};

/// How long anything may take. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Says what the calling test leaves out because this machine cannot run it. Under CI, whose
/// machine must be able to run everything, the test fails instead.
#[track_caller]
pub fn skip(what: &str) {
    const NO_SKIP: &str = "PADDOCK_TEST_NO_SKIP";
    assert!(env::var_os(NO_SKIP).is_none(), "{NO_SKIP} is set, and this test would skip {what}");
    // The test runner would hide what `eprintln!` prints in a test that passes.
    let test = thread::current();
    _ = writeln!(io::stderr(), "{} skips {what}", test.name().unwrap_or("a test"));
}

/// Calls `attempt` until it gives a value, and panics after [`PATIENCE`].
#[track_caller]
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(2));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}
