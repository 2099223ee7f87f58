//! Spare buffers.
//!
//! Buffers go round: out as requests, back as replies. Each thread keeps those it has emptied for
//! the next it must fill, so an idle connection holds none and a busy one allocates none.

const MAX_SPARES: usize = 128;
const MAX_SPARE_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct BufferPool(Vec<Vec<u8>>);

impl BufferPool {
    pub fn take(&mut self) -> Vec<u8> {
        self.0.pop().unwrap_or_default()
    }

    pub fn give(&mut self, mut buffer: Vec<u8>) {
        if self.0.len() < MAX_SPARES && (1..=MAX_SPARE_BYTES).contains(&buffer.capacity()) {
            buffer.clear();
            self.0.push(buffer);
        }
    }
}
