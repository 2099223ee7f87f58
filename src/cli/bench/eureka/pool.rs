//! The poll loop, which spreads calls over connections.

use std::io::{self, ErrorKind};
use std::iter;
use std::net::TcpStream;
use std::time::{Duration, Instant};

use mio::event::Event;
use mio::{Events, Poll, Token};

use super::check::Checker;
use super::connection::Connection;
use super::fleet::{Call, Fleet};
use super::plan::Plan;
use crate::cli::bench::histogram::Histogram;
use crate::cli::bench::report::Report;

/// How often to look for replies that are overdue.
const PATROL_INTERVAL: Duration = Duration::from_millis(100);

pub struct Pool<'a> {
    pub checker: Checker<'a>,
    plan: &'a Plan,
    fleet: &'a Fleet,
    poll: Poll,
    connections: Vec<Connection>,
    requests_sent: u64,
    latencies: Histogram,
    /// The first thing that went wrong in the current run.
    failure: Option<String>,
}

impl<'a> Pool<'a> {
    pub fn new(plan: &'a Plan, fleet: &'a Fleet, checker: Checker<'a>) -> io::Result<Self> {
        Ok(Self {
            checker,
            plan,
            fleet,
            poll: Poll::new()?,
            connections: Vec::new(),
            requests_sent: 0,
            latencies: Histogram::default(),
            failure: None,
        })
    }

    /// Blocks until one of the server's addresses accepts.
    pub fn dial(&self) -> Result<TcpStream, String> {
        let mut dialled = Err(ErrorKind::AddrNotAvailable.into());
        for address in &self.plan.addresses {
            dialled = dialled.or_else(|_| TcpStream::connect_timeout(address, self.plan.timeout));
        }
        dialled.map_err(|error| format!("cannot connect: {error}"))
    }

    /// Makes the calls on new connections, and waits for every reply.
    ///
    /// A fault ends the run, but only once the other connections have their replies: a registration
    /// still in flight could otherwise outlive its cancellation.
    pub fn run(
        &mut self,
        calls: &mut impl Iterator<Item = Call>,
        connections: usize,
    ) -> Result<Report, String> {
        self.connections = iter::repeat_with(Connection::default).take(connections).collect();
        let (calls, mut events) = (&mut calls.fuse(), Events::with_capacity(1024));
        let start = Instant::now();
        let mut patrolled = start;
        for key in 0..connections {
            self.send_next(key, calls).unwrap_or_else(|fault| self.give_up(key, &fault));
        }
        while self.connections.iter().any(|connection| connection.awaited.is_some()) {
            match self.poll.poll(&mut events, Some(PATROL_INTERVAL)) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                outcome => outcome.map_err(|error| format!("cannot poll: {error}"))?,
            }
            let now = Instant::now();
            for event in &events {
                self.turn(event, calls)
                    .unwrap_or_else(|fault| self.give_up(event.token().0, &fault));
            }
            if now - patrolled >= PATROL_INTERVAL {
                patrolled = now;
                self.patrol(now);
            }
        }
        self.connections.clear();
        let latencies = std::mem::take(&mut self.latencies);
        self.failure.take().map_or(Ok(Report { elapsed: start.elapsed(), latencies }), Err)
    }

    fn turn(
        &mut self,
        event: &Event,
        calls: &mut impl Iterator<Item = Call>,
    ) -> Result<(), String> {
        let Token(key) = event.token();
        let connection = &mut self.connections[key];
        let Some((call, queued)) = connection.awaited else { return Ok(()) };
        connection.write()?;
        let Some(reply) = connection.receive(event)? else { return Ok(()) };
        self.latencies.record(queued.elapsed().as_nanos() as u64);
        self.checker.check(call, &reply)?;
        if reply.closes {
            connection.close();
        }
        connection.awaited = None;
        self.send_next(key, calls)
    }

    fn send_next(
        &mut self,
        key: usize,
        calls: &mut impl Iterator<Item = Call>,
    ) -> Result<(), String> {
        let Some(call) = self.failure.is_none().then(|| calls.next()).flatten() else {
            return Ok(());
        };
        let queued = Instant::now();
        if !self.connections[key].is_open() {
            let socket = self.dial()?;
            let opened = self.connections[key].open(socket, self.poll.registry(), Token(key));
            opened.map_err(|error| format!("cannot connect: {error}"))?;
        }
        let connection = &mut self.connections[key];
        connection.awaited = Some((call, queued));
        self.requests_sent += 1;
        self.fleet
            .encode(call, self.requests_sent, &mut connection.output)
            .expect("a Vec takes all");
        connection.write()
    }

    fn patrol(&mut self, now: Instant) {
        let timeout = self.plan.timeout;
        for key in 0..self.connections.len() {
            if self.connections[key].awaited.is_some_and(|(_, queued)| now - queued > timeout) {
                self.give_up(key, &format!("no reply in {}", humantime::format_duration(timeout)));
            }
        }
    }

    fn give_up(&mut self, key: usize, fault: &str) {
        let connection = &mut self.connections[key];
        self.failure.get_or_insert_with(|| match connection.awaited {
            Some((call, _)) => format!("{}: {fault}", self.fleet.describe(call)),
            None => fault.into(),
        });
        connection.close();
    }
}
