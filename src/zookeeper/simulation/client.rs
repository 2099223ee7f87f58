//! A client that checks every reply against ZooKeeper's guarantees.

use std::collections::VecDeque;

use super::network::{Packet, Place};
use super::{Surroundings, Time};
use crate::net::{ConnectionId, split_frame};
use crate::protocol::{
    ANY_VERSION, AclList, ConnectRequest, ConnectResponse, Create, Encode, ErrorCode, Op, OpCode,
    Put, Read, Reader, ReplyHeader, Request, SessionId, Write, Zxid, xid,
};

/// A write's: which of its client's connections it was sent on, and its place among the writes there.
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

const OTHER_XID: i32 = 1;

pub struct Reply {
    pub header: ReplyHeader,
    pub body: Vec<u8>,
}

struct Sent {
    xid: i32,
    at: Time,
    /// For a sync, what had been committed by then.
    floor: Zxid,
}

pub struct Client {
    id: usize,
    pub timeout_ms: i32,
    pub session: SessionId,
    password: Vec<u8>,
    pub last_zxid: Zxid,
    connection: Option<ConnectionId>,
    is_greeting: bool,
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
            is_greeting: false,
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

    pub fn is_greeting(&self) -> bool {
        self.is_greeting
    }

    pub fn is_connected(&self) -> bool {
        self.connection.is_some() && !self.is_greeting
    }

    pub fn is_waiting(&self) -> bool {
        self.replies.is_empty() && self.sent.iter().any(|sent| sent.xid != xid::PING)
    }

    /// Another client with the same session, as if this one had moved and left its socket open.
    pub fn twin(&self, id: usize) -> Self {
        let (session, password, last_write) =
            (self.session, self.password.clone(), self.last_write);
        Self { session, password, last_write, ..Self::new(id, self.timeout_ms) }
    }

    pub fn dial(&mut self, host: usize, env: &mut Surroundings) {
        self.hang_up(env);
        self.connection = Some(env.network.dial(
            Place::Client(self.id),
            Place::ClientPort(host),
            env.now,
            &mut env.rng,
        ));
        (self.is_greeting, self.last_heard) = (true, env.now);
        self.last_write = Xid((self.last_write.0 / Xid::PER_CONNECTION + 1) * Xid::PER_CONNECTION);
        let (last_zxid_seen, timeout_ms, session) = (self.last_zxid, self.timeout_ms, self.session);
        let (password, read_only) = (&self.password.clone(), Some(self.allows_read_only));
        self.send_frame(
            ConnectRequest { last_zxid_seen, timeout_ms, session, password, read_only },
            env,
        );
    }

    pub fn hang_up(&mut self, env: &mut Surroundings) {
        self.connection.take().into_iter().for_each(|id| env.send(id, Packet::Reset));
        self.is_greeting = false;
        self.sent.clear();
    }

    pub fn send(&mut self, request: Request, env: &mut Surroundings) {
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

    fn send_frame(&mut self, frame: impl Encode, env: &mut Surroundings) {
        let mut bytes = Vec::new();
        bytes.put_frame(frame);
        self.last_sent = env.now;
        env.send(self.connection.unwrap(), Packet::Frames(bytes));
    }

    pub fn step(&mut self, env: &mut Surroundings) {
        if self.connection.is_none() || env.now < self.paused_until {
            return;
        }
        for (_, _, packet) in env.network.receive(|place| place == Place::Client(self.id), env.now)
        {
            let Packet::Frames(frames) = packet else { return self.hang_up(env) };
            let mut rest = frames.as_slice();
            while let Some((frame, after)) = split_frame(rest).filter(|_| self.connection.is_some())
            {
                match self.is_greeting {
                    true => self.handle_welcome(frame, env),
                    false => self.handle_reply(frame, env),
                }
                (rest, self.last_heard) = (after, env.now);
            }
        }
        let third = self.timeout_ms as Time / 3;
        if env.now >= self.last_heard + 2 * third {
            self.hang_up(env);
        } else if env.now >= self.last_sent + third {
            self.send(Request::Read(Read::Ping), env);
        }
    }

    fn handle_welcome(&mut self, frame: &[u8], env: &mut Surroundings) {
        let welcome: ConnectResponse = Reader::new(frame).get().unwrap();
        if welcome.timeout_ms <= 0 {
            let has_ended = env.history.closed.contains_key(&self.session) || self.is_read_only;
            assert!(
                has_ended || !env.history.is_checked,
                "session {} is said to have expired",
                self.session
            );
            self.has_expired = true;
            self.hang_up(env);
        }
        (self.session, self.password) = (welcome.session, welcome.password.to_vec());
        (self.is_greeting, self.is_read_only) = (false, welcome.read_only == Some(true));
    }

    fn handle_reply(&mut self, frame: &[u8], env: &Surroundings) {
        let (header, body): (ReplyHeader, _) =
            (Reader::new(frame).get().unwrap(), frame[16..].to_vec());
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
        self.replies.extend((sent.xid != xid::PING).then_some(Reply { header, body }));
    }

    fn check(
        &self,
        sent: &Sent,
        ReplyHeader { xid, zxid, error }: ReplyHeader,
        env: &Surroundings,
    ) {
        assert_eq!(xid, sent.xid, "replies are out of order");
        assert!(
            zxid >= self.last_zxid,
            "a client has gone back in time, from {} to {zxid}",
            self.last_zxid
        );
        assert!(
            zxid >= sent.floor,
            "a sync is stale: it shows {zxid}, and {} was committed",
            sent.floor
        );
        if self.is_read_only {
            return assert!(
                xid <= OTHER_XID || error == ErrorCode::NotReadOnly as i32 || error == 0
            );
        }
        let ended = env.history.closed.get(&self.session);
        assert!(
            ended.is_none_or(|&ended| sent.at <= ended),
            "a client believes in a session that has ended"
        );
        if xid > OTHER_XID {
            let committed = env.history.header(zxid).map(|header| (header.session, header.xid));
            assert_eq!(
                committed,
                Some((self.session, xid)),
                "an acknowledged write is not at its zxid"
            );
        }
    }
}

pub const EPHEMERAL: i32 = 1;

pub fn create(path: &str, flags: i32) -> Request<'static> {
    let (path, acl) = (path.to_owned().into(), AclList::OPEN);
    Request::Write(Write::Single(Op::Create(Create {
        opcode: OpCode::Create,
        path,
        data: None,
        acl,
        flags,
        ttl_ms: None,
    })))
}

pub fn set<'a>(path: &str, data: &'a [u8]) -> Request<'a> {
    Request::Write(Write::Single(Op::SetData {
        path: path.to_owned().into(),
        data: Some(data),
        version: ANY_VERSION,
    }))
}

pub fn get(path: &str, watch: bool) -> Request<'static> {
    Request::Read(Read::GetData { path: path.to_owned().into(), watch })
}

pub fn reconfig<'a>(joining: &'a str, leaving: &'a str) -> Request<'a> {
    Request::Write(Write::Reconfig { joining, leaving, members: "", version: -1 })
}

pub const SYNC: Request = Request::Sync { path: None };
