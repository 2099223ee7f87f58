//! The connections of one port. Each one's requests are answered in order, and its responses are
//! produced no faster than it reads them.

use std::collections::BTreeMap;
use std::mem::{self, MaybeUninit};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use log::info;

use super::request::{BodyReader, MAX_HEADERS};
use super::{Body, Deferred, Request, Response};
use crate::net::{BufferPool, Command, Commands, ConnectionId, Event, FLUSH_REPORT_BYTES};
use crate::tls::Names;

/// The longest time from a request's first byte to its last.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// A body that may be longer than this takes as long as it needs, so long as it keeps coming.
const MAX_TIMED_BODY_BYTES: usize = 64 << 20;
/// The longest silence between requests, or from a client that is not reading its response.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// How far a response may run ahead of its reader.
const MAX_UNFLUSHED_BYTES: usize = 4 * FLUSH_REPORT_BYTES;
const REQUESTS_PER_TURN: usize = 64;

pub trait Handler {
    /// Judges a request by its head. Returns the longest body that it may have, or a refusal.
    fn admit(&self, request: &Request) -> Result<usize, Response>;

    fn respond(&mut self, id: ConnectionId, request: &Request) -> Outcome;
}

/// A request that is not answered holds up its connection until [`Connections::answer`].
pub enum Outcome {
    Answered(Response),
    /// The request is left to [`Connections::take_deferred`].
    Deferred,
    /// The handler keeps what it needs of the request, and will answer later.
    Promised,
}

/// How many requests were refused in a way that ends their connection, by status.
pub type Refusals = BTreeMap<u16, u64>;

#[derive(Default)]
pub struct Connections {
    open: BTreeMap<ConnectionId, Connection>,
    max_open: usize,
    refused: Vec<ConnectionId>,
    /// The last to begin a body too long to be timed. Only one may send such a body at a time.
    long_sender: Option<ConnectionId>,
    scheduled: Vec<ConnectionId>,
    deferred: Vec<(ConnectionId, Deferred)>,
    pool: BufferPool,
    refusals: Refusals,
}

struct Connection {
    id: ConnectionId,
    peer: SocketAddr,
    certificate: Option<Arc<Names>>,
    input: Vec<u8>,
    has_input_ended: bool,
    /// Input that the poll thread has not yet been told is consumed.
    uncredited_bytes: usize,
    /// The head of a request whose body is still coming.
    unfinished: Option<(Vec<u8>, BodyReader)>,
    /// When the request now coming began.
    request_began: Option<Instant>,
    /// A request that is to be answered later, until it is handed on.
    deferred: Option<Deferred>,
    /// How that request is to be answered, until it is.
    awaited: Option<ResponseMode>,
    /// Its answer, until the next turn.
    answer: Option<(Response, ResponseMode)>,
    sending: Option<Sending>,
    unflushed_bytes: usize,
    is_closing: bool,
    /// The status that it was refused with, until that is counted.
    uncounted_refusal: Option<u16>,
    last_active: Instant,
}

/// A body that is being sent, with the piece and the offset in it that come next.
struct Sending {
    body: Body,
    piece: usize,
    offset: usize,
}

/// What a request asks of its response: the `Connection` field, and whether to send the body.
#[derive(Clone, Copy)]
struct ResponseMode {
    connection: Option<&'static str>,
    has_body: bool,
}

/// Why a connection's turn ended.
#[derive(PartialEq, Eq)]
enum Pause {
    NeedsInput,
    NeedsRoom,
    NeedsAnswer,
    Yielded,
    Finished,
}

impl Connections {
    /// They may take one part in `parts` of the process's descriptors, which ZooKeeper needs too.
    pub fn with_share(parts: u64) -> Self {
        let descriptors = rlimit::Resource::NOFILE.get_soft().unwrap_or(u64::MAX);
        Self { max_open: (descriptors / parts) as usize, ..Self::default() }
    }

    pub fn is_idle(&self) -> bool {
        self.open.is_empty() && !self.has_work()
    }

    pub fn refusals(&self) -> &Refusals {
        &self.refusals
    }

    pub fn has(&self, id: ConnectionId) -> bool {
        self.open.contains_key(&id)
    }

    pub fn has_work(&self) -> bool {
        !self.scheduled.is_empty()
    }

    pub fn handle_event(&mut self, id: ConnectionId, event: Event, now: Instant) {
        let is_full = self.open.len() >= self.max_open;
        match (event, self.open.get_mut(&id)) {
            (Event::Accepted { peer, .. }, _) if is_full => {
                info!("refusing {peer}: the HTTP port has {} connections, its most", self.max_open);
                self.refused.push(id);
            }
            (Event::Accepted { peer, .. }, _) => {
                _ = self.open.insert(id, Connection::new(id, peer, now))
            }
            (Event::Lost, _) => _ = self.open.remove(&id),
            (_, None) => {}
            (event, Some(connection)) => {
                connection.handle(event, now);
                self.scheduled.push(id);
            }
        }
    }

