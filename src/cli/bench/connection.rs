//! A session's socket and buffers.

use std::io::{self, ErrorKind, Read, Write};
use std::time::{Duration, Instant};

use mio::event::Event;
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};

use super::call::Call;
use super::fault::Fault;
use super::job::Job;
use super::plan::Server;
use super::session::Session;

/// Small, since there may be thousands.
const FIRST_INPUT_BYTES: usize = 1 << 10;
/// What a buffer grows to. Only one large frame takes it further.
const BATCH_BYTES: usize = 256 << 10;

/// Monotonic nanoseconds, which are cheaper to keep and subtract than instants.
#[derive(Clone, Copy)]
pub struct Clock(Instant);

impl Clock {
    pub fn start() -> Self {
        Self(Instant::now())
    }

    pub fn now_ns(self) -> u64 {
        self.0.elapsed().as_nanos() as u64
    }
}

pub struct Connection<'a> {
    pub server: &'a Server,
    pub session: Session<'a>,
    /// Whether it is in line for a turn.
    pub scheduled: bool,
    socket: TcpStream,
    readable: bool,
    writable: bool,
    hung_up: bool,
    /// `input[..received]` is the start of a reply.
    input: Vec<u8>,
    received: usize,
    /// `output[written..]` has yet to be sent.
    output: Vec<u8>,
    written: usize,
}

impl<'a> Connection<'a> {
    /// Blocks until one of the server's addresses accepts.
    pub fn dial(server: &'a Server, session: Session<'a>, timeout: Duration) -> io::Result<Self> {
        let mut dialled = Err(ErrorKind::AddrNotAvailable.into());
        for address in &server.addresses {
            dialled = dialled.or_else(|_| std::net::TcpStream::connect_timeout(address, timeout));
        }
        let socket = dialled?;
        socket.set_nonblocking(true)?;
        socket.set_nodelay(true)?;
        Ok(Self {
            server,
            session,
            scheduled: false,
            socket: TcpStream::from_std(socket),
            readable: false,
            writable: true,
            hung_up: false,
            input: vec![0; FIRST_INPUT_BYTES],
            received: 0,
            output: Vec::new(),
            written: 0,
        })
    }

    pub fn register(&mut self, registry: &Registry, token: Token) -> io::Result<()> {
        registry.register(&mut self.socket, token, Interest::READABLE | Interest::WRITABLE)
    }

    pub fn notice(&mut self, event: &Event) {
        self.hung_up |= event.is_read_closed() || event.is_error();
        self.readable |= event.is_readable() || self.hung_up;
        self.writable |= event.is_writable();
    }

    pub fn is_busy(&self) -> bool {
        self.session.in_flight() > 0 || !self.output.is_empty()
    }

    #[inline]
    pub fn has_room(&self, depth: usize) -> bool {
        self.session.in_flight() < depth && self.output.len() < BATCH_BYTES
    }

    pub fn send(&mut self, call: Call, due_ns: u64) {
        self.session.send(call, due_ns, &mut self.output);
    }

    /// Reads once, tops the pipeline up to `depth`, and writes once. Returns whether there is more
    /// to do that no event will announce.
    pub fn turn(&mut self, job: &mut impl Job, depth: usize, clock: Clock) -> Result<bool, Fault> {
        if self.readable {
            self.read()?;
        }
        let now_ns = clock.now_ns();
        let used = self.session.receive(&self.input[..self.received], now_ns, job)?;
        self.discard_input(used);

        while self.has_room(depth) {
            let due_ns = job.next_due_ns().unwrap_or(now_ns);
            let Some(call) = (due_ns <= now_ns).then(|| job.next_call(due_ns)).flatten() else {
                break;
            };
            self.send(call, due_ns);
        }
        let held_back = self.output.len() >= BATCH_BYTES;
        if self.writable && !self.output.is_empty() {
            self.write()?;
        }
        Ok(self.readable || (self.writable && (held_back || !self.output.is_empty())))
    }

    /// A short read has drained the socket, which saves the call that would say so.
    fn read(&mut self) -> Result<(), Fault> {
        match self.socket.read(&mut self.input[self.received..]) {
            Ok(0) => return Err(Fault::Lost(ErrorKind::UnexpectedEof)),
            Ok(length) => {
                self.received += length;
                self.readable = self.received == self.input.len() || self.hung_up;
            }
            Err(error) => self.readable = should_retry(&error)?,
        }
        Ok(())
    }

    /// Leaves room for the next read, and more room if the last one ran out of it.
    fn discard_input(&mut self, used: usize) {
        let size = self.input.len();
        if self.received == size && (size < BATCH_BYTES || used == 0) {
            self.input.resize(2 * size, 0);
        }
        if used > 0 {
            self.input.copy_within(used..self.received, 0);
            self.received -= used;
        }
    }

    fn write(&mut self) -> Result<(), Fault> {
        match self.socket.write(&self.output[self.written..]) {
            Ok(length) if self.written + length == self.output.len() => {
                self.output.clear();
                self.written = 0;
            }
            Ok(length) => self.written += length,
            Err(error) => self.writable = should_retry(&error)?,
        }
        Ok(())
    }
}

fn should_retry(error: &io::Error) -> Result<bool, Fault> {
    match error.kind() {
        ErrorKind::Interrupted => Ok(true),
        ErrorKind::WouldBlock => Ok(false),
        kind => Err(Fault::Lost(kind)),
    }
}
