//! A single server's store: the transaction log and the snapshots, in ZooKeeper's formats.

pub(super) mod directory;
pub(super) mod log_reader;
pub(super) mod log_writer;
mod misnamed;
pub(super) mod own_files;
pub(super) mod purge;
pub(super) mod recovery;
#[cfg(test)]
pub(super) mod tests;
pub(super) mod torn_tail;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use log::{info, warn};

pub use directory::{DataDirectory, DataFile, FileKind};
pub use log_writer::LogWriter;
pub use purge::purge;
pub use recovery::Recovery;
#[cfg(feature = "inspect")]
pub use recovery::epoch;

use super::files::FileHeader;
pub use super::snapshot::writer::write_snapshot;
use super::{Options, Secret, SnapshotSchedule};
use crate::clock::Now;
use crate::database::ZkDatabase;
use crate::error::Result;
use recovery::LogEnd;

/// The most that is ever written to the log between two syncs, and so the most that a power
/// failure can tear.
pub const MAX_UNSYNCED_BYTES: usize = 1 << 20;

/// A data directory, recovered and ready for writes.
pub struct RecoveredStore {
    pub database: ZkDatabase,
    pub log: LogWriter,
    pub secret: Secret,
    /// The work that the next start would have to do again.
    pub schedule: SnapshotSchedule,
}

/// Recovers the database. Nothing is changed until the directory is known to be whole.
pub fn open(directory: &Arc<DataDirectory>, options: Options) -> Result<RecoveredStore> {
    let started = Instant::now();
    let mut recovery = Recovery::run(directory, options, None)?;
    if let Some(damage) = recovery.damage.take() {
        return Err(damage);
    }
    let secret = Secret::load(directory)?;

    make_durable(directory, &recovery)?;
    let Recovery { mut database, snapshot, bad_snapshots, mut schedule, replayed_txns, .. } =
        recovery;
    let is_backup = database.is_backup();
    if is_backup {
        database.restore(Now::read().wall_ms);
        warn!("restoring the backup in {}, which ends its sessions", directory.path().display());
    } else if database.empty_config() {
        info!("emptied /zookeeper/config, which listed the members of an ensemble");
        schedule.want_soon();
    }
    // ZooKeeper needs a snapshot to start from, and we need no damaged one to be the newest.
    if is_backup || snapshot.is_none() || !bad_snapshots.is_empty() {
        let bytes = write_snapshot(directory, &database.image(), &AtomicBool::new(false))?;
        schedule = SnapshotSchedule::after_snapshot(bytes);
    }
    // Not before the snapshot, since an export is known by its lack of a secret.
    let secret = secret.map_or_else(|| Secret::create(directory), Ok)?;
    let log = LogWriter::start(directory.clone(), database.last_applied().next(), options.sync)?;
    directory.set_closed_at(None)?;
    info!(
        "loaded {} and {replayed_txns} transactions from {} in {} ms: zxid {}, {} nodes, {} sessions",
        snapshot.as_ref().map_or("no snapshot", |file| &file.name),
        directory.path().display(),
        started.elapsed().as_millis(),
        database.last_applied(),
        database.tree().node_count(),
        database.sessions().len(),
    );
    if !options.rules.ttl_nodes && database.tree().has_dormant_ttl_nodes() {
        warn!("there are TTL nodes, which never expire without extendedTypesEnabled");
    }
    Ok(RecoveredStore { database, log, secret, schedule })
}

/// Clients are about to see what was recovered, which so far may be in the page cache alone.
fn make_durable(directory: &DataDirectory, recovery: &Recovery) -> Result {
    directory.remove_unfinished()?;
    for (file, problem) in &recovery.bad_snapshots {
        warn!("skipping {}: {problem}", directory.path_of(file).display());
    }
    if let Some(file) = &recovery.snapshot {
        directory.sync_file(file)?;
    }
    let next_log = DataFile::new(FileKind::Log, recovery.database.last_applied().next());
    for end in &recovery.logs {
        settle_log(directory, end, &next_log)?;
    }
    directory.forget_missing_files()?;
    directory.sync_folders()
}

/// Leaves a log that ends cleanly and is all on disk, or none if it holds no record.
fn settle_log(directory: &DataDirectory, end: &LogEnd, next_log: &DataFile) -> Result {
    let LogEnd { file, whole_bytes, .. } = end;
    if !end.torn_tail.is_empty() {
        let copy = directory.keep_copy(file, &end.torn_tail)?;
        warn!(
            "{} ends in a write that a crash cut short: dropping {} bytes at offset {whole_bytes}, \
             with a copy in {}",
            directory.path_of(file).display(),
            end.torn_tail.len(),
            copy.display(),
        );
    }
    let is_empty = *whole_bytes <= FileHeader::BYTES as u64;
    if is_empty && file == next_log {
        // The new log replaces it in one step, so no crash leaves the directory without a log.
        Ok(())
    } else if is_empty {
        info!("removing {}, which holds no transaction", directory.path_of(file).display());
        directory.remove_empty_log(file)
    } else if end.is_last || !end.torn_tail.is_empty() {
        let last_write = whole_bytes.saturating_sub(MAX_UNSYNCED_BYTES as u64)..*whole_bytes;
        log_writer::seal(directory.folder(file.kind), &file.name, last_write)
    } else {
        directory.sync_file(file)
    }
}
