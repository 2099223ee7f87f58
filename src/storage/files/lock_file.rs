//! A lock on a file, which also holds between machines that share a directory. NFS passes a lock on
//! to its server only for a file that is open for writing, so a directory's own lock is not enough.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// Held until it is dropped, or the process ends.
pub struct LockFile {
    pub handle: File,
    /// The file's path, if this lock created it. It is removed, so a refused start leaves nothing.
    pub created: Option<PathBuf>,
}

pub enum Attempt {
    Locked(LockFile),
    Busy,
    /// This process cannot create files in that directory.
    ReadOnly,
}

impl LockFile {
    pub fn try_lock(path: &Path) -> io::Result<Attempt> {
        let (handle, is_new) = match options().create_new(true).open(path) {
            Ok(handle) => (handle, true),
            Err(refusal) => match (open_existing(path), refusal.kind()) {
                (Ok(Some(handle)), _) => (handle, false),
                (_, ErrorKind::ReadOnlyFilesystem) | (Ok(None), ErrorKind::PermissionDenied) => {
                    return Ok(Attempt::ReadOnly);
                }
                // The holder of the lock removed the file between our two attempts to open it.
                (Ok(None), ErrorKind::AlreadyExists) => return Ok(Attempt::Busy),
                (Ok(None), _) => return Err(refusal),
                (Err(error), _) => return Err(error),
            },
        };
        match handle.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(Attempt::Busy),
            Err(TryLockError::Error(error)) => return Err(error),
        }
        // A lock on a file that its last holder has since removed keeps nobody out. The name is
        // opened again because NFS may answer a `stat` from its cache.
        match open_existing(path)? {
            Some(named) if is_same_file(&named, &handle)? => {
                Ok(Attempt::Locked(Self { handle, created: is_new.then(|| path.to_owned()) }))
            }
            _ => Ok(Attempt::Busy),
        }
    }
}

impl Drop for LockFile {
    fn drop(&mut self) {
        // The directory may have been moved, and another server's put in its place.
        let is_ours = |path: &&PathBuf| {
            let named = open_existing(path).ok().flatten();
            named.is_some_and(|named| is_same_file(&named, &self.handle).unwrap_or(false))
        };
        if let Some(path) = self.created.as_ref().filter(is_ours) {
            _ = fs::remove_file(path);
        }
        // A child process that another thread is spawning may keep the descriptor open.
        _ = self.handle.unlock();
    }
}

pub fn is_same_file(one: &File, other: &File) -> io::Result<bool> {
    let (one, other) = (one.metadata()?, other.metadata()?);
    Ok((one.dev(), one.ino()) == (other.dev(), other.ino()))
}

fn options() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
    options
}

fn open_existing(path: &Path) -> io::Result<Option<File>> {
    match options().open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lock(path: &Path) -> Option<LockFile> {
        match LockFile::try_lock(path).unwrap() {
            Attempt::Locked(lock) => Some(lock),
            Attempt::Busy | Attempt::ReadOnly => None,
        }
    }

    #[test]
    fn the_lock_has_one_holder_and_leaves_the_directory_as_it_was() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("lock");
        for is_left_by_a_crash in [false, true] {
            if is_left_by_a_crash {
                File::create(&path).unwrap();
            }
            let held = lock(&path).unwrap();
            assert!(lock(&path).is_none() && path.exists());
            drop(held);
            assert_eq!(path.exists(), is_left_by_a_crash);
        }
    }

    #[test]
    fn two_threads_never_hold_the_lock_together_while_its_file_comes_and_goes() {
        let directory = tempfile::tempdir().unwrap();
        let (path, holder) = (directory.path().join("lock"), std::sync::Mutex::new(()));
        let compete = || {
            for _held in (0..2_000).filter_map(|_| lock(&path)) {
                let _alone = holder.try_lock().expect("two hold the lock");
                std::thread::yield_now();
            }
        };
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(compete);
            }
        });
    }
}
