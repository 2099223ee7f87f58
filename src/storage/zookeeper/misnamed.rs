//! Finds snapshots and logs that recovery overlooks because of their names.

use std::fs;
use std::io::Read;

use super::{DataDirectory, DataFile, FileKind};
use crate::database::{Rules, TxnHeader};
use crate::error::{Error, FileContext, Result};
use crate::protocol::{Reader, Zxid};
use crate::storage::files::FileHeader;
use crate::storage::files::folder::Folder;
use crate::storage::snapshot::compression::decompress;
use crate::storage::snapshot::reader::load_snapshot;

/// Reaches past the header of a log's first transaction.
const BEGINNING_BYTES: u64 = 128;

/// Beginnings of the names of what Paddock has set aside.
const SET_ASIDE: [&str; 2] = ["paddock-before-", "paddock.torn-"];

/// For a directory that has no data. Fails if it holds a file that begins like a snapshot or a log,
/// since whoever put that there does not want an empty server.
pub fn refuse_misnamed(directory: &DataDirectory, rules: Rules) -> Result {
    let kinds = [FileKind::Snapshot, FileKind::Log];
    let mut found = Vec::new();
    for folder in directory.folders() {
        let holds_data = kinds.iter().any(|&kind| directory.folder(kind).path() == folder.path());
        for name in folder.list().during("list", || folder.path().to_owned())? {
            let is_known = holds_data && DataFile::parse(&name).is_some()
                || kinds.iter().any(|kind| kind.unfinished_name() == name)
                || SET_ASIDE.iter().any(|prefix| name.starts_with(prefix));
            if !is_known && let Some((kind, proper)) = proper_name(folder, &name, rules) {
                found.push((folder.path().join(name), directory.folder(kind).path().join(proper)));
            }
        }
    }
    found.sort();
    found.dedup();
    let Some((path, _)) = found.first() else { return Ok(()) };
    let renames = found.iter().map(|(from, to)| format!("{} to {}", from.display(), to.display()));
    let mut remedy = format!("Rename {}", Vec::from_iter(renames).join(", and "));
    if !directory.list(FileKind::Snapshot)?.is_empty() {
        remedy += ", and delete the empty server's snapshot.0, logs and paddock.files";
    }
    remedy += ". To start empty, move it out of the directory.";
    let problem = "it begins like a snapshot or a log, but is not read under this name, so the \
                   server would start empty";
    Err(Error::Damaged { path: path.clone(), offset: 0, problem: problem.into(), remedy })
}

/// `None` unless the file begins like a snapshot, or like a log with a transaction in it.
fn proper_name(folder: &dyn Folder, name: &str, rules: Rules) -> Option<(FileKind, String)> {
    // Opening a pipe would wait for ever.
    if fs::metadata(folder.path().join(name)).is_ok_and(|metadata| !metadata.is_file()) {
        return None;
    }
    let file = DataFile { kind: FileKind::Snapshot, zxid: Zxid(0), name: name.into() };
    let mut beginning = Vec::new();
    let source = decompress(&file, folder.open(name).ok()?).ok()?;
    source.take(BEGINNING_BYTES).read_to_end(&mut beginning).ok()?;
    let mut reader = Reader::new(&beginning);
    let magic = reader.get::<FileHeader>().ok()?.magic;
    if magic == FileHeader::LOG.magic {
        let (_checksum, length, first): (i64, i32, TxnHeader) = reader.get().ok()?;
        return (length > 0)
            .then(|| (FileKind::Log, DataFile::new(FileKind::Log, first.zxid).name));
    }
    if magic != FileHeader::SNAPSHOT.magic {
        return None;
    }
    let suffix = [".gz", ".snappy"].into_iter().find(|suffix| name.ends_with(suffix));
    let suffix = suffix.unwrap_or_default();
    // ZooKeeper's snapshots are fuzzy: their contents do not say where replay must begin.
    let proper = match load_snapshot(&file, folder.open(name).ok()?, rules) {
        // `snapshot.0` is a new server's, and would not be restored as a backup is.
        Ok(snapshot) if snapshot.may_be_paddocks => {
            format!("snapshot.{:x}{suffix}", snapshot.reaches.0.max(1))
        }
        _ => format!("snapshot.ZXID{suffix} (the zxid it was taken at, in hexadecimal without 0x)"),
    };
    Some((FileKind::Snapshot, proper))
}
