//! The files that a manifest lists: their names, and how they come and go.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use log::debug;

use super::Checkpoint;
use super::base_dirs::{BaseDirs, list, open_folder, remove, rename};
use super::manifest::{Manifest, Segment};
use super::segment::{Salt, SegmentWriter};
use crate::database::Image;
use crate::error::{FileContext, Result};
use crate::mutex::lock;
use crate::storage::Retention;
use crate::storage::files::folder::{DiskFile, Folder};
use crate::storage::files::layout::RAFT_FOLDER;
use crate::storage::snapshot::writer::write_unfinished;
use crate::storage::zookeeper::directory::sync;
use crate::storage::zookeeper::purge::counts_as_kept;
use crate::storage::zookeeper::{DataFile, FileKind};

/// A snapshot on its way from the leader.
pub const RECEIVING: &str = "receiving.tmp";

/// The files that carry a number.
#[derive(Clone, Copy)]
pub enum Series {
    /// Counted from 1.
    Segment,
    /// By index.
    Snapshot,
    /// A snapshot that has arrived and is not yet installed, by index.
    Received,
}

impl Series {
    fn prefix(self) -> &'static str {
        match self {
            Self::Segment => "segment-",
            Self::Snapshot => "snapshot-",
            Self::Received => "received-",
        }
    }

    pub fn name(self, number: u64) -> String {
        format!("{}{number:010}", self.prefix())
    }
}

impl Checkpoint {
    pub(super) fn file(&self) -> DataFile {
        let name = Series::Snapshot.name(self.index);
        DataFile { kind: FileKind::Snapshot, zxid: self.zxid, name }
    }
}

pub struct Store {
    /// Holds the manifest too.
    pub snapshots: Arc<dyn Folder>,
    pub logs: Arc<dyn Folder>,
    manifest: Mutex<Manifest>,
    /// Snapshots share a temporary name.
    writing_snapshot: Mutex<()>,
}

impl Store {
    pub fn open(base_dirs: &BaseDirs) -> Result<Self> {
        let snapshots = open_folder(&*base_dirs.data, RAFT_FOLDER)?;
        let logs = open_folder(&**base_dirs.logs.as_ref().unwrap_or(&base_dirs.data), RAFT_FOLDER)?;
        let manifest = Mutex::new(Manifest::load(&*snapshots)?);
        Ok(Self { snapshots, logs, manifest, writing_snapshot: Mutex::default() })
    }

    pub fn manifest(&self) -> Manifest {
        lock(&self.manifest).clone()
    }

    /// After a failure, the disk may hold either manifest.
    pub fn amend(&self, change: impl FnOnce(&mut Manifest)) -> Result {
        let mut current = lock(&self.manifest);
        let mut changed = current.clone();
        change(&mut changed);
        changed.save(&*self.snapshots)?;
        *current = changed;
        Ok(())
    }

    fn folder(&self, series: Series) -> &dyn Folder {
        match series {
            Series::Segment => &*self.logs,
            Series::Snapshot | Series::Received => &*self.snapshots,
        }
    }

    pub fn path_of(&self, series: Series, number: u64) -> PathBuf {
        self.folder(series).path().join(series.name(number))
    }

    pub fn open_file(&self, series: Series, number: u64) -> Result<Box<dyn DiskFile>> {
        let opened = self.folder(series).open(&series.name(number));
        opened.during("open", || self.path_of(series, number))
    }

    /// The files that are there, listed or not.
    pub fn numbers(&self, series: Series) -> Result<Vec<u64>> {
        let names = list(self.folder(series))?;
        Ok(names
            .iter()
            .filter_map(|name| name.strip_prefix(series.prefix())?.parse().ok())
            .collect())
    }

    pub fn remove_where(&self, series: Series, is_needless: impl Fn(u64) -> bool) -> Result {
        for number in self.numbers(series)?.into_iter().filter(|&number| is_needless(number)) {
            debug!("removing {}", series.name(number));
            let (folder, name) = (self.folder(series), series.name(number));
            match series {
                // The log's own thread removes these too, and has no time to spare.
                Series::Received => remove(folder, &name)?,
                _ => {
                    folder.remove_gently(&name).during("remove", || self.path_of(series, number))?
                }
            }
        }
        Ok(())
    }

