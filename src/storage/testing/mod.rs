//! What the tests of both stores, and the simulated ensemble, run on.

mod simulated_disk;

pub use simulated_disk::{DiskFault, SimulatedDisk};
