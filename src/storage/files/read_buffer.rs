//! A buffered reader that lends out each record as one slice, however long the record is.

use std::io::{self, Read};

const READ_BYTES: usize = 256 << 10;

pub struct ReadBuffer<R> {
    source: R,
    buffer: Vec<u8>,
    /// The bytes of `buffer` before this are consumed.
    start: usize,
    /// Where `start` lies in the source.
    offset: u64,
}

impl<R: Read> ReadBuffer<R> {
    pub fn new(source: R) -> Self {
        Self::at(0, source)
    }

    /// For a source that is already positioned at `offset`.
    pub fn at(offset: u64, source: R) -> Self {
        Self { source, buffer: Vec::new(), start: 0, offset }
    }

    /// Where the bytes that are not yet consumed begin in the source.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The bytes read and not consumed: at least `length`, unless the source ends first. Memory
    /// follows what is really there, so a damaged length costs no more than the file's size.
    #[inline]
    pub fn fill(&mut self, length: usize) -> io::Result<&[u8]> {
        let held = self.buffer.len() - self.start;
        if held < length {
            // A search through damage may get here at every byte. Moving the rest only when half
            // of the buffer is consumed keeps that search linear.
            if self.start >= held {
                self.buffer.drain(..self.start);
                self.start = 0;
            }
            self.buffer.reserve(READ_BYTES);
            let wanted = READ_BYTES.max(length - held);
            self.source.by_ref().take(wanted as u64).read_to_end(&mut self.buffer)?;
        }
        Ok(&self.buffer[self.start..])
    }

    /// Takes `length` of the bytes that `fill` has returned.
    #[inline]
    pub fn consume(&mut self, length: usize) -> &[u8] {
        self.start += length;
        self.offset += length as u64;
        &self.buffer[self.start - length..self.start]
    }
}
