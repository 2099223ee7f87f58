//! All that storage asks of a file system, so that tests can supply one that loses power.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::lock_file::{Attempt, LockFile, is_same_file};
use crate::error::{Error, FileContext, Result};

/// In a member's `dataDir` and `dataLogDir`, and in Eureka's folder.
#[cfg(any(feature = "cluster", feature = "eureka"))]
const LOCK_FILE: &str = "paddock.lock";

/// One directory. A name that is added, renamed or removed is durable only after `sync`.
pub trait Folder: Send + Sync {
    fn path(&self) -> &Path;
    fn list(&self) -> io::Result<Vec<String>>;
    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>>;
    fn open_to_write(&self, name: &str) -> io::Result<Box<dyn DiskFile>>;
    /// How long ago the file was last written.
    fn age(&self, name: &str) -> io::Result<Duration>;
    /// Fails if the name is taken.
    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    /// Fails with `NotADirectory` if the name is a file's.
    fn open_folder(&self, name: &str) -> io::Result<Arc<dyn Folder>>;
    #[cfg(feature = "cluster")]
    fn open_or_create_folder(&self, name: &str) -> io::Result<Arc<dyn Folder>>;
    /// Fails unless it is empty.
    #[cfg(feature = "cluster")]
    fn remove_folder(&self, name: &str) -> io::Result<()>;

    /// Takes longer than `remove`, so that other files' syncs need not wait.
    fn remove_gently(&self, name: &str) -> io::Result<()> {
        self.remove(name)
    }

    fn create_afresh(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        self.remove_if_present(name)?;
        self.create(name)
    }

    fn remove_if_present(&self, name: &str) -> io::Result<()> {
        match self.remove(name) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    }
}

impl dyn Folder + '_ {
    /// Writes a file durably. A crash leaves the old contents or the new.
    pub fn replace(&self, name: &str, parts: impl Iterator<Item: AsRef<[u8]>>) -> io::Result<()> {
        let temporary = format!("{name}.tmp");
        let (mut file, mut length) = (self.create_afresh(&temporary)?, 0);
        for part in parts {
            file.write_at(length, part.as_ref())?;
            length += part.as_ref().len() as u64;
        }
        file.sync()?;
        self.rename(&temporary, name)?;
        self.sync()
    }
}

/// An open file. Its contents and length are durable only after `sync`.
pub trait DiskFile: io::Read + io::Seek + Send {
    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    fn set_length(&mut self, length: u64) -> io::Result<()>;
    fn sync(&mut self) -> io::Result<()>;

    /// Writes at the end of a log, where all that follows reads as zeros.
    fn append_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_at(offset, bytes)
    }
}

/// A sync takes half as long if its blocks exist already, so short appends write zeros ahead of
/// themselves, a step at a time. Long ones would lose more than they gain.
const ZEROS_STEP_BYTES: u64 = 256 << 10;
const MAX_SHORT_APPEND_BYTES: usize = 32 << 10;

impl DiskFile for File {
    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn set_length(&mut self, length: u64) -> io::Result<()> {
        self.set_len(length)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.sync_data()
    }

    fn append_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_at(offset, bytes)?;
        let end = offset + bytes.len() as u64;
        let step_end = end.next_multiple_of(ZEROS_STEP_BYTES);
        if bytes.len() <= MAX_SHORT_APPEND_BYTES && offset + ZEROS_STEP_BYTES <= step_end {
            // On a disk that is nearly full this fails while appends still fit.
            _ = self.write_at(end, &vec![0; (step_end - end) as usize]);
        }
        Ok(())
    }
}

pub struct RealFolder {
    path: PathBuf,
    /// Held open, for the lock and so that a sync needs no new descriptor.
    handle: File,
    lock_file: OnceLock<LockFile>,
}

