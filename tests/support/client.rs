//! A blocking ZooKeeper client that does only what it is told: it neither pings nor reconnects.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::net::{SocketAddr, TcpStream};

use super::jute::{Fields, Record};
use super::request::{Request, error};
use super::wire::Wire;

const NOTIFICATION_XID: i32 = -1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Session {
    pub id: i64,
    pub password: [u8; 16],
    pub timeout_ms: i32,
}

impl Session {
    /// Asks for a new session, with the longest timeout that the server grants.
    pub const NEW: Self = Self { id: 0, password: [0; 16], timeout_ms: i32::MAX };

    /// The answer for a session that has ended, or a wrong password.
    pub const REFUSED: Self = Self { timeout_ms: 0, ..Self::NEW };

    /// The frame that asks for this session.
    pub fn handshake(&self) -> Vec<u8> {
        let (version, last_zxid_seen, read_only) = (0, 0, false);
        let start = Record::new().int(version).long(last_zxid_seen).int(self.timeout_ms);
        start.long(self.id).buffer(&self.password).bool(read_only).framed()
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Event {
    Created(String),
    Deleted(String),
    DataChanged(String),
    ChildrenChanged(String),
}

/// A reply's body, or its error code.
pub type Reply = Result<Fields, i32>;

/// A session's connection. Its sender and its receiver can be lent to different threads.
pub struct Client {
    pub session: Session,
    pub sender: Sender,
    pub receiver: Receiver,
}

impl Client {
    #[track_caller]
    pub fn connect(address: SocketAddr) -> Self {
        Self::shake_hands(address, Session::NEW).unwrap()
    }

    /// Resumes `session`, or returns `None` if the server refuses it.
    #[track_caller]
    pub fn resume(address: SocketAddr, session: Session) -> Option<Self> {
        Some(Self::shake_hands(address, session).unwrap()).filter(|c| c.session != Session::REFUSED)
    }

    pub fn shake_hands(address: SocketAddr, session: Session) -> io::Result<Self> {
        let wire = Wire::connect(address)?;
        wire.send(&session.handshake())?;
        Self::after_handshake(wire)
    }

    /// Reads the answer to a handshake that the caller has sent.
    pub fn after_handshake(mut wire: Wire) -> io::Result<Self> {
        let mut reply = wire.receive()?;
        let (_version, timeout_ms, id) = (reply.int(), reply.int(), reply.long());
        Ok(Self {
            session: Session { id, password: reply.buffer().try_into().unwrap(), timeout_ms },
            sender: Sender { socket: wire.socket().try_clone()?, last_xid: 0 },
            receiver: Receiver { wire, last_xid: 0, events: VecDeque::new() },
        })
    }

    pub fn wire(&mut self) -> &mut Wire {
        &mut self.receiver.wire
    }

    pub fn try_call(&mut self, request: Request) -> io::Result<Reply> {
        self.sender.send([request])?;
        self.receiver.reply()
    }

    #[track_caller]
    pub fn call(&mut self, request: Request) -> Reply {
        self.try_call(request).unwrap()
    }

    /// Makes a request that must succeed.
    #[track_caller]
    pub fn run(&mut self, request: Request) -> Fields {
        self.call(request).unwrap()
    }

    #[track_caller]
    pub fn data(&mut self, path: &str) -> Vec<u8> {
        self.run(Request::get_data(path)).buffer().to_vec()
    }

    #[track_caller]
    pub fn exists(&mut self, path: &str) -> bool {
        let reply = self.call(Request::exists(path));
        reply.inspect_err(|&code| assert_eq!(code, error::NO_NODE)).is_ok()
    }

    #[track_caller]
    pub fn ephemeral_owner(&mut self, path: &str) -> i64 {
        let mut stat = self.run(Request::exists(path));
        // Two zxids, two times and three versions come first.
        stat.raw(4 * 8 + 3 * 4);
        stat.long()
    }
}

pub struct Sender {
    socket: TcpStream,
    last_xid: i32,
}

impl Sender {
    /// Gives the request the next xid, and leaves the sending to the caller.
    pub fn frame(&mut self, request: Request) -> Vec<u8> {
        self.last_xid += 1;
        Record::new().int(self.last_xid).int(request.opcode).raw(&request.body.0).framed()
    }

    /// Sends the requests in one write.
    pub fn send(&mut self, requests: impl IntoIterator<Item = Request>) -> io::Result<()> {
        let frames: Vec<_> = requests.into_iter().map(|request| self.frame(request)).collect();
        self.socket.write_all(&frames.concat())
    }
}

pub struct Receiver {
    wire: Wire,
    last_xid: i32,
    /// The notifications that came while a reply was awaited.
    events: VecDeque<Event>,
}

impl Receiver {
    /// The next reply, which must answer the oldest unanswered request.
    pub fn reply(&mut self) -> io::Result<Reply> {
        loop {
            let (xid, reply) = self.receive()?;
            if xid != NOTIFICATION_XID {
                self.last_xid += 1;
                assert_eq!(xid, self.last_xid, "a reply is out of order");
                return Ok(reply);
            }
            self.events.push_back(decode_event(reply.unwrap()));
        }
    }

    /// The next notification. No request may be outstanding.
    pub fn event(&mut self) -> Event {
        self.events.pop_front().unwrap_or_else(|| {
            let (xid, body) = self.receive().unwrap();
            assert_eq!(xid, NOTIFICATION_XID);
            decode_event(body.unwrap())
        })
    }

    fn receive(&mut self) -> io::Result<(i32, Reply)> {
        let mut frame = self.wire.receive()?;
        let (xid, _zxid, code) = (frame.int(), frame.long(), frame.int());
        Ok((xid, if code == 0 { Ok(frame) } else { Err(code) }))
    }
}

fn decode_event(mut body: Fields) -> Event {
    let (kind, _state, path) = (body.int(), body.int(), body.string());
    match kind {
        1 => Event::Created(path),
        2 => Event::Deleted(path),
        3 => Event::DataChanged(path),
        4 => Event::ChildrenChanged(path),
        _ => panic!("event type {kind} is unknown"),
    }
}
