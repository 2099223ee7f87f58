//! The loop that the poll thread runs.
//!
//! Each turn waits for readiness, carries out the workers' commands, gives every active connection
//! at most one write and one read, and reports each service's events as one batch. Readiness is
//! edge-triggered, so a connection that has more to do stays on the active list, and the loop does
//! not sleep until that list is empty.
//!
//! Reads that advance a TLS handshake are costly. They wait in a queue for each port, and a few of
//! them end each turn.

use std::collections::VecDeque;
use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::mem;
use std::net::SocketAddr;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use log::{debug, warn};
use mio::net::TcpStream;
use mio::{Interest, Poll, Token};
use slab::Slab;

use super::framed_stream::{FramedStream, Received};
use super::handshakes::Handshakes;
use super::listener::{Accept, Listener, Service};
use super::mailbox::{Mailbox, MailboxSender, mailbox};
use super::{
    BufferPool, Command, Commands, ConnectionId, Dial, Event, Events, FLUSH_REPORT_BYTES,
    INPUT_WINDOW_BYTES, PARTIAL_FRAME_REPORT_BYTES,
};
use crate::error::{Error, Result};
use crate::status::TurnTimes;

const WAKER: Token = Token(usize::MAX);
/// A listener's token is this plus its index, and a connection's is its slot.
const FIRST_LISTENER: usize = usize::MAX / 2;

/// What one connection or the listener may take of a turn.
const READ_BYTES_PER_TURN: usize = 64 << 10;
const ACCEPTS_PER_TURN: usize = 64;

/// A turn takes at most so many steps of TLS handshakes on each port, and after this time no more
/// than one. Their cost varies a hundredfold with the keys.
const HANDSHAKE_STEPS_PER_TURN: usize = 16;
const HANDSHAKE_TIME_PER_TURN: Duration = Duration::from_millis(1);

/// How long a closing connection may go without taking any of its last bytes.
pub const LINGER: Duration = Duration::from_secs(5);
/// A stopping loop waits at most this long for its output to be sent.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);
/// Once all is sent, it stops when no peer has been heard for this long.
const STOP_QUIET: Duration = Duration::from_millis(20);
const ACCEPT_RETRY: Duration = Duration::from_millis(500);

/// Commands a [`PollLoop`]. Dropping the last clone ends the loop.
pub type PollHandle = MailboxSender<Commands>;

/// A connection's phases, in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Open,
    /// No more input, but output may follow.
    InputEnded,
    /// Sending the last bytes.
    Closing,
    /// All is sent. Input is thrown away until the peer closes, because closing over unread input
    /// resets the connection and can destroy what the peer has yet to read.
    Lingering,
}

struct Connection {
    id: ConnectionId,
    /// Indexes into the loop's `ports` and `outboxes`.
    port: usize,
    service: usize,
    peer: SocketAddr,
    stream: FramedStream,
    phase: Phase,
    unconsumed_bytes: usize,
    unreported_flushed_bytes: usize,
    is_listed_as_active: bool,
    /// Whether it is in its port's `handshakes`.
    awaits_handshake_step: bool,
    handshake_steps: u8,
}

impl Connection {
    fn wants_to_read(&self) -> bool {
        self.stream.is_readable()
            && !self.awaits_handshake_step
            && match self.phase {
                Phase::Open => self.unconsumed_bytes < INPUT_WINDOW_BYTES,
                Phase::InputEnded | Phase::Closing => false,
                Phase::Lingering => true,
            }
    }
}

struct Port {
    listener: Listener,
    service: usize,
    /// Which of its service's listeners it is.
    index_in_service: usize,
    max_frame_bytes: Option<usize>,
    /// When to try accepting, if connections may be waiting.
    accept_at: Option<Instant>,
    handshakes: Handshakes,
}

impl Port {
    fn log_tls_failure(&mut self, peer: SocketAddr, why: impl Display) {
        if let Some(encryption) = &mut self.listener.encryption {
            encryption.log_failure(peer, why);
        }
    }
}

/// The events of one service that have yet to be reported.
struct Outbox {
    events: Events,
    report: Box<dyn FnMut(Events) + Send>,
}

impl Outbox {
    fn flush(&mut self) {
        if !self.events.is_empty() {
            let next = Vec::with_capacity(self.events.len());
            (self.report)(mem::replace(&mut self.events, next));
        }
    }
}

