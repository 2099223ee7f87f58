//! The layout of a data directory.

use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::own_files::{self, OwnFiles};
use crate::error::{Error, FileContext, Result};
use crate::protocol::Zxid;
use crate::storage::files::VERSION_FOLDER;
use crate::storage::files::folder::{DiskFile, Folder, RealFolder};
use crate::storage::files::layout::refuse_member;
#[cfg(feature = "inspect")]
use crate::storage::files::progress::{ReadProgress, TrackedFile};

/// Beside each `version-2`, which holds only ZooKeeper's files.
const LOCK_FILE: &str = "paddock.version-2.lock";
pub const EPOCH_FILES: [&str; 2] = ["currentEpoch", "acceptedEpoch"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FileKind {
    Log,
    Snapshot,
}

impl FileKind {
    fn prefix(self) -> &'static str {
        match self {
            Self::Log => "log.",
            Self::Snapshot => "snapshot.",
        }
    }

    /// A file is written under this name, which ZooKeeper ignores, until it is whole.
    pub fn unfinished_name(self) -> &'static str {
        match self {
            Self::Log => "paddock-log.tmp",
            Self::Snapshot => "paddock-snapshot.tmp",
        }
    }
}

/// A log or a snapshot.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DataFile {
    pub kind: FileKind,
    /// A log's first zxid; the last zxid applied when a snapshot began.
    pub zxid: Zxid,
    pub name: String,
}

impl DataFile {
    pub fn new(kind: FileKind, zxid: Zxid) -> Self {
        Self { kind, zxid, name: format!("{}{:x}", kind.prefix(), zxid.0) }
    }

    pub fn parse(name: &str) -> Option<Self> {
        let (kind, digits) = match name.split('.').collect::<Vec<_>>()[..] {
            ["log", digits] => (FileKind::Log, digits),
            ["snapshot", digits] | ["snapshot", digits, "gz" | "snappy"] => {
                (FileKind::Snapshot, digits)
            }
            _ => return None,
        };
        let zxid = i64::from_str_radix(digits, 16).ok().filter(|zxid| *zxid >= 0)?;
        Some(Self { kind, zxid: Zxid(zxid), name: name.to_owned() })
    }
}

/// Where among `logs` is the one that would hold `zxid`, or else the first.
pub fn log_holding(logs: &[DataFile], zxid: Zxid) -> usize {
    logs.partition_point(|log| log.zxid <= zxid).saturating_sub(1)
}

pub struct DataDirectory {
    /// `dataDir` itself, which holds Paddock's own small files.
    root: Arc<dyn Folder>,
    snapshots: Arc<dyn Folder>,
    /// The same as `snapshots` unless there is a separate `dataLogDir`.
    logs: Arc<dyn Folder>,
    pub(super) own_files: Mutex<OwnFiles>,
    #[cfg(feature = "inspect")]
    pub progress: Option<Arc<dyn ReadProgress>>,
}

impl DataDirectory {
    /// Opens the directories for this process alone, creating those that are missing.
    pub fn lock(data_dir: &Path, log_dir: Option<&Path>) -> Result<Self> {
        let claim = |folder: &RealFolder, root: &RealFolder| folder.claim_through(root, LOCK_FILE);
        Self::open_real(data_dir, log_dir, RealFolder::open_or_create, claim)
    }

    /// Opens the directories as they are, beside any server that is using them.
    #[cfg(feature = "inspect")]
    pub fn open_to_read(data_dir: &Path, log_dir: Option<&Path>) -> Result<Self> {
        Self::open_real(data_dir, log_dir, RealFolder::open, |_, _| Ok(()))
    }

    fn open_real(
        data_dir: &Path,
        log_dir: Option<&Path>,
        open: fn(&Path) -> io::Result<RealFolder>,
        claim: fn(&RealFolder, &RealFolder) -> Result,
    ) -> Result<Self> {
        let open = |path: &Path| open(path).map(Arc::new).during("open", || path.to_owned());
        let root = open(data_dir)?;
        refuse_member(&*root)?;
        let log_root = log_dir.map_or_else(|| Ok(root.clone()), open)?;
        refuse_member(&*log_root)?;
        let snapshots = open(&data_dir.join(VERSION_FOLDER))?;
        let mut logs = open(&log_dir.unwrap_or(data_dir).join(VERSION_FOLDER))?;
        claim(&snapshots, &root)?;
        if logs.is_same_as(&snapshots).during("examine", || logs.path().to_owned())? {
            logs = snapshots.clone();
        } else {
            claim(&logs, &log_root)?;
        }
        Self::new(root, snapshots, logs)
    }

