//! Reads all that a log still holds, going on past damage where recovery would stop.
//!
//! Memory follows the longest whole record, however long the log or the damage is.

use std::io::{self, Read, SeekFrom};
use std::path::PathBuf;

use adler32::RollingAdler32;

use crate::database::{Txn, TxnHeader};
use crate::error::{FileContext, Result};
use crate::protocol::{Reader, Zxid};
use crate::storage::files::FileHeader;
use crate::storage::files::folder::DiskFile;
use crate::storage::files::window::Window;
use crate::storage::zookeeper::log_reader::{
    END_OF_RECORD, RECORD_HEAD_BYTES, RecordHead, pass_header,
};
use crate::storage::zookeeper::recovery::epoch;
use crate::storage::zookeeper::torn_tail::{BAD_CHECKSUM, BAD_FRAMING, BAD_HEADER};
use crate::storage::zookeeper::{DataDirectory, DataFile};

/// A record that claims more must prove itself on disk before it is read into memory.
const TRUSTED_BYTES: usize = 2 << 20;

const BAD_FORM: &str = "a transaction is of no known form";

pub enum ScanItem<'a> {
    Txn(Txn<'a>),
    Flaw(Flaw),
}

#[derive(Clone, Copy)]
pub enum Flaw {
    /// These bytes are no record.
    Broken { bytes: u64, problem: &'static str },
    /// The log ends this far into a record, as after a crash.
    Cut { bytes: u64 },
    /// The transactions from `first` to `last` should have come here.
    Gap { first: Zxid, last: Zxid },
    /// The log begins with this zxid, and so readers look for its contents in the wrong place.
    Misnamed { first: Zxid },
}

pub struct LogScan {
    path: PathBuf,
    window: Window<Box<dyn DiskFile>>,
    /// The same file, for looking ahead.
    probe: Box<dyn DiskFile>,
    /// The zxid in the log's name, until the first record is compared with it.
    named: Option<Zxid>,
    last: Option<Zxid>,
}

impl LogScan {
    pub const FIRST_RECORD_OFFSET: u64 = FileHeader::BYTES as u64;

    /// `previous` is the last zxid of the log before, if that was read.
    pub fn open(
        directory: &DataDirectory,
        file: &DataFile,
        previous: Option<Zxid>,
    ) -> Result<Self> {
        let (window, probe) = (Window::new(directory.open(file)?), directory.open(file)?);
        let last = previous.filter(|previous| *previous < file.zxid);
        Ok(Self { path: directory.path_of(file), window, probe, named: Some(file.zxid), last })
    }

    pub fn last_zxid(&self) -> Option<Zxid> {
        self.last
    }

    /// The next thing in the log, and its offset.
    pub fn next(&mut self) -> Result<Option<(u64, ScanItem<'_>)>> {
        let (offset, extent) = match self.next_record().during("read", || self.path.clone())? {
            Some((offset, Ok(extent))) => (offset, extent),
            Some((offset, Err(flaw))) => return Ok(Some((offset, ScanItem::Flaw(flaw)))),
            None => return Ok(None),
        };
        let txn = Reader::new(&self.window.consume(extent)[RECORD_HEAD_BYTES..extent - 1]).get();
        let unknown = ScanItem::Flaw(Flaw::Broken { bytes: extent as u64, problem: BAD_FORM });
        Ok(Some((offset, txn.map_or(unknown, ScanItem::Txn))))
    }

    /// An offset, with the extent of the whole record that waits there or the flaw passed over.
    fn next_record(&mut self) -> io::Result<Option<(u64, Result<usize, Flaw>)>> {
        if self.window.offset() == 0 && !pass_header(&mut self.window)? {
            return Ok(self.skip(FileHeader::BYTES, BAD_HEADER)?.map(|flaw| (0, Err(flaw))));
        }
        let offset = self.window.offset();
        let head = RecordHead::parse(self.window.fill(RECORD_HEAD_BYTES)?);
        let extent = head.map_or(RECORD_HEAD_BYTES, RecordHead::extent);
        Ok(match self.examine()? {
            Ok(zxid) => Some((offset, self.advance_to(zxid).map(|()| extent))),
            Err(problem) => self.skip(extent, problem)?.map(|flaw| (offset, Err(flaw))),
        })
    }

