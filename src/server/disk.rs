//! A single server's commit stage: its log and snapshot threads.

use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use super::driver::Message;
use super::helpers::{self, Helper, LogJob, Reporter, SnapshotJobs};
use super::worker::Worker;
use crate::config::Config;
use crate::database::ZkDatabase;
use crate::error::Result;
use crate::net::Commands;
use crate::storage::{self, DataDirectory, Opened, Secret, SnapshotSchedule};

pub struct Disk {
    log: Helper<mpsc::Sender<LogJob>>,
    snapshots: Helper<SnapshotJobs<()>>,
    schedule: SnapshotSchedule,
    is_snapshotting: bool,
}

impl Disk {
    pub fn open(
        config: &Config,
        data_dir: &Path,
        inbox: &Reporter,
    ) -> Result<(ZkDatabase, Secret, Self)> {
        let directory = Arc::new(DataDirectory::lock(data_dir, config.data_log_dir.as_deref())?);
        let Opened { database, log, secret, schedule } =
            storage::open(&directory, config.storage_options())?;
        let log = helpers::start_logging(log, inbox)?;
        let (purged, retention) = (directory.clone(), config.retention());
        let snapshots = helpers::start_snapshotting(
            move |image, (), cancelled| storage::write_snapshot(&directory, image, cancelled),
            move || retention.map_or(Ok(()), |retention| storage::purge(&purged, retention)),
            inbox,
        )?;
        Ok((
            database,
            secret,
            Self { log, snapshots, schedule: config.schedule(schedule), is_snapshotting: false },
        ))
    }

    pub fn handle(&mut self, message: Message, worker: &mut Worker) {
        match message {
            Message::Committed(batches) => {
                for batch in batches {
                    let bytes = batch.byte_length();
                    self.schedule.count(worker.handle_committed(batch), bytes);
                }
            }
            Message::SnapshotEnded { bytes } => {
                self.is_snapshotting = false;
                self.schedule.snapshot_bytes = bytes.unwrap_or(self.schedule.snapshot_bytes);
            }
            _ => {}
        }
    }

    /// A helper that has ended takes no jobs, and has already told the server to stop.
    pub fn take_turn(&mut self, worker: &mut Worker) -> Commands {
        let commands = worker.take_turn();
        if let Some(batch) = worker.take_prepared() {
            _ = self.log.input.send(LogJob::Commit(batch));
        }
        if !self.is_snapshotting && self.schedule.take_due() {
            self.is_snapshotting = true;
            _ = self.log.input.send(LogJob::Roll);
            let (started, image) = (Instant::now(), worker.database().image());
            _ = self.snapshots.input.images.send((image, (), started.elapsed()));
        }
        commands
    }

    pub fn finish(self) -> Result {
        let snapshotted = self.snapshots.finish();
        self.log.finish().and(snapshotted)
    }
}
