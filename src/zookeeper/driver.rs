//! The worker thread: feeds the [`Worker`] messages and the time, and carries out its wishes.

use std::net::SocketAddr;
use std::sync::mpsc;
use std::time::Instant;

use log::{info, warn};

#[cfg(feature = "cluster")]
use super::calls::CallDriver;
use super::disk::Disk;
use super::helpers::{Helper, Reporter};
use super::inspection::Inspection;
#[cfg(feature = "cluster")]
use super::quorum::Quorum;
#[cfg(feature = "admin")]
use super::web;
use super::words::Words;
use super::worker::Worker;
use crate::clock::Now;
#[cfg(feature = "cluster")]
use crate::cluster::Done;
use crate::config::Config;
use crate::database::{TxnBatch, ZkDatabase};
use crate::error::{Error, Result};
use crate::net::{ConnectionId, Events, Listener, PollHandle, Service};
use crate::protocol::{SessionId, Zxid};
use crate::storage::Secret;

/// The worker's queue. Flow control on each connection bounds it.
pub enum Message {
    Net(Events),
    WordAnswered(ConnectionId, String),
    Committed(Vec<TxnBatch>),
    /// All that is committed from here on goes to a new log.
    Rolled,
    /// With its size if it succeeded.
    SnapshotEnded {
        bytes: Option<u64>,
    },
    /// With the size of the snapshot, if the data has been replaced.
    Restored(Result<u64>),
    #[cfg(feature = "admin")]
    Visit(crate::admin::web::Visit),
    #[cfg(feature = "cluster")]
    Peers(Events),
    #[cfg(feature = "cluster")]
    Done(Done),
    /// Asks for a turn, since another thread has queued a call or an answer.
    #[cfg(feature = "cluster")]
    Wake,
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
    /// Before `web`, whose threads may be waiting for a call to end.
    #[cfg(feature = "cluster")]
    calls: CallDriver,
    /// Before `poll`, which runs until this has let go of it too.
    #[cfg(feature = "admin")]
    web: web::Threads,
    poll: Helper<PollHandle>,
    commit: Commit,
    words: Words,
    /// Each waits for the zxid beside it.
    faults: Vec<(Zxid, bool, mpsc::Sender<bool>)>,
}

/// What it takes for a prepared transaction to count.
pub enum Commit {
    AtOnce,
    Sync(Box<Disk>),
    #[cfg(feature = "cluster")]
    Quorum(Box<Quorum>),
}

impl Driver {
    /// Without ZooKeeper's clients to serve, the worker only holds the other threads. Leaves in
    /// `config` the ports that were bound.
    pub fn start(
        config: &mut Config,
        memory: Option<(ZkDatabase, Secret)>,
        inbox: &Reporter,
    ) -> Result<Self> {
        // First, so that a server that cannot listen leaves the data directory alone.
        let mut services = vec![super::client_ports::open(config, inbox)?];
        #[cfg(feature = "admin")]
        let http = web::Listeners::bind(config)?;
        let (worker, commit) = load(config, memory, &mut services, inbox)?;
        #[cfg(not(feature = "admin"))]
        let poll = super::helpers::start_polling(services, inbox)?;
        #[cfg(all(feature = "admin", not(feature = "cluster")))]
        let (poll, web, _) = http.serve(services, config, inbox, None)?;
        #[cfg(all(feature = "cluster", not(feature = "admin")))]
        let calls = CallDriver::new(inbox);
        #[cfg(all(feature = "admin", feature = "cluster"))]
        let (poll, web, calls) = {
            let mut calls = CallDriver::new(inbox);
            let caller = config.ensemble.is_some().then(|| calls.caller());
            let (poll, web, callee) = http.serve(services, config, inbox, caller)?;
            calls.callee = callee;
            (poll, web, calls)
        };
        // Not within the literal, whose parts would then be dropped in the wrong order.
        let words = Words::start(config.clone(), inbox)?;
        Ok(Self {
            worker,
            #[cfg(feature = "cluster")]
            calls,
            #[cfg(feature = "admin")]
            web,
            poll,
            commit,
            words,
            faults: Vec::new(),
        })
    }

    pub fn run(mut self, inbox: mpsc::Receiver<Message>) -> Result<Remains> {
        let mut is_stopping = false;
        while !is_stopping || self.is_needed() {
            let wait = self.deadline().saturating_duration_since(Instant::now());
            let first = inbox.recv_timeout(wait).ok();
            self.set_time(Now::read());
            // All of them, so that no session is judged while its ping lies in the queue.
            for message in first.into_iter().chain(inbox.try_iter()) {
                is_stopping |= matches!(message, Message::Stop);
                self.handle(message)?;
            }
            #[cfg(all(feature = "eureka", feature = "cluster"))]
            if is_stopping && matches!(self.commit, Commit::Quorum(_)) {
                self.web.stop_eureka();
            }
            self.finish_turn()?;
        }
        self.shut_down(inbox)
    }

    fn deadline(&self) -> Instant {
        match &self.commit {
            #[cfg(feature = "cluster")]
            Commit::Quorum(quorum) => quorum.node.deadline().min(self.worker.deadline()),
            _ => self.worker.deadline(),
        }
    }

    fn set_time(&mut self, now: Now) {
        self.worker.set_time(now);
        #[cfg(feature = "cluster")]
        if let Commit::Quorum(quorum) = &mut self.commit {
            quorum.node.set_time(now.instant);
        }
    }

    /// Whether a server that has been asked to stop should stay a moment longer.
    fn is_needed(&self) -> bool {
        match &self.commit {
            #[cfg(feature = "cluster")]
            Commit::Quorum(quorum) => {
                #[cfg(feature = "eureka")]
                if self.web.is_eureka_running() && quorum.may_delay_stop() {
                    return true;
                }
                quorum.is_needed(&self.worker)
            }
            _ => false,
        }
    }