pub struct PollLoop {
    poll: Poll,
    /// Held only until the loop runs, since the loop ends when the last handle is dropped.
    handle: Option<PollHandle>,
    commands: Mailbox<Commands>,
    ports: Vec<Port>,
    outboxes: Vec<Outbox>,
    connections: Slab<Connection>,
    next_generation: u32,
    /// The slots that may have something to read or write.
    active: Vec<usize>,
    /// When to look at each closing connection, soonest first, and what it had left to send.
    close_deadlines: VecDeque<(Instant, ConnectionId, usize)>,
    pool: BufferPool,
    scratch: Box<[u8]>,
    pub turn_times: TurnTimes,
}

impl PollLoop {
    pub fn new() -> io::Result<Self> {
        let poll = Poll::new()?;
        let (handle, commands) = mailbox(poll.registry(), WAKER)?;
        Ok(Self {
            poll,
            handle: Some(handle),
            commands,
            ports: Vec::new(),
            outboxes: Vec::new(),
            connections: Slab::new(),
            next_generation: 0,
            active: Vec::new(),
            close_deadlines: VecDeque::new(),
            pool: BufferPool::default(),
            scratch: vec![0; READ_BYTES_PER_TURN].into(),
            turn_times: TurnTimes::new(Instant::now()),
        })
    }

    pub fn handle(&self) -> PollHandle {
        self.handle.clone().expect("the loop has not begun")
    }

    /// The index that the next service to be added will have, for its [`Dial`]s.
    pub fn next_service(&self) -> usize {
        self.outboxes.len()
    }

    pub fn add(&mut self, Service { listeners, max_frame_bytes, report }: Service) -> Result {
        let service = self.next_service();
        self.outboxes.push(Outbox { events: Vec::new(), report });
        for (index_in_service, mut listener) in listeners.into_iter().enumerate() {
            let token = Token(FIRST_LISTENER + self.ports.len());
            let registry = self.poll.registry();
            let outcome = registry.register(&mut listener.socket, token, Interest::READABLE);
            outcome.map_err(Error::System)?;
            let port = Port {
                listener,
                service,
                index_in_service,
                max_frame_bytes,
                accept_at: None,
                handshakes: Handshakes::default(),
            };
            self.ports.push(port);
        }
        Ok(())
    }

    pub fn run(mut self) -> io::Result<()> {
        self.handle = None;
        let mut readiness = mio::Events::with_capacity(1024);
        let mut woken = Instant::now();
        loop {
            self.commands.prepare_to_sleep();
            if !self.execute_commands() {
                return self.close_all(&mut readiness);
            }
            self.turn_times.record(woken, Instant::now());
            self.wait(&mut readiness, self.timeout())?;
            woken = Instant::now();
            self.execute_commands();
            self.serve_active();
            self.meet_deadlines();
            self.outboxes.iter_mut().for_each(Outbox::flush);
            // Last, so that the workers need not wait for it.
            self.advance_handshakes();
        }
    }

    /// Lets the last replies reach their clients.
    fn close_all(mut self, readiness: &mut mio::Events) -> io::Result<()> {
        let ids: Vec<_> = self.connections.iter().map(|(_, connection)| connection.id).collect();
        for id in ids {
            self.execute(id, Command::Close);
        }
        let deadline = Instant::now() + STOP_TIMEOUT;
        loop {
            self.serve_active();
            if self.connections.is_empty() || Instant::now() >= deadline {
                return Ok(());
            }
            let timeout = if self.active.is_empty() { STOP_QUIET } else { Duration::ZERO };
            self.wait(readiness, Some(timeout))?;
            let all_is_sent = self.connections.iter().all(|(_, c)| c.stream.unsent_bytes() == 0);
            if all_is_sent && self.active.is_empty() && readiness.is_empty() {
                return Ok(());
            }
        }
    }

    fn wait(&mut self, readiness: &mut mio::Events, timeout: Option<Duration>) -> io::Result<()> {
        match self.poll.poll(readiness, timeout) {
            Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
            _ => self.commands.note_awake(),
        }
        for event in readiness.iter() {
            self.note_readiness(event);
        }
        Ok(())
    }

    fn timeout(&self) -> Option<Duration> {
        if !self.active.is_empty()
            || self.outboxes.iter().any(|it| !it.events.is_empty())
            || self.has_handshakes()
        {
            return Some(Duration::ZERO);
        }
        let close_at = self.close_deadlines.front().map(|&(deadline, ..)| deadline);
        let deadline = self.ports.iter().filter_map(|port| port.accept_at).chain(close_at).min()?;
        Some(deadline.saturating_duration_since(Instant::now()))
    }

