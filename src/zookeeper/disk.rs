//! A single server's commit stage: its log and snapshot threads.

use std::path::Path;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Instant;

use log::warn;

use super::driver::Message;
use super::helpers::{self, Helper, LogJob, Reporter, SnapshotJobs};
use super::worker::Worker;
use crate::config::Config;
use crate::database::ZkDatabase;
use crate::error::Result;
use crate::net::Commands;
use crate::protocol::Zxid;
use crate::status::Histogram;
use crate::storage::zookeeper::{DataDirectory, FileKind, RecoveredStore};
use crate::storage::{self, Secret, SnapshotSchedule};

pub struct Disk {
    log: Helper<mpsc::Sender<LogJob>>,
    snapshots: Helper<SnapshotJobs<()>>,
    schedule: SnapshotSchedule,
    /// The zxids of the newest snapshot, and of the one being written.
    last_snapshot: Option<Zxid>,
    snapshotting: Option<Zxid>,
    /// A snapshot begins once the log has rolled.
    is_rolling: bool,
    wants_snapshot: bool,
    restoring: Option<Restore>,
    pub sync_times: Arc<Mutex<Histogram>>,
}

struct Restore {
    database: ZkDatabase,
    done: mpsc::Sender<Result<Zxid, String>>,
    is_writing: bool,
}

impl Disk {
    pub fn open(
        config: &Config,
        data_dir: &Path,
        inbox: &Reporter,
    ) -> Result<(ZkDatabase, Secret, Self)> {
        let directory = Arc::new(DataDirectory::lock(data_dir, config.data_log_dir.as_deref())?);
        let RecoveredStore { database, log, secret, schedule } =
            storage::zookeeper::open(&directory, config.storage_options())?;
        let last_snapshot = directory.list(FileKind::Snapshot)?.last().map(|file| file.zxid);
        let sync_times = Arc::<Mutex<Histogram>>::default();
        let log = helpers::start_logging(log, sync_times.clone(), inbox)?;
        let (purged, retention) = (directory.clone(), config.retention());
        let snapshots = helpers::start_snapshotting(
            move |image, (), cancelled| {
                storage::zookeeper::write_snapshot(&directory, image, cancelled)
            },
            move |cancelled| {
                retention.map_or(Ok(()), |it| storage::zookeeper::purge(&purged, it, cancelled))
            },
            inbox,
        )?;
        let disk = Self {
            log,
            snapshots,
            schedule: config.schedule(schedule),
            last_snapshot,
            snapshotting: None,
            is_rolling: false,
            wants_snapshot: false,
            restoring: None,
            sync_times,
        };
        Ok((database, secret, disk))
    }

    /// Its zxid and its size.
    pub fn last_snapshot(&self) -> Option<(Zxid, u64)> {
        self.last_snapshot.map(|zxid| (zxid, self.schedule.snapshot_bytes))
    }

    pub fn want_snapshot(&mut self) {
        self.wants_snapshot = true;
    }

    pub fn restore(
        &mut self,
        database: ZkDatabase,
        done: mpsc::Sender<Result<Zxid, String>>,
        worker: &mut Worker,
    ) {
        if self.restoring.is_some() {
            _ = done.send(Err("another restore is under way".into()));
            return;
        }
        worker.pause();
        self.restoring = Some(Restore { database, done, is_writing: false });
    }

    fn end_restore(&mut self, written_bytes: Result<u64>, worker: &mut Worker) {
        let Restore { database, done, .. } = self.restoring.take().expect("it was begun");
        let zxid = database.last_applied();
        match &written_bytes {
            Ok(bytes) => (self.last_snapshot, self.schedule.snapshot_bytes) = (Some(zxid), *bytes),
            Err(error) => warn!("nothing was restored: {error}"),
        }
        worker.resume(written_bytes.is_ok().then_some(database));
        _ = done.send(written_bytes.map(|_| zxid).map_err(|error| error.to_string()));
    }

    pub fn handle(&mut self, message: Message, worker: &mut Worker) {
        match message {
            Message::Committed(batches) => {
                for batch in batches {
                    let bytes = batch.byte_length();
                    self.schedule.count(worker.handle_committed(batch), bytes);
                }
            }
            // With the image taken after the roll, recovery need not read the old log.
            Message::Rolled => {
                let (started, image) = (Instant::now(), worker.database().image());
                (self.is_rolling, self.snapshotting) = (false, Some(image.zxid));
                _ = self.snapshots.input.images.send((image, (), started.elapsed()));
            }
            Message::SnapshotEnded { bytes } => {
                if let Some((zxid, bytes)) = self.snapshotting.take().zip(bytes) {
                    (self.last_snapshot, self.schedule.snapshot_bytes) = (Some(zxid), bytes);
                }
            }
            Message::Restored(written_bytes) => self.end_restore(written_bytes, worker),
            _ => {}
        }
    }

    /// A helper that has ended takes no jobs, and has already told the server to stop.
    pub fn take_turn(&mut self, worker: &mut Worker) -> Commands {
        let commands = worker.take_turn();
        if let Some(batch) = worker.take_prepared() {
            _ = self.log.input.send(LogJob::Commit(batch));
        }
        let database = worker.database();
        if self.is_rolling || self.snapshotting.is_some() {
            // The snapshot thread is busy, and with it the name for an unfinished snapshot.
        } else if let Some(restore) = &mut self.restoring {
            if !restore.is_writing && database.last_applied() == database.last_prepared() {
                restore.is_writing = true;
                _ = self.log.input.send(LogJob::Restore(restore.database.image()));
            }
        } else if self.schedule.take_due() | std::mem::take(&mut self.wants_snapshot) {
            self.is_rolling = true;
            _ = self.log.input.send(LogJob::Roll);
        }
        commands
    }

    pub fn finish(self) -> Result {
        let snapshotted = self.snapshots.finish();
        self.log.finish().and(snapshotted)
    }
}