    fn handle(&mut self, message: Message) -> Result {
        match (message, &mut self.commit) {
            (Message::Net(events), _) => {
                events.into_iter().for_each(|(id, event)| self.worker.handle_event(id, event));
            }
            (Message::WordAnswered(id, answer), _) => {
                self.words.note_answered();
                self.poll.input.send(self.worker.answer_word(id, answer));
            }
            (Message::Fault(fault, done), _) => {
                let has_hit = match fault {
                    Fault::ExpireSession(session) => self.worker.expire_now(session),
                    Fault::DropConnections => self.worker.drop_connections(),
                };
                self.faults.push((self.worker.database().last_prepared(), has_hit, done));
            }
            #[cfg(feature = "admin")]
            (Message::Visit(visit), commit) => {
                visit(&mut Inspection { worker: &mut self.worker, commit })
            }
            (message, Commit::Sync(disk)) => disk.handle(message, &mut self.worker),
            #[cfg(feature = "cluster")]
            (message, Commit::Quorum(quorum)) => quorum.handle(message, &mut self.worker)?,
            (_, Commit::AtOnce) => {}
        }
        Ok(())
    }

    fn finish_turn(&mut self) -> Result {
        let mut commands = match &mut self.commit {
            Commit::AtOnce => {
                let commands = self.worker.take_turn();
                self.worker.take_prepared().map(|batch| self.worker.handle_committed(batch));
                commands
            }
            Commit::Sync(disk) => disk.take_turn(&mut self.worker),
            #[cfg(feature = "cluster")]
            Commit::Quorum(quorum) => quorum.take_turn(&mut self.worker, &mut self.calls)?,
        };
        let mut server = Inspection { worker: &mut self.worker, commit: &mut self.commit };
        self.words.take_turn(&mut server, &mut commands);
        if !commands.is_empty() {
            self.poll.input.send(commands);
        }
        let database = self.worker.database();
        // A leader that is deposed takes back what it had prepared.
        self.faults.retain(|(zxid, ..)| *zxid <= database.last_prepared());
        for (_, has_hit, done) in
            self.faults.extract_if(.., |(zxid, ..)| *zxid <= database.last_applied())
        {
            _ = done.send(has_hit);
        }
        Ok(())
    }

    /// Answers the writes that reach the disk, so that a clean stop leaves none in doubt.
    fn shut_down(mut self, inbox: mpsc::Receiver<Message>) -> Result<Remains> {
        let is_in_memory = matches!(self.commit, Commit::AtOnce);
        self.worker.stop_taking_requests();
        #[cfg(feature = "cluster")]
        drop(self.calls);
        let stored = match self.commit {
            Commit::AtOnce => Ok(()),
            Commit::Sync(disk) => disk.finish(),
            #[cfg(feature = "cluster")]
            Commit::Quorum(quorum) => quorum.finish(),
        };
        for message in inbox.try_iter() {
            if let Message::Committed(batches) = message {
                batches.into_iter().for_each(|batch| _ = self.worker.handle_committed(batch));
            }
        }
        self.poll.input.send(self.worker.take_turn());
        #[cfg(feature = "admin")]
        let stored = stored.and(self.web.finish());
        stored.and(self.words.finish()).and(self.poll.finish())?;
        Ok(Remains { inbox, memory: is_in_memory.then(|| self.worker.into_data()) })
    }
}

pub fn listen(address: &mut SocketAddr) -> Result<Listener> {
    let asked = *address;
    let cannot_listen = |cause| Error::Listen { address: asked, cause };
    let listener = Listener::bind(asked).map_err(cannot_listen)?;
    *address = listener.local_address().map_err(cannot_listen)?;
    Ok(listener)
}

/// A member adds its peer port to `services`.
#[cfg_attr(not(feature = "cluster"), allow(unused_variables, clippy::ptr_arg))]
fn load(
    config: &Config,
    memory: Option<(ZkDatabase, Secret)>,
    services: &mut Vec<Service>,
    inbox: &Reporter,
) -> Result<(Worker, Commit)> {
    if config.skip_acl {
        warn!("skipACL is on, so every client may do anything");
    }
    if config.data_dir.is_none() {
        info!("keeping data in memory alone");
    }
    let data_dir = config.data_dir.as_deref().filter(|_| config.zookeeper);
    if data_dir.is_some() && !config.force_sync {
        warn!("forceSync is off, so a power failure can lose acknowledged writes");
    }
    #[cfg(feature = "cluster")]
    if let Some((ensemble, data_dir)) = config.ensemble.as_ref().zip(data_dir) {
        let (worker, quorum) = Quorum::open(config, ensemble, data_dir, services, inbox)?;
        return Ok((worker, Commit::Quorum(Box::new(quorum))));
    }
    let (database, secret, commit) = match (data_dir, memory) {
        (Some(data_dir), _) => {
            let (database, secret, disk) = Disk::open(config, data_dir, inbox)?;
            (database, secret, Commit::Sync(Box::new(disk)))
        }
        (None, Some((database, secret))) => (database, secret, Commit::AtOnce),
        (None, None) => (ZkDatabase::new(config.rules()), Secret::random()?, Commit::AtOnce),
    };
    Ok((new_worker(config, database, secret)?, commit))
}

pub fn new_worker(config: &Config, database: ZkDatabase, secret: Secret) -> Result<Worker> {
    let (now, random) =
        (Now::read(), getrandom::u64().map_err(|error| Error::System(error.into()))?);
    Ok(Worker::new(config.clone(), database, secret, random, now))
}
