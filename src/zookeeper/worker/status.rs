//! What operators are told of the worker, gathered when they ask.

use std::mem;
use std::time::Instant;

use super::Worker;
use crate::config::Config;
use crate::database::ZkDatabase;
use crate::net::{Commands, ConnectionId};
use crate::protocol::SessionId;
use crate::protocol::Word;
use crate::status::Mode;
use crate::zookeeper::connection::{Connection, Pending, Phase};
use crate::zookeeper::status::{
    Activity, ConnectionStatus, Listing, Meter, SessionStatus, Status, Traffic, WatchSummary,
};
use crate::zookeeper::watches::WatchTable;

/// ZooKeeper's.
const FIRST_TRACE_MASK: i64 = 306;

/// What the worker keeps for operators alone.
pub struct Stats {
    pub meter: Meter,
    pub trace_mask: i64,
    /// This turn's four-letter words. The driver answers them, since it knows the ensemble too.
    pub questions: Vec<(ConnectionId, Word)>,
    started: Instant,
}

impl Stats {
    pub fn new(started: Instant) -> Self {
        let (meter, trace_mask) = (Meter::default(), FIRST_TRACE_MASK);
        Self { meter, trace_mask, questions: Vec::new(), started }
    }
}

impl Worker {
    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn is_connected(&self, id: ConnectionId) -> bool {
        self.connections.get(id).is_some()
    }

    /// Sends the answer to a four-letter word, and ends its connection.
    pub fn answer_word(&mut self, id: ConnectionId, answer: String) -> Commands {
        if let Some(connection) = self.connections.schedule(id) {
            (connection.output, connection.phase) = (answer.into(), Phase::Ended);
            self.serve(id);
            self.enforce_limits();
        }
        mem::take(&mut self.commands)
    }

    /// Without what only the commit stage knows.
    pub fn status(&self) -> Status {
        let (tree, meter) = (self.database.tree(), &self.stats.meter);
        let tables = self.data_watches().into_iter().chain([&self.watches.children]);
        Status {
            mode: self.mode(),
            uptime: self.now.instant - self.stats.started,
            traffic: meter.traffic,
            request_times: meter.request_times,
            write_times: meter.write_times,
            connections: self.connections.count(),
            outstanding: self.connections.totals.requests,
            pending_syncs: self.pending_syncs(),
            sessions: self.database.sessions().len(),
            zxid: self.database.last_applied(),
            nodes: tree.node_count(),
            ephemerals: tree.ephemeral_count(),
            watches: tables.map(WatchTable::watch_count).sum(),
            data_bytes: tree.data_bytes(),
            ..Status::default()
        }
    }

    pub fn list_connections(&self) -> Vec<ConnectionStatus> {
        let describe = |connection: &Connection| ConnectionStatus {
            peer: connection.peer,
            is_on_secure_port: connection.is_on_secure_port,
            session: connection.session,
            timeout: connection.timeout,
            outstanding: connection.waiting().len(),
            activity: connection.activity,
            established_ms: self.wall_ms(connection.established),
            last_answered_ms: connection.activity.last_answered.map_or(0, |at| self.wall_ms(at)),
        };
        self.connections.iter().take(Listing::MAX_ITEMS).map(describe).collect()
    }

    pub fn list_sessions(&self) -> Vec<SessionStatus> {
        let sessions = self.sessions.iter().take(Listing::MAX_ITEMS).map(|(id, session)| {
            let last_heard = match session.connection.and_then(|id| self.connections.get(id)) {
                Some(connection) => connection.last_heard,
                None if self.is_in_charge() => session.last_heard,
                // Only the leader knows.
                None => self.now.instant,
            };
            let expires_ms = self.wall_ms(last_heard) + session.timeout.as_millis() as i64;
            SessionStatus { id, expires_ms }
        });
        sessions.collect()
    }

    pub fn list_ephemerals(&self) -> Listing {
        let tree = self.database.tree();
        let owned = |&id: &SessionId| tree.ephemerals(id).map(move |path| (id, path));
        Listing::gather(self.database.sessions().keys().flat_map(owned))
    }

    /// A path with watches of two kinds counts twice, which spares looking at every path.
    pub fn watch_summary(&self) -> WatchSummary {
        let tables = self.data_watches();
        let is_watching = |c: &&Connection| tables.iter().any(|table| table.has_watcher(c.id));
        WatchSummary {
            connections: self.connections.iter().filter(is_watching).count(),
            paths: tables.iter().map(|table| table.path_count()).sum(),
            watches: tables.iter().map(|table| table.watch_count()).sum(),
        }
    }

    /// Each watch on data, with its session.
    pub fn list_watches(&self) -> Listing {
        let watches = self.data_watches().into_iter().flat_map(WatchTable::watches);
        let session = |id| self.connections.get(id).map(|connection| connection.session);
        Listing::gather(watches.filter_map(|(id, path)| Some((session(id)?, path.into()))))
    }

    pub fn reset_traffic(&mut self) {
        self.stats.meter.traffic = Traffic::default();
    }

    pub fn reset_connections(&mut self) {
        for id in self.connections.ids_where(|_| true) {
            self.connections.get_mut(id).into_iter().for_each(|c| c.activity = Activity::default());
        }
    }

    /// Takes no requests and prepares nothing until `resume`, so that the data can be replaced.
    pub fn pause(&mut self) {
        self.is_stopping = true;
        self.abort_where(|connection| connection.session != SessionId::NONE);
    }

    /// All that was prepared before the pause has been applied.
    pub fn resume(&mut self, restored: Option<ZkDatabase>) {
        if let Some(database) = restored {
            self.sessions.start_over(database.sessions(), self.now.instant);
            self.database = database;
        }
        self.is_stopping = false;
        self.connections.schedule_all();
    }

    /// Only a leader shows the figure, so no other server looks at every connection for it.
    fn pending_syncs(&self) -> usize {
        if self.mode() != Some(Mode::Leader) || self.connections.totals.requests == 0 {
            return 0;
        }
        let waiting = self.connections.iter().flat_map(Connection::waiting);
        waiting.filter(|waiting| matches!(waiting.reply, Pending::Sync { .. })).count()
    }

    fn data_watches(&self) -> [&WatchTable; 3] {
        [&self.watches.data, &self.watches.persistent, &self.watches.recursive]
    }

    fn wall_ms(&self, past: Instant) -> i64 {
        self.now.wall_ms - (self.now.instant - past).as_millis() as i64
    }
}
