//! A single server's upstream: direct calls to its own sequencer.

use std::collections::VecDeque;
use std::time::Instant;

use crate::database::ZkDatabase;
use crate::net::ConnectionId;
use crate::protocol::{OpCode, Write, Zxid};
use crate::status::Mode;
use crate::zookeeper::frontend::{Connection, Frontend, Upstream};
use crate::zookeeper::sequencer::{Sequencer, SessionRequest, Verdict};

/// Syncs and handshakes, each waiting until the zxid beside it is applied. In zxid order.
#[derive(Default)]
pub struct Barriers(VecDeque<(Zxid, ConnectionId)>);

impl Barriers {
    #[inline]
    pub fn pass(&mut self, frontend: &mut Frontend, database: &ZkDatabase) {
        let applied = database.last_applied();
        while let Some((_, id)) = self.0.pop_front_if(|(zxid, _)| *zxid <= applied) {
            frontend.complete(id, database);
        }
    }
}

pub struct Local<'a> {
    pub database: &'a mut ZkDatabase,
    pub sequencer: &'a mut Sequencer,
    pub barriers: &'a mut Barriers,
}

impl Upstream for Local<'_> {
    #[inline]
    fn database(&self) -> &ZkDatabase {
        self.database
    }

    fn mode(&self) -> Option<Mode> {
        Some(Mode::Standalone)
    }

    #[inline]
    fn has_room_for(&self, _: &Connection, _: OpCode) -> bool {
        true
    }

    #[inline]
    fn write(&mut self, connection: &Connection, xid: i32, write: &Write, _: &[u8]) -> usize {
        let Connection { session, identities, .. } = connection;
        self.sequencer.prepare(self.database, *session, xid, identities, write)
    }

    fn sync(&mut self, connection: &Connection) {
        self.barriers.0.push_back((self.database.last_prepared(), connection.id));
    }

    fn claim(&mut self, connection: &mut Connection, request: SessionRequest) -> Option<Verdict> {
        let newest_shown = self.database.last_applied();
        let verdict = self.sequencer.claim(self.database, request, newest_shown);
        if verdict != Verdict::Refused {
            self.sync(connection);
        }
        Some(verdict)
    }

    fn report_alive(&mut self, connection: &Connection, last_heard: Instant) {
        self.sequencer.renew(connection.session, last_heard);
    }

    fn report_departure(&mut self, connection: &Connection) {
        self.sequencer.renew(connection.session, connection.last_heard);
    }
}
