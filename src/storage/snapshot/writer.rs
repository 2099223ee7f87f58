//! Writes an image as a snapshot.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

use adler32::RollingAdler32;

use super::reader::{END_MARK, OPEN_ACL_ID};
use crate::database::{Image, SharedAcl};
use crate::error::{FileContext, Result};
use crate::protocol::{AclList, Encode, Put};
use crate::storage::files::FileHeader;
use crate::storage::files::folder::Folder;
use crate::storage::zookeeper::{DataDirectory, DataFile, FileKind};

const WRITE_BYTES: usize = 256 << 10;

/// Syncing along the way keeps the log's syncs from queueing behind a whole snapshot.
pub const SYNC_EVERY_BYTES: u64 = 4 << 20;

/// Returns the snapshot's size once it is durable. Gives up when `cancelled` is set.
pub fn write_snapshot(
    directory: &DataDirectory,
    image: &Image,
    cancelled: &AtomicBool,
) -> Result<u64> {
    let file = DataFile::new(FileKind::Snapshot, image.zxid);
    let written = write_unfinished(directory.folder(file.kind), image, cancelled);
    let bytes = written.during("write", || directory.path_of(&file))?;
    directory.remember(&file)?;
    directory.publish(&file)?;
    Ok(bytes)
}

/// Leaves a synced snapshot under its temporary name, or nothing.
pub fn write_unfinished(
    folder: &dyn Folder,
    image: &Image,
    cancelled: &AtomicBool,
) -> io::Result<u64> {
    let name = FileKind::Snapshot.unfinished_name();
    let written = folder.create_afresh(name).and_then(|mut handle| {
        let (mut written_bytes, mut synced_bytes) = (0, 0);
        encode(image, cancelled, &mut |piece| {
            handle.write_at(written_bytes, piece)?;
            written_bytes += piece.len() as u64;
            if written_bytes - synced_bytes >= SYNC_EVERY_BYTES {
                handle.sync()?;
                synced_bytes = written_bytes;
            }
            Ok(())
        })?;
        handle.sync().map(|()| written_bytes)
    });
    // The log may need the space.
    written.inspect_err(|_| _ = folder.remove(name))
}

type Sink<'a> = &'a mut dyn FnMut(&[u8]) -> io::Result<()>;

/// Gives `sink` the snapshot a piece at a time, and returns its size.
pub fn encode(image: &Image, cancelled: &AtomicBool, sink: Sink) -> io::Result<u64> {
    let (buffer, checksum) = (Vec::new(), RollingAdler32::new());
    Output { sink, cancelled, buffer, checksum, written_bytes: 0 }.image(image)
}

struct Output<'a> {
    sink: Sink<'a>,
    cancelled: &'a AtomicBool,
    buffer: Vec<u8>,
    checksum: RollingAdler32,
    written_bytes: u64,
}

impl Output<'_> {
    fn image(mut self, image: &Image) -> io::Result<u64> {
        self.buffer.put(FileHeader::SNAPSHOT).put_all(&image.sessions);

        let is_open = |acl: &SharedAcl| acl.list() == AclList::OPEN;
        let (mut acl_ids, mut acls) = (HashMap::new(), Vec::new());
        for acl in image.nodes().map(|node| &node.acl).filter(|acl| !is_open(acl)) {
            acl_ids.entry(acl.address()).or_insert_with(|| {
                acls.push(acl.list());
                acls.len() as i64
            });
        }
        self.put(acls.len() as i32)?;
        (1_i64..).zip(acls).try_for_each(|entry| self.put(entry))?;

        image.walk(|path, node| {
            let acl_id =
                if is_open(&node.acl) { OPEN_ACL_ID } else { acl_ids[&node.acl.address()] };
            self.put((path, node.data(), acl_id, node.stat))
        })?;
        self.put(END_MARK)?;
        self.flush()?;
        self.put((i64::from(self.checksum.hash()), END_MARK))?;
        self.flush()?;
        Ok(self.written_bytes)
    }

    fn put(&mut self, value: impl Encode) -> io::Result<()> {
        if self.buffer.put(value).len() >= WRITE_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.cancelled.load(Ordering::Relaxed) {
            return Err(io::Error::other("the server is stopping"));
        }
        self.checksum.update_buffer(&self.buffer);
        (self.sink)(&self.buffer)?;
        self.written_bytes += self.buffer.len() as u64;
        self.buffer.clear();
        Ok(())
    }
}