    fn note_readiness(&mut self, event: &mio::event::Event) {
        match event.token() {
            WAKER => {}
            Token(token @ FIRST_LISTENER..) => {
                self.ports[token - FIRST_LISTENER].accept_at.get_or_insert_with(Instant::now);
            }
            Token(slot) => {
                if let Some(connection) = self.connections.get_mut(slot) {
                    connection.stream.note_readiness(event);
                    self.activate(slot);
                }
            }
        }
    }

    fn activate(&mut self, slot: usize) {
        if !mem::replace(&mut self.connections[slot].is_listed_as_active, true) {
            self.active.push(slot);
        }
    }

    /// Returns whether more commands can come.
    fn execute_commands(&mut self) -> bool {
        loop {
            match self.commands.try_receive() {
                Ok(batch) => batch.into_iter().for_each(|(id, command)| self.execute(id, command)),
                Err(error) => return error == mpsc::TryRecvError::Empty,
            }
        }
    }

    fn execute(&mut self, id: ConnectionId, command: Command) {
        let slot = id.slot as usize;
        let found = self.connections.get_mut(slot).filter(|found| found.id == id);
        if let (Command::Close | Command::Abort, Some(connection)) = (&command, &found)
            && connection.phase == Phase::Open
            && connection.stream.is_handshaking()
        {
            let why = "it has not finished a TLS handshake";
            self.ports[connection.port].log_tls_failure(connection.peer, why);
        }
        match (command, found) {
            (Command::Dial(dial), _) => return self.dial(&dial),
            (_, None) => return,
            (Command::AllowFrames { max_bytes }, Some(connection)) => {
                connection.stream.allow_frames(max_bytes);
            }
            (Command::Send { bytes, consumed_bytes }, Some(connection)) => {
                connection.stream.queue(bytes, &mut self.pool);
                connection.unconsumed_bytes -= consumed_bytes;
            }
            (Command::Close, Some(connection)) => {
                connection.phase = connection.phase.max(Phase::Closing);
                let unsent_bytes = connection.stream.unsent_bytes();
                self.close_deadlines.push_back((Instant::now() + LINGER, id, unsent_bytes));
            }
            (Command::Abort, Some(_)) => {
                self.connections.remove(slot);
                return;
            }
        }
        self.activate(slot);
    }

    /// Gives each active connection at most one write and one read.
    fn serve_active(&mut self) {
        let mut active = mem::take(&mut self.active);
        active.retain(|&slot| {
            if !self.connections.contains(slot) {
                return false;
            }
            self.serve(slot).unwrap_or_else(|error| {
                self.report_loss(slot, error);
                false
            })
        });
        self.active = active;
    }

    fn report_loss(&mut self, slot: usize, error: io::Error) {
        let Connection { id, port, service, peer, .. } = self.connections.remove(slot);
        match error.kind() {
            ErrorKind::InvalidData => self.ports[port].log_tls_failure(peer, error),
            _ => debug!("lost {peer}: {error}"),
        }
        self.outboxes[service].events.push((id, Event::Lost));
    }

    /// Returns whether the connection has more to do at once.
    fn serve(&mut self, slot: usize) -> io::Result<bool> {
        let written = self.write(slot);
        let connection = &mut self.connections[slot];
        if written.is_err() {
            // A peer's last request, or its TLS alert, can come just before its reset.
            connection.awaits_handshake_step = false;
        }
        if connection.wants_to_read() {
            if connection.stream.is_handshaking() && written.is_ok() {
                connection.awaits_handshake_step = true;
                self.ports[connection.port]
                    .handshakes
                    .push(connection.id, connection.handshake_steps);
            } else {
                self.read(slot)?;
            }
        }
        written?;
        let connection = &mut self.connections[slot];
        connection.is_listed_as_active =
            connection.wants_to_read() || connection.stream.needs_flush();
        Ok(connection.is_listed_as_active)
    }

    fn has_handshakes(&self) -> bool {
        self.ports.iter().any(|port| !port.handshakes.is_empty())
    }

    /// The ports take turns, so that a crowd of clients does not delay a link between members.
    fn advance_handshakes(&mut self) {
        if !self.has_handshakes() {
            return;
        }
        let deadline = Instant::now() + HANDSHAKE_TIME_PER_TURN;
        for _ in 0..HANDSHAKE_STEPS_PER_TURN {
            (0..self.ports.len()).for_each(|port| self.advance_handshake(port));
            if !self.has_handshakes() || Instant::now() >= deadline {
                return;
            }
        }
    }

