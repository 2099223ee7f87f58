//! The log thread and the snapshot thread, which every stage with a data directory runs.

use std::iter;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::RecvTimeoutError;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use log::{info, warn};

use crate::database::{Image, ZkDatabase};
use crate::error::Result;
use crate::mutex::lock;
use crate::status::Histogram;
use crate::thread::{Helper, Jobs, Supervisor};

/// Files must go after `autopurge.purgeInterval` on an idle server too.
const IDLE_PURGE_INTERVAL: Duration = Duration::from_secs(3600);

/// How long the log's appends have taken, including their syncs.
#[derive(Clone, Default)]
pub struct SyncTimes(Arc<Mutex<Histogram>>);

impl SyncTimes {
    pub fn measure<T>(&self, append: impl FnOnce() -> T) -> T {
        let started = Instant::now();
        let outcome = append();
        lock(&self.0).record(started.elapsed().as_micros() as u64);
        outcome
    }

    pub fn get(&self) -> Histogram {
        *lock(&self.0)
    }
}

/// Starts the thread that owns `log`.
///
/// The jobs that gather while one `write` runs all go to the next, so they share one sync. A `write`
/// that fails consumes the log and stops the server: the system may have dropped the data, and would
/// report the next sync as a success. Dropping the helper writes what is queued and closes the log.
pub fn start_log_thread<L: Send + 'static, J: Send + 'static>(
    supervisor: &Supervisor,
    mut log: L,
    write: impl Fn(L, Vec<J>) -> Result<L> + Send + 'static,
    close: fn(L) -> Result,
) -> Result<Helper<J>> {
    supervisor.spawn_helper("paddock-log", move |Jobs { queue, .. }| {
        while let Ok(first) = queue.recv() {
            log = write(log, iter::once(first).chain(queue.try_iter()).collect())?;
        }
        close(log)
    })
}

/// Work for the snapshot thread.
pub enum SnapshotTask<L> {
    /// Writes a snapshot, and then purges.
    Write(SnapshotJob<L>),
    #[cfg(feature = "cluster")]
    Purge,
}

/// A snapshot to write, with a label of type `L` to store beside it.
pub struct SnapshotJob<L> {
    pub image: Image,
    label: L,
    /// How long the worker took to make the image.
    pause: Duration,
}

impl<L> SnapshotJob<L> {
    pub fn of(database: &ZkDatabase, label: L) -> Self {
        let started = Instant::now();
        Self { image: database.image(), label, pause: started.elapsed() }
    }
}

/// Starts the thread that writes snapshots and purges old files. `report` is given the size of each
/// snapshot, or `None` if it failed.
///
/// A failure loses nothing, since the log has every transaction, so the server goes on. For the same
/// reason, dropping the helper abandons the snapshot that is being written.
pub fn start_snapshot_thread<L: Send + 'static>(
    supervisor: &Supervisor,
    write: impl Fn(&Image, &L, &AtomicBool) -> Result<u64> + Send + 'static,
    purge: impl Fn(&AtomicBool) -> Result + Send + 'static,
    report: impl Fn(Option<u64>) + Send + 'static,
) -> Result<Helper<SnapshotTask<L>>> {
    supervisor.spawn_helper("paddock-snapshot", move |Jobs { queue, is_closed }| {
        let purge = || {
            purge(&is_closed).unwrap_or_else(|error| warn!("old files were not purged: {error}"))
        };
        purge();
        loop {
            let job = queue.recv_timeout(IDLE_PURGE_INTERVAL);
            let SnapshotJob { image, label, pause } = match job {
                Ok(SnapshotTask::Write(job)) => job,
                #[cfg(feature = "cluster")]
                Ok(SnapshotTask::Purge) => {
                    purge();
                    continue;
                }
                Err(RecvTimeoutError::Timeout) => {
                    purge();
                    continue;
                }
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            };
            let (started, zxid) = (Instant::now(), image.zxid);
            let outcome = write(&image, &label, &is_closed);
            // While an image exists, every changed node is kept twice.
            drop(image);
            match &outcome {
                Ok(bytes) => {
                    let (time_ms, pause_us) = (started.elapsed().as_millis(), pause.as_micros());
                    info!(
                        "wrote a snapshot of zxid {zxid}: {bytes} bytes in {time_ms} ms, \
                         after a pause of {pause_us} us"
                    );
                    purge();
                }
                Err(_) if is_closed.load(Ordering::Relaxed) => {}
                Err(error) => warn!("no snapshot was taken: {error}"),
            }
            report(outcome.ok());
        }
    })
}
