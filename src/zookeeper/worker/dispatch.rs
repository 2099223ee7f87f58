//! Takes up a connection's requests, in order.
//!
//! Writes pipeline. A read that follows a write must see it, so it waits; a cheap one waits in the
//! connection's queue, which lets the writes behind it go on to share the same sync.

use std::mem;

use super::Worker;
use crate::database::{DataTree, Identities, Origin};
use crate::net::{Command, ConnectionId, InputEnd, split_frame};
use crate::protocol::Word;
use crate::protocol::{
    ErrorCode, Malformed, OpCode, Put, Read, Reader, ReplyHeader, Request, RequestHeader,
    SessionId, Write, Zxid,
};
use crate::zookeeper::connection::{Connection, MAX_LOAD_BYTES, Pending, Phase};
use crate::zookeeper::reads::View;

/// One connection's share of a turn, so that a busy one delays the others by little.
const REQUESTS_PER_TURN: usize = 256;
const BYTES_PER_TURN: usize = 64 << 10;

/// The least that a queued read counts for. It will run whether or not there is room, and its node
/// may have grown by then, so their number needs a bound too.
const QUEUED_READ_BYTES: usize = MAX_LOAD_BYTES / 64;

/// A short multiRead could ask for gigabytes. Its reply may be this many times the longest request.
const MULTI_READ_REPLY_FACTOR: usize = 16;
/// With the one result that passes it, the reply's length still fits an int.
const MAX_MULTI_READ_BYTES: usize = 1 << 30;

/// What became of a frame.
pub enum Step {
    Taken,
    /// Taken, at a cost that its size does not show.
    TakenAndYield,
    /// Left until the requests ahead of it are answered.
    Deferred,
    /// Taken, and the connection is to close.
    Last,
}

impl Worker {
    pub(super) fn serve(&mut self, id: ConnectionId) {
        let Some(mut connection) = self.connections.take(id) else { return };
        let start = connection.input.start;
        let step = self.take_up_requests(&mut connection);
        let consumed_bytes = connection.input.start - start;
        if consumed_bytes > 0 {
            connection.last_heard = self.now.instant;
        }
        let is_over = matches!(step, Step::Last) || self.is_over(&mut connection);
        let output = connection.end_turn(consumed_bytes, &mut self.connections.pool);
        self.commands.extend(output.map(|command| (id, command)));
        self.connections.recount(&mut connection);
        if is_over && connection.counted.load_bytes == 0 {
            return self.retire(&connection, Command::Close);
        }
        // It stays until its replies have left, so that the limits go on counting them.
        if is_over {
            connection.phase = Phase::Ended;
            self.watches.remove_all(id);
        }
        self.connections.give_back(connection);
        if let Step::TakenAndYield = step {
            self.connections.schedule(id);
        }
    }

    /// Returns the step that ended the connection's turn.
    fn take_up_requests(&mut self, connection: &mut Connection) -> Step {
        let frames = mem::take(&mut connection.input.frames);
        let turn_end = connection.input.start + BYTES_PER_TURN;
        let (allowance, mut step) = (self.allowance(connection), Step::Taken);
        for taken in 0.. {
            let Some((frame, rest)) = split_frame(&frames[connection.input.start..]) else { break };
            if taken % DataTree::PREFETCH_PATHS == 0 && !rest.is_empty() {
                self.prefetch(&frames[connection.input.start..]);
            }
            step = match connection.phase {
                _ if self.is_stopping || connection.is_full() => Step::Deferred,
                _ if connection.waiting().len() >= allowance => Step::Deferred,
                _ if taken == REQUESTS_PER_TURN || connection.input.start > turn_end => {
                    step = Step::TakenAndYield;
                    break;
                }
                Phase::Serving => self.take_up(connection, frame),
                Phase::Greeting => self.shake_hands(connection, frame),
                Phase::Paused | Phase::Ended => Step::Deferred,
            };
            if let Step::Deferred = step {
                break;
            }
            connection.input.start = frames.len() - rest.len();
            self.stats.meter.traffic.received += 1;
            connection.activity.traffic.received += 1;
            if !matches!(step, Step::Taken) {
                break;
            }
        }
        connection.input.frames = frames;
        step
    }

