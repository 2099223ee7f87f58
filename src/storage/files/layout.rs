//! Tells an ensemble member's directory from a single server's, in builds without ensembles too.

use std::io::ErrorKind;

use super::folder::Folder;
use crate::error::{Error, FileContext, Result};

/// Holds the files of ZooKeeper or of a single Paddock server.
pub const VERSION_FOLDER: &str = "version-2";
/// Holds a member's files.
pub const RAFT_FOLDER: &str = "paddock-raft";
/// Its name until ZooKeeper is shut out.
pub const FORMING_FOLDER: &str = "paddock-raft.forming";
/// Its name while it is being handed back.
pub const LEAVING_FOLDER: &str = "paddock-raft.leaving";
pub const MANIFEST: &str = "manifest";

/// What a `dataDir` or `dataLogDir` is used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DirectoryKind {
    /// It is new, or ZooKeeper's, or a single Paddock's.
    Standalone,
    /// It became a member's, and a crash left some renaming to do.
    Forming,
    Member,
    /// A hand-back was interrupted.
    Leaving,
    /// Of a member's files, only the guard against ZooKeeper is left.
    Wiped,
}

/// What goes by the name `version-2`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VersionFolder {
    Missing,
    /// A regular file, on which ZooKeeper cannot start.
    Guard,
    Empty,
    Filled,
}

impl VersionFolder {
    pub fn of(root: &dyn Folder) -> Result<Self> {
        match root.open_folder(VERSION_FOLDER).and_then(|folder| folder.list()) {
            Ok(names) if names.is_empty() => Ok(Self::Empty),
            Ok(_) => Ok(Self::Filled),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::Missing),
            Err(error) if error.kind() == ErrorKind::NotADirectory => Ok(Self::Guard),
            Err(error) => Err(error).during("open", || root.path().join(VERSION_FOLDER)),
        }
    }
}

impl DirectoryKind {
    pub fn of(root: &dyn Folder) -> Result<Self> {
        if contains(root, LEAVING_FOLDER)? {
            return Ok(Self::Leaving);
        }
        if contains(root, RAFT_FOLDER)? {
            return Ok(Self::Member);
        }
        let is_prepared = || match root.open_folder(FORMING_FOLDER) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            folder => {
                contains(&*folder.during("open", || root.path().join(FORMING_FOLDER))?, MANIFEST)
            }
        };
        Ok(match VersionFolder::of(root)? {
            VersionFolder::Missing | VersionFolder::Guard if is_prepared()? => Self::Forming,
            VersionFolder::Guard => Self::Wiped,
            _ => Self::Standalone,
        })
    }
}

/// False too if the directory cannot be read, which whoever opens it next will report.
#[cfg(feature = "inspect")]
pub fn belongs_to_member(path: &std::path::Path) -> bool {
    let root = super::folder::RealFolder::open(path);
    root.is_ok_and(|root| {
        DirectoryKind::of(&root).is_ok_and(|kind| kind != DirectoryKind::Standalone)
    })
}

/// A single server would serve a member's directory stale or empty.
pub fn refuse_member(root: &dyn Folder) -> Result {
    let path = root.path().display();
    Err(match DirectoryKind::of(root)? {
        DirectoryKind::Standalone => return Ok(()),
        DirectoryKind::Leaving => interrupted_hand_back(root),
        DirectoryKind::Forming | DirectoryKind::Member => Error::Config(format!(
            "{path} belongs to a member of an ensemble. Start it with the ensemble's settings, or \
             stop the ensemble and run `paddock inspect hand-back` to make it a single server's."
        )),
        DirectoryKind::Wiped => Error::Config(format!(
            "{path}/{VERSION_FOLDER} is a file, as a member of an ensemble leaves it, and there is \
             no {RAFT_FOLDER} beside it. Start it with the ensemble's settings, or delete that \
             file to begin with an empty tree."
        )),
    })
}

pub fn interrupted_hand_back(root: &dyn Folder) -> Error {
    Error::Config(format!(
        "the hand-back of {} was interrupted. Run `paddock inspect hand-back --apply` on it again.",
        root.path().display()
    ))
}

pub fn contains(folder: &dyn Folder, name: &str) -> Result<bool> {
    Ok(folder.list().during("list", || folder.path().to_owned())?.iter().any(|other| other == name))
}