    pub fn take_turn(&mut self, handler: &mut impl Handler, now: Instant) -> Commands {
        let mut ids = mem::take(&mut self.scheduled);
        ids.sort_unstable();
        ids.dedup();
        let mut commands = Vec::with_capacity(ids.len());
        commands.extend(self.refused.drain(..).map(|id| (id, Command::Abort)));
        for id in ids {
            let other =
                self.long_sender.filter(|&other| other != id).and_then(|id| self.open.get(&id));
            let is_upload_under_way = other.is_some_and(Connection::has_long_body);
            let Some(connection) = self.open.get_mut(&id) else { continue };
            let (input, mut bytes) = (mem::take(&mut connection.input), self.pool.take());
            let mut pause = connection.serve(&input, handler, &mut bytes, now);
            self.pool.give(input);
            if connection.has_long_body() && is_upload_under_way {
                connection.unfinished = None;
                connection
                    .refuse(Response::refusal(503, "another upload is under way"), &mut bytes);
                pause = Pause::Yielded;
            } else if connection.has_long_body() {
                self.long_sender = Some(id);
            }
            if let Some(status) = connection.uncounted_refusal.take() {
                *self.refusals.entry(status).or_default() += 1;
            }
            connection.unflushed_bytes += bytes.len();
            self.deferred.extend(connection.deferred.take().map(|request| (id, request)));
            // Only a connection that waits for input gets more, which bounds what it holds.
            let needs_input = pause == Pause::NeedsInput;
            let consumed_bytes =
                if needs_input { mem::take(&mut connection.uncredited_bytes) } else { 0 };
            if bytes.len() + consumed_bytes > 0 {
                commands.push((id, Command::Send { bytes, consumed_bytes }));
            }
            match pause {
                Pause::NeedsInput | Pause::NeedsRoom | Pause::NeedsAnswer => {}
                Pause::Yielded => self.scheduled.push(id),
                Pause::Finished => {
                    self.open.remove(&id);
                    commands.push((id, Command::Close));
                }
            }
        }
        commands
    }

    pub fn take_deferred(&mut self) -> Vec<(ConnectionId, Deferred)> {
        mem::take(&mut self.deferred)
    }

    pub fn answer(&mut self, id: ConnectionId, response: Response, now: Instant) {
        if let Some(connection) = self.open.get_mut(&id) {
            connection.answer = connection.awaited.take().map(|mode| (response, mode));
            connection.last_active = now;
            self.scheduled.push(id);
        }
    }

    /// Ends the connections that have been slow or silent for too long.
    pub fn close_timed_out(&mut self, now: Instant) -> Commands {
        let mut commands = Vec::new();
        self.open.retain(|&id, connection| {
            let is_slow = connection.request_began.is_some_and(|at| now - at >= REQUEST_TIMEOUT);
            if is_slow && !connection.is_closing {
                let mut bytes = Vec::new();
                let cause = format!("the request did not arrive within {REQUEST_TIMEOUT:?}");
                connection.refuse(Response::refusal(408, &cause), &mut bytes);
                *self.refusals.entry(408).or_default() += 1;
                connection.send_body(&mut bytes);
                commands.push((id, Command::Send { bytes, consumed_bytes: 0 }));
            } else if now - connection.last_active < IDLE_TIMEOUT || connection.awaited.is_some() {
                return true;
            }
            commands.push((id, Command::Close));
            false
        });
        commands
    }
}

impl Connection {
    fn new(id: ConnectionId, peer: SocketAddr, now: Instant) -> Self {
        Self {
            id,
            peer,
            certificate: None,
            input: Vec::new(),
            has_input_ended: false,
            uncredited_bytes: 0,
            unfinished: None,
            request_began: None,
            deferred: None,
            awaited: None,
            answer: None,
            sending: None,
            unflushed_bytes: 0,
            is_closing: false,
            uncounted_refusal: None,
            last_active: now,
        }
    }

    fn has_long_body(&self) -> bool {
        self.unfinished.as_ref().is_some_and(|(_, body)| body.max_bytes > MAX_TIMED_BODY_BYTES)
    }

    fn handle(&mut self, event: Event, now: Instant) {
        self.last_active = now;
        match event {
            Event::Frames(bytes) => {
                self.uncredited_bytes += bytes.len();
                if self.input.is_empty() { self.input = bytes } else { self.input.extend(bytes) }
            }
            Event::Flushed(bytes) => self.unflushed_bytes -= bytes,
            Event::InputEnded(_) => self.has_input_ended = true,
            Event::Certified(names) => self.certificate = Some(names.into()),
            Event::Accepted { .. } | Event::Dialled(_) | Event::PartialFrame(_) | Event::Lost => {}
        }
    }