    /// Most requests begin with a path, and whatever else stands there does no harm.
    fn prefetch(&self, frames: &[u8]) {
        let path =
            |frame| Reader::new(frame).get::<(RequestHeader, _)>().ok().map(|(_, path)| path);
        let frames = Reader::new(frames).items().take(DataTree::PREFETCH_PATHS);
        self.database.tree().prefetch(frames.filter_map(path));
    }

    #[inline]
    fn take_up(&mut self, connection: &mut Connection, frame: &[u8]) -> Step {
        let mut reader = Reader::new(frame);
        let Ok(RequestHeader { xid, opcode }) = reader.get() else {
            connection.blame(format_args!("a frame of {} bytes is no request", frame.len()));
            return Step::Last;
        };
        if self.must_log_in_first(connection, opcode) {
            return self.turn_away(connection, xid);
        }
        connection.activity.note_request(opcode, xid);
        let is_next = connection.waiting().is_empty();
        let step = match Request::decode(opcode, reader) {
            Some(Ok(Request::Write(write))) => return self.write(connection, xid, &write, frame),
            Some(Ok(Request::Sync { path })) => {
                return self.sync(connection, xid, path.as_deref().map(str::as_bytes));
            }
            Some(Ok(Request::Read(read))) if is_next => self.read(connection, xid, &read),
            Some(Ok(Request::Read(read))) => return self.queue_read(connection, &read, frame),
            _ if !is_next => return Step::Deferred,
            Some(Ok(Request::Auth { scheme, credentials })) => {
                self.authenticate(connection, xid, scheme, credentials)
            }
            Some(Ok(Request::Sasl { token })) => self.log_in(connection, xid, token),
            Some(Err(Malformed)) => self.refuse_malformed(connection, xid, opcode),
            None if opcode == OpCode::DeleteContainer as i32 => {
                connection.blame("deleteContainer is not for clients");
                return Step::Last;
            }
            None => {
                connection.blame(format_args!("opcode {opcode} is unknown"));
                let header = ReplyHeader::failed(xid, Zxid::NONE, ErrorCode::Unimplemented);
                connection.output.put_frame(header);
                Step::Last
            }
        };
        self.note_answered(connection, connection.input.received);
        step
    }

    #[inline]
    pub(super) fn read(&mut self, connection: &mut Connection, xid: i32, read: &Read) -> Step {
        let max_multi_read_bytes =
            (self.config.max_request_bytes.saturating_mul(MULTI_READ_REPLY_FACTOR))
                .min(MAX_MULTI_READ_BYTES);
        let mut view = View {
            tree: self.database.tree(),
            zxid: self.database.last_applied(),
            watches: &mut self.watches,
            connection: connection.id,
            session: connection.session,
            identities: &connection.identities,
            max_multi_read_bytes,
        };
        match (read, view.answer(xid, read, &mut connection.output)) {
            (Read::GetEphemerals { .. }, _) => Step::TakenAndYield,
            (Read::Multi(_), Err(_)) => {
                let limit = max_multi_read_bytes;
                connection
                    .warn_once(format_args!("the reply to a multiRead exceeds {limit} bytes"));
                Step::TakenAndYield
            }
            _ => Step::Taken,
        }
    }

    fn queue_read(&mut self, connection: &mut Connection, read: &Read, frame: &[u8]) -> Step {
        let data_bytes = match read {
            Read::Ping | Read::Exists { .. } => 0,
            Read::GetData { path, .. } => {
                self.database.tree().get(path).map_or(0, |node| node.data_length())
            }
            _ => return Step::Deferred,
        };
        let load_bytes = QUEUED_READ_BYTES.max(frame.len() + data_bytes);
        connection.wait(Pending::Read { frame: frame.into() }, load_bytes);
        Step::Taken
    }

