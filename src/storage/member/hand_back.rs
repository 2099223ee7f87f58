//! Turns a member's directory into one that ZooKeeper or a single Paddock opens.
//!
//! The new `version-2` is prepared first. Renaming the member's folder then decides the matter: no
//! Paddock starts from there until the rest is done, which a second attempt can do.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use super::Survey;
use super::manifest::Manifest;
use super::roots::{
    Roots, create_folder, empty, open_folder, remove, rename, unused_name, vacate_version_folder,
};
use super::store::Series;
use crate::database::Rules;
use crate::error::{Error, Result};
use crate::protocol::Zxid;
use crate::storage::directory::{VERSION_FOLDER, sync};
use crate::storage::folder::{Folder, RealFolder};
use crate::storage::standing::{LEAVING_FOLDER, RAFT_FOLDER, Standing, contains};
use crate::storage::{DataDirectory, secret, write_snapshot};

const NEW_VERSION_FOLDER: &str = "paddock-hand-back.tmp";
const SET_ASIDE: &str = "paddock-before-hand-back";

/// A hand-back, checked and not yet made.
pub struct HandBack {
    roots: Roots,
    /// `None` if an earlier attempt was interrupted, and only renaming is left.
    pub survey: Option<Survey>,
}

impl HandBack {
    pub fn plan(data_dir: &Path, log_dir: Option<&Path>, rules: Rules) -> Result<Self> {
        Self::new(Roots::open_real(data_dir, log_dir, RealFolder::open, RealFolder::claim)?, rules)
    }

    pub(super) fn new(roots: Roots, rules: Rules) -> Result<Self> {
        if roots.standing()? == Standing::Leaving {
            check_logs_are_at_hand(&roots)?;
            return Ok(Self { roots, survey: None });
        }
        let survey = Survey::of(&roots, rules, None)?;
        if survey.recovered.state.is_catching_up || survey.recovered.last_index() == 0 {
            return Err(Error::Config(format!(
                "member {} was still catching up, so it may lack committed writes. Hand back \
                 another, and do not count this one towards the majority.",
                survey.member
            )));
        }
        Ok(Self { roots, survey: Some(survey) })
    }

    /// Each of the member's folders, and where it goes.
    pub fn set_aside(&self) -> Result<Vec<(PathBuf, PathBuf)>> {
        let mut moves = Vec::new();
        for root in self.roots.each() {
            if let Some((from, to)) = move_of(root)? {
                moves.push((root.path().join(from), root.path().join(to)));
            }
        }
        Ok(moves)
    }

    /// This member may lack writes that others had, and a session that outlived them could believe
    /// in a lock that is gone. So unless `keep_sessions` is set, the secret stays behind, and Paddock
    /// takes the snapshot for a backup and restores it.
    pub fn apply(self, keep_sessions: bool) -> Result {
        let data = &*self.roots.data;
        if let Some(survey) = self.survey {
            let folder = create_folder(data, NEW_VERSION_FOLDER)?;
            empty(&*folder)?;
            let directory = DataDirectory::new(self.roots.data.clone(), folder.clone(), folder)?;
            if keep_sessions {
                survey.recovered.secret.save(&directory)?;
            } else {
                // An earlier attempt may have left it.
                remove(data, secret::FORMAT.name)?;
                sync(data)?;
            }
            let mut database = survey.into_database(Zxid(i64::MAX));
            database.empty_config();
            write_snapshot(&directory, &database.image(), &AtomicBool::new(false))?;
            rename(data, RAFT_FOLDER, LEAVING_FOLDER)?;
        }
        sync(data)?;
        if contains(data, NEW_VERSION_FOLDER)? {
            if let Some(logs) = self.roots.logs.as_deref() {
                set_aside(logs)?;
                vacate_version_folder(logs)?;
                create_folder(logs, VERSION_FOLDER)?;
            }
            vacate_version_folder(data)?;
            rename(data, NEW_VERSION_FOLDER, VERSION_FOLDER)?;
        }
        self.roots.remove_traces()?;
        set_aside(data)
    }
}

/// The name of the member's folder in `root`, if it is still there, and its next.
fn move_of(root: &dyn Folder) -> Result<Option<(&'static str, String)>> {
    for name in [LEAVING_FOLDER, RAFT_FOLDER] {
        if contains(root, name)? {
            return Ok(Some((name, unused_name(root, RAFT_FOLDER, SET_ASIDE)?)));
        }
    }
    Ok(None)
}

fn set_aside(root: &dyn Folder) -> Result {
    move_of(root)?.map_or(Ok(()), |(from, to)| rename(root, from, &to))
}

/// A second attempt without the `dataLogDir` would leave that one a member's.
fn check_logs_are_at_hand(roots: &Roots) -> Result {
    let folder = open_folder(&*roots.data, LEAVING_FOLDER)?;
    match Manifest::load(&*folder)?.segments.last().filter(|_| roots.logs.is_none()) {
        Some(last) if !contains(&*folder, &Series::Segment.name(last.number))? => {
            Err(Error::Config("this member had a dataLogDir: give --data-log-dir".into()))
        }
        _ => Ok(()),
    }
}
