//! The worker thread: feeds the [`Worker`] messages and the time, and carries out its wishes.

use std::net::SocketAddr;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use log::{info, warn};

use super::helpers::{self, Helper, LogJob, SnapshotJobs};
use super::sessions::Sessions;
use super::worker::Worker;
use crate::clock::Now;
use crate::config::Config;
use crate::database::{TxnBatch, ZkDatabase};
use crate::error::{Error, Result};
#[cfg(feature = "eureka")]
use crate::eureka;
use crate::net::{Events, Listener, PollHandle, Service};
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
    /// Before `poll`, which runs until this has let go of it too.
    #[cfg(feature = "eureka")]
    eureka: Option<Helper<eureka::server::Running>>,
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
    /// Without ZooKeeper's clients to serve, the worker only holds the other threads. Leaves in
    /// `config` the ports that were bound.
    pub fn start(
        config: &mut Config,
        memory: Option<(ZkDatabase, Secret)>,
        inbox: &mpsc::Sender<Message>,
    ) -> Result<Self> {
        // First, so that a server that cannot listen leaves the data directory alone.
        let listener = config.zookeeper.then(|| listen(&mut config.address)).transpose()?;
        #[cfg(feature = "eureka")]
        let http = config.eureka.as_mut().map(|eureka| listen(&mut eureka.address)).transpose()?;
        let (database, secret, disk) = load(config, memory, inbox)?;

        let services = Vec::from_iter(listener.map(|listener| {
            let inbox = inbox.clone();
            let report = Box::new(move |events| _ = inbox.send(Message::Net(events)));
            Service { listener, max_frame_bytes: Some(config.max_request_bytes), report }
        }));
        #[cfg(not(feature = "eureka"))]
        let poll = helpers::start_polling(services, inbox)?;
        #[cfg(feature = "eureka")]
        let (poll, eureka) = start_polling_with_eureka(services, http, config, inbox)?;
        let first_id = getrandom::u64().map_err(|error| Error::System(error.into()))?;
        let now = Now::read();
        let sessions = Sessions::new(database.sessions(), secret, first_id, now.instant);
        Ok(Self {
            worker: Worker::new(config.clone(), database, sessions, now),
            #[cfg(feature = "eureka")]
            eureka,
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
            self.worker.set_time(Now::read());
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
        #[cfg(feature = "eureka")]
        let stored = stored.and(self.eureka.map_or(Ok(()), Helper::finish));
        stored.and(self.poll.finish())?;
        Ok(Remains { inbox, memory: is_in_memory.then(|| self.worker.into_data()) })
    }
}

fn listen(address: &mut SocketAddr) -> Result<Listener> {
    let asked = *address;
    let cannot_listen = |cause| Error::Listen { address: asked, cause };
    let listener = Listener::bind(asked).map_err(cannot_listen)?;
    *address = listener.local_address().map_err(cannot_listen)?;
    Ok(listener)
}

fn load(
    config: &Config,
    memory: Option<(ZkDatabase, Secret)>,
    inbox: &mpsc::Sender<Message>,
) -> Result<(ZkDatabase, Secret, Option<Disk>)> {
    if config.skip_acl {
        warn!("skipACL is on, so every client may do anything");
    }
    if config.data_dir.is_none() {
        info!("keeping data in memory alone");
    }
    Ok(match (config.data_dir.as_ref().filter(|_| config.zookeeper), memory) {
        (Some(data_dir), _) => {
            let directory = DataDirectory::lock(data_dir, config.data_log_dir.as_deref())?;
            let (database, secret, disk) = Disk::open(directory, config, inbox)?;
            (database, secret, Some(disk))
        }
        (None, Some((database, secret))) => (database, secret, None),
        (None, None) => (ZkDatabase::new(config.rules()), Secret::random()?, None),
    })
}

#[cfg(feature = "eureka")]
fn start_polling_with_eureka(
    mut services: Vec<Service>,
    http: Option<Listener>,
    config: &Config,
    inbox: &mpsc::Sender<Message>,
) -> Result<(Helper<PollHandle>, Option<Helper<eureka::server::Running>>)> {
    let Some((listener, settings)) = http.zip(config.eureka.clone()) else {
        return Ok((helpers::start_polling(services, inbox)?, None));
    };
    let (registry, running) = eureka::server::Driver::open(settings, config.data_dir.as_deref())?;
    services.push(registry.service(listener));
    let poll = helpers::start_polling(services, inbox)?;
    let handle = poll.input.clone();
    let eureka = Helper::spawn("paddock-eureka", running, inbox, move |_| registry.run(&handle))?;
    Ok((poll, Some(eureka)))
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
