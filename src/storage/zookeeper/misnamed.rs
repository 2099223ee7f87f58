//! Finds snapshots and logs that recovery overlooks because of their names.
//!
//! Whoever puts a backup into an empty directory does not want an empty server. So before Paddock
//! starts without data, it looks at the first bytes of every other file there.

use std::fs;
use std::io::Read;

use super::{DataDirectory, DataFile, FileKind};
use crate::database::{Rules, TxnHeader};
use crate::error::{Error, Result};
use crate::protocol::{Reader, Zxid};
use crate::storage::files::{self, FileHeader, Folder};
use crate::storage::snapshot::compression::decompress;
use crate::storage::snapshot::load_snapshot;

/// Enough of a file to hold the header of a log's first transaction.
const BEGINNING_BYTES: u64 = 128;

/// How the names begin of the files that Paddock itself has set aside.
const SET_ASIDE: [&str; 2] = ["paddock-before-", "paddock.torn-"];

/// Fails if `directory`, which has no data, holds a file that begins like a snapshot or a log.
pub fn refuse_misnamed(directory: &DataDirectory, rules: Rules) -> Result {
    let unfinished = [FileKind::Snapshot, FileKind::Log].map(FileKind::unfinished_name);
    let mut found = Vec::new();
    for folder in directory.folders() {
        let is_read = folder.path() != directory.path();
        for name in files::list(folder)? {
            let is_known = (is_read && DataFile::parse(&name).is_some())
                || unfinished.contains(&name.as_str())
                || SET_ASIDE.iter().any(|prefix| name.starts_with(prefix));
            if !is_known && let Some((kind, proper)) = proper_name(folder, &name, rules) {
                found.push((folder.path().join(name), directory.folder(kind).path().join(proper)));
            }
        }
    }
    found.sort();
    let Some((path, _)) = found.first() else { return Ok(()) };
    let mut remedy = String::new();
    // This step comes first, since a renamed file may take the name of one of these.
    if !directory.list(FileKind::Snapshot)?.is_empty() {
        remedy += "First delete the empty server's snapshot.0, log.1 and paddock.files. ";
    }
    let renames = found.iter().map(|(from, to)| format!("{} to {}", from.display(), to.display()));
    remedy += &format!("Rename {}. ", Vec::from_iter(renames).join(", and "));
    remedy += "Or, to start empty, move it out of the directory.";
    let problem = "it begins like a snapshot or a log, but is not read under this name, so the \
                   server would start empty";
    Err(Error::Damaged { path: path.clone(), offset: 0, problem: problem.into(), remedy })
}

/// The name under which recovery would read a file, with any advice on it. `None` unless the file
/// begins like a snapshot, or like a log with a transaction in it.
fn proper_name(folder: &dyn Folder, name: &str, rules: Rules) -> Option<(FileKind, String)> {
    // Opening a pipe would wait for ever.
    if fs::metadata(folder.path().join(name)).is_ok_and(|metadata| !metadata.is_file()) {
        return None;
    }
    let mut beginning = Vec::new();
    let source = decompress(name, folder.open(name).ok()?).ok()?;
    source.take(BEGINNING_BYTES).read_to_end(&mut beginning).ok()?;
    let suffix = [".gz", ".snappy"].into_iter().find(|suffix| name.ends_with(suffix));
    let mut reader = Reader::new(&beginning);
    let magic = reader.get::<FileHeader>().ok()?.magic;
    if magic == FileHeader::LOG.magic {
        let (_checksum, length, first): (i64, i32, TxnHeader) = reader.get().ok()?;
        let advice = if suffix.is_some() { " (and decompress it)" } else { "" };
        let proper = DataFile::new(FileKind::Log, first.zxid).name + advice;
        return (length > 0).then_some((FileKind::Log, proper));
    }
    if magic != FileHeader::SNAPSHOT.magic {
        return None;
    }
    let suffix = suffix.unwrap_or_default();
    let proper = match load_snapshot(name, Zxid(0), folder.open(name).ok()?, rules) {
        // `snapshot.0` is a new server's, and would not be restored as a backup is.
        Ok(snapshot) if snapshot.may_be_paddocks => {
            format!("snapshot.{:x}{suffix}", snapshot.highest_zxid.0.max(1))
        }
        // ZooKeeper's snapshots are fuzzy: their contents do not say where replay must begin.
        _ => format!("snapshot.ZXID{suffix} (the zxid it was taken at, in hexadecimal without 0x)"),
    };
    Some((FileKind::Snapshot, proper))
}
