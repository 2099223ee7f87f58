//! Removes the snapshots and logs that recovery no longer needs.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use log::{debug, warn};

use super::directory::log_holding;
use super::{DataDirectory, DataFile, FileKind};
use crate::error::{FileContext, Result};
use crate::storage::files::folder::{DiskFile, Folder};
use crate::storage::snapshot::reader::verify_snapshot;

#[derive(Clone, Copy, Debug)]
pub struct Retention {
    /// How many snapshots to keep. Those that fail their checksum do not count.
    pub snapshots: usize,
    /// Whether files that Paddock did not write may go too.
    pub purge_inherited: bool,
    /// `autopurge.purgeInterval`. Snapshots younger than this are kept besides the count, so what
    /// stays is what a purge that long ago would have left. ZooKeeper's last one is no older.
    pub interval: Duration,
}

impl Retention {
    /// Whether a snapshot is old enough to be one of those that are counted.
    pub fn is_old_enough(&self, folder: &dyn Folder, snapshot: &DataFile) -> bool {
        folder.age(&snapshot.name).is_ok_and(|age| age >= self.interval)
    }
}

/// Leaves the rest for next time when `cancelled` is set.
pub fn purge(directory: &DataDirectory, retention: Retention, cancelled: &AtomicBool) -> Result {
    let snapshots = directory.list(FileKind::Snapshot)?;
    let logs = directory.list(FileKind::Log)?;
    let needless = |oldest_kept: &DataFile| {
        // One more than we may need, as ZooKeeper keeps.
        let first_log = log_holding(&logs, oldest_kept.zxid);
        let older = snapshots.iter().filter(|file| file.zxid < oldest_kept.zxid);
        let may_go = |file: &&DataFile| retention.purge_inherited || directory.is_own(file);
        older.chain(&logs[..first_log]).filter(may_go).cloned().collect::<Vec<_>>()
    };
    let folder = directory.folder(FileKind::Snapshot);
    let old: Vec<_> = snapshots.iter().filter(|it| retention.is_old_enough(folder, it)).collect();
    // Verifying reads every counted snapshot, so first see whether anything could come of it.
    if old.iter().nth_back(retention.snapshots - 1).is_none_or(|it| needless(it).is_empty()) {
        return Ok(());
    }
    let mut valid = old.into_iter().rev().filter(|file| verifies(directory, file));
    for file in valid.nth(retention.snapshots - 1).map(needless).unwrap_or_default() {
        if cancelled.load(Ordering::Relaxed) {
            break;
        }
        debug!("purging {}", file.name);
        let removed = directory.folder(file.kind).remove_gently(&file.name);
        removed.during("remove", || directory.path_of(&file))?;
    }
    directory.sync_folders()?;
    directory.forget_missing_files()
}

fn verifies(directory: &DataDirectory, file: &DataFile) -> bool {
    counts_as_kept(file, directory.open(file))
}

pub fn counts_as_kept(file: &DataFile, source: Result<Box<dyn DiskFile>>) -> bool {
    let source = source.map_err(|error| error.to_string());
    let verdict =
        source.and_then(|source| verify_snapshot(file, source).map_err(|why| why.to_string()));
    verdict.inspect_err(|why| warn!("{} does not count as kept: {why}", file.name)).is_ok()
}
