//! Sessions: their ids, passwords, timeouts and connections.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::submission::Ticket;
use crate::membership::MemberId;
use crate::net::ConnectionId;
use crate::protocol::{Password, SessionId};
use crate::secrecy::is_same_secret;
use crate::storage::Secret;

/// An id's top byte is its server's number, without the top bit, which would make it a TTL's.
const SERVER_SHIFT: u32 = 56;

/// Set in the ids that Paddock makes. In ZooKeeper's these are the top bits of a clock, which get
/// there after 32 years of uptime or, in releases that read the wall clock, in 2037. An id alone
/// thus says whose password goes with it, however often a directory changes hands.
const OWN_MARK: i64 = 0xf << 52;
const SERIAL_MASK: u64 = (1 << 52) - 1;

pub struct Session {
    pub timeout: Duration,
    /// On a single server, a connection keeps this time instead. In an ensemble it comes from the
    /// members' reports, and counts on the leader alone.
    pub last_heard: Instant,
    pub connection: Option<ConnectionId>,
    /// On a leader, the connection that it has given the session to in its term.
    pub owner: Option<Ticket>,
    /// Its close is prepared, so it can neither be resumed nor expire.
    is_closing: bool,
}

impl Session {
    pub fn new(timeout: Duration, now: Instant, connection: Option<ConnectionId>) -> Self {
        Self { timeout, last_heard: now, connection, owner: None, is_closing: false }
    }
}

pub struct Sessions {
    live: BTreeMap<SessionId, Session>,
    secret: Secret,
    /// Starts at random, because an id used twice would have the same password twice.
    next_serial: u64,
    server_bits: i64,
}

impl Sessions {
    /// Each recovered session gets a full timeout in which to come back.
    pub fn new(
        recovered: &BTreeMap<SessionId, i32>,
        secret: Secret,
        random: u64,
        now: Instant,
    ) -> Self {
        let (live, server_bits) = (BTreeMap::new(), 1 << SERVER_SHIFT);
        let mut sessions = Self { live, secret, next_serial: random, server_bits };
        sessions.start_over(recovered, now);
        sessions
    }

    pub fn number_for(&mut self, member: MemberId) {
        self.server_bits = i64::from(member.0 & 0x7f) << SERVER_SHIFT;
    }

    /// Goes back to the `committed` sessions, each with a full timeout. Their connections stay.
    pub fn start_over(&mut self, committed: &BTreeMap<SessionId, i32>, now: Instant) {
        self.live.retain(|id, _| committed.contains_key(id));
        for (&id, &timeout_ms) in committed {
            let session = self.learn(id, timeout_ms, now);
            *session = Session::new(session.timeout, now, session.connection);
        }
    }

    pub fn renew_all(&mut self, now: Instant) {
        self.live.values_mut().for_each(|session| session.last_heard = now);
    }

    /// Adds a committed session, unless this server prepared it.
    pub fn learn(&mut self, id: SessionId, timeout_ms: i32, now: Instant) -> &mut Session {
        self.live.entry(id).or_insert_with(|| Session::new(timeout(timeout_ms), now, None))
    }

    pub fn unused_id(&mut self) -> SessionId {
        loop {
            self.next_serial = self.next_serial.wrapping_add(1);
            let id =
                SessionId(self.server_bits | OWN_MARK | (self.next_serial & SERIAL_MASK) as i64);
            if self.is_unused(id) {
                return id;
            }
        }
    }

    /// Whether `id` is of the kind that Paddock makes, and is free.
    pub fn is_unused(&self, id: SessionId) -> bool {
        id.0 > 0 && id.0 & OWN_MARK == OWN_MARK && !self.live.contains_key(&id)
    }

    pub fn set_secret(&mut self, secret: Secret) {
        self.secret = secret;
    }

    pub fn into_secret(self) -> Secret {
        self.secret
    }

    pub fn is_open(&self, id: SessionId) -> bool {
        self.live.get(&id).is_some_and(|session| !session.is_closing)
    }