    /// Answers requests from `input` until something stops it. Keeps the unread rest in `self.input`.
    fn serve(
        &mut self,
        mut input: &[u8],
        handler: &mut impl Handler,
        out: &mut Vec<u8>,
        now: Instant,
    ) -> Pause {
        let mut share = 0..REQUESTS_PER_TURN;
        if let Some((response, mode)) = self.answer.take() {
            self.begin_response(response, mode, out);
        }
        let pause = loop {
            self.send_body(out);
            if self.awaited.is_some() {
                break Pause::NeedsAnswer;
            } else if self.is_closing && self.sending.is_none() {
                break Pause::Finished;
            } else if self.unflushed_bytes + out.len() >= MAX_UNFLUSHED_BYTES {
                break Pause::NeedsRoom;
            } else if share.next().is_none() {
                break Pause::Yielded;
            }
            match self.answer_next(&mut input, handler, out) {
                Ok(true) => self.request_began = None,
                Ok(false) if self.has_input_ended => break Pause::Finished,
                Ok(false) => break Pause::NeedsInput,
                Err(refusal) => self.refuse(refusal, out),
            }
        };
        if self.has_long_body() {
            self.request_began = None;
        } else if pause == Pause::NeedsInput && (self.unfinished.is_some() || !input.is_empty()) {
            self.request_began.get_or_insert(now);
        }
        self.input = input.to_vec();
        pause
    }

    /// Returns whether a whole request was there.
    fn answer_next(
        &mut self,
        input: &mut &[u8],
        handler: &mut impl Handler,
        out: &mut Vec<u8>,
    ) -> Result<bool, Response> {
        let (earlier_head, reader) = self.unfinished.take().unzip();
        let bytes = earlier_head.as_deref().unwrap_or(input);
        let mut headers = [const { MaybeUninit::uninit() }; MAX_HEADERS];
        let Some((mut request, length)) = Request::parse_head(bytes, &mut headers, self.peer)?
        else {
            return Ok(false);
        };
        request.certificate = self.certificate.as_deref();
        let (is_new, mut reader) = match reader {
            Some(reader) => (false, reader),
            None => {
                *input = &input[length..];
                (true, request.body_reader(handler.admit(&request)?)?)
            }
        };
        if !reader.read(input)? {
            if is_new && request.header_has("Expect", "100-continue") {
                out.extend_from_slice(b"HTTP/1.1 100 Continue\r\n\r\n");
            }
            self.unfinished = Some((bytes[..length].to_vec(), reader));
            return Ok(false);
        }
        request.body = &reader.body;
        let mode =
            ResponseMode { connection: request.connection(), has_body: request.method != "HEAD" };
        match handler.respond(self.id, &request) {
            Outcome::Answered(response) => self.begin_response(response, mode, out),
            Outcome::Promised => self.awaited = Some(mode),
            Outcome::Deferred => {
                let (peer, head) = (self.peer, bytes[..length].to_vec());
                self.deferred = Some(Deferred {
                    peer,
                    certificate: self.certificate.clone(),
                    head,
                    body: reader.body,
                });
                self.awaited = Some(mode);
            }
        }
        Ok(true)
    }

    fn begin_response(&mut self, mut response: Response, mode: ResponseMode, out: &mut Vec<u8>) {
        response.headers.extend(mode.connection.map(|value| ("Connection", value)));
        response.write_head(out);
        self.is_closing = mode.connection == Some("close");
        self.sending =
            mode.has_body.then_some(Sending { body: response.body, piece: 0, offset: 0 });
    }

    /// Where the next request would begin is no longer known, so the connection ends.
    fn refuse(&mut self, refusal: Response, out: &mut Vec<u8>) {
        let cause = refusal.body.pieces.concat();
        info!("refusing {}: {} {}", self.peer, refusal.status, cause.trim_ascii().escape_ascii());
        self.uncounted_refusal = Some(refusal.status);
        let refusal = refusal.with("Connection", "close");
        refusal.write_head(out);
        self.sending = Some(Sending { body: refusal.body, piece: 0, offset: 0 });
        self.is_closing = true;
    }

    /// Adds to `out` as much of the body as there is room for.
    fn send_body(&mut self, out: &mut Vec<u8>) {
        while let Some(Sending { body, piece, offset }) = &mut self.sending {
            let room = MAX_UNFLUSHED_BYTES.saturating_sub(self.unflushed_bytes + out.len());
            match body.pieces.get(*piece).map(|bytes| &bytes[*offset..]) {
                None => self.sending = None,
                Some(rest) if rest.len() <= room => {
                    out.extend_from_slice(rest);
                    *piece += 1;
                    *offset = 0;
                }
                Some(rest) => {
                    out.extend_from_slice(&rest[..room]);
                    *offset += room;
                    return;
                }
            }
        }
    }
}
