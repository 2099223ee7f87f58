//! What the tests of both stores, and the simulated ensemble, run on.

pub(super) mod power_loss;
mod simulated_disk;

pub use simulated_disk::{DiskFault, SimulatedDisk};

use super::Options;
use crate::database::testing::RULES;

pub(super) const OPTIONS: Options =
    Options { rules: RULES, sync: true, trust_empty_snapshot: false };

/// Names the case that was running, if a test panics while this is in scope.
pub(super) struct Case(pub String);

impl Drop for Case {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("failed with {}", self.0);
        }
    }
}