    /// Whether writes from the connection with `ticket` count. A new leader knows no owners and
    /// needs none: a member submits nothing until it has applied every earlier move.
    pub fn is_held_by(&self, id: SessionId, ticket: Ticket) -> bool {
        let is_its = |session: &Session| session.owner.is_none_or(|owner| owner == ticket);
        self.live.get(&id).is_some_and(|session| !session.is_closing && is_its(session))
    }

    pub fn get_mut(&mut self, id: SessionId) -> Option<&mut Session> {
        self.live.get_mut(&id)
    }

    #[inline]
    pub fn connection_of(&self, id: SessionId) -> Option<ConnectionId> {
        self.live.get(&id)?.connection
    }

    pub fn replace(&mut self, id: SessionId, session: Session) {
        self.live.insert(id, session);
    }

    pub fn begin_closing(&mut self, id: SessionId) {
        self.live.entry(id).and_modify(|session| session.is_closing = true);
    }

    pub fn remove(&mut self, id: SessionId) {
        self.live.remove(&id);
    }

    /// Those that are not closing.
    pub fn iter(&self) -> impl Iterator<Item = (SessionId, &Session)> {
        self.live
            .iter()
            .filter(|(_, session)| !session.is_closing)
            .map(|(&id, session)| (id, session))
    }

    pub fn password(&self, id: SessionId) -> Password {
        if id.0 & OWN_MARK != OWN_MARK {
            return zookeeper_password(id);
        }
        let mac = hmac_sha256::HMAC::mac(id.0.to_be_bytes(), self.secret.0);
        std::array::from_fn(|index| mac[index])
    }

    pub fn has_password(&self, id: SessionId, offered: &[u8]) -> bool {
        is_same_secret(offered, self.password(id))
    }

    pub fn accepts(&self, id: SessionId, offered: &[u8]) -> bool {
        self.is_open(id) && self.has_password(id, offered)
    }
}

pub fn timeout(milliseconds: i32) -> Duration {
    Duration::from_millis(milliseconds.max(0) as u64)
}

/// The bytes of `java.util.Random`, seeded from the id. Anyone can work them out.
fn zookeeper_password(id: SessionId) -> Password {
    const MULTIPLIER: u64 = 0x5_deec_e66d;
    let mut state = id.0 as u64 ^ 0xb341_5c00 ^ MULTIPLIER;
    let mut password = Password::default();
    for bytes in password.chunks_mut(4) {
        state = state.wrapping_mul(MULTIPLIER).wrapping_add(11);
        bytes.copy_from_slice(&((state >> 16) as u32).to_le_bytes());
    }
    password
}

#[cfg(test)]
mod tests {
    use super::*;

    const INHERITED: SessionId = SessionId(0x0100_0000_1234_0001);

    fn sessions(key: u8) -> (Sessions, SessionId) {
        let now = Instant::now();
        let mut sessions = Sessions::new(&[(INHERITED, 4_000)].into(), Secret([key; 32]), 7, now);
        let id = sessions.unused_id();
        sessions.learn(id, 4_000, now);
        (sessions, id)
    }

    #[test]
    fn a_password_needs_the_secret() {
        let ((sessions, id), (other, same_id)) = (sessions(1), sessions(2));
        assert_eq!(id, same_id);
        assert!(sessions.accepts(id, &sessions.password(id)));
        for guess in [&other.password(id)[..], &zookeeper_password(id), &[]] {
            assert!(!sessions.accepts(id, guess));
        }
    }

    #[test]
    fn an_inherited_session_keeps_zookeepers_password() {
        let from_java = 0x81f5_7888_03c4_b75b_f142_00df_b837_28d5_u128.to_be_bytes();
        assert!(sessions(1).0.accepts(INHERITED, &from_java));
        let never_opened = SessionId(INHERITED.0 + 1);
        assert!(!sessions(1).0.accepts(never_opened, &zookeeper_password(never_opened)));
    }
}
