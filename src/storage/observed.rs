//! Tells an observer how far each read of a log or snapshot has come.

use std::io::{self, Read, Seek, SeekFrom};
use std::sync::Arc;

use super::DataFile;
use super::folder::DiskFile;

pub trait ReadObserver: Send + Sync {
    fn has_read(&self, file: &DataFile, offset: u64, length: u64);
}

pub struct ObservedFile {
    handle: Box<dyn DiskFile>,
    file: DataFile,
    length: u64,
    observer: Arc<dyn ReadObserver>,
}

impl ObservedFile {
    pub fn wrap(
        mut handle: Box<dyn DiskFile>,
        file: &DataFile,
        observer: &Arc<dyn ReadObserver>,
    ) -> io::Result<Box<dyn DiskFile>> {
        let length = handle.seek(SeekFrom::End(0))?;
        handle.rewind()?;
        Ok(Box::new(Self { handle, file: file.clone(), length, observer: observer.clone() }))
    }
}

impl Read for ObservedFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.observer.has_read(&self.file, self.handle.stream_position()?, self.length);
        self.handle.read(buffer)
    }
}

impl Seek for ObservedFile {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.handle.seek(position)
    }
}

impl DiskFile for ObservedFile {
    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.handle.write_at(offset, bytes)
    }

    fn set_length(&mut self, length: u64) -> io::Result<()> {
        self.handle.set_length(length)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.handle.sync()
    }
}
