//! One file of the Raft log.
//!
//! After a header come records. Each is one write and one sync, so only the last can be torn, and
//! the head of a later one proves that a broken record had been synced.

use std::io::{self, Read};

use byteorder::{BigEndian, ByteOrder};
use hmac_sha256::HMAC;
use protobuf::ProtobufEnum;
use raft::eraftpb::{Entry, EntryType};

use super::PersistentState;
use super::manifest::{Manifest, Seal, checksum};
use crate::protocol::{Malformed, Put, Reader};
use crate::storage::files::FileHeader;
use crate::storage::files::folder::DiskFile;
use crate::storage::files::window::Window;
use crate::storage::zookeeper::log_reader::{END_OF_RECORD, Tail};
use crate::storage::zookeeper::torn_tail::{BAD_CHECKSUM, BAD_FRAMING, SECTOR_BYTES};

const MAGIC: i32 = i32::from_be_bytes(*b"PDRL");
const VERSION: i32 = 1;

/// The salt mixed with the offset, the body's length, its checksum, and a checksum of those three.
const HEAD_BYTES: usize = 20;

/// The file grows in sparse steps of its own size, which spares most syncs a change of length.
const MIN_GROWTH_BYTES: u64 = 64 << 10;
const MAX_GROWTH_BYTES: u64 = 16 << 20;

/// Ties a segment to its cluster, member and number. Clients cannot know it, so no node's data can
/// pass for the head of a record.
#[derive(Clone, Copy)]
pub struct Salt(i64);

impl Salt {
    pub fn new(manifest: &Manifest, number: u64) -> Self {
        let text = format!("segment {number} of member {}", manifest.member);
        Self(BigEndian::read_i64(&HMAC::mac(text, manifest.identity.secret.0)))
    }

    fn file_header(self) -> FileHeader {
        FileHeader { magic: MAGIC, version: VERSION, database_id: self.0 }
    }

    fn tag(self, offset: u64) -> i64 {
        self.0 ^ offset.cast_signed()
    }

    /// The length of the whole record and the checksum of its body, if `bytes` begin with a head
    /// that was written at `offset`.
    #[inline]
    fn parse_head(self, offset: u64, bytes: &[u8]) -> Option<(usize, i32)> {
        let (tag, length, of_body, of_head): (i64, i32, i32, i32) =
            Reader::new(bytes).get().ok()?;
        let is_valid = tag == self.tag(offset) && of_head == checksum(&bytes[..HEAD_BYTES - 4]);
        is_valid.then_some((usize::try_from(length).ok()? + HEAD_BYTES + 1, of_body))
    }
}

/// A record that is being gathered.
#[derive(Default)]
pub struct Record(Vec<u8>);

impl Record {
    pub fn byte_length(&self) -> usize {
        self.0.len()
    }

    pub fn add(&mut self, entries: &[Entry], state: &PersistentState) {
        // Leaves room for the head.
        self.0.resize(self.0.len().max(HEAD_BYTES), 0);
        self.0.put(state).put_all(entries.iter().map(|entry| {
            let place = (entry.index, entry.term);
            (place, entry.entry_type.value(), &entry.data[..], &entry.context[..])
        }));
    }

    fn finish(&mut self, tag: i64) -> io::Result<&[u8]> {
        let (head, body) = self.0.split_at_mut(HEAD_BYTES);
        BigEndian::write_i64(head, tag);
        BigEndian::write_i32(&mut head[8..], body.len().try_into().map_err(io::Error::other)?);
        BigEndian::write_i32(&mut head[12..], checksum(body));
        let of_head = checksum(&head[..16]);
        BigEndian::write_i32(&mut head[16..], of_head);
        self.0.push(END_OF_RECORD);
        Ok(&self.0)
    }

    fn clear(&mut self) {
        self.0.clear();
        self.0.shrink_to(4 << 20);
    }
}

/// The entries in the body of a record, in the order of their writing, and its last state.
pub fn decode_record(body: &[u8]) -> Result<(Vec<Entry>, PersistentState), Malformed> {
    let (mut reader, mut entries) = (Reader::new(body), Vec::new());
    loop {
        let (state, count): (PersistentState, i32) = reader.get()?;
        for _ in 0..count {
            let (index, term) = reader.get()?;
            let (kind, data, context): (i32, &[u8], &[u8]) = reader.get()?;
            let entry_type = EntryType::from_i32(kind).ok_or(Malformed)?;
            let (data, context) = (data.to_vec().into(), context.to_vec().into());
            entries.push(Entry { entry_type, index, term, data, context, ..Entry::default() });
        }
        if reader.remaining().is_empty() {
            return Ok((entries, state));
        }
    }
}