    /// Makes the next segment, which counts for nothing until `switch_to`.
    pub fn create_segment(&self) -> Result<SegmentWriter> {
        let manifest = self.manifest();
        let number = manifest.next_segment();
        let created = self.logs.create_afresh(&Series::Segment.name(number));
        let writer = created
            .and_then(|handle| SegmentWriter::start(handle, number, Salt::new(&manifest, number)))
            .during("create", || self.path_of(Series::Segment, number))?;
        sync(&*self.logs)?;
        Ok(writer)
    }

    /// Lists `next`, together with a `change` that seals the segment before it.
    pub fn switch_to(&self, next: &SegmentWriter, change: impl FnOnce(&mut Manifest)) -> Result {
        let mut emptied = None;
        self.amend(|manifest| {
            change(manifest);
            emptied = manifest.segments.pop_if(|segment| segment.is_empty());
            manifest.segments.push(Segment { number: next.number, seal: None });
        })?;
        emptied.map_or(Ok(()), |old| remove(&*self.logs, &Series::Segment.name(old.number)))
    }

    pub fn add_snapshot(
        &self,
        checkpoint: &Checkpoint,
        image: &Image,
        cancelled: &AtomicBool,
    ) -> Result<u64> {
        let _turn = lock(&self.writing_snapshot);
        let bytes = write_snapshot(&*self.snapshots, checkpoint, image, cancelled)?;
        self.amend(|manifest| manifest.add_checkpoint(checkpoint))?;
        Ok(bytes)
    }

    /// What is left when `cancelled` is set goes with the next files to be purged.
    pub fn purge(&self, retention: Retention, cancelled: &AtomicBool) -> Result {
        let manifest = self.manifest();
        let is_old = |it: &&Checkpoint| retention.is_old_enough(&*self.snapshots, &it.file());
        let checkpoints: Vec<_> = manifest.checkpoints.iter().filter(is_old).collect();
        // Verifying reads every counted snapshot, so first see whether anything could come of it.
        let Some(best) = checkpoints.iter().nth_back(retention.snapshots.saturating_sub(1)) else {
            return Ok(());
        };
        if best.index == manifest.checkpoints[0].index
            && manifest.needless_segments(best.index) == 0
        {
            return Ok(());
        }
        let mut valid = checkpoints.iter().rev().filter(|checkpoint| {
            counts_as_kept(&checkpoint.file(), self.open_file(Series::Snapshot, checkpoint.index))
        });
        let Some(oldest_kept) = valid.nth(retention.snapshots.saturating_sub(1)) else {
            return Ok(());
        };
        let (floor, mut first_segment) = (oldest_kept.index, 0);
        self.amend(|manifest| {
            manifest.checkpoints.retain(|checkpoint| checkpoint.index >= floor);
            manifest.segments.drain(..manifest.needless_segments(floor));
            manifest.floor = manifest.floor.max(Some(floor));
            first_segment = manifest.segments.first().map_or(0, |segment| segment.number);
        })?;
        let firsts = [
            (Series::Segment, first_segment),
            (Series::Snapshot, floor),
            (Series::Received, floor),
        ];
        for (series, first) in firsts {
            self.remove_where(series, |it| it < first && !cancelled.load(Ordering::Relaxed))?;
        }
        sync(&*self.logs)?;
        sync(&*self.snapshots)
    }
}

/// Returns its size once it is durable.
pub fn write_snapshot(
    folder: &dyn Folder,
    checkpoint: &Checkpoint,
    image: &Image,
    cancelled: &AtomicBool,
) -> Result<u64> {
    let name = Series::Snapshot.name(checkpoint.index);
    let bytes =
        write_unfinished(folder, image, cancelled).during("write", || folder.path().join(&name))?;
    rename(folder, FileKind::Snapshot.unfinished_name(), &name)?;
    Ok(bytes)
}
