//! Removes the snapshots and logs that a single server's recovery no longer needs.

use std::sync::atomic::AtomicBool;

use super::directory::log_holding;
use super::{DataDirectory, FileKind};
use crate::error::Result;
use crate::storage::Retention;
use crate::storage::purge::remove_files;

/// Once `cancelled` is set, it leaves the rest to a later purge.
pub fn purge(directory: &DataDirectory, retention: Retention, cancelled: &AtomicBool) -> Result {
    let snapshots = directory.list(FileKind::Snapshot)?;
    let logs = directory.list(FileKind::Log)?;
    let obsolete = |oldest_kept: usize| {
        let zxid = snapshots[oldest_kept].zxid;
        let older = snapshots.iter().filter(move |file| file.zxid < zxid);
        // Like ZooKeeper, this keeps the log that holds `zxid` even if it holds nothing later.
        let files = older.chain(&logs[..log_holding(&logs, zxid)]);
        files.filter(|file| retention.purge_inherited || directory.is_own(file))
    };
    let names: Vec<_> = snapshots.iter().map(|file| file.name.clone()).collect();
    let folder = directory.folder(FileKind::Snapshot);
    let frees_files = |oldest_kept| obsolete(oldest_kept).next().is_some();
    let Some(oldest_kept) = retention.oldest_kept(folder, &names, frees_files) else {
        return Ok(());
    };
    for kind in [FileKind::Snapshot, FileKind::Log] {
        let files = obsolete(oldest_kept).filter(|file| file.kind == kind);
        remove_files(directory.folder(kind), files.map(|file| file.name.clone()), cancelled)?;
    }
    directory.forget_missing_files()
}
