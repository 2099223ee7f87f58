//! Checks that the library leaves no thread or file descriptor behind.
//!
//! Both are counted for the whole process, so such a test runs again in a process of its own:
//!
//! ```text
//! if !is_alone() {
//!     return rerun_alone(&[]);
//! }
//! assert_no_leak(|| ...);
//! ```

use std::process::Command;
use std::{env, fs, thread};

use super::process::Process;
use super::{assert_contains, skip, wait_until};

const IS_ALONE: &str = "PADDOCK_TEST_IS_ALONE";

pub fn is_alone() -> bool {
    env::var_os(IS_ALONE).is_some()
}

/// Runs the calling test with no other beside it, and with `variables` in its environment.
pub fn rerun_alone(variables: &[(&str, &str)]) {
    if threads().is_none() {
        skip("the count of threads, which only Linux gives");
    }
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", thread::current().name().unwrap(), "--nocapture"]);
    let mut process = Process::spawn(command.envs(variables.iter().copied()).env(IS_ALONE, "1"));
    assert!(process.wait().success());
    assert_contains(&process.stdout(), "1 passed");
}

pub fn assert_no_leak(work: impl FnOnce()) {
    let before = (threads(), descriptors());
    work();
    // The kernel lists a thread for a moment after it has been joined.
    wait_until("threads and descriptors to go", || (threads(), descriptors()) == before);
}

pub fn descriptors() -> usize {
    fs::read_dir("/dev/fd").unwrap().count()
}

fn threads() -> Option<usize> {
    fs::read_dir("/proc/self/task").ok().map(Iterator::count)
}
