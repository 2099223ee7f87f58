//! The poll loop, which runs a job over all connections.

use std::collections::VecDeque;
use std::time::Duration;
use std::{io, iter, mem};

use mio::{Events, Poll, Token};
use slab::Slab;

use super::call::{Call, Nodes};
use super::connection::{Clock, Connection};
use super::fault::Fault;
use super::job::Job;
use super::plan::Server;
use super::session::Session;

/// How often to look for connections that are overdue or need a ping.
const PATROL_INTERVAL: Duration = Duration::from_millis(100);
/// Values from this size on may not fit ZooKeeper's default frame of 1,048,575 bytes.
const NEAR_FRAME_LIMIT_BYTES: usize = (1 << 20) - 128;

pub struct Pool<'a> {
    servers: &'a [Server],
    nodes: &'a Nodes,
    timeout: Duration,
    clock: Clock,
    poll: Poll,
    events: Events,
    connections: Slab<Connection<'a>>,
    /// The connections that are in line for a turn.
    line: VecDeque<usize>,
    next_patrol_ns: u64,
    /// The first thing that went wrong in the current job.
    failure: Option<String>,
}

impl<'a> Pool<'a> {
    pub fn new(servers: &'a [Server], nodes: &'a Nodes, timeout: Duration) -> io::Result<Self> {
        Ok(Self {
            servers,
            nodes,
            timeout,
            clock: Clock::start(),
            poll: Poll::new()?,
            events: Events::with_capacity(1024),
            connections: Slab::new(),
            line: VecDeque::new(),
            next_patrol_ns: 0,
            failure: None,
        })
    }

    pub fn len(&self) -> usize {
        self.connections.len()
    }

    /// Opens `count` more sessions, taking the servers in turn.
    pub fn open(&mut self, count: usize) -> Result<(), String> {
        let dialled = (0..count).try_for_each(|_| {
            let server = &self.servers[self.len() % self.servers.len()];
            self.dial(server).map_err(|error| format!("cannot connect to {}: {error}", server.name))
        });
        dialled.and(self.run(&mut iter::empty(), 0))
    }

    fn dial(&mut self, server: &'a Server) -> io::Result<()> {
        let mut connection = Connection::dial(server, Session::new(self.nodes), self.timeout)?;
        connection.register(self.poll.registry(), Token(self.connections.vacant_key()))?;
        connection.send(Call::Connect, self.clock.now_ns());
        self.connections.insert(connection);
        Ok(())
    }

    pub fn call_on_each(&mut self, call: Call) -> Result<(), String> {
        let now_ns = self.clock.now_ns();
        self.connections.iter_mut().for_each(|(_, connection)| connection.send(call, now_ns));
        self.run(&mut iter::empty(), 0)
    }

    /// Makes the job's calls, `depth` at a time on each connection, and waits for every reply.
    ///
    /// A fault ends the job and costs its connection. The others still finish what they have in
    /// flight, so that they can clean up.
    pub fn run(&mut self, job: &mut impl Job, depth: usize) -> Result<(), String> {
        self.line.clear();
        for (key, connection) in &mut self.connections {
            connection.scheduled = true;
            self.line.push_back(key);
        }
        loop {
            self.take_turns(job, depth);
            self.patrol();
            if !self.connections.iter().any(|(_, connection)| connection.is_busy()) {
                return self.failure.take().map_or(Ok(()), Err);
            }
            self.wait().map_err(|error| format!("cannot poll: {error}"))?;
        }
    }

    fn take_turns(&mut self, job: &mut impl Job, depth: usize) {
        for _ in 0..self.line.len() {
            let Some(key) = self.line.pop_front() else { break };
            let Some(connection) = self.connections.get_mut(key) else { continue };
            let depth = if self.failure.is_none() { depth } else { 0 };
            match connection.turn(job, depth, self.clock) {
                Err(fault) => self.give_up(key, &fault),
                Ok(_) if connection.session.is_closed() => drop(self.connections.remove(key)),
                Ok(true) => self.line.push_back(key),
                Ok(false) => connection.scheduled = false,
            }
        }
    }

    fn wait(&mut self) -> io::Result<()> {
        let patience = if self.line.is_empty() { PATROL_INTERVAL } else { Duration::ZERO };
        match self.poll.poll(&mut self.events, Some(patience)) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(()),
            outcome => outcome?,
        }
        for event in &self.events {
            let Token(key) = event.token();
            let Some(connection) = self.connections.get_mut(key) else { continue };
            connection.notice(event);
            if !mem::replace(&mut connection.scheduled, true) {
                self.line.push_back(key);
            }
        }
        Ok(())
    }

    fn patrol(&mut self) {
        let now_ns = self.clock.now_ns();
        if now_ns < self.next_patrol_ns {
            return;
        }
        self.next_patrol_ns = now_ns + PATROL_INTERVAL.as_nanos() as u64;
        let mut overdue = Vec::new();
        for (key, connection) in &mut self.connections {
            let quiet = Duration::from_nanos(connection.session.quiet_for_ns(now_ns));
            if connection.is_busy() && quiet > self.timeout {
                overdue.push(key);
            } else if connection.session.needs_ping(now_ns) {
                connection.send(Call::Ping, now_ns);
                if !mem::replace(&mut connection.scheduled, true) {
                    self.line.push_back(key);
                }
            }
        }
        for key in overdue {
            self.give_up(key, &Fault::Silent(self.timeout));
        }
    }

    fn give_up(&mut self, key: usize, fault: &Fault) {
        let Connection { server, session, .. } = self.connections.remove(key);
        self.failure.get_or_insert_with(|| match session.awaited() {
            Some(call) => {
                let hint = hint(call, fault, self.nodes.value_bytes());
                format!("{}: {}: {fault}{hint}", server.name, self.nodes.describe(call))
            }
            None => format!("{}: {fault}", server.name),
        });
    }
}

/// ZooKeeper enforces its limits by hanging up without a word.
fn hint(call: Call, fault: &Fault, value_bytes: usize) -> &'static str {
    match (call, fault) {
        (Call::Connect, Fault::Lost(_)) => {
            " (it may not be serving yet, or may limit connections: ZooKeeper's maxClientCnxns \
             allows 60 from one address by default, and 0 lifts the limit)"
        }
        (Call::Connect, Fault::FrameLength(_) | Fault::Malformed) => " (is this a ZooKeeper port?)",
        (Call::Create(_) | Call::Write(_), Fault::Lost(_))
            if value_bytes >= NEAR_FRAME_LIMIT_BYTES =>
        {
            " (the request may exceed the server's jute.maxbuffer, 1048575 bytes by default)"
        }
        _ => "",
    }
}