pub struct SegmentWriter {
    pub number: u64,
    /// What the manifest is to say of it, as things stand.
    pub seal: Seal,
    handle: Box<dyn DiskFile>,
    salt: Salt,
    allocated_bytes: u64,
}

impl SegmentWriter {
    pub fn start(mut handle: Box<dyn DiskFile>, number: u64, salt: Salt) -> io::Result<Self> {
        handle.write_at(0, Vec::new().put(salt.file_header()))?;
        handle.sync()?;
        let seal = Seal { bytes: FileHeader::BYTES as u64, highest_index: 0 };
        Ok(Self { number, seal, handle, salt, allocated_bytes: 0 })
    }

    pub fn is_empty(&self) -> bool {
        self.seal.bytes == FileHeader::BYTES as u64
    }

    /// Leaves `record` empty.
    pub fn append(&mut self, record: &mut Record) -> io::Result<()> {
        let bytes = record.finish(self.salt.tag(self.seal.bytes))?;
        let end = self.seal.bytes + bytes.len() as u64;
        let grown = end + end.clamp(MIN_GROWTH_BYTES, MAX_GROWTH_BYTES);
        // Near a limit on file size this fails while writes still fit.
        if end > self.allocated_bytes && self.handle.set_length(grown).is_ok() {
            self.allocated_bytes = grown;
        }
        self.handle.append_at(self.seal.bytes, bytes)?;
        self.seal.bytes = end;
        record.clear();
        Ok(())
    }

    pub fn sync(&mut self) -> io::Result<()> {
        self.handle.sync()
    }

    pub fn finish(&mut self) -> io::Result<()> {
        self.handle.sync()?;
        self.handle.set_length(self.seal.bytes)
    }
}

pub struct SegmentReader<R> {
    window: Window<R>,
    salt: Salt,
}

impl<R: Read> SegmentReader<R> {
    /// `None` if the header is not the one expected.
    pub fn new(source: R, salt: Salt) -> io::Result<Option<Self>> {
        let mut window = Window::new(source);
        if !window.fill(FileHeader::BYTES)?.starts_with(Vec::new().put(salt.file_header())) {
            return Ok(None);
        }
        window.consume(FileHeader::BYTES);
        Ok(Some(Self { window, salt }))
    }

    /// Where the next record begins.
    pub fn offset(&self) -> u64 {
        self.window.offset()
    }

    /// The next body, or `None` at the first record that is not whole.
    pub fn next_record(&mut self) -> io::Result<Option<&[u8]>> {
        let head = self.salt.parse_head(self.offset(), self.window.fill(HEAD_BYTES)?);
        let Some((extent, of_body)) = head else { return Ok(None) };
        let rest = self.window.fill(extent)?.get(HEAD_BYTES..extent);
        if rest.and_then(|rest| rest.strip_suffix(&[END_OF_RECORD])).map(checksum) != Some(of_body)
        {
            return Ok(None);
        }
        Ok(Some(&self.window.consume(extent)[HEAD_BYTES..extent - 1]))
    }

    /// What follows the whole records, if a crash explains it, or else what is wrong with it.
    pub fn into_torn_tail(self) -> io::Result<Result<Vec<u8>, &'static str>> {
        let tail = Tail::read(self.window, usize::MAX)?;
        Ok(check_torn(&tail, self.salt).map(|()| tail.bytes))
    }
}

/// A killed process leaves a prefix of its last record. A power failure leaves any of that record's
/// sectors, and the others read as zeros.
fn check_torn(Tail { offset, bytes, .. }: &Tail, salt: Salt) -> Result<(), &'static str> {
    let head_at = |start: usize| salt.parse_head(offset + start as u64, &bytes[start..]);
    if (1..bytes.len()).any(|start| head_at(start).is_some()) {
        return Err("a record is broken, and later ones follow");
    }
    let has_hole_before = |end: usize| {
        let to_boundary = SECTOR_BYTES - (offset % SECTOR_BYTES as u64) as usize;
        let starts = [0].into_iter().chain((to_boundary..end).step_by(SECTOR_BYTES));
        starts
            .zip((to_boundary..).step_by(SECTOR_BYTES))
            .any(|(start, end)| bytes[start..end.min(bytes.len())].iter().all(|&byte| byte == 0))
    };
    match head_at(0) {
        Some((extent, _)) if bytes.len() < extent => Ok(()),
        Some((extent, _)) if bytes.len() == extent && has_hole_before(extent) => Ok(()),
        Some(_) => Err(BAD_CHECKSUM),
        None if bytes.len() < HEAD_BYTES || has_hole_before(HEAD_BYTES) => Ok(()),
        None => Err(BAD_FRAMING),
    }
}