impl RealFolder {
    fn new(path: PathBuf, handle: File) -> Self {
        Self { path, handle, lock_file: OnceLock::new() }
    }

    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self::new(path.to_owned(), File::open(path)?))
    }

    /// Opens the directory, after creating it and its ancestors where they are missing.
    pub fn open_or_create(path: &Path) -> io::Result<Self> {
        match (Self::open(path), path.parent()) {
            (Err(error), Some(parent)) if error.kind() == ErrorKind::NotFound => {
                let here = parent.as_os_str().is_empty();
                let parent =
                    if here { Self::open(Path::new("."))? } else { Self::open_or_create(parent)? };
                match DirBuilder::new().mode(0o700).create(path) {
                    Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                        return Self::open(path);
                    }
                    outcome => outcome?,
                }
                // The parent's owner may have put a link in its place, to be given what it leads to.
                let flags = libc::O_NOFOLLOW | libc::O_DIRECTORY;
                let handle = OpenOptions::new().read(true).custom_flags(flags).open(path)?;
                parent.hand_to_owner(&handle)?;
                let folder = Self::new(path.to_owned(), handle);
                parent.sync()?;
                Ok(folder)
            }
            (outcome, _) => outcome,
        }
    }

    /// Returns whether the lock was free. It lasts as long as this value, or the process.
    #[cfg(feature = "eureka")]
    pub fn try_lock(&self) -> io::Result<bool> {
        self.try_lock_through(self, LOCK_FILE)
    }

    /// Takes the lock, or fails.
    #[cfg(feature = "cluster")]
    pub fn claim(&self) -> Result {
        self.claim_through(self, LOCK_FILE)
    }

    /// Takes the lock, with `name` in `home` as its file, or fails.
    pub fn claim_through(&self, home: &Self, name: &str) -> Result {
        let is_free = self.try_lock_through(home, name).during("lock", || home.path.join(name))?;
        if is_free { Ok(()) } else { Err(Error::Locked(self.path.clone())) }
    }

    /// Locks both the directory and a file. The file's lock holds across NFS. The directory's
    /// holds where the file cannot be made or gets deleted, and is the one that Paddock 0.1 takes.
    fn try_lock_through(&self, home: &Self, name: &str) -> io::Result<bool> {
        let failure = match self.handle.try_lock() {
            Ok(()) => None,
            Err(TryLockError::WouldBlock) => return Ok(false),
            // Some network file systems cannot lock a directory.
            Err(TryLockError::Error(error)) => Some(error),
        };
        match LockFile::try_lock(&home.path.join(name))? {
            Attempt::Locked(lock) => {
                if lock.created.is_some() {
                    home.hand_to_owner(&lock.handle)?;
                }
                Ok(self.lock_file.set(lock).is_ok())
            }
            Attempt::Busy => Ok(false),
            Attempt::ReadOnly => failure.map_or(Ok(true), Err),
        }
    }

    pub fn is_same_as(&self, other: &Self) -> io::Result<bool> {
        is_same_file(&self.handle, &other.handle)
    }

    /// A link is followed only to a file of the directory's owner, who could otherwise have root
    /// read or cut any file.
    fn open_file(&self, name: &str, options: &mut OpenOptions) -> io::Result<Box<dyn DiskFile>> {
        let path = self.path.join(name);
        match options.clone().custom_flags(libc::O_NOFOLLOW).open(&path) {
            Err(error) if error.raw_os_error() == Some(libc::ELOOP) => {}
            outcome => return Ok(Box::new(outcome?)),
        }
        let (file, owner) = (options.open(path)?, self.handle.metadata()?.uid());
        match owner == 0 || file.metadata()?.uid() == owner {
            true => Ok(Box::new(file)),
            false => Err(io::Error::other("it is a link to another user's file")),
        }
    }

    /// What root makes here must not lock out the user that ZooKeeper runs as.
    fn hand_to_owner(&self, created: &File) -> io::Result<()> {
        let folder = self.handle.metadata()?;
        if created.metadata()?.uid() == 0 && folder.uid() != 0 {
            fchown(created, Some(folder.uid()), Some(folder.gid()))?;
        }
        Ok(())
    }
}

impl Drop for RealFolder {
    /// Closing is not enough while a child that another thread is spawning shares the descriptor.
    fn drop(&mut self) {
        self.lock_file.take();
        _ = self.handle.unlock();
    }
}

impl Folder for RealFolder {
    fn path(&self) -> &Path {
        &self.path
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let entries = fs::read_dir(&self.path)?;
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        self.open_file(name, OpenOptions::new().read(true))
    }

    fn open_to_write(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        self.open_file(name, OpenOptions::new().read(true).write(true))
    }

    fn age(&self, name: &str) -> io::Result<Duration> {
        Ok(fs::metadata(self.path.join(name))?.modified()?.elapsed().unwrap_or_default())
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        let path = self.path.join(name);
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?;
        self.hand_to_owner(&file)?;
        Ok(Box::new(file))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    #[cfg(target_os = "linux")]
    fn remove_gently(&self, name: &str) -> io::Result<()> {
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        let file = OpenOptions::new().write(true).custom_flags(flags).open(self.path.join(name));
        self.remove(name)?;
        // Otherwise a power failure could bring the name back, on a part of the file.
        self.sync()?;
        // Closing frees whatever this does not.
        _ = file.and_then(|file| super::shrink::shrink_if_unused(&file));
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.handle.sync_all()
    }

    fn open_folder(&self, name: &str) -> io::Result<Arc<dyn Folder>> {
        let path = self.path.join(name);
        let handle = OpenOptions::new().read(true).custom_flags(libc::O_DIRECTORY).open(&path)?;
        Ok(Arc::new(Self::new(path, handle)))
    }

    #[cfg(feature = "cluster")]
    fn open_or_create_folder(&self, name: &str) -> io::Result<Arc<dyn Folder>> {
        Ok(Arc::new(Self::open_or_create(&self.path.join(name))?))
    }

    #[cfg(feature = "cluster")]
    fn remove_folder(&self, name: &str) -> io::Result<()> {
        fs::remove_dir(self.path.join(name))
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{chown, symlink};

    use super::*;

    #[test]
    fn the_zeros_ahead_of_appends_overwrite_none_of_them() {
        let (mut file, mut rng) = (tempfile::tempfile().unwrap(), fastrand::Rng::with_seed(1));
        let mut appended = Vec::new();
        for fill in 1..=200 {
            let bytes = vec![fill; rng.usize(..2 * MAX_SHORT_APPEND_BYTES)];
            file.append_at(appended.len() as u64, &bytes).unwrap();
            appended.extend(bytes);
        }
        let mut read = Vec::new();
        io::Read::read_to_end(&mut file, &mut read).unwrap();
        assert!(read.strip_prefix(&*appended).unwrap().iter().all(|&byte| byte == 0));
    }

    #[test]
    fn a_link_is_followed_only_to_the_owners_files() {
        let directory = tempfile::tempdir().unwrap();
        let own = directory.path().join("own");
        fs::write(&own, "").unwrap();
        // Only root can give them away, and only root needs to.
        [directory.path(), &own].iter().for_each(|path| _ = chown(path, Some(1234), None));
        symlink(&own, directory.path().join("near")).unwrap();
        symlink("/dev/null", directory.path().join("far")).unwrap();
        let folder = RealFolder::open(directory.path()).unwrap();
        assert!(folder.open("near").is_ok());
        assert!(folder.open("far").is_err() && folder.open_to_write("far").is_err());
    }
}
