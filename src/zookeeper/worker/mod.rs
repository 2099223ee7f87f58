//! The server's logic: events and committed transactions in, commands and prepared ones out.
//!
//! A turn is any number of `handle_*` calls and then [`Worker::take_turn`].

mod commit;
mod dispatch;
mod handshake;
mod limits;
mod login;
#[cfg_attr(not(feature = "cluster"), allow(dead_code))]
mod member;
mod status;
#[cfg(test)]
mod tests;
mod timers;

use std::collections::VecDeque;
use std::fmt::Display;
use std::mem;
use std::net::SocketAddr;
use std::time::Instant;

use log::{debug, warn};

use super::audit::Audit;
use super::auth::accept_certificate;
use super::client_ports;
use super::connection::{Connection, Connections};
use super::sessions::Sessions;
use super::watches::Watches;
use crate::clock::Now;
use crate::config::Config;
use crate::database::{Effects, TxnBatch, ZkDatabase};
use crate::net::{Command, Commands, ConnectionId, Event};
use crate::protocol::Zxid;
use crate::status::Mode;
use crate::storage::Secret;
use limits::Pressure;
use member::Member;
use status::Stats;
use timers::Timers;

pub struct Worker {
    config: Config,
    database: ZkDatabase,
    sessions: Sessions,
    connections: Connections,
    watches: Watches,
    /// `None` on a single server.
    member: Option<Box<Member>>,
    timers: Timers,
    pressure: Pressure,
    audit: Option<Audit>,
    pub stats: Stats,
    now: Now,
    is_stopping: bool,
    is_tidying: bool,
    has_warned_of_lost_writes: bool,
    /// Syncs and handshakes, each waiting until the zxid beside it is applied. In zxid order.
    barriers: VecDeque<(Zxid, ConnectionId)>,
    /// This turn's output.
    prepared: TxnBatch,
    commands: Commands,
    /// Kept for their memory.
    spare_batch: TxnBatch,
    effects: Effects,
    watchers: Vec<ConnectionId>,
}

impl Worker {
    pub fn new(mut config: Config, database: ZkDatabase, mut sessions: Sessions, now: Now) -> Self {
        let member = Member::new(&config, &mut sessions, now.instant);
        // Read-only clients ask for it to find their way back.
        if config.ensemble.as_ref().is_some_and(|ensemble| ensemble.read_only_mode) {
            config.four_letter_words.push("isro".into());
        }
        Self {
            member,
            pressure: Pressure::default(),
            audit: config.audit.then(Audit::start),
            timers: Timers::new(&config, now.instant),
            config,
            database,
            sessions,
            connections: Connections::default(),
            watches: Watches::default(),
            stats: Stats::new(now.instant),
            now,
            is_stopping: false,
            is_tidying: false,
            has_warned_of_lost_writes: false,
            barriers: VecDeque::new(),
            prepared: TxnBatch::default(),
            commands: Vec::new(),
            spare_batch: TxnBatch::default(),
            effects: Effects::default(),
            watchers: Vec::new(),
        }
    }

    pub fn database(&self) -> &ZkDatabase {
        &self.database
    }

    pub fn into_data(self) -> (ZkDatabase, Secret) {
        (self.database, self.sessions.into_secret())
    }

    /// When the next turn is due if nothing happens sooner.
    pub fn deadline(&self) -> Instant {
        match &self.member {
            _ if self.connections.has_scheduled() || self.is_tidying => self.now.instant,
            Some(member) => member.deadline().min(self.timers.next()),
            None => self.timers.next(),
        }
    }

    pub fn set_time(&mut self, now: Now) {
        self.now = now;
    }

    /// From here on only what is already under way is answered.
    pub fn stop_taking_requests(&mut self) {
        self.is_stopping = true;
    }

