//! A client that checks every reply against ZooKeeper's guarantees.

use std::collections::VecDeque;

use super::network::{Packet, Place};
use super::{Environment, Time};
use crate::net::ConnectionId;
use crate::protocol::{
    ConnectRequest, ConnectResponse, Encode, ErrorCode, Put, Read, Reader, ReplyHeader, Request,
    SessionId, Write, Zxid, xid,
};
use crate::zookeeper::worker::requests::PING;

/// A write's xid, which says on which of its client's connections it was sent, and its place among
/// the writes there. The history can thus check their order from the transactions alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Xid(pub i32);

impl Xid {
    const PER_CONNECTION: i32 = 100_000;

    /// A connection's writes commit from the first on with none left out, and before any of the next.
    pub fn may_follow(self, last: Option<Self>) -> bool {
        let last = last.map_or(0, |last| last.0);
        self.0 == last + 1 || (self.0 > last && self.0 % Self::PER_CONNECTION == 1)
    }
}

/// The xid of every request but writes and pings.
const OTHER_XID: i32 = 1;

pub struct Reply {
    pub header: ReplyHeader,
    pub body: Vec<u8>,
}

struct Sent {
    xid: i32,
    at: Time,
    /// The least zxid that the reply may show: for a sync, what had been committed when it was sent.
    floor: Zxid,
}

pub struct Client {
    id: usize,
    pub timeout_ms: i32,
    pub session: SessionId,
    password: Vec<u8>,
    pub last_zxid: Zxid,
    connection: Option<ConnectionId>,
    pub is_connecting: bool,
    last_write: Xid,
    sent: VecDeque<Sent>,
    last_sent: Time,
    last_heard: Time,
    pub replies: VecDeque<Reply>,
    pub notifications: usize,
    pub acknowledged_writes: usize,
    pub has_expired: bool,
    pub allows_read_only: bool,
    pub is_read_only: bool,
    /// It does nothing at all until then, as in a long garbage collection.
    pub paused_until: Time,
}

impl Client {
    pub fn new(id: usize, timeout_ms: i32) -> Self {
        Self {
            id,
            timeout_ms,
            session: SessionId::NONE,
            password: Vec::new(),
            last_zxid: Zxid(0),
            connection: None,
            is_connecting: false,
            last_write: Xid(0),
            sent: VecDeque::new(),
            last_sent: 0,
            last_heard: 0,
            replies: VecDeque::new(),
            notifications: 0,
            acknowledged_writes: 0,
            has_expired: false,
            allows_read_only: false,
            is_read_only: false,
            paused_until: 0,
        }
    }

    pub fn is_connected(&self) -> bool {
        self.connection.is_some() && !self.is_connecting
    }

    pub fn is_waiting(&self) -> bool {
        self.replies.is_empty() && self.sent.iter().any(|sent| sent.xid != xid::PING)
    }

    /// Another client with the same session, as if this one had moved and left its socket open.
    pub fn with_same_session(&self, id: usize) -> Self {
        let Self { session, last_write, timeout_ms, .. } = *self;
        Self { session, password: self.password.clone(), last_write, ..Self::new(id, timeout_ms) }
    }

    pub fn dial(&mut self, host: usize, env: &mut Environment) {
        self.hang_up(env);
        let (from, to) = (Place::Client(self.id), Place::ClientPort(host));
        self.connection = Some(env.network.dial(from, to, env.now, &mut env.rng));
        self.is_connecting = true;
        self.last_heard = env.now;
        self.last_write = Xid((self.last_write.0 / Xid::PER_CONNECTION + 1) * Xid::PER_CONNECTION);
        let (last_zxid_seen, timeout_ms, session) = (self.last_zxid, self.timeout_ms, self.session);
        let (password, read_only) = (&self.password.clone(), Some(self.allows_read_only));
        let request = ConnectRequest { last_zxid_seen, timeout_ms, session, password, read_only };
        self.send_frame(request, env);
    }

    pub fn hang_up(&mut self, env: &mut Environment) {
        if let Some(id) = self.connection.take() {
            env.send(id, Packet::Reset);
        }
        self.is_connecting = false;
        self.sent.clear();
    }