    #[inline]
    fn write(
        &mut self,
        connection: &mut Connection,
        xid: i32,
        write: &Write,
        frame: &[u8],
    ) -> Step {
        let opcode = write.opcode();
        let load_bytes = match &mut self.member {
            Some(_) if connection.is_read_only => {
                return self.refuse_read_only(connection, xid, opcode);
            }
            Some(member) if !member.can_submit(connection, opcode) => return Step::Deferred,
            Some(member) => member.submit_write(connection, frame),
            None => {
                let start = self.prepared.byte_length();
                self.prepare(connection.session, xid, &connection.identities, write);
                self.prepared.byte_length() - start
            }
        };
        if let Some(audit) = &mut self.audit {
            audit.note_request(connection.session, xid, &connection.identities, write);
        }
        connection.wait(Pending::Write { xid, opcode }, load_bytes);
        match write {
            Write::CloseSession => connection.phase = Phase::Paused,
            Write::Malformed => note_garbage(connection, xid),
            _ => {}
        }
        Step::Taken
    }

    #[inline]
    pub(super) fn prepare(
        &mut self,
        session: SessionId,
        xid: i32,
        identities: &Identities,
        write: &Write,
    ) {
        let origin = Origin { session, xid, identities, time_ms: self.now.wall_ms };
        self.database.prepare(origin, write, &mut self.prepared);
        if let Write::CloseSession = write {
            self.sessions.begin_closing(session);
        }
    }

    fn sync(&mut self, connection: &mut Connection, xid: i32, path: Option<&[u8]>) -> Step {
        match &mut self.member {
            Some(_) if connection.is_read_only => {
                return self.refuse_read_only(connection, xid, OpCode::Sync);
            }
            Some(member) if !member.can_submit(connection, OpCode::Sync) => return Step::Deferred,
            Some(member) => member.submit_sync(connection.id),
            None => self.barriers.push_back((self.database.last_prepared(), connection.id)),
        }
        let load_bytes = size_of::<Pending>() + path.map_or(0, <[u8]>::len);
        connection.wait(Pending::Sync { xid, path: path.map(Box::from) }, load_bytes);
        Step::Taken
    }

    fn refuse_read_only(&mut self, connection: &mut Connection, xid: i32, opcode: OpCode) -> Step {
        let zxid = self.database.last_applied();
        let (header, step) = match opcode {
            OpCode::CloseSession => (ReplyHeader::ok(xid, zxid), Step::Last),
            _ => (ReplyHeader::failed(xid, zxid, ErrorCode::NotReadOnly), Step::Taken),
        };
        connection.output.put_frame(header);
        self.note_answered(connection, connection.input.received);
        step
    }

    fn refuse_malformed(&mut self, connection: &mut Connection, xid: i32, opcode: i32) -> Step {
        if let Some(OpCode::Auth | OpCode::Sasl) = OpCode::from_int(opcode) {
            connection.blame("its credentials cannot be decoded");
            return Step::Last;
        }
        note_garbage(connection, xid);
        let zxid = self.database.last_applied();
        connection.output.put_frame(ReplyHeader::failed(xid, zxid, ErrorCode::Marshalling));
        Step::Taken
    }

    /// Whether the connection has had its last reply. A four-letter word gets its from the driver.
    fn is_over(&mut self, connection: &mut Connection) -> bool {
        let is_drained = connection.input.is_empty() && connection.waiting().is_empty();
        let has_ended = connection.phase == Phase::Ended;
        let Some(end) = connection.input.end.filter(|_| is_drained && !has_ended) else {
            return has_ended;
        };
        if let InputEnd::BadLength(bytes) = end {
            match Word::parse(bytes).filter(|_| connection.phase == Phase::Greeting) {
                Some(word) => {
                    (connection.phase, connection.input.end) = (Phase::Paused, None);
                    self.stats.questions.push((connection.id, word));
                    return false;
                }
                None => connection.blame(format_args!(
                    "a frame claims {} bytes, and the limit (jute.maxbuffer) is {}",
                    i32::from_be_bytes(bytes),
                    self.config.max_request_bytes,
                )),
            }
        }
        true
    }
}

fn note_garbage(connection: &mut Connection, xid: i32) {
    connection.warn_once(format_args!("its request with xid {xid} cannot be decoded"));
}
