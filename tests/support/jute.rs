//! ZooKeeper's encoding: big-endian numbers, and bytes behind their length.

/// A record being written.
#[derive(Clone, Default)]
pub struct Record(pub Vec<u8>);

impl Record {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub fn bool(self, value: bool) -> Self {
        self.raw(&[value.into()])
    }

    pub fn int(self, value: i32) -> Self {
        self.raw(&value.to_be_bytes())
    }

    pub fn long(self, value: i64) -> Self {
        self.raw(&value.to_be_bytes())
    }

    pub fn buffer(self, bytes: &[u8]) -> Self {
        self.int(bytes.len() as i32).raw(bytes)
    }

    pub fn string(self, text: &str) -> Self {
        self.buffer(text.as_bytes())
    }

    /// The record as it goes on the wire.
    pub fn framed(self) -> Vec<u8> {
        Self::new().buffer(&self.0).0
    }
}

/// A record being read. It panics if the record is too short.
#[derive(Debug)]
pub struct Fields {
    bytes: Vec<u8>,
    offset: usize,
}

impl Fields {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self { bytes, offset: 0 }
    }

    pub fn raw(&mut self, length: usize) -> &[u8] {
        self.offset += length;
        &self.bytes[self.offset - length..self.offset]
    }

    pub fn int(&mut self) -> i32 {
        i32::from_be_bytes(self.raw(4).try_into().unwrap())
    }

    pub fn long(&mut self) -> i64 {
        i64::from_be_bytes(self.raw(8).try_into().unwrap())
    }

    /// A null buffer reads as an empty one.
    pub fn buffer(&mut self) -> &[u8] {
        self.nullable_buffer().unwrap_or_default()
    }

    pub fn nullable_buffer(&mut self) -> Option<&[u8]> {
        let length = usize::try_from(self.int()).ok()?;
        Some(self.raw(length))
    }

    pub fn vector<T>(&mut self, mut item: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.int()).map(|_| item(self)).collect()
    }

    pub fn string(&mut self) -> String {
        str::from_utf8(self.buffer()).unwrap().to_owned()
    }
}
