//! Opens and resumes sessions.

use std::mem;

use log::{debug, info, warn};

use super::Worker;
use super::dispatch::Step;
use crate::protocol::{ConnectRequest, ConnectResponse, Password, Put, Reader, SessionId, Zxid};
use crate::status::Mode;
use crate::zookeeper::connection::{Connection, Pending, Phase};
use crate::zookeeper::sessions::{self, Session};

/// Clients that connect and leave while the disk is stalled must not queue without end.
const MAX_UNCOMMITTED_TXNS_FOR_NEW_SESSION: i64 = 1 << 20;

impl Worker {
    pub(super) fn shake_hands(&mut self, connection: &mut Connection, frame: &[u8]) -> Step {
        let Ok(mut request) = Reader::new(frame).get::<ConnectRequest>() else {
            connection.blame("its first frame is not a handshake");
            return Step::Last;
        };
        let (min, max) = self.config.session_timeouts();
        connection.timeout = sessions::timeout(request.timeout_ms).clamp(min, max);
        // After a restore a client may have seen any zxid, and must still hear that it has expired.
        // A member that only lags is no danger: it grants a session after all that is committed.
        let is_open = self.database.sessions().contains_key(&request.session);
        if self.database.was_restored() && !is_open && self.mode() != Some(Mode::ReadOnly) {
            request.last_zxid_seen = Zxid(0);
        }
        let step = match self.mode() {
            Some(Mode::Standalone) => self.greet_alone(connection, &request),
            Some(Mode::ReadOnly) => self.greet_read_only(connection, &request),
            Some(Mode::Leader | Mode::Follower | Mode::Observer) => {
                self.greet_as_member(connection, &request)
            }
            None => {
                debug!("closing {connection}: there is no quorum");
                Step::Last
            }
        };
        if let Step::Taken = step {
            let ConnectRequest { read_only, last_zxid_seen, .. } = request;
            connection.phase = Phase::Paused;
            connection.wait(Pending::Handshake { read_only, last_zxid_seen }, 0);
        }
        step
    }

    fn greet_alone(&mut self, connection: &mut Connection, request: &ConnectRequest) -> Step {
        if request.last_zxid_seen > self.database.last_applied()
            && self.sessions.has_password(request.session, request.password)
            && self.is_from_this_data(request.session)
        {
            self.warn_of_lost_writes(connection, request.last_zxid_seen);
            self.end_if_open(request.session);
        } else if self.lags_behind(connection, request.last_zxid_seen) {
            return Step::Last;
        }
        let uncommitted = self.database.last_prepared().0 - self.database.last_applied().0;
        if request.session == SessionId::NONE && uncommitted > MAX_UNCOMMITTED_TXNS_FOR_NEW_SESSION
        {
            connection.blame("too many writes are waiting for the disk");
            return Step::Last;
        }
        let session = Session::new(connection.timeout, self.now.instant, Some(connection.id));
        match request.session {
            SessionId::NONE => {
                connection.session = self.sessions.unused_id();
                self.open_session(connection.session, session);
            }
            id if self.sessions.accepts(id, request.password) => {
                self.sessions
                    .connection_of(id)
                    .into_iter()
                    .for_each(|previous| self.abort(previous));
                self.sessions.replace(id, session);
                connection.session = id;
            }
            id => info!("{connection}: session {id} has ended, or the password is wrong"),
        }
        // Every outcome waits. A new session must be durable, a resumed one must see the writes
        // from its old connection, and an ended one must be ended for good.
        self.barriers.push_back((self.database.last_prepared(), connection.id));
        Step::Taken
    }

    /// The leader decides, and the log brings its answer after all that the client has seen.
    fn greet_as_member(&mut self, connection: &mut Connection, request: &ConnectRequest) -> Step {
        let Some(member) = self.member.as_mut().filter(|member| member.has_room()) else {
            return Step::Deferred;
        };
        let is_new = request.session == SessionId::NONE;
        if is_new || self.sessions.has_password(request.session, request.password) {
            connection.session = if is_new { self.sessions.unused_id() } else { request.session };
            connection.vouched_at = self.now.instant;
            member.submit_claim(connection, is_new, request.last_zxid_seen);
        } else if self.lags_behind(connection, request.last_zxid_seen) {
            return Step::Last;
        } else {
            info!("{connection}: the password for session {} is wrong", request.session);
            self.barriers.push_back((Zxid(0), connection.id));
        }
        Step::Taken
    }

