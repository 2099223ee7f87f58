//! The poll loop, which spreads a job's calls over connections.
//!
//! Connections that can make progress wait in a queue. In its turn each one reads once, tops its
//! pipeline up, and writes once, so that none can starve the others.

use std::collections::VecDeque;
use std::time::{Duration, Instant};
use std::{io, iter, mem};

use mio::{Events, Poll, Token};
use slab::Slab;

use super::connection::{Clock, Connection};
use super::histogram::Histogram;
use super::job::{Job, Limit};
use super::pipeline::{Fault, Protocol};
use super::plan::Plan;
use super::report::Measurement;

/// How often to look for connections that are overdue or need a ping.
const TIMER_INTERVAL: Duration = Duration::from_millis(100);
/// File descriptors that the process needs beside its connections.
const SPARE_DESCRIPTORS: u64 = 64;

/// A short name for any stream of the protocol's calls.
pub trait Calls<P: Protocol>: Iterator<Item = P::Call> {}

impl<P: Protocol, I: Iterator<Item = P::Call>> Calls<P> for I {}

pub struct Pool<'a, P: Protocol> {
    pub protocol: P,
    plan: &'a Plan,
    clock: Clock,
    poll: Poll,
    events: Events,
    connections: Slab<Connection<'a, P>>,
    /// The connections that wait for a turn.
    ready: VecDeque<usize>,
    /// The connection that was last found busy. The next search starts there, so that it does not
    /// pass ten thousand idle connections every time.
    last_busy: usize,
    /// The connection that was last scheduled for a call that fell due.
    last_due: usize,
    next_timer_ns: u64,
    /// The latencies of the current job, and the first thing that went wrong in it.
    latencies: Histogram,
    failure: Option<String>,
}

impl<'a, P: Protocol> Pool<'a, P> {
    pub fn new(plan: &'a Plan, protocol: P) -> io::Result<Self> {
        // If the limit stays too low, the connection that runs into it says so.
        let _ = rlimit::increase_nofile_limit(plan.connections as u64 + SPARE_DESCRIPTORS);
        Ok(Self {
            protocol,
            plan,
            clock: Clock::start(),
            poll: Poll::new()?,
            events: Events::with_capacity(1024),
            connections: Slab::new(),
            ready: VecDeque::new(),
            last_busy: 0,
            last_due: 0,
            next_timer_ns: 0,
            latencies: Histogram::default(),
            failure: None,
        })
    }

    pub fn len(&self) -> usize {
        self.connections.len()
    }

    /// Replaces the connections with `count` new ones, each of which dials for its first call.
    #[cfg(feature = "eureka")]
    pub fn reset(&mut self, count: usize) {
        self.connections.clear();
        for _ in 0..count {
            self.add_connection();
        }
    }

    /// Dials `count` more connections, and waits until each has the reply to its `handshake`.
    pub fn open(&mut self, count: usize, handshake: P::Call) -> Result<(), String> {
        for _ in 0..count {
            let key = self.add_connection();
            let connection = &mut self.connections[key];
            if let Err(error) = connection.dial(self.poll.registry(), Token(key), self.plan.timeout)
            {
                self.give_up(key, &Fault::Unreachable(error));
                break;
            }
            connection.send(&mut self.protocol, handshake, self.clock.now_ns());
        }
        self.await_replies().map(drop)
    }

    /// New connections take the servers in turn.
    fn add_connection(&mut self) -> usize {
        let servers = &self.plan.servers;
        self.connections.insert(Connection::new(&servers[self.len() % servers.len()]))
    }

    /// Queues `call` on the first `count` connections. The next job sends it.
    pub fn queue(&mut self, call: P::Call, count: usize) {
        let now_ns = self.clock.now_ns();
        for (_, connection) in self.connections.iter_mut().take(count) {
            connection.send(&mut self.protocol, call, now_ns);
        }
    }

    pub fn call_on_each(&mut self, call: P::Call) -> Result<(), String> {
        self.queue(call, self.len());
        self.await_replies().map(drop)
    }

    /// Sends what is queued, and waits for every reply.
    pub fn await_replies(&mut self) -> Result<Measurement, String> {
        self.call_all(iter::empty(), 0)
    }

    /// Makes all the calls, `depth` at a time on each connection.
    pub fn call_all(&mut self, calls: impl Calls<P>, depth: usize) -> Result<Measurement, String> {
        self.run(Job::new(calls, depth, Limit::default(), None))
    }

    /// Makes calls at the plan's depth and rate, until `limit` is reached.
    pub fn apply_load(
        &mut self,
        calls: impl Calls<P>,
        limit: Limit,
    ) -> Result<Measurement, String> {
        self.run(Job::new(calls, self.plan.depth, limit, self.plan.rate))
    }

    /// Makes the job's calls, and waits for every reply.
    ///
    /// A fault ends the job and costs its connection. The other connections still wait for their
    /// replies, since a create or a registration in flight could otherwise outlive the clean-up.
    fn run(&mut self, mut job: Job<impl Calls<P>>) -> Result<Measurement, String> {
        let start = Instant::now();
        self.ready.clear();
        for (key, connection) in &mut self.connections {
            connection.scheduled = true;
            self.ready.push_back(key);
        }
        loop {
            self.take_turns(&mut job);
            self.check_timers();
            let timeout = match job.next_due_ns() {
                Some(due_ns) if self.failure.is_none() => self.schedule_due_call(due_ns, job.depth),
                _ if self.is_any_busy() => TIMER_INTERVAL,
                _ => break,
            };
            self.wait(timeout).map_err(|error| format!("cannot poll: {error}"))?;
        }
        let elapsed = start.elapsed();
        let latencies = mem::take(&mut self.latencies);
        self.failure.take().map_or(Ok(Measurement { elapsed, latencies }), Err)
    }

