//! The connections of one port. Each one's requests are answered in order, and its responses are
//! produced no faster than it reads them.

use std::collections::BTreeMap;
use std::mem::{self, MaybeUninit};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use log::info;

use super::driver::{Handler, Routes};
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
/// How often the connections are checked for timeouts.
const TIMEOUT_CHECK_INTERVAL: Duration = Duration::from_millis(500);
const REQUESTS_PER_TURN: usize = 64;

#[derive(Default)]
pub struct Connections {
    open: BTreeMap<ConnectionId, Connection>,
    max_open: usize,
    /// Those that came beyond `max_open`, until the next turn aborts them.
    refused: Vec<ConnectionId>,
    /// The last to begin a body too long to be timed. Only one may send such a body at a time.
    long_sender: Option<ConnectionId>,
    scheduled: Vec<ConnectionId>,
    pool: BufferPool,
    next_timeout_check: Option<Instant>,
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
    /// Set while the response to a request is awaited from another thread.
    awaited: Option<ResponseMode>,
    /// That response, from when it comes until the next turn.
    answer: Option<(Response, ResponseMode)>,
    sending: Option<Sending>,
    unflushed_bytes: usize,
    is_closing: bool,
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

    /// When the next turn is due if no event comes.
    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        if !self.scheduled.is_empty() {
            return Some(now);
        }
        self.next_timeout_check.filter(|_| !self.open.is_empty())
    }

    pub fn has(&self, id: ConnectionId) -> bool {
        self.open.contains_key(&id)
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

    pub fn take_turn(&mut self, routes: &mut Routes, now: Instant) -> Commands {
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
            let mut pause = connection.serve(&input, routes, &mut bytes, now);
            self.pool.give(input);
            if connection.has_long_body() && is_upload_under_way {
                connection.unfinished = None;
                let refusal = Response::refusal(503, "another upload is under way");
                connection.refuse(refusal, routes.handler, &mut bytes);
                pause = Pause::Yielded;
            } else if connection.has_long_body() {
                self.long_sender = Some(id);
            }
            connection.unflushed_bytes += bytes.len();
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
        if self.next_timeout_check.is_none_or(|at| now >= at) {
            self.next_timeout_check = Some(now + TIMEOUT_CHECK_INTERVAL);
            self.close_timed_out(routes.handler, &mut commands, now);
        }
        commands
    }

    pub fn answer(&mut self, id: ConnectionId, response: Response, now: Instant) {
        if let Some(connection) = self.open.get_mut(&id) {
            connection.answer = connection.awaited.take().map(|mode| (response, mode));
            connection.last_active = now;
            self.scheduled.push(id);
        }
    }

    /// Ends the connections that have been slow or silent for too long.
    fn close_timed_out(&mut self, handler: &mut dyn Handler, out: &mut Commands, now: Instant) {
        self.open.retain(|&id, connection| {
            let is_slow = connection.request_began.is_some_and(|at| now - at >= REQUEST_TIMEOUT);
            if is_slow && !connection.is_closing {
                let mut bytes = Vec::new();
                let cause = format!("the request did not arrive within {REQUEST_TIMEOUT:?}");
                connection.refuse(Response::refusal(408, cause), handler, &mut bytes);
                connection.send_body(&mut bytes);
                out.push((id, Command::Send { bytes, consumed_bytes: 0 }));
            } else if now - connection.last_active < IDLE_TIMEOUT || connection.awaited.is_some() {
                return true;
            }
            out.push((id, Command::Close));
            false
        });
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
            awaited: None,
            answer: None,
            sending: None,
            unflushed_bytes: 0,
            is_closing: false,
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
        routes: &mut Routes,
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
            match self.answer_next(&mut input, routes, out) {
                Ok(true) => self.request_began = None,
                Ok(false) if self.has_input_ended => break Pause::Finished,
                Ok(false) => break Pause::NeedsInput,
                Err(refusal) => self.refuse(refusal, routes.handler, out),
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
        routes: &mut Routes,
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
        let mount = routes.mount.filter(|mount| mount.serves(&request));
        let (is_new, mut reader) = match reader {
            Some(reader) => (false, reader),
            None => {
                *input = &input[length..];
                let max_body_bytes = match mount {
                    Some(mount) => mount.admit(&request)?,
                    None => routes.handler.admit(&request)?,
                };
                (true, request.body_reader(max_body_bytes)?)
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
        if let Some(mount) = mount {
            let (head, certificate) = (bytes[..length].to_vec(), self.certificate.clone());
            let request = Deferred { peer: self.peer, certificate, head, body: reader.body };
            mount.submit(request, routes.responder(self.id));
        } else if let Some(response) = routes.handler.respond(self.id, &request) {
            self.begin_response(response, mode, out);
            return Ok(true);
        }
        self.awaited = Some(mode);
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
    fn refuse(&mut self, refusal: Response, handler: &mut dyn Handler, out: &mut Vec<u8>) {
        let cause = refusal.body.pieces.concat();
        info!("refusing {}: {} {}", self.peer, refusal.status, cause.trim_ascii().escape_ascii());
        handler.count_refusal(refusal.status);
        let mode = ResponseMode { connection: Some("close"), has_body: true };
        self.begin_response(refusal, mode, out);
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
