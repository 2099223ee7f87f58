//! Tells a write that a crash cut short, which nobody was promised, from damage to synced data.
//!
//! A killed process leaves a prefix of its last write. A power failure leaves any subset of that
//! write's sectors, and the others read as zeros, so whole records can follow a hole.

use std::iter;

use super::MAX_UNSYNCED_BYTES;
use super::log_reader::{END_OF_RECORD, RECORD_HEAD_BYTES, RecordHead, Tail};
use crate::database::TxnHeader;
use crate::protocol::{Put, Reader, Zxid};
use crate::storage::files::FileHeader;

pub const BAD_CHECKSUM: &str = "a record fails its checksum";
pub const BAD_FRAMING: &str = "a record's framing is broken";
pub const BAD_HEADER: &str = "the file does not begin as a log does";

pub const SECTOR_BYTES: usize = 512;

/// A 32-bit checksum is stored as a long, so these leading zeros prove nothing.
const ALWAYS_ZERO_BYTES: usize = 4;

/// A whole record that lies beyond a break.
pub struct Survivor<'a> {
    /// Where it begins in the tail.
    pub start: usize,
    pub zxid: Zxid,
    pub txn: &'a [u8],
}

impl Tail {
    /// No crash leaves a longer one: a broken record, and the rest of what was unsynced.
    pub fn max_torn_bytes(max_txn_bytes: usize) -> usize {
        RECORD_HEAD_BYTES + max_txn_bytes + MAX_UNSYNCED_BYTES
    }

    /// Succeeds if a crash explains the tail, and otherwise says what is wrong with it.
    pub fn check_torn(&self, last: Zxid, max_txn_bytes: usize) -> Result<(), &'static str> {
        let bytes = self.bytes.as_slice();
        if self.is_longer {
            let is_framed =
                RecordHead::parse(bytes).and_then(|head| head.framed_txn(bytes)).is_some();
            return Err(if is_framed { BAD_CHECKSUM } else { BAD_FRAMING });
        }
        if self.offset == 0 {
            let is_cut = Vec::new().put(FileHeader::LOG).starts_with(bytes);
            let is_unwritten = bytes.starts_with(&[0; FileHeader::BYTES]);
            let is_torn = is_cut || (is_unwritten && self.records_after(last).next().is_none());
            return if is_torn { Ok(()) } else { Err(BAD_HEADER) };
        }
        let Some(head) = RecordHead::parse(bytes) else { return Ok(()) };
        let next_record = self.records_after(last).next().map(|record| record.start);
        let hole = self.hole_within(head.extent().min(next_record.unwrap_or(usize::MAX)));
        // A log that was closed has no padding, and had nothing unsynced.
        let has_recent_hole =
            self.is_padded && hole.is_some_and(|start| bytes.len() - start <= MAX_UNSYNCED_BYTES);
        if head.framed_txn(bytes).is_some() {
            return if has_recent_hole { Ok(()) } else { Err(BAD_CHECKSUM) };
        }
        let only_its_length_is_wrong = || {
            let txn = bytes[RECORD_HEAD_BYTES..].strip_suffix(&[END_OF_RECORD]);
            txn.is_some_and(|txn| head.vouches_for(txn))
        };
        let is_cut = head.extent() > bytes.len()
            && bytes.len() <= RECORD_HEAD_BYTES + max_txn_bytes
            && next_record.is_none();
        match (has_recent_hole || is_cut) && !only_its_length_is_wrong() {
            true => Ok(()),
            false => Err(BAD_FRAMING),
        }
    }

    /// The whole records beyond the break whose zxids rise from `last`.
    pub fn records_after(&self, mut last: Zxid) -> impl Iterator<Item = Survivor<'_>> {
        let mut from = 0;
        iter::from_fn(move || {
            let record = (from..self.bytes.len()).find_map(|start| {
                let bytes = &self.bytes[start..];
                let head = RecordHead::parse(bytes)?;
                let txn = head.framed_txn(bytes)?;
                let zxid = Reader::new(txn).get::<TxnHeader>().ok()?.zxid;
                (zxid > last && head.vouches_for(txn)).then_some(Survivor { start, zxid, txn })
            })?;
            (from, last) = (record.start + RECORD_HEAD_BYTES + record.txn.len(), record.zxid);
            Some(record)
        })
    }

    /// Where space that looks unwritten touches the leading `extent` bytes.
    fn hole_within(&self, extent: usize) -> Option<usize> {
        let is_blank = |bytes: &[u8]| bytes.iter().all(|&byte| byte == 0);
        let to_boundary = SECTOR_BYTES - (self.offset % SECTOR_BYTES as u64) as usize;
        let (first, rest) = self.bytes.split_at(to_boundary.min(self.bytes.len()));
        if is_blank(&self.bytes[..RECORD_HEAD_BYTES])
            || (first.len() > ALWAYS_ZERO_BYTES && is_blank(first))
        {
            return Some(0);
        }
        let mut sectors =
            (to_boundary..extent).step_by(SECTOR_BYTES).zip(rest.chunks(SECTOR_BYTES));
        // The last counts, because a long record may hold zeros of its own well before the tear.
        sectors.rfind(|(_, sector)| is_blank(sector)).map(|(start, _)| start)
    }
}
