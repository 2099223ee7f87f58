//! Tells an progress how far each read of a log or snapshot has come.

use std::io::{self, Read, Seek, SeekFrom};
use std::sync::Arc;

use super::folder::DiskFile;
use crate::storage::zookeeper::DataFile;

pub trait ReadProgress: Send + Sync {
    fn has_read(&self, file: &DataFile, offset: u64, length: u64);
}

pub struct TrackedFile {
    handle: Box<dyn DiskFile>,
    file: DataFile,
    length: u64,
    progress: Arc<dyn ReadProgress>,
}

impl TrackedFile {
    pub fn wrap(
        mut handle: Box<dyn DiskFile>,
        file: &DataFile,
        progress: &Arc<dyn ReadProgress>,
    ) -> io::Result<Box<dyn DiskFile>> {
        let length = handle.seek(SeekFrom::End(0))?;
        handle.rewind()?;
        Ok(Box::new(Self { handle, file: file.clone(), length, progress: progress.clone() }))
    }
}

impl Read for TrackedFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.progress.has_read(&self.file, self.handle.stream_position()?, self.length);
        self.handle.read(buffer)
    }
}

impl Seek for TrackedFile {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.handle.seek(position)
    }
}

impl DiskFile for TrackedFile {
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
