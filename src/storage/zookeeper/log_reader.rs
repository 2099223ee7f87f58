//! Reads the records of one log, as far as they are whole.

use std::io::{self, Read, Seek, SeekFrom};

use adler32::RollingAdler32;

use crate::protocol::{Put, Reader};
use crate::storage::files::FileHeader;
use crate::storage::files::read_ahead::PIECE_BYTES;
use crate::storage::files::window::Window;

/// A long checksum and an int length come before each transaction.
pub const RECORD_HEAD_BYTES: usize = 12;
pub const END_OF_RECORD: u8 = b'B';

/// The length of the record that holds a transaction of this length.
#[inline]
pub fn record_bytes(txn_bytes: usize) -> usize {
    txn_bytes.saturating_add(RECORD_HEAD_BYTES + 1)
}

/// What the head of a record claims.
#[derive(Clone, Copy)]
pub struct RecordHead {
    pub checksum: i64,
    txn_bytes: usize,
}

impl RecordHead {
    #[inline]
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (checksum, length): (i64, i32) = Reader::new(bytes).get().ok()?;
        Some(Self { checksum, txn_bytes: length as u32 as usize })
    }

    /// The length of the whole record.
    #[inline]
    pub fn extent(self) -> usize {
        record_bytes(self.txn_bytes)
    }

    /// The transaction, if `bytes` hold a record that ends where its head says.
    #[inline]
    pub fn framed_txn(self, bytes: &[u8]) -> Option<&[u8]> {
        let txn = bytes.get(RECORD_HEAD_BYTES..self.extent())?.strip_suffix(&[END_OF_RECORD])?;
        (!txn.is_empty()).then_some(txn)
    }

    #[inline]
    pub fn vouches_for(self, txn: &[u8]) -> bool {
        self.checksum == i64::from(RollingAdler32::from_buffer(txn).hash())
    }
}

/// What lies after the last whole record.
pub struct Tail {
    /// Where it begins in the file.
    pub offset: u64,
    /// Up to the last byte that is not zero.
    pub bytes: Vec<u8>,
    /// Whether `bytes` stop short of that, at the limit that was asked for.
    pub is_longer: bool,
    /// Whether zeros follow, as they do in a log that is still being written.
    pub is_padded: bool,
}

/// Returns whether a log's header was there to be consumed.
pub fn pass_header(window: &mut Window<impl Read>) -> io::Result<bool> {
    let header = Reader::new(window.fill(FileHeader::BYTES)?).get::<FileHeader>();
    let has_header = header.is_ok_and(|header| header.magic == FileHeader::LOG.magic);
    if has_header {
        window.consume(FileHeader::BYTES);
    }
    Ok(has_header)
}

pub struct LogReader<R> {
    window: Window<R>,
    has_header: bool,
}

impl<R: Read> LogReader<R> {
    pub fn new(source: R) -> io::Result<Self> {
        let mut window = Window::new(source);
        let has_header = pass_header(&mut window)?;
        Ok(Self { window, has_header })
    }

    /// Reads on from a record that is known to begin at `offset`.
    pub fn resume(mut source: R, offset: u64) -> io::Result<Self>
    where
        R: Seek,
    {
        source.seek(SeekFrom::Start(offset))?;
        Ok(Self { window: Window::at(offset, source), has_header: true })
    }

    /// Where the next record begins. Zero if the file has no header.
    pub fn offset(&self) -> u64 {
        self.window.offset()
    }

    /// The next encoded transaction, or `None` at the first record that is not whole.
    #[inline]
    pub fn next_txn(&mut self) -> io::Result<Option<&[u8]>> {
        let head = RecordHead::parse(self.window.fill(RECORD_HEAD_BYTES)?);
        let Some(head) = head.filter(|_| self.has_header) else { return Ok(None) };
        let txn = head.framed_txn(self.window.fill(head.extent())?);
        if !txn.is_some_and(|txn| head.vouches_for(txn)) {
            return Ok(None);
        }
        Ok(head.framed_txn(self.window.consume(head.extent())))
    }

    /// The next transactions, each after its length. Empty at the first record that is not whole.
    pub fn next_txns(&mut self) -> io::Result<Vec<u8>> {
        let mut txns = Vec::new();
        while txns.len() < PIECE_BYTES
            && let Some(txn) = self.next_txn()?
        {
            txns.put(txn);
        }
        Ok(txns)
    }

    pub fn into_tail(self, max_bytes: usize) -> io::Result<Tail> {
        Tail::read(self.window, max_bytes)
    }
}

impl Tail {
    /// All that `window` has not consumed.
    pub fn read(mut window: Window<impl Read>, max_bytes: usize) -> io::Result<Self> {
        static ZEROS: [u8; 4096] = [0; _];
        let (offset, mut bytes, mut zeros) = (window.offset(), Vec::new(), 0);
        loop {
            let length = window.fill(1)?.len().min(ZEROS.len());
            if length == 0 {
                return Ok(Self { offset, bytes, is_longer: false, is_padded: zeros > 0 });
            }
            let block = window.consume(length);
            // The comparison is many times quicker than the search, and zeros are the rule.
            let is_blank = *block == ZEROS[..length];
            match (!is_blank).then(|| block.iter().rposition(|&byte| byte != 0)).flatten() {
                Some(_) if bytes.len() + zeros > max_bytes => {
                    return Ok(Self { offset, bytes, is_longer: true, is_padded: false });
                }
                Some(last) => {
                    bytes.resize(bytes.len() + zeros, 0);
                    bytes.extend_from_slice(&block[..=last]);
                    zeros = length - last - 1;
                }
                None => zeros += length,
            }
        }
    }
}