    /// Takes one step for the first connection in the port's queue that is still there.
    fn advance_handshake(&mut self, port: usize) {
        while let Some(id) = self.ports[port].handshakes.pop() {
            let slot = id.slot as usize;
            let found = self.connections.get_mut(slot).filter(|found| found.id == id);
            let Some(connection) = found else { continue };
            connection.awaits_handshake_step = false;
            connection.handshake_steps = connection.handshake_steps.saturating_add(1);
            let outcome = if connection.wants_to_read() { self.read(slot) } else { Ok(()) };
            return match outcome {
                Ok(()) => self.activate(slot),
                Err(error) => self.report_loss(slot, error),
            };
        }
    }

    fn write(&mut self, slot: usize) -> io::Result<()> {
        let Connection { id, service, stream, phase, unreported_flushed_bytes: flushed, .. } =
            &mut self.connections[slot];
        *flushed += stream.flush(&mut self.pool)?;
        if *flushed >= FLUSH_REPORT_BYTES {
            self.outboxes[*service].events.push((*id, Event::Flushed(mem::take(flushed))));
        }
        if *phase == Phase::Closing && stream.end_output(&mut self.pool)? {
            *phase = Phase::Lingering;
        }
        Ok(())
    }

    fn read(&mut self, slot: usize) -> io::Result<()> {
        let Connection { id, port, service, peer, stream, phase, unconsumed_bytes, .. } =
            &mut self.connections[slot];
        if *phase == Phase::Lingering {
            let has_ended = matches!(stream.read(&mut self.scratch)?, Some([]));
            return if has_ended { Err(ErrorKind::UnexpectedEof.into()) } else { Ok(()) };
        }
        let partial = |stream: &FramedStream| {
            Some(stream.partial_bytes()).filter(|&n| n >= PARTIAL_FRAME_REPORT_BYTES)
        };
        let partial_before = partial(stream);
        let was_handshaking = stream.is_handshaking();
        let Received { frames, end } = stream.receive(&mut self.scratch, &mut self.pool)?;
        let events = &mut self.outboxes[*service].events;
        if was_handshaking
            && !stream.is_handshaking()
            && let Some(names) = stream.client_names()
        {
            if let Some(encryption) = &self.ports[*port].listener.encryption {
                encryption.check(&names, *peer)?;
            }
            events.push((*id, Event::Certified(Box::new(names))));
        }
        if partial(stream) != partial_before {
            events.push((*id, Event::PartialFrame(partial(stream).unwrap_or(0))));
        }
        if !frames.is_empty() {
            *unconsumed_bytes += frames.len();
            events.push((*id, Event::Frames(frames)));
        }
        if let Some(end) = end {
            *phase = Phase::InputEnded;
            events.push((*id, Event::InputEnded(end)));
        }
        Ok(())
    }

    fn meet_deadlines(&mut self) {
        if self.close_deadlines.is_empty() && self.ports.iter().all(|port| port.accept_at.is_none())
        {
            return;
        }
        let now = Instant::now();
        for port in 0..self.ports.len() {
            if self.ports[port].accept_at.is_some_and(|at| at <= now) {
                self.ports[port].accept_at = self.accept(port, now);
            }
        }
        while let Some((_, id, unsent_before)) = self.close_deadlines.pop_front_if(|it| it.0 <= now)
        {
            let found = self.connections.get(id.slot as usize).filter(|found| found.id == id);
            let Some(Connection { peer, stream, .. }) = found else { continue };
            let unsent_bytes = stream.unsent_bytes();
            if unsent_bytes == unsent_before && unsent_bytes > 0 {
                warn!("dropping {unsent_bytes} bytes that {peer} is not reading");
            }
            // A peer that is still reading gets more time.
            let is_reading = unsent_bytes < unsent_before;
            self.execute(id, if is_reading { Command::Close } else { Command::Abort });
        }
    }

