//! Opens and resumes sessions.

use std::time::Duration;

use log::{debug, info};

use super::Worker;
use super::dispatch::Step;
use crate::protocol::{ConnectRequest, ConnectResponse, Password, Put, Reader, SessionId};
use crate::server::connection::{Connection, Pending, Phase};
use crate::server::sessions::Session;

/// Clients that connect and leave while the disk is stalled must not queue without end.
const MAX_UNCOMMITTED_TXNS_FOR_NEW_SESSION: i64 = 1 << 20;

impl Worker {
    pub(super) fn shake_hands(&mut self, connection: &mut Connection, frame: &[u8]) -> Step {
        let Ok(request) = Reader::new(frame).get::<ConnectRequest>() else {
            connection.blame("its first frame is not a handshake");
            return Step::Last;
        };
        let (applied, prepared) = (self.database.last_applied(), self.database.last_prepared());
        if request.last_zxid_seen > applied {
            let seen = request.last_zxid_seen;
            connection.blame(format_args!("it has seen zxid {seen}, and ours is {applied}"));
            return Step::Last;
        }
        if request.session == SessionId::NONE
            && prepared.0 - applied.0 > MAX_UNCOMMITTED_TXNS_FOR_NEW_SESSION
        {
            connection.blame("too many writes are waiting for the disk");
            return Step::Last;
        }
        let (min, max) = self.config.session_timeouts();
        let timeout = Duration::from_millis(request.timeout_ms.max(0) as u64).clamp(min, max);
        let session = Session::new(timeout, self.now.instant, Some(connection.id));
        connection.session = match request.session {
            SessionId::NONE => self.open_session(session),
            id if self.sessions.accepts(id, request.password) => self.resume_session(id, session),
            id => {
                info!("{connection}: session {id} has ended, or the password is wrong");
                SessionId::NONE
            }
        };
        // Every outcome waits. A new session must be durable, a resumed one must see the writes
        // from its old connection, and an ended one must be ended for good.
        connection.phase = Phase::Paused;
        connection.wait(Pending::Handshake { read_only: request.read_only }, 0);
        self.barriers.push_back((self.database.last_prepared(), connection.id));
        Step::Taken
    }

    fn open_session(&mut self, session: Session) -> SessionId {
        let timeout_ms = session.timeout.as_millis() as i32;
        let id = self.sessions.open(session);
        self.database.prepare_open_session(id, timeout_ms, self.now.wall_ms, &mut self.prepared);
        id
    }

    fn resume_session(&mut self, id: SessionId, session: Session) -> SessionId {
        if let Some(previous) = self.sessions.connection_of(id) {
            self.abort(previous);
        }
        self.sessions.replace(id, session);
        id
    }

    pub(super) fn finish_handshake(
        &mut self,
        connection: &mut Connection,
        read_only: Option<bool>,
    ) {
        let session = connection.session;
        let (phase, timeout_ms, password) = match self.sessions.get_mut(session) {
            Some(&mut Session { timeout, .. }) => {
                debug!("{connection} is connected");
                (Phase::Serving, timeout.as_millis() as i32, self.sessions.password(session))
            }
            None => (Phase::Ended, 0, Password::default()),
        };
        let (password, read_only) = (&password, read_only.map(|_| false));
        connection.output.put_frame(ConnectResponse { timeout_ms, session, password, read_only });
        connection.phase = phase;
    }
}