    pub fn send(&mut self, request: Request, env: &mut Environment) {
        if !self.is_connected() {
            return;
        }
        let (xid, floor) = match request {
            Request::Write(_) => {
                self.last_write.0 += 1;
                (self.last_write.0, Zxid(0))
            }
            Request::Sync { .. } if !self.is_read_only => (OTHER_XID, env.history.last_zxid()),
            Request::Read(Read::Ping) => (xid::PING, Zxid(0)),
            _ => (OTHER_XID, Zxid(0)),
        };
        self.sent.push_back(Sent { xid, at: env.now, floor });
        self.send_frame((xid, request), env);
    }

    fn send_frame(&mut self, frame: impl Encode, env: &mut Environment) {
        let mut bytes = Vec::new();
        bytes.put_frame(frame);
        self.last_sent = env.now;
        env.send(self.connection.unwrap(), Packet::Frames(bytes));
    }

    pub fn step(&mut self, env: &mut Environment) {
        if self.connection.is_none() || env.now < self.paused_until {
            return;
        }
        let packets = env.network.receive(|place| place == Place::Client(self.id), env.now);
        for (_, _, packet) in packets {
            let Packet::Frames(frames) = packet else { return self.hang_up(env) };
            for frame in Reader::new(&frames).items() {
                match self.connection {
                    None => return,
                    Some(_) if self.is_connecting => self.handle_connect_response(frame, env),
                    Some(_) => self.handle_reply(frame, env),
                }
                self.last_heard = env.now;
            }
        }
        // ZooKeeper's clients ping after a third of the timeout, and give up after two thirds.
        let third = self.timeout_ms as Time / 3;
        if env.now >= self.last_heard + 2 * third {
            self.hang_up(env);
        } else if env.now >= self.last_sent + third {
            self.send(PING, env);
        }
    }

    fn handle_connect_response(&mut self, frame: &[u8], env: &mut Environment) {
        let response: ConnectResponse = Reader::new(frame).get().unwrap();
        if response.timeout_ms <= 0 {
            let session = self.session;
            let has_ended = env.history.closed.contains_key(&session) || self.is_read_only;
            assert!(has_ended || !env.history.is_checked, "{session} is said to have expired");
            self.has_expired = true;
            self.hang_up(env);
        }
        self.session = response.session;
        self.password = response.password.to_vec();
        self.is_connecting = false;
        self.is_read_only = response.read_only == Some(true);
    }

    fn handle_reply(&mut self, frame: &[u8], env: &Environment) {
        let header: ReplyHeader = Reader::new(frame).get().unwrap();
        if header.xid == xid::NOTIFICATION {
            self.notifications += 1;
            return;
        }
        let sent = self.sent.pop_front().expect("a reply has a request");
        if env.history.is_checked {
            self.check(&sent, header, env);
        }
        self.last_zxid = header.zxid;
        self.acknowledged_writes += usize::from(sent.xid > OTHER_XID);
        if sent.xid != xid::PING {
            self.replies.push_back(Reply { header, body: frame[16..].to_vec() });
        }
    }

    fn check(&self, sent: &Sent, header: ReplyHeader, env: &Environment) {
        let ReplyHeader { xid, zxid, error } = header;
        let (seen, floor) = (self.last_zxid, sent.floor);
        assert_eq!(xid, sent.xid, "replies are out of order");
        assert!(zxid >= seen, "a client has gone back in time, from {seen} to {zxid}");
        assert!(zxid >= floor, "a sync is stale: it shows {zxid}, and {floor} was committed");
        if self.is_read_only {
            assert!(xid <= OTHER_XID || error == ErrorCode::NotReadOnly as i32 || error == 0);
            return;
        }
        let had_ended = env.history.closed.get(&self.session).is_some_and(|&end| end < sent.at);
        assert!(!had_ended, "a client believes in a session that has ended");
        if xid > OTHER_XID {
            let found = env.history.header(zxid).map(|header| (header.session, header.xid));
            assert_eq!(found, Some((self.session, xid)), "an acknowledged write is not in the log");
        }
    }
}

pub fn reconfig<'a>(joining: &'a str, leaving: &'a str) -> Request<'a> {
    Request::Write(Write::Reconfig { joining, leaving, members: "", version: -1 })
}
