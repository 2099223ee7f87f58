//! A socket, and the one request that it has in flight.

use std::io::{self, ErrorKind, Read, Write};
use std::time::Instant;

use mio::event::Event;
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};

use super::fleet::Call;
use super::reply::{Parser, Reply};

const FIRST_INPUT_BYTES: usize = 1 << 10;
const MAX_INPUT_BYTES: usize = 2 << 30;

#[derive(Default)]
pub struct Connection {
    /// The request in flight, and when it was queued.
    pub awaited: Option<(Call, Instant)>,
    /// `output[written..]` has yet to be sent.
    pub output: Vec<u8>,
    written: usize,
    /// Tomcat closes a connection after 100 requests, so there may be many in turn.
    socket: Option<TcpStream>,
    input: Vec<u8>,
    received: usize,
    parser: Parser,
}

impl Connection {
    pub fn is_open(&self) -> bool {
        self.socket.is_some()
    }

    pub fn open(
        &mut self,
        socket: std::net::TcpStream,
        registry: &Registry,
        token: Token,
    ) -> io::Result<()> {
        socket.set_nonblocking(true)?;
        socket.set_nodelay(true)?;
        let socket = self.socket.insert(TcpStream::from_std(socket));
        registry.register(socket, token, Interest::READABLE | Interest::WRITABLE)
    }

    pub fn close(&mut self) {
        *self = Self { input: std::mem::take(&mut self.input), ..Self::default() };
    }

    pub fn write(&mut self) -> Result<(), String> {
        let Some(socket) = &mut self.socket else { return Ok(()) };
        while self.written < self.output.len() {
            match socket.write(&self.output[self.written..]) {
                Ok(length) => self.written += length,
                Err(error) if should_retry(&error)? => {}
                Err(_) => return Ok(()),
            }
        }
        self.output.clear();
        self.written = 0;
        Ok(())
    }

    /// Reads what `event` announced, and gives the reply if it is whole.
    pub fn receive(&mut self, event: &Event) -> Result<Option<Reply<'_>>, String> {
        let hung_up = event.is_read_closed() || event.is_error();
        let has_ended = (event.is_readable() || hung_up) && self.read(hung_up)?;
        match self.parser.parse(&mut self.input[..self.received], has_ended)? {
            None if has_ended => Err("the server hung up".into()),
            None => Ok(None),
            reply => {
                self.received = 0;
                Ok(reply)
            }
        }
    }

    /// Returns whether the stream has ended. A short read has drained the socket, which saves the
    /// call that would say so.
    fn read(&mut self, hung_up: bool) -> Result<bool, String> {
        let Some(socket) = &mut self.socket else { return Ok(false) };
        loop {
            if self.received == MAX_INPUT_BYTES {
                return Err("the reply is too long".into());
            }
            if self.received == self.input.len() {
                self.input.resize(FIRST_INPUT_BYTES.max(2 * self.received), 0);
            }
            match socket.read(&mut self.input[self.received..]) {
                Ok(0) => return Ok(true),
                Ok(length) => {
                    self.received += length;
                    if self.received < self.input.len() && !hung_up {
                        return Ok(false);
                    }
                }
                Err(error) if should_retry(&error)? => {}
                Err(_) => return Ok(false),
            }
        }
    }
}

fn should_retry(error: &io::Error) -> Result<bool, String> {
    match error.kind() {
        ErrorKind::Interrupted => Ok(true),
        ErrorKind::WouldBlock => Ok(false),
        kind => Err(format!("lost the connection: {kind}")),
    }
}
