//! Appends transactions to the log.

use std::io::{self, SeekFrom};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use adler32::RollingAdler32;
use log::warn;

use super::log_reader::END_OF_RECORD;
use super::{DataDirectory, DataFile, FileKind, MAX_UNSYNCED_BYTES};
use crate::database::{Image, TxnBatch};
use crate::error::{FileContext, Result};
use crate::protocol::{Put, Zxid};
use crate::storage::files::FileHeader;
use crate::storage::files::folder::{DiskFile, Folder};
use crate::storage::snapshot::writer::write_unfinished;

/// The file grows in sparse steps, which spares most syncs a change of length.
const GROWTH_BYTES: u64 = 16 << 20;

/// A write or sync that fails consumes the writer: the system may have dropped the data and would
/// report the next sync as a success.
pub struct LogWriter {
    directory: Arc<DataDirectory>,
    current: OpenLog,
    next_zxid: Zxid,
    sync: bool,
    buffer: Vec<u8>,
}

struct OpenLog {
    file: DataFile,
    handle: Box<dyn DiskFile>,
    written_bytes: u64,
    allocated_bytes: u64,
}

impl LogWriter {
    pub(super) fn start(
        directory: Arc<DataDirectory>,
        next_zxid: Zxid,
        sync: bool,
    ) -> Result<Self> {
        let current = OpenLog::create_unfinished(&directory, next_zxid)?;
        directory.publish(&current.file)?;
        directory.remember(&current.file)?;
        Ok(Self { directory, current, next_zxid, sync, buffer: Vec::new() })
    }

    /// Returns once every batch is durable.
    pub fn commit(mut self, batches: &[TxnBatch]) -> Result<Self> {
        self.buffer.clear();
        self.buffer.shrink_to(4 * MAX_UNSYNCED_BYTES);
        for txn in batches.iter().flat_map(TxnBatch::encoded) {
            let checksum = i64::from(RollingAdler32::from_buffer(txn).hash());
            self.buffer.put((checksum, txn)).push(END_OF_RECORD);
            self.next_zxid = self.next_zxid.next();
        }
        let (log, directory) = (&mut self.current, &self.directory);
        for piece in self.buffer.chunks(MAX_UNSYNCED_BYTES) {
            log.append(piece).during("write", || directory.path_of(&log.file))?;
            if self.sync {
                log.handle.sync().during("sync", || directory.path_of(&log.file))?;
            }
        }
        Ok(self)
    }

    /// Goes on in a new file, so that the old one can be purged in time. Lacking the descriptor or
    /// the space for one is no reason to stop serving.
    pub fn roll(mut self) -> Result<Self> {
        if self.current.file.zxid == self.next_zxid {
            return Ok(self);
        }
        match OpenLog::create_unfinished(&self.directory, self.next_zxid) {
            Ok(next) => {
                self.current.finish(&self.directory)?;
                self.current = next;
                self.directory.publish(&self.current.file)?;
                self.directory
                    .remember(&self.current.file)
                    .unwrap_or_else(|error| warn!("{error}"));
            }
            Err(error) => warn!("staying with {}: {error}", self.current.file.name),
        }
        Ok(self)
    }

    /// Goes on from `image`, whose zxid is past the log's, and returns its size as a snapshot.
    ///
    /// Recovery starts from the newest snapshot and skips what the logs hold before it, so one
    /// rename decides between the old data and the new. The inner error leaves the old.
    pub fn restart_from(self, image: &Image) -> Result<(Self, Result<u64>)> {
        assert!(image.zxid >= self.next_zxid);
        let (directory, sync) = (self.directory.clone(), self.sync);
        let file = DataFile::new(FileKind::Snapshot, image.zxid);
        let written = write_unfinished(directory.folder(file.kind), image, &AtomicBool::new(false));
        let bytes = match written.during("write", || directory.path_of(&file)) {
            Ok(bytes) => bytes,
            failure => return Ok((self, failure)),
        };
        self.close()?;
        directory.set_epoch_files_aside(&format!("paddock-before-restore-{:x}", image.zxid.0))?;
        directory.remember(&file)?;
        directory.publish(&file)?;
        directory.set_closed_at(None)?;
        Ok((Self::start(directory, image.zxid.next(), sync)?, Ok(bytes)))
    }

    pub fn close(self) -> Result {
        // The only log stays even if it is empty, or the directory would seem to have lost its logs.
        let is_empty = self.current.file.zxid == self.next_zxid;
        if is_empty && self.directory.list(FileKind::Log).is_ok_and(|logs| logs.len() > 1) {
            self.directory.remove_empty_log(&self.current.file)?;
        } else {
            self.current.finish(&self.directory)?;
        }
        // Everything is safe without it, so a full disk is no failure here.
        let noted = self.directory.set_closed_at(Some(Zxid(self.next_zxid.0 - 1)));
        noted.unwrap_or_else(|error| warn!("{error}"));
        Ok(())
    }
}

impl OpenLog {
    fn create_unfinished(directory: &DataDirectory, first: Zxid) -> Result<Self> {
        let file = DataFile::new(FileKind::Log, first);
        let create = || {
            let handle = directory.create_unfinished(FileKind::Log)?;
            let mut log = Self { file: file.clone(), handle, written_bytes: 0, allocated_bytes: 0 };
            log.append(Vec::new().put(FileHeader::LOG))?;
            log.handle.sync()?;
            Ok(log)
        };
        create().during("create", || directory.path_of(&file))
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let end = self.written_bytes + bytes.len() as u64;
        // A sync ahead of need, so that zeros follow whatever a power failure leaves. Near a limit
        // on file size this fails while writes still fit.
        if end + MAX_UNSYNCED_BYTES as u64 >= self.allocated_bytes
            && self.handle.set_length(end + GROWTH_BYTES).is_ok()
        {
            self.allocated_bytes = end + GROWTH_BYTES;
        }
        self.handle.append_at(self.written_bytes, bytes)?;
        self.written_bytes = end;
        Ok(())
    }

    /// Cutting off the zeros also tells recovery that no hole here is a crash's.
    fn finish(mut self, directory: &DataDirectory) -> Result {
        let finished = self.handle.sync().and_then(|()| self.handle.set_length(self.written_bytes));
        finished.during("finish", || directory.path_of(&self.file))
    }
}

/// Ends a recovered log where `last_write` does, and makes it durable.
///
/// After a failed sync, the page cache can hold bytes that are not on disk and that no sync will
/// write. Writing the end of the log again makes them count as unsynced once more.
pub fn seal(folder: &dyn Folder, name: &str, last_write: Range<u64>) -> Result {
    let Range { start, end } = last_write;
    let rewrite = || {
        let mut handle = folder.open_to_write(name)?;
        let mut end_of_log = vec![0; (end - start) as usize];
        handle.seek(SeekFrom::Start(start))?;
        handle.read_exact(&mut end_of_log)?;
        handle.write_at(start, &end_of_log)?;
        handle.sync()?;
        handle.set_length(end)?;
        handle.sync()
    };
    rewrite().during("sync", || folder.path().join(name))
}
