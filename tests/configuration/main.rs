//! Configurations in the forms that real projects use, each in a directory of `cases`, and what
//! the program says of its ports.

#[path = "../support/mod.rs"]
mod support;

#[cfg(feature = "eureka")]
mod spring;
mod zookeeper;

use std::path::Path;
use std::process::Command;

use support::process::{Process, paddock};

/// `paddock serve` in a case's directory.
fn serve(case: &str, flags: &str) -> Command {
    let mut command = paddock(&format!("serve --in-memory {flags}"));
    let cases = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/configuration/cases");
    command.current_dir(cases.join(case));
    command
}

/// The output of `--check`, or why it failed.
fn check(command: &mut Command) -> Result<String, String> {
    let mut process = Process::spawn(command.arg("--check"));
    if process.wait().success() { Ok(process.stdout()) } else { Err(process.stderr()) }
}
