//! Snapshots that are downloaded as backups, or uploaded to be restored.

use std::io;
use std::sync::atomic::AtomicBool;

use super::load_snapshot;
use super::writer::encode;
use crate::database::{Image, Rules, ZkDatabase};
use crate::protocol::Zxid;

/// The highest zxid that a backup may show. No server will use up the zxids above it.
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

/// Loads an uncompressed snapshot, and moves its zxid past every zxid that shows in it.
pub fn read_backup(bytes: &[u8], rules: Rules) -> io::Result<ZkDatabase> {
    let mut snapshot = load_snapshot("backup", Zxid(0), bytes, rules)?;
    if snapshot.highest_zxid > MAX_ZXID {
        return Err(io::Error::other(format!("its zxid, {}, is too high", snapshot.highest_zxid)));
    }
    snapshot.database.skip_past(snapshot.highest_zxid);
    Ok(snapshot.database)
}