    pub fn new(
        root: Arc<dyn Folder>,
        snapshots: Arc<dyn Folder>,
        logs: Arc<dyn Folder>,
    ) -> Result<Self> {
        let directory = Self {
            root,
            snapshots,
            logs,
            own_files: Mutex::default(),
            #[cfg(feature = "inspect")]
            progress: None,
        };
        Ok(Self { own_files: Mutex::new(OwnFiles::load(&directory)?), ..directory })
    }

    pub fn path(&self) -> &Path {
        self.root.path()
    }

    pub fn path_of(&self, file: &DataFile) -> PathBuf {
        self.folder(file.kind).path().join(&file.name)
    }

    /// The flags that point `paddock inspect` at this directory.
    pub fn inspect_flags(&self) -> String {
        let mut flags = format!("--data-dir {}", self.path().display());
        if let Some(log_dir) = self.logs.path().parent().filter(|_| self.has_separate_logs()) {
            flags += &format!(" --data-log-dir {}", log_dir.display());
        }
        flags
    }

    pub fn folder(&self, kind: FileKind) -> &dyn Folder {
        match kind {
            FileKind::Log => &*self.logs,
            FileKind::Snapshot => &*self.snapshots,
        }
    }

    fn has_separate_logs(&self) -> bool {
        !Arc::ptr_eq(&self.logs, &self.snapshots)
    }

    /// Oldest first.
    pub fn list(&self, kind: FileKind) -> Result<Vec<DataFile>> {
        list(self.folder(kind), kind)
    }

    /// Fails if a log lies among the snapshots or the reverse, where recovery would overlook it.
    pub fn check_placement(&self) -> Result {
        let wrong_places = [(FileKind::Log, &self.snapshots), (FileKind::Snapshot, &self.logs)];
        for (kind, folder) in wrong_places.into_iter().filter(|_| self.has_separate_logs()) {
            if let Some(file) = list(&**folder, kind)?.first() {
                return Err(Error::Damaged {
                    path: folder.path().join(&file.name),
                    offset: 0,
                    problem: "dataDir and dataLogDir differ, and this file is in the wrong one"
                        .into(),
                    remedy: format!(
                        "Correct the settings, or move the {}* files to {}.",
                        kind.prefix(),
                        self.folder(kind).path().display()
                    ),
                });
            }
        }
        Ok(())
    }

    pub fn open(&self, file: &DataFile) -> Result<Box<dyn DiskFile>> {
        let opened = self.folder(file.kind).open(&file.name);
        #[cfg(feature = "inspect")]
        let opened = match &self.progress {
            Some(progress) => opened.and_then(|handle| TrackedFile::wrap(handle, file, progress)),
            None => opened,
        };
        opened.during("open", || self.path_of(file))
    }

    /// One of the two epoch files of a ZooKeeper member, if it is there. Nonsense reads as 0.
    #[cfg(any(feature = "cluster", feature = "inspect"))]
    pub fn read_epoch(&self, name: &str) -> Option<i64> {
        let text = io::read_to_string(self.snapshots.open(name).ok()?.take(64));
        Some(text.unwrap_or_default().trim().parse().unwrap_or(0))
    }

    pub fn has_epoch_files(&self) -> Result<bool> {
        let names = self.snapshots.list().during("list", || self.snapshots.path().to_owned())?;
        Ok(names.iter().any(|name| EPOCH_FILES.contains(&name.as_str())))
    }

    /// Whether Paddock stopped cleanly at this snapshot's zxid, and ZooKeeper has not run since.
    pub fn is_as_closed_at(&self, snapshot: &DataFile) -> bool {
        let Ok(since_stop) = self.root.age(own_files::FORMAT.name) else { return false };
        let is_newer = |name: &str| self.snapshots.age(name).is_ok_and(|age| age < since_stop);
        self.closed_at() == Some(snapshot.zxid)
            && !is_newer(&snapshot.name)
            && !EPOCH_FILES.into_iter().any(is_newer)
    }

