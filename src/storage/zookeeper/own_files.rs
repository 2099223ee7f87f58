//! The list of the logs and snapshots that Paddock wrote.
//!
//! It tells them from inherited files, which are not purged unasked, and it shows when the newest
//! log has gone missing or been cut, which nothing in ZooKeeper's own files can.

use std::collections::BTreeSet;

use super::directory::OwnFormat;
use super::{DataDirectory, DataFile, FileKind};
use crate::error::Result;
use crate::mutex::lock;
use crate::protocol::Zxid;

pub const FORMAT: OwnFormat = OwnFormat {
    name: "paddock.files",
    first_line: "paddock-files 1",
    cost_of_loss: "the files now there will count as inherited",
};

const CLOSED_AT: &str = "closed-at 0x";

/// A log is listed only once it is durable, and is struck off before it is removed, unless newer
/// files make it needless.
#[derive(Default)]
pub struct OwnFiles {
    files: BTreeSet<DataFile>,
    /// The last zxid, from a clean stop until the next start.
    closed_at: Option<Zxid>,
}

impl OwnFiles {
    pub fn load(directory: &DataDirectory) -> Result<Self> {
        let mut own_files = Self::default();
        for line in directory.read_own(&FORMAT)?.unwrap_or_default() {
            let closed_at =
                line.strip_prefix(CLOSED_AT).and_then(|hex| i64::from_str_radix(hex, 16).ok());
            match (DataFile::parse(&line), closed_at) {
                (Some(file), _) => _ = own_files.files.insert(file),
                (_, Some(zxid)) => own_files.closed_at = Some(Zxid(zxid)),
                _ => {
                    return Err(
                        directory.own_file_damaged(&FORMAT, format!("{line:?} makes no sense"))
                    );
                }
            }
        }
        Ok(own_files)
    }
}

impl DataDirectory {
    pub fn is_own(&self, file: &DataFile) -> bool {
        lock(&self.own_files).files.contains(file)
    }

    pub fn newest_own_log(&self) -> Option<DataFile> {
        lock(&self.own_files).files.iter().rfind(|file| file.kind == FileKind::Log).cloned()
    }

    pub fn remember(&self, file: &DataFile) -> Result {
        self.amend(|OwnFiles { files, .. }| Ok(files.insert(file.clone())))
    }

    pub fn remove_empty_log(&self, file: &DataFile) -> Result {
        self.amend(|OwnFiles { files, .. }| Ok(files.remove(file)))?;
        self.remove(file)
    }

    pub fn forget_missing_files(&self) -> Result {
        self.amend(|OwnFiles { files, .. }| {
            let present = [self.list(FileKind::Log)?, self.list(FileKind::Snapshot)?].concat();
            let count = files.len();
            files.retain(|file| present.binary_search(file).is_ok());
            Ok(files.len() < count)
        })
    }

    pub fn closed_at(&self) -> Option<Zxid> {
        lock(&self.own_files).closed_at
    }

    pub fn set_closed_at(&self, zxid: Option<Zxid>) -> Result {
        self.amend(|own_files| Ok(std::mem::replace(&mut own_files.closed_at, zxid) != zxid))
    }

    /// Saves the own_files if `change` says that it changed.
    fn amend(&self, change: impl FnOnce(&mut OwnFiles) -> Result<bool>) -> Result {
        let mut own_files = lock(&self.own_files);
        if change(&mut own_files)? {
            let closed_at = own_files.closed_at.map(|zxid| format!("{CLOSED_AT}{:x}", zxid.0));
            let names = own_files.files.iter().map(|file| file.name.as_str());
            self.write_own(&FORMAT, names.chain(closed_at.as_deref()))?;
        }
        Ok(())
    }
}