    /// Returns when to go on, if connections may still be waiting.
    fn accept(&mut self, port: usize, now: Instant) -> Option<Instant> {
        let Port { service, index_in_service: listener, .. } = self.ports[port];
        for _ in 0..ACCEPTS_PER_TURN {
            let (peer, outcome) = match self.ports[port].listener.accept() {
                Accept::Connection(socket, peer) => (peer, self.admit(port, socket, peer, None)),
                Accept::Refused(peer, error) => (peer, Err(error)),
                Accept::Stalled(error) => {
                    warn!("cannot accept connections for now: {error}");
                    return Some(now + ACCEPT_RETRY);
                }
                Accept::Drained => return None,
            };
            match outcome {
                Ok(id) => {
                    self.outboxes[service].events.push((id, Event::Accepted { peer, listener }))
                }
                Err(error) => warn!("refusing {peer}: {error}"),
            }
        }
        Some(now)
    }

    fn dial(&mut self, dial: &Dial) {
        let port = self.ports.iter().position(|port| port.service == dial.service);
        let port = port.expect("a service that dials also listens");
        let outcome =
            dial.begin().and_then(|socket| self.admit(port, socket, dial.to, Some(&dial.host)));
        let events = &mut self.outboxes[dial.service].events;
        let dialled = Event::Dialled(dial.tag);
        match outcome {
            Ok(id) => events.push((id, dialled)),
            Err(error) => {
                debug!("cannot dial {}: {error}", dial.to);
                events.extend([dialled, Event::Lost].map(|event| (ConnectionId::NONE, event)));
            }
        }
    }

    fn admit(
        &mut self,
        port: usize,
        mut socket: TcpStream,
        peer: SocketAddr,
        dialled_host: Option<&str>,
    ) -> io::Result<ConnectionId> {
        let entry = self.connections.vacant_entry();
        let interest = Interest::READABLE | Interest::WRITABLE;
        socket.set_nodelay(true)?;
        self.poll.registry().register(&mut socket, Token(entry.key()), interest)?;
        let Port { listener, service, max_frame_bytes, .. } = &self.ports[port];
        let mut stream = FramedStream::new(socket, *max_frame_bytes);
        if let Some(encryption) = &listener.encryption {
            encryption.begin(&mut stream, dialled_host)?;
        }
        let id = ConnectionId { slot: entry.key() as u32, generation: self.next_generation };
        self.next_generation = self.next_generation.wrapping_add(1);
        entry.insert(Connection {
            id,
            port,
            service: *service,
            peer,
            stream,
            phase: Phase::Open,
            unconsumed_bytes: 0,
            unreported_flushed_bytes: 0,
            is_listed_as_active: false,
            awaits_handshake_step: false,
            handshake_steps: 0,
        });
        Ok(id)
    }
}

#[cfg(all(test, feature = "tls"))]
mod tests {
    use std::io::Write;
    use std::{net, thread};

    use super::*;
    use crate::net::Encryption;
    use crate::tls::{ClientAuth, Role, Settings, Store, Usage};

    fn secure_listener() -> Listener {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/certificates/server.pem");
        let (key_store, client_auth) = (Store::at(path), ClientAuth::None);
        let settings = Settings { key_store, client_auth, ..Settings::default() };
        let mut listener = Listener::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let usage = Usage { name: "test", settings, role: Role::Server };
        listener.encrypt(Encryption::load(&usage).unwrap());
        listener
    }

    /// Each handshake here fails at its first step, so a loss shows when that step was taken.
    #[test]
    fn a_burst_of_handshakes_is_spread_over_turns_and_delays_no_other_port() {
        let listeners = vec![secure_listener(), secure_listener()];
        let greet = |port: usize| {
            let mut socket = net::TcpStream::connect(listeners[port].address()).unwrap();
            socket.write_all(b"this is not TLS").unwrap();
            socket
        };
        let sockets = Vec::from_iter([0; 100].into_iter().chain([1]).map(greet));
        let (sender, turns) = mpsc::channel();
        let report = Box::new(move |events| _ = sender.send(events));
        let mut poll = PollLoop::new().unwrap();
        poll.add(Service { listeners, max_frame_bytes: None, report }).unwrap();
        let handle = poll.handle();
        let thread = thread::spawn(|| poll.run());

        let (mut other, mut lost) = (ConnectionId::NONE, Vec::new());
        while lost.len() < sockets.len() {
            let lost_before = lost.len();
            for (id, event) in turns.recv_timeout(Duration::from_secs(60)).unwrap() {
                match event {
                    Event::Accepted { listener: 1, .. } => other = id,
                    Event::Lost => lost.push(id),
                    _ => {}
                }
            }
            assert!(lost.len() - lost_before <= HANDSHAKE_STEPS_PER_TURN + 1);
        }
        assert!(lost[..50].contains(&other));
        drop(handle);
        thread.join().unwrap().unwrap();
    }
}