    /// Fails once for each thing that is wrong with `zxid` coming next.
    fn advance_to(&mut self, zxid: Zxid) -> Result<(), Flaw> {
        let is_first = self.window.offset() == Self::FIRST_RECORD_OFFSET;
        if self.named.take().is_some_and(|named| is_first && named != zxid) {
            return Err(Flaw::Misnamed { first: zxid });
        }
        match self.last.replace(zxid) {
            Some(last) if epoch(zxid) == epoch(last) && zxid > last && zxid != last.next() => {
                Err(Flaw::Gap { first: last.next(), last: Zxid(zxid.0 - 1) })
            }
            _ => Ok(()),
        }
    }

    /// The zxid of the record that begins here, or why none does.
    fn examine(&mut self) -> io::Result<Result<Zxid, &'static str>> {
        let Some(head) = RecordHead::parse(self.window.fill(RECORD_HEAD_BYTES)?) else {
            return Ok(Err(BAD_FRAMING));
        };
        if head.extent() > TRUSTED_BYTES && !self.is_whole_on_disk(head)? {
            return Ok(Err(BAD_FRAMING));
        }
        Ok(match head.framed_txn(self.window.fill(head.extent())?) {
            None => Err(BAD_FRAMING),
            Some(txn) if !head.vouches_for(txn) => Err(BAD_CHECKSUM),
            Some(txn) => (Reader::new(txn).get::<TxnHeader>().map(|header| header.zxid))
                .map_err(|_| BAD_FORM),
        })
    }

    fn is_whole_on_disk(&mut self, head: RecordHead) -> io::Result<bool> {
        let Ok(expected) = u32::try_from(head.checksum) else { return Ok(false) };
        let start = self.window.offset() + RECORD_HEAD_BYTES as u64;
        let end = self.window.offset() + head.extent() as u64 - 1;
        let mut mark = [0];
        self.probe.seek(SeekFrom::Start(end))?;
        if self.probe.read(&mut mark)? == 0 || mark != [END_OF_RECORD] {
            return Ok(false);
        }
        self.probe.seek(SeekFrom::Start(start))?;
        let mut txn = Window::new(self.probe.by_ref().take(end - start));
        let mut checksum = RollingAdler32::new();
        while let length @ 1.. = txn.fill(1)?.len() {
            checksum.update_buffer(txn.consume(length));
        }
        Ok(checksum.hash() == expected)
    }

    /// Moves from something that claims `extent` bytes to the next whole record. `None` if only
    /// zeros were left.
    fn skip(&mut self, extent: usize, problem: &'static str) -> io::Result<Option<Flaw>> {
        const BLANK: [u8; 64] = [0; _];
        let start = self.window.offset();
        let mut written_bytes = 0;
        loop {
            let ahead = self.window.fill(RECORD_HEAD_BYTES)?;
            if ahead.is_empty() {
                break;
            }
            let blanks = ahead.chunks(BLANK.len()).take_while(|chunk| *chunk == BLANK).count();
            // The last few zeros may begin a head.
            let step = (blanks * BLANK.len()).saturating_sub(RECORD_HEAD_BYTES).max(1);
            if self.window.consume(step)[0] != 0 {
                written_bytes = self.window.offset() - start;
            }
            // An older zxid would be a copy of a record in some node's data.
            if self.examine()?.is_ok_and(|zxid| Some(zxid) > self.last) {
                return Ok(Some(Flaw::Broken { bytes: self.window.offset() - start, problem }));
            }
        }
        Ok(match written_bytes {
            0 => None,
            bytes if bytes < extent as u64 => Some(Flaw::Cut { bytes }),
            bytes => Some(Flaw::Broken { bytes, problem }),
        })
    }
}