    /// Renames a ZooKeeper member's epoch files. ZooKeeper refuses them once they are older than
    /// the last zxid, and makes them anew if they are missing.
    pub fn set_epoch_files_aside(&self, prefix: &str) -> Result {
        for name in EPOCH_FILES {
            match self.snapshots.rename(name, &format!("{prefix}.{name}")) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                outcome => outcome.during("rename", || self.snapshots.path().join(name))?,
            }
        }
        Ok(())
    }

    pub fn sync_file(&self, file: &DataFile) -> Result {
        self.open(file)?.sync().during("sync", || self.path_of(file))
    }

    /// The last two may be the same.
    pub fn folders(&self) -> [&dyn Folder; 3] {
        [&*self.root, &*self.snapshots, &*self.logs]
    }

    pub fn sync_folders(&self) -> Result {
        self.folders().into_iter().try_for_each(sync)
    }

    /// Starts a file under a temporary name, for `publish` to finish.
    pub fn create_unfinished(&self, kind: FileKind) -> io::Result<Box<dyn DiskFile>> {
        self.folder(kind).create_afresh(kind.unfinished_name())
    }

    /// Gives a synced file its real name, durably.
    pub fn publish(&self, file: &DataFile) -> Result {
        let folder = self.folder(file.kind);
        let renamed = folder.rename(file.kind.unfinished_name(), &file.name);
        renamed.during("create", || self.path_of(file))?;
        sync(folder)
    }

    pub fn remove_unfinished(&self) -> Result {
        [FileKind::Log, FileKind::Snapshot].into_iter().try_for_each(|kind| {
            let (folder, name) = (self.folder(kind), kind.unfinished_name());
            folder.remove_if_present(name).during("remove", || folder.path().join(name))
        })
    }

    pub fn remove(&self, file: &DataFile) -> Result {
        self.folder(file.kind).remove(&file.name).during("remove", || self.path_of(file))
    }

    /// Saves bytes that are about to be cut from `file`, and says where.
    pub fn keep_copy(&self, file: &DataFile, bytes: &[u8]) -> Result<PathBuf> {
        let name = format!("paddock.torn-{}", file.name);
        self.replace(&name, bytes)?;
        Ok(self.path().join(name))
    }

    /// The lines of one of Paddock's own files, after the first, which gives its format.
    pub fn read_own(&self, format: &OwnFormat) -> Result<Option<Vec<String>>> {
        let mut bytes = Vec::new();
        match self.root.open(format.name).and_then(|mut file| file.read_to_end(&mut bytes)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            outcome => outcome.during("read", || self.path().join(format.name))?,
        };
        let text = String::from_utf8_lossy(&bytes);
        let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
        if lines.next() != Some(format.first_line) {
            let problem = format!("it does not begin with `{}`", format.first_line);
            return Err(self.own_file_damaged(format, problem));
        }
        Ok(Some(lines.map(String::from).collect()))
    }

    pub fn write_own<'a>(
        &self,
        format: &OwnFormat,
        lines: impl Iterator<Item = &'a str>,
    ) -> Result {
        let text = lines.fold(format!("{}\n", format.first_line), |text, line| text + line + "\n");
        self.replace(format.name, text.as_bytes())
    }

    pub fn own_file_damaged(&self, format: &OwnFormat, problem: String) -> Error {
        let remedy = format!(
            "If a newer Paddock wrote it, run that one. Otherwise delete it; {}.",
            format.cost_of_loss
        );
        Error::Damaged { path: self.path().join(format.name), offset: 0, problem, remedy }
    }

    fn replace(&self, name: &str, bytes: &[u8]) -> Result {
        self.root.replace(name, [bytes].into_iter()).during("write", || self.path().join(name))
    }
}

/// A small text file of Paddock's own, beside `version-2`.
pub struct OwnFormat {
    pub name: &'static str,
    /// Carries the version.
    pub first_line: &'static str,
    pub cost_of_loss: &'static str,
}

fn list(folder: &dyn Folder, kind: FileKind) -> Result<Vec<DataFile>> {
    let names = folder.list().during("list", || folder.path().to_owned())?;
    let mut files: Vec<_> =
        names.iter().filter_map(|name| DataFile::parse(name)).filter(|f| f.kind == kind).collect();
    files.sort();
    Ok(files)
}

pub fn sync(folder: &dyn Folder) -> Result {
    folder.sync().during("sync", || folder.path().to_owned())
}
