//! Reports how far the reading of a file has come, for `paddock inspect`.

use std::io::{self, Read, Seek, SeekFrom};
use std::sync::Arc;

/// Is given a file's name, the offset of the next read, and the file's length.
pub type OnProgress = Arc<dyn Fn(&str, u64, u64) + Send + Sync>;

pub struct ProgressReader<R> {
    file: R,
    name: String,
    length: u64,
    report: OnProgress,
}

impl<R: Seek> ProgressReader<R> {
    pub fn new(mut file: R, name: &str, report: OnProgress) -> io::Result<Self> {
        let length = file.seek(SeekFrom::End(0))?;
        file.rewind()?;
        Ok(Self { file, name: name.to_owned(), length, report })
    }
}

impl<R: Read + Seek> Read for ProgressReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (self.report)(&self.name, self.file.stream_position()?, self.length);
        self.file.read(buffer)
    }
}

impl<R: Seek> Seek for ProgressReader<R> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.file.seek(position)
    }
}
