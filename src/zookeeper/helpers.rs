//! The threads that block so that the worker need not: the poll loop, the log and snapshots.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{io, iter};

use log::{info, warn};

use super::driver::Message;
use crate::database::{Image, TxnBatch};
use crate::error::{Error, Result};
use crate::mutex::lock;
use crate::net::{Listener, PollHandle, PollLoop, Service};
use crate::status::Histogram;
use crate::storage::zookeeper::LogWriter;
use crate::tls::Renewer;

pub type Reporter = mpsc::Sender<Message>;

pub fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    thread::Builder::new().name(name.into()).spawn(work).map_err(Error::System)
}

pub fn join<T>(thread: JoinHandle<Result<T>>) -> Result<T> {
    let name = thread.thread().name().unwrap_or_default().to_owned();
    thread.join().unwrap_or_else(|_| Err(Error::System(io::Error::other(name + " panicked"))))
}

/// A thread that runs for as long as its input `I` exists. If it ends sooner, the server stops.
pub struct Helper<I> {
    pub input: I,
    /// Dropped after `input`, so dropping a helper ends its thread.
    thread: Joined,
}

struct Joined(Option<JoinHandle<Result>>);

impl Drop for Joined {
    fn drop(&mut self) {
        self.0.take().map(join);
    }
}

impl<I> Helper<I> {
    pub fn spawn(
        name: &str,
        input: I,
        reporter: &Reporter,
        work: impl FnOnce(&Reporter) -> Result + Send + 'static,
    ) -> Result<Self> {
        /// A guard, so that a panic stops the server too.
        struct StopOnExit(Reporter);
        impl Drop for StopOnExit {
            fn drop(&mut self) {
                _ = self.0.send(Message::Stop);
            }
        }
        let guard = StopOnExit(reporter.clone());
        let thread = spawn(name, move || {
            // The closure must own the whole guard, and not only its field.
            let guard = guard;
            work(&guard.0)
        })?;
        Ok(Self { input, thread: Joined(Some(thread)) })
    }

    /// Lets the thread finish what it was given, and returns how it ended.
    pub fn finish(self) -> Result {
        let Self { input, mut thread } = self;
        drop(input);
        thread.0.take().map_or(Ok(()), join)
    }
}

pub fn start_polling(services: Vec<Service>, reporter: &Reporter) -> Result<Helper<PollHandle>> {
    let renewer = start_renewing(&services, reporter)?;
    let (poll_loop, handle) = PollLoop::new(services).map_err(Error::System)?;
    Helper::spawn("paddock-poll", handle, reporter, |_| {
        let polled = poll_loop.run().map_err(Error::System);
        polled.and(renewer.map_or(Ok(()), Helper::finish))
    })
}

/// Picks up renewed certificates, if any port has TLS.
fn start_renewing(
    services: &[Service],
    reporter: &Reporter,
) -> Result<Option<Helper<mpsc::Sender<()>>>> {
    let listeners = services.iter().flat_map(|service| &service.listeners);
    let contexts: Vec<_> = listeners.filter_map(Listener::tls_context).cloned().collect();
    if contexts.is_empty() {
        return Ok(None);
    }
    let (running, stop) = mpsc::channel();
    let work = move |_: &Reporter| {
        Renewer(contexts).run(&stop);
        Ok(())
    };
    Helper::spawn("paddock-tls", running, reporter, work).map(Some)
}

pub enum LogJob {
    Commit(TxnBatch),
    Roll,
    /// Comes when nothing else is waiting to be written.
    Restore(Image),
}

/// Whatever gathers during one sync shares the next.
pub fn start_logging(
    mut log: LogWriter,
    sync_times: Arc<Mutex<Histogram>>,
    reporter: &Reporter,
) -> Result<Helper<mpsc::Sender<LogJob>>> {
    let (sender, jobs) = mpsc::channel();
    Helper::spawn("paddock-log", sender, reporter, move |reporter| {
        while let Ok(first) = jobs.recv() {
            let (mut batches, mut roll) = (Vec::new(), false);
            for job in iter::once(first).chain(jobs.try_iter()) {
                match job {
                    LogJob::Commit(batch) => batches.push(batch),
                    LogJob::Roll => roll = true,
                    LogJob::Restore(image) => {
                        let outcome;
                        (log, outcome) = log.restart_from(&image)?;
                        _ = reporter.send(Message::Restored(outcome));
                    }
                }
            }
            if !batches.is_empty() {
                let started = Instant::now();
                log = log.commit(&batches)?;
                lock(&sync_times).record_duration(started.elapsed());
                _ = reporter.send(Message::Committed(batches));
            }
            if roll {
                log = log.roll()?;
                _ = reporter.send(Message::Rolled);
            }
        }
        log.close()
    })
}

/// Dropping it abandons the snapshot being written.
pub struct SnapshotJobs<L> {
    /// Each with a label to store beside it, and how long the worker took to make it.
    pub images: mpsc::Sender<(Image, L, Duration)>,
    cancelled: Arc<AtomicBool>,
}

impl<L> Drop for SnapshotJobs<L> {
    fn drop(&mut self) {
        self.cancelled.store(true, Ordering::Relaxed);
    }
}

/// Files outlive `autopurge.purgeInterval` on an idle server too.
const IDLE_PURGE_INTERVAL: Duration = Duration::from_secs(3600);

/// A failure here loses nothing, since the log has it all, so the server goes on.
pub fn start_snapshotting<L: Send + 'static>(
    write: impl Fn(&Image, &L, &AtomicBool) -> Result<u64> + Send + 'static,
    purge: impl Fn(&AtomicBool) -> Result + Send + 'static,
    reporter: &Reporter,
) -> Result<Helper<SnapshotJobs<L>>> {
    let (sender, images) = mpsc::channel();
    let cancelled = Arc::new(AtomicBool::new(false));
    let jobs = SnapshotJobs { images: sender, cancelled: cancelled.clone() };
    Helper::spawn("paddock-snapshot", jobs, reporter, move |reporter| {
        let purge = || {
            purge(&cancelled).unwrap_or_else(|error| warn!("old files were not purged: {error}"))
        };
        purge();
        loop {
            let (image, label, pause) = match images.recv_timeout(IDLE_PURGE_INTERVAL) {
                Ok(job) => job,
                Err(mpsc::RecvTimeoutError::Timeout) => {
                    purge();
                    continue;
                }
                Err(mpsc::RecvTimeoutError::Disconnected) => return Ok(()),
            };
            let (started, zxid) = (Instant::now(), image.zxid);
            let outcome = write(&image, &label, &cancelled);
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
                Err(_) if cancelled.load(Ordering::Relaxed) => {}
                Err(error) => warn!("no snapshot was taken: {error}"),
            }
            _ = reporter.send(Message::SnapshotEnded { bytes: outcome.ok() });
        }
    })
}
