//! The worker thread: feeds the [`Worker`] messages and the time, and carries out its wishes.

use std::sync::{Arc, mpsc};
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use log::{info, warn};

use super::helpers::{self, Helper, LogJob, SnapshotJobs};
use super::sessions::Sessions;
use super::worker::{Now, Worker};
use crate::config::Config;
use crate::database::{TxnBatch, ZkDatabase};
use crate::error::{Error, Result};
use crate::net::{Events, Listener, PollHandle};
use crate::protocol::{SessionId, Zxid};
use crate::storage::{self, DataDirectory, Opened, Secret, SnapshotSchedule};

/// The worker's queue. Flow control on each connection bounds it.
pub enum Message {
    Net(Events),
    Committed(Vec<TxnBatch>),
    /// With its size if it succeeded.
    SnapshotEnded {
        bytes: Option<u64>,
    },
    /// Answered, with whether it found its target, once its effect is committed.
    Fault(Fault, mpsc::Sender<bool>),
    Stop,
}

pub enum Fault {
    ExpireSession(SessionId),
    DropConnections,
}

/// What a stopped server hands to its next start.
pub struct Remains {
    pub inbox: mpsc::Receiver<Message>,
    /// Its data, if it has no directory.
    pub memory: Option<(ZkDatabase, Secret)>,
}

pub struct Driver {
    worker: Worker,
    poll: Helper<PollHandle>,
    /// `None` in memory.
    disk: Option<Disk>,
    /// Each waits for the zxid beside it.
    faults: Vec<(Zxid, bool, mpsc::Sender<bool>)>,
}

struct Disk {
    log: Helper<mpsc::Sender<LogJob>>,
    snapshots: Helper<SnapshotJobs>,
    schedule: SnapshotSchedule,
    is_snapshotting: bool,
}

impl Driver {
    pub fn start(
        config: Config,
        listener: Listener,
        memory: Option<(ZkDatabase, Secret)>,
        inbox: &mpsc::Sender<Message>,
    ) -> Result<Self> {
        if config.skip_acl {
            warn!("skipACL is on, so every client may do anything");
        }
        let (database, secret, disk) = match (&config.data_dir, memory) {
            (None, Some((database, secret))) => (database, secret, None),
            (Some(data_dir), _) => {
                let directory = DataDirectory::lock(data_dir, config.data_log_dir.as_deref())?;
                let (database, secret, disk) = Disk::open(directory, &config, inbox)?;
                (database, secret, Some(disk))
            }
            (None, None) => {
                info!("keeping data in memory alone");
                (ZkDatabase::new(config.rules()), Secret::random()?, None)
            }
        };
        let poll = helpers::start_polling(listener, config.max_request_bytes, inbox)?;
        let first_id = getrandom::u64().map_err(|error| Error::System(error.into()))?;
        let now = now();
        let sessions = Sessions::new(database.sessions(), secret, first_id, now.instant);
        Ok(Self {
            worker: Worker::new(config, database, sessions, now),
            poll,
            disk,
            faults: Vec::new(),
        })
    }

    pub fn run(mut self, inbox: mpsc::Receiver<Message>) -> Result<Remains> {
        let mut is_stopping = false;
        while !is_stopping {
            let wait = self.worker.deadline().saturating_duration_since(Instant::now());
            let first = inbox.recv_timeout(wait).ok();
            self.worker.set_time(now());
            // All of them, so that no session is judged while its ping lies in the queue.
            for message in first.into_iter().chain(inbox.try_iter()) {
                is_stopping |= matches!(message, Message::Stop);
                self.handle(message);
            }
            self.finish_turn();
        }
        self.shut_down(inbox)
    }

    fn handle(&mut self, message: Message) {
        match (message, &mut self.disk) {
            (Message::Net(events), _) => {
                events.into_iter().for_each(|(id, event)| self.worker.handle_event(id, event));
            }
            (Message::Committed(batches), disk) => {
                for batch in batches {
                    let bytes = batch.byte_length();
                    let txns = self.worker.handle_committed(batch);
                    disk.iter_mut().for_each(|disk| disk.schedule.count(txns, bytes));
                }
            }
            (Message::SnapshotEnded { bytes }, Some(disk)) => {
                disk.is_snapshotting = false;
                disk.schedule.snapshot_bytes = bytes.unwrap_or(disk.schedule.snapshot_bytes);
            }
            (Message::Fault(fault, done), _) => {
                let has_hit = match fault {
                    Fault::ExpireSession(session) => self.worker.expire_now(session),
                    Fault::DropConnections => self.worker.drop_connections(),
                };
                self.faults.push((self.worker.database().last_prepared(), has_hit, done));
            }
            (Message::SnapshotEnded { .. }, None) | (Message::Stop, _) => {}
        }
    }

    /// A helper that has ended takes no jobs, and has already told the server to stop.
    fn finish_turn(&mut self) {
        let commands = self.worker.take_turn();
        // The log first, since its work takes longest.
        match (self.worker.take_prepared(), &self.disk) {
            (Some(batch), Some(disk)) => _ = disk.log.input.send(LogJob::Commit(batch)),
            (Some(batch), None) => _ = self.worker.handle_committed(batch),
            (None, _) => {}
        }
        if !commands.is_empty() {
            self.poll.input.send(commands);
        }
        let applied = self.worker.database().last_applied();
        for (_, has_hit, done) in self.faults.extract_if(.., |(zxid, ..)| *zxid <= applied) {
            _ = done.send(has_hit);
        }
        if let Some(disk) = &mut self.disk
            && !disk.is_snapshotting
            && disk.schedule.take_due()
        {
            disk.is_snapshotting = true;
            _ = disk.log.input.send(LogJob::Roll);
            let (started, image) = (Instant::now(), self.worker.database().image());
            _ = disk.snapshots.input.images.send((image, started.elapsed()));
        }
    }

    /// Answers the writes that reach the disk, so that a clean stop leaves none in doubt.
    fn shut_down(mut self, inbox: mpsc::Receiver<Message>) -> Result<Remains> {
        let is_in_memory = self.disk.is_none();
        self.worker.stop_taking_requests();
        let stored = self.disk.take().map_or(Ok(()), |disk| {
            let snapshotted = disk.snapshots.finish();
            disk.log.finish().and(snapshotted)
        });
        for message in inbox.try_iter().collect::<Vec<_>>() {
            self.handle(message);
        }
        self.poll.input.send(self.worker.take_turn());
        stored.and(self.poll.finish())?;
        Ok(Remains { inbox, memory: is_in_memory.then(|| self.worker.into_data()) })
    }
}

impl Disk {
    fn open(
        directory: DataDirectory,
        config: &Config,
        inbox: &mpsc::Sender<Message>,
    ) -> Result<(ZkDatabase, Secret, Self)> {
        if !config.force_sync {
            warn!("forceSync is off, so a power failure can lose acknowledged writes");
        }
        let directory = Arc::new(directory);
        let Opened { database, log, secret, mut schedule } =
            storage::open(&directory, config.storage_options())?;
        schedule.max_txns = config.snapshot_every_txns;
        schedule.max_log_bytes = config.snapshot_every_bytes;
        let log = helpers::start_logging(log, inbox)?;
        let snapshots = helpers::start_snapshotting(directory, config.retention(), inbox)?;
        Ok((database, secret, Self { log, snapshots, schedule, is_snapshotting: false }))
    }
}

fn now() -> Now {
    let since_1970 = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    Now { instant: Instant::now(), wall_ms: since_1970.as_millis() as i64 }
}
