//! Snapshots of the database, in ZooKeeper's format. Both stores use it.

#[cfg(feature = "admin")]
mod backup;
pub(super) mod compression;
pub(super) mod reader;
mod schedule;
pub(super) mod writer;

#[cfg(feature = "admin")]
pub use backup::{read_backup, write_backup};
#[cfg(feature = "inspect")]
pub use reader::{Snapshot, load_snapshot};
pub use schedule::SnapshotSchedule;