    pub fn handle_event(&mut self, id: ConnectionId, event: Event) {
        match event {
            Event::Accepted { peer, listener } => {
                self.accept(id, peer);
                if let Some(connection) = self.connections.get_mut(id) {
                    connection.is_on_secure_port = client_ports::is_secure(&self.config, listener);
                }
            }
            Event::Certified(names) => {
                if let Some(connection) = self.connections.get_mut(id) {
                    accept_certificate(&mut connection.identities, names.subject, &self.config);
                }
            }
            Event::Dialled(_) => unreachable!("the worker dials nobody"),
            Event::Frames(frames) => self.connections.receive(id, frames, self.now.instant),
            Event::InputEnded(end) => {
                self.connections.schedule(id).into_iter().for_each(|c| c.input.end = Some(end));
            }
            Event::PartialFrame(bytes) => {
                self.connections
                    .schedule(id)
                    .into_iter()
                    .for_each(|c| c.input.partial_bytes = bytes);
            }
            Event::Flushed(bytes) => {
                let now = self.now.instant;
                self.connections.schedule(id).into_iter().for_each(|c| c.note_flushed(bytes, now));
            }
            Event::Lost => {
                // Its last request may be the close that frees a lock.
                self.serve(id);
                self.abort(id);
            }
        }
    }

    /// Gives each connection with work its share, and then meets the deadlines that have passed.
    pub fn take_turn(&mut self) -> Commands {
        // First, since after a pause there may be clients that must not be answered.
        self.review_service();
        for id in self.connections.take_scheduled() {
            self.serve(id);
            self.enforce_limits();
        }
        self.relieve_pressure();
        self.meet_deadlines();
        // Those with nothing ahead of them.
        self.pass_barriers();
        self.is_tidying = self.database.merge_patches();
        let capacity = self.commands.len();
        mem::replace(&mut self.commands, Vec::with_capacity(capacity))
    }

    /// The transactions to commit, which must come back in order to `handle_committed`.
    pub fn take_prepared(&mut self) -> Option<TxnBatch> {
        let has_any = !self.prepared.is_empty();
        has_any.then(|| mem::replace(&mut self.prepared, mem::take(&mut self.spare_batch)))
    }

    /// Returns whether there was any.
    pub fn drop_connections(&mut self) -> bool {
        self.abort_where(|_| true) > 0
    }

    fn abort_where(&mut self, is_doomed: impl Fn(&Connection) -> bool) -> usize {
        let ids = self.connections.ids_where(is_doomed);
        ids.iter().for_each(|&id| self.abort(id));
        ids.len()
    }

    fn accept(&mut self, id: ConnectionId, peer: SocketAddr) {
        let Config { max_connections, max_connections_per_address, skip_acl, .. } = self.config;
        let limits = [
            ("maxCnxns", max_connections, self.connections.count()),
            ("maxClientCnxns", max_connections_per_address, self.connections.count_from(peer.ip())),
        ];
        match limits.into_iter().find(|&(_, max, count)| max.is_some_and(|max| count >= max)) {
            Some((key, _, count)) => {
                warn!("refusing {peer}: there are {count} connections, the most that {key} allows");
                self.commands.push((id, Command::Abort));
            }
            None => self.connections.add(Connection::new(id, peer, skip_acl, self.now.instant)),
        }
    }

    /// Drops the connection and its unsent output. Its session lives on.
    fn abort(&mut self, id: ConnectionId) {
        if let Some(connection) = self.connections.take(id) {
            self.retire(&connection, Command::Abort);
        }
    }

    fn evict(&mut self, id: ConnectionId, why: impl Display) {
        self.connections.get(id).into_iter().for_each(|connection| connection.blame(&why));
        self.abort(id);
    }

    /// The end of every connection, which the caller has taken from `connections`.
    fn retire(&mut self, connection: &Connection, last_command: Command) {
        debug!("{} has left", connection.peer);
        self.connections.forget(connection);
        self.watches.remove_all(connection.id);
        let session = self.sessions.get_mut(connection.session);
        if let Some(session) = session.filter(|session| session.connection == Some(connection.id)) {
            session.connection = None;
            match &mut self.member {
                Some(member) => member.note_departure(connection),
                None => session.last_heard = connection.last_heard,
            }
        }
        self.commands.push((connection.id, last_command));
    }

    /// `None` for a member that is not serving.
    pub fn mode(&self) -> Option<Mode> {
        self.member.as_ref().map_or(Some(Mode::Standalone), |member| member.mode())
    }

    /// Whether it is for this server to expire sessions and reap nodes.
    fn is_in_charge(&self) -> bool {
        !self.is_stopping && matches!(self.mode(), Some(Mode::Standalone | Mode::Leader))
    }
}
