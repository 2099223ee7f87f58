//! The poll loop, which runs a job over all connections.

use std::collections::VecDeque;
use std::time::{Duration, Instant};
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
    /// The last connection that was found busy, and the last that was given a call that fell due.
    last_busy: usize,
    last_prompted: usize,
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
            last_busy: 0,
            last_prompted: 0,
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

    /// Has every connection watch the first node, and returns how long a write to it then takes to
    /// reach them all.
    pub fn time_notifications(&mut self) -> Result<Duration, String> {
        self.call_on_each(Call::Watch)?;
        let now_ns = self.clock.now_ns();
        for (_, connection) in &mut self.connections {
            connection.send(Call::Listen, now_ns);
        }
        self.connections
            .iter_mut()
            .take(1)
            .for_each(|(_, first)| first.send(Call::Write(0), now_ns));
        let start = Instant::now();
        self.run(&mut iter::empty(), 0).map(|()| start.elapsed())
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
            let next_due_ns = job.next_due_ns().filter(|_| self.failure.is_none());
            if next_due_ns.is_none() && !self.is_any_busy() {
                return self.failure.take().map_or(Ok(()), Err);
            }
            let patience = next_due_ns.map_or(PATROL_INTERVAL, |due_ns| self.prompt(due_ns, depth));
            self.wait(patience).map_err(|error| format!("cannot poll: {error}"))?;
        }
    }

    /// Starts where it last found one, so that ten thousand idle ones are not passed every time.
    fn is_any_busy(&mut self) -> bool {
        let found = self.find_from(self.last_busy, Connection::is_busy);
        found.inspect(|&key| self.last_busy = key).is_some()
    }

    /// Gives a turn to the next connection with room if a call is due, and says how long to wait.
    fn prompt(&mut self, due_ns: u64, depth: usize) -> Duration {
        let now_ns = self.clock.now_ns();
        if now_ns < due_ns {
            return PATROL_INTERVAL.min(Duration::from_nanos(due_ns - now_ns));
        }
        if Duration::from_nanos(now_ns - due_ns) > self.timeout {
            let lag = humantime::format_duration(self.timeout);
            self.failure = Some(format!("the server has fallen {lag} behind --rate"));
        }
        if let Some(key) = self.find_from(self.last_prompted + 1, |it| it.has_room(depth)) {
            self.last_prompted = key;
            self.schedule(key);
        }
        PATROL_INTERVAL
    }

    fn find_from(
        &self,
        start: usize,
        is_wanted: impl Fn(&Connection<'a>) -> bool,
    ) -> Option<usize> {
        let mut keys = (start..self.connections.capacity()).chain(0..start);
        keys.find(|&key| self.connections.get(key).is_some_and(&is_wanted))
    }

    fn schedule(&mut self, key: usize) {
        if !mem::replace(&mut self.connections[key].scheduled, true) {
            self.line.push_back(key);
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

    fn wait(&mut self, patience: Duration) -> io::Result<()> {
        let patience = if self.line.is_empty() { patience } else { Duration::ZERO };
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
