//! Snapshots that travel: made for a caller, or brought by one.

use std::io;
use std::sync::atomic::AtomicBool;

use super::reader::load_snapshot;
use super::writer::encode;
use crate::database::{Image, Rules, ZkDatabase};
use crate::protocol::Zxid;
use crate::storage::zookeeper::{DataFile, FileKind};

/// Leaves more transactions than any server will see.
const MAX_ZXID: Zxid = Zxid(i64::MAX / 2);

/// Gives `take` the bytes of a snapshot file, a piece at a time.
pub fn write_backup(
    image: &Image,
    cancelled: &AtomicBool,
    mut take: impl FnMut(&[u8]),
) -> io::Result<u64> {
    encode(image, cancelled, &mut |piece| {
        take(piece);
        Ok(())
    })
}

/// The database in an uncompressed snapshot, at a zxid after all that show in it.
pub fn read_backup(bytes: &[u8], rules: Rules) -> io::Result<ZkDatabase> {
    let mut snapshot = load_snapshot(&DataFile::new(FileKind::Snapshot, Zxid(0)), bytes, rules)?;
    if snapshot.reaches > MAX_ZXID {
        return Err(io::Error::other(format!("its zxid, {}, is too high", snapshot.reaches)));
    }
    snapshot.database.skip_past(snapshot.reaches);
    Ok(snapshot.database)
}
