//! Frees a removed file's blocks a few at a time. Freeing 200 MB at once can hold up the log's
//! syncs for over 100 ms.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::time::Instant;
use std::{io, thread};

const STEP_BYTES: u64 = 4 << 20;

/// Leaves alone a file that has another name or another reader, as during a backup.
pub fn shrink_if_unused(file: &File) -> io::Result<()> {
    let metadata = file.metadata()?;
    if metadata.nlink() > 0 || metadata.len() <= STEP_BYTES || !is_only_descriptor(file) {
        return Ok(());
    }
    for step in (1..metadata.len().div_ceil(STEP_BYTES)).rev() {
        let started = Instant::now();
        file.set_len(step * STEP_BYTES)?;
        // Leaves the disk to others for half of the time.
        thread::sleep(started.elapsed());
    }
    Ok(())
}

/// Whether nobody else has the file open. Linux grants a write lease only in that case, and offers
/// no other way to tell.
#[allow(unsafe_code)]
fn is_only_descriptor(file: &File) -> bool {
    const F_SETSIG: libc::c_int = 10;
    // SAFETY: the descriptor is open, and both commands take an integer and touch no memory.
    let set = |command, to: libc::c_int| unsafe { libc::fcntl(file.as_raw_fd(), command, to) == 0 };
    // Opening a leased file signals the holder. SIGIO would end the process; SIGURG is ignored.
    set(F_SETSIG, libc::SIGURG)
        && set(libc::F_SETLEASE, libc::F_WRLCK)
        && set(libc::F_SETLEASE, libc::F_UNLCK)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_file_that_is_linked_or_open_elsewhere_stays_whole() {
        const LENGTH: u64 = 3 * STEP_BYTES;
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("file");
        let file = File::create(&path).unwrap();
        file.set_len(LENGTH).unwrap();
        let length_after = || shrink_if_unused(&file).and_then(|()| file.metadata()).unwrap().len();
        assert_eq!(length_after(), LENGTH);

        let reader = File::open(&path).unwrap();
        fs::remove_file(&path).unwrap();
        assert_eq!(length_after(), LENGTH);
        drop(reader);
        assert_eq!(length_after(), STEP_BYTES);
    }

    #[test]
    fn a_reader_that_comes_during_the_check_does_not_end_the_process() {
        let file = tempfile::NamedTempFile::new().unwrap();
        thread::scope(|scope| {
            let reader = scope.spawn(|| (0..5_000).all(|_| File::open(&file).is_ok()));
            while !reader.is_finished() {
                is_only_descriptor(file.as_file());
            }
            assert!(reader.join().unwrap());
        });
    }
}
