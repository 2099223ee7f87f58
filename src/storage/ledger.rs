//! The list of the logs and snapshots that Paddock wrote.
//!
//! It tells them from inherited files, which are not purged unasked, and it shows when the newest
//! log has gone missing, which nothing in ZooKeeper's own files can.

use std::collections::BTreeSet;
use std::sync::{MutexGuard, PoisonError};

use super::directory::OwnFormat;
use super::{DataDirectory, DataFile, FileKind};
use crate::error::Result;

const FORMAT: OwnFormat = OwnFormat {
    name: "paddock.files",
    first_line: "paddock-files 1",
    cost_of_loss: "the files now there will count as inherited",
};

/// A log is listed only once it is durable, and is struck off before it is removed, unless newer
/// files make it needless.
#[derive(Default)]
pub struct Ledger(BTreeSet<DataFile>);

impl Ledger {
    pub fn load(directory: &DataDirectory) -> Result<Self> {
        let lines = directory.read_own(&FORMAT)?.unwrap_or_default();
        let files = lines.iter().map(|line| {
            let problem = || format!("{line:?} is not the name of a log or snapshot");
            DataFile::parse(line).ok_or_else(|| directory.own_file_damaged(&FORMAT, problem()))
        });
        files.collect::<Result<_>>().map(Self)
    }
}

impl DataDirectory {
    pub(super) fn is_own(&self, file: &DataFile) -> bool {
        self.ledger().0.contains(file)
    }

    pub(super) fn newest_own_log(&self) -> Option<DataFile> {
        self.ledger().0.iter().rfind(|file| file.kind == FileKind::Log).cloned()
    }

    pub(super) fn remember(&self, file: &DataFile) -> Result {
        self.amend(|files| Ok(files.insert(file.clone())))
    }

    pub(super) fn remove_empty_log(&self, file: &DataFile) -> Result {
        self.amend(|files| Ok(files.remove(file)))?;
        self.remove(file)
    }

    pub(super) fn forget_missing_files(&self) -> Result {
        self.amend(|files| {
            let present = [self.list(FileKind::Log)?, self.list(FileKind::Snapshot)?].concat();
            let count = files.len();
            files.retain(|file| present.binary_search(file).is_ok());
            Ok(files.len() < count)
        })
    }

    /// Saves the list if `change` says that it changed.
    fn amend(&self, change: impl FnOnce(&mut BTreeSet<DataFile>) -> Result<bool>) -> Result {
        let mut ledger = self.ledger();
        if change(&mut ledger.0)? {
            self.write_own(&FORMAT, ledger.0.iter().map(|file| file.name.as_str()))?;
        }
        Ok(())
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