    /// The others may expire a session meanwhile, so one that could hold a lock is not taken.
    fn greet_read_only(&mut self, connection: &mut Connection, request: &ConnectRequest) -> Step {
        let has_ephemerals = self.database.tree().ephemerals(request.session).next().is_some();
        if request.read_only != Some(true) || has_ephemerals {
            debug!("closing {connection}: it needs a quorum, and there is none");
            return Step::Last;
        }
        if self.lags_behind(connection, request.last_zxid_seen) {
            return Step::Last;
        }
        connection.is_read_only = true;
        connection.session = match request.session {
            SessionId::NONE => self.sessions.unused_id(),
            id if self.sessions.has_password(id, request.password) => id,
            _ => SessionId::NONE,
        };
        self.barriers.push_back((Zxid(0), connection.id));
        Step::Taken
    }

    pub(super) fn open_session(&mut self, id: SessionId, session: Session) {
        let timeout_ms = session.timeout.as_millis() as i32;
        self.sessions.replace(id, session);
        self.database.prepare_open_session(id, timeout_ms, self.now.wall_ms, &mut self.prepared);
    }

    /// Whether the right password for `id` shows that its client was served from this data. An id
    /// that Paddock made has its password from the data's secret. Anyone can work out the password
    /// for one of ZooKeeper's, so that counts only while the session is open here.
    pub(super) fn is_from_this_data(&self, id: SessionId) -> bool {
        self.sessions.is_open(id) || self.sessions.is_unused(id)
    }

    /// Ends the session of a client that has seen writes which this data has lost. Otherwise it
    /// could resume once the zxid has passed its own, and believe in locks that are not here.
    pub(super) fn end_if_open(&mut self, id: SessionId) {
        if self.sessions.is_open(id) {
            self.expire(id);
        }
    }

    /// Warns only once, since after a loss every client brings the same news.
    fn warn_of_lost_writes(&mut self, connection: &Connection, seen: Zxid) {
        if !mem::replace(&mut self.has_warned_of_lost_writes, true) {
            warn!(
                "writes have been lost: {connection} has seen zxid {seen}, and the data stops at \
                 {}. An older copy of the data may have been put back, or the power cut under \
                 forceSync=no. Each such client is told that its session has expired",
                self.database.last_applied()
            );
        }
    }

    fn lags_behind(&self, connection: &Connection, seen: Zxid) -> bool {
        let applied = self.database.last_applied();
        if seen > applied {
            connection.blame(format_args!("it has seen zxid {seen}, and ours is {applied}"));
        }
        seen > applied
    }

    pub(super) fn finish_handshake(
        &mut self,
        connection: &mut Connection,
        read_only: Option<bool>,
        last_zxid_seen: Zxid,
    ) {
        connection.phase = Phase::Ended;
        // Only a client that proved a loss gets this far without a session and ahead of the data.
        // A member learns of it here, from the log, since a deposed leader's verdict never commits.
        if connection.session == SessionId::NONE && last_zxid_seen > self.database.last_applied() {
            self.warn_of_lost_writes(connection, last_zxid_seen);
        } else if self.lags_behind(connection, last_zxid_seen) {
            return;
        }
        let (session, mut timeout_ms, mut password) = (connection.session, 0, Password::default());
        if session != SessionId::NONE {
            debug!("{connection} is connected");
            connection.phase = Phase::Serving;
            (timeout_ms, password) =
                (connection.timeout.as_millis() as i32, self.sessions.password(session));
        }
        let (password, read_only) = (&password, read_only.map(|_| connection.is_read_only));
        connection.output.put_frame(ConnectResponse { timeout_ms, session, password, read_only });
    }
}
