//! What ZooKeeper's log format can prove about a broken record, for [`Tail::is_torn`].
//!
//! One write holds many records, and nothing marks where a write ends. So valid records may follow
//! a hole, and the only bound on what was unsynced is [`MAX_UNSYNCED_BYTES`]. A record's length has
//! no checksum, so a damaged length must not be allowed to pass for a cut.

use super::MAX_UNSYNCED_BYTES;
use super::log_reader::{BAD_HEADER, RECORD_HEAD_BYTES, RecordHead};
use crate::database::TxnHeader;
use crate::protocol::{Put, Reader, Zxid};
use crate::storage::files::{
    BAD_CHECKSUM, BAD_FRAMING, BrokenRecord, END_OF_RECORD, FileHeader, Tail,
};

/// A valid record that lies after a broken one.
pub struct LaterRecord {
    /// Where the record begins in the tail.
    pub start: usize,
    pub zxid: Zxid,
}

/// The longest tail that a crash can leave: a broken record, and the rest of what was unsynced.
pub fn max_torn_bytes(max_txn_bytes: usize) -> usize {
    RECORD_HEAD_BYTES + max_txn_bytes + MAX_UNSYNCED_BYTES
}

/// Succeeds if a crash explains the tail, and otherwise says what is wrong with it. `last` is the
/// zxid that recovery has reached.
pub fn check_torn(tail: &Tail, last: Zxid, max_txn_bytes: usize) -> Result<(), &'static str> {
    let bytes = tail.bytes.as_slice();
    let head = RecordHead::parse(bytes);
    let is_framed = head.is_some_and(|head| head.framed_txn(bytes).is_some());
    let problem = if is_framed { BAD_CHECKSUM } else { BAD_FRAMING };
    if tail.exceeds_limit {
        return Err(problem);
    }
    let later = first_record_after(tail, last);
    if tail.offset == 0 {
        let is_cut = Vec::new().put(FileHeader::LOG).starts_with(bytes);
        let is_unwritten = bytes.starts_with(&[0; FileHeader::BYTES]) && later.is_none();
        return if is_cut || is_unwritten { Ok(()) } else { Err(BAD_HEADER) };
    }
    // A tail shorter than a head can only be a cut.
    let Some(head) = head else { return Ok(()) };
    let rest = bytes[RECORD_HEAD_BYTES..].strip_suffix(&[END_OF_RECORD]);
    let only_length_is_wrong = !is_framed && rest.is_some_and(|txn| head.has_checksum_of(txn));

    // The length in the head is believed only as far as the rest of the tail allows.
    let max_length = match later {
        Some(record) => record.start,
        None if bytes.len() > RECORD_HEAD_BYTES + max_txn_bytes => bytes.len(),
        None => usize::MAX,
    };
    // A log without padding was closed, and so had nothing unsynced.
    let unsynced_bytes = if tail.is_padded { MAX_UNSYNCED_BYTES } else { 0 };
    let record = BrokenRecord {
        length: head.record_bytes().min(max_length),
        synced_bytes: bytes.len().saturating_sub(unsynced_bytes),
        // The checksum has 32 bits, and is stored as a long.
        always_zero_bytes: 4,
        has_unwritten_head: bytes.starts_with(&[0; RECORD_HEAD_BYTES]),
    };
    if tail.is_torn(&record) && !only_length_is_wrong { Ok(()) } else { Err(problem) }
}

/// The first valid record in the tail whose zxid is higher than `after`.
pub fn first_record_after(tail: &Tail, after: Zxid) -> Option<LaterRecord> {
    (0..tail.bytes.len()).find_map(|start| {
        let bytes = &tail.bytes[start..];
        let head = RecordHead::parse(bytes)?;
        let txn = head.framed_txn(bytes)?;
        let zxid = Reader::new(txn).get::<TxnHeader>().ok()?.zxid;
        (zxid > after && head.has_checksum_of(txn)).then_some(LaterRecord { start, zxid })
    })
}