    fn is_any_busy(&mut self) -> bool {
        let busy = self.find_from(self.last_busy, Connection::is_busy);
        self.last_busy = busy.unwrap_or(0);
        busy.is_some()
    }

    /// Schedules the next connection with room if a call is due, and says how long to wait.
    fn schedule_due_call(&mut self, due_ns: u64, depth: usize) -> Duration {
        let now_ns = self.clock.now_ns();
        if now_ns < due_ns {
            return TIMER_INTERVAL.min(Duration::from_nanos(due_ns - now_ns));
        }
        if Duration::from_nanos(now_ns - due_ns) > self.plan.timeout {
            let lag = humantime::format_duration(self.plan.timeout);
            self.failure = Some(format!("the server has fallen {lag} behind --rate"));
        }
        if let Some(key) = self.find_from(self.last_due + 1, |it| it.has_room(depth)) {
            self.last_due = key;
            schedule(&mut self.ready, key, &mut self.connections[key]);
        }
        TIMER_INTERVAL
    }

    /// The first connection from `start` on, going round, that passes `test`.
    fn find_from(&self, start: usize, test: impl Fn(&Connection<'a, P>) -> bool) -> Option<usize> {
        let mut keys = (start..self.connections.capacity()).chain(0..start);
        keys.find(|&key| self.connections.get(key).is_some_and(&test))
    }

    fn take_turns(&mut self, job: &mut Job<impl Calls<P>>) {
        for _ in 0..self.ready.len() {
            let Some(key) = self.ready.pop_front() else { break };
            job.has_ended |= self.failure.is_some();
            if let Err(fault) = self.take_turn(key, job) {
                self.give_up(key, &fault);
            }
        }
    }

    fn take_turn(&mut self, key: usize, job: &mut Job<impl Calls<P>>) -> Result<(), Fault> {
        let Some(connection) = self.connections.get_mut(key) else { return Ok(()) };
        connection.scheduled = false;
        connection.receive(&mut self.protocol, self.clock, &mut self.latencies)?;
        // Checking a large reply takes time, which must not count against the next request.
        let now_ns = self.clock.now_ns();
        while connection.has_room(job.depth)
            && let Some((call, due_ns)) = job.next_call(now_ns)
        {
            connection.send(&mut self.protocol, call, due_ns);
        }
        if connection.needs_socket() {
            let dialled = connection.dial(self.poll.registry(), Token(key), self.plan.timeout);
            dialled.map_err(Fault::Unreachable)?;
        } else if P::PING.is_none() && !connection.is_busy() {
            connection.close_socket();
        }
        if connection.flush()? {
            schedule(&mut self.ready, key, connection);
        }
        Ok(())
    }

    fn wait(&mut self, timeout: Duration) -> io::Result<()> {
        let timeout = if self.ready.is_empty() { timeout } else { Duration::ZERO };
        match self.poll.poll(&mut self.events, Some(timeout)) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(()),
            outcome => outcome?,
        }
        for event in &self.events {
            let Token(key) = event.token();
            let Some(connection) = self.connections.get_mut(key) else { continue };
            connection.update_readiness(event);
            schedule(&mut self.ready, key, connection);
        }
        Ok(())
    }

    /// Gives up the connections whose replies are overdue, and pings the idle ones.
    fn check_timers(&mut self) {
        let now_ns = self.clock.now_ns();
        if now_ns < self.next_timer_ns {
            return;
        }
        self.next_timer_ns = now_ns + TIMER_INTERVAL.as_nanos() as u64;
        let mut overdue = Vec::new();
        for (key, connection) in &mut self.connections {
            let quiet = Duration::from_nanos(connection.pipeline.quiet_for_ns(now_ns));
            if connection.is_busy() && quiet > self.plan.timeout {
                overdue.push(key);
            } else if let Some(ping) = connection.pipeline.due_ping(now_ns) {
                connection.send(&mut self.protocol, ping, now_ns);
                schedule(&mut self.ready, key, connection);
            }
        }
        for key in overdue {
            self.give_up(key, &Fault::TimedOut(self.plan.timeout));
        }
    }

    fn give_up(&mut self, key: usize, fault: &Fault) {
        let Connection { server, pipeline, .. } = self.connections.remove(key);
        self.failure.get_or_insert_with(|| match (fault, pipeline.awaited()) {
            (Fault::Unreachable(_), _) => format!("cannot connect to {}: {fault}", server.name),
            (_, Some(call)) => format!("{}: {}", server.name, self.protocol.explain(call, fault)),
            (_, None) => format!("{}: {fault}", server.name),
        });
    }
}

/// Queues the connection for a turn, unless it is queued already.
fn schedule<P: Protocol>(ready: &mut VecDeque<usize>, key: usize, connection: &mut Connection<P>) {
    if !connection.scheduled {
        connection.scheduled = true;
        ready.push_back(key);
    }
}
