//! Applies committed transactions, and sends what was waiting for them.

use std::time::Instant;

use super::Worker;
use crate::database::{Body, Change, Txn, TxnBatch};
use crate::net::ConnectionId;
use crate::protocol::{
    MultiHeader, Notification, OpCode, Perms, Put, Reader, ReplyHeader, Request, RequestHeader,
    Stat, Zxid,
};
use crate::zookeeper::connection::{
    Connection, MAX_EXCESS_NOTIFICATION_BYTES, Pending, Phase, Waiting,
};

/// A larger batch's memory goes back to the system.
const MAX_SPARE_BATCH_BYTES: usize = 256 << 10;

impl Worker {
    /// Returns how many transactions there were.
    pub fn handle_committed(&mut self, batch: TxnBatch) -> u64 {
        let count = batch.txns().fold(0, |count, txn| {
            self.commit(&txn);
            count + 1
        });
        self.keep_spare(batch);
        count
    }

    #[inline]
    pub(super) fn commit(&mut self, txn: &Txn) {
        self.database.apply(txn, &mut self.effects);
        if let Some(audit) = &mut self.audit {
            audit.note_outcome(txn, &self.effects);
        }
        // A client hears of a change before it gets any reply that shows it.
        self.notify_watchers(txn.header.zxid);
        self.answer_write(txn);
        self.pass_barriers();
    }

    pub(super) fn keep_spare(&mut self, mut batch: TxnBatch) {
        if batch.byte_length() <= MAX_SPARE_BATCH_BYTES {
            batch.clear();
            self.spare_batch = batch;
        }
    }

    #[inline]
    fn notify_watchers(&mut self, zxid: Zxid) {
        let mut overwhelmed = Vec::new();
        for (event, path, acl) in self.effects.events() {
            self.watches.trigger(event, path, &mut self.watchers);
            for &id in &self.watchers {
                let Some(connection) = self.connections.schedule(id) else { continue };
                if overwhelmed.contains(&id)
                    || connection.identities.check(acl, Perms::READ).is_err()
                {
                    continue;
                }
                self.stats.meter.traffic.notified += 1;
                connection.activity.traffic.notified += 1;
                if !connection.notify(Notification { zxid, event, path }) {
                    overwhelmed.push(id);
                }
            }
        }
        for id in overwhelmed {
            let mib = MAX_EXCESS_NOTIFICATION_BYTES >> 20;
            self.evict(id, format_args!("it has left {mib} MiB of notifications unread"));
        }
    }

    /// A session's new connection waits in its handshake until the old one's writes are applied, so
    /// a write at the front of the queue is the one that this transaction came from.
    #[inline]
    fn answer_write(&mut self, txn: &Txn) {
        let is_close = matches!(txn.body, Body::CloseSession { .. });
        let id = self.sessions.connection_of(txn.header.session);
        if is_close {
            self.sessions.remove(txn.header.session);
        }
        let Some(connection) = id.and_then(|id| self.connections.schedule(id)) else { return };
        let is_awaited = |reply: &Pending| {
            matches!(*reply, Pending::Write { xid, opcode }
                if xid == txn.header.xid && is_close == (opcode == OpCode::CloseSession))
        };
        if txn.header.opcode == OpCode::Reconfig
            && connection.first_waiting().is_some_and(is_awaited)
        {
            let mut reply = Vec::new();
            reply.framed(|out| write_reply(txn, self.effects.stats(), out));
            return connection.wait_longer(Pending::Reconfigured { reply });
        }
        let Some(write) = connection.pop_waiting_if(is_awaited) else {
            // Another member has expired the session.
            if is_close {
                let id = connection.id;
                self.abort(id);
            }
            return;
        };
        connection.output.framed(|out| write_reply(txn, self.effects.stats(), out));
        connection.last_heard = self.now.instant;
        if is_close {
            connection.phase = Phase::Ended;
        }
        let (meter, now) = (&mut self.stats.meter, self.now.instant);
        let time_us =
            meter.note_answered(&mut connection.activity, write.received, now, txn.header.zxid);
        meter.write_times.record(time_us);
        if let Some(Pending::Read { .. }) = connection.first_waiting() {
            let id = connection.id;
            self.with_connection(id, Self::run_queued_reads);
        }
    }

    #[inline]
    pub(super) fn pass_barriers(&mut self) {
        let applied = self.database.last_applied();
        while let Some(&(_, id)) = self.barriers.front().filter(|&&(zxid, _)| zxid <= applied) {
            self.barriers.pop_front();
            self.release(id);
        }
    }

    /// Answers a connection's first request, which has been waiting for no transaction of its own.
    pub(super) fn release(&mut self, id: ConnectionId) {
        self.with_connection(id, |worker, connection| {
            let waiting = connection.pop_waiting_if(|_| true).expect("it was waiting");
            match waiting.reply {
                Pending::Handshake { read_only, last_zxid_seen } => {
                    worker.finish_handshake(connection, read_only, last_zxid_seen)
                }
                Pending::Sync { xid, path } => {
                    let header = ReplyHeader::ok(xid, worker.database.last_applied());
                    connection.output.put_frame((header, path.as_deref()));
                }
                Pending::Reconfigured { reply } => connection.output.extend(reply),
                Pending::Write { .. } | Pending::Read { .. } => {
                    unreachable!("those ahead are answered")
                }
            }
            connection.last_heard = worker.now.instant;
            worker.note_answered(connection, waiting.received);
            worker.run_queued_reads(connection);
        });
    }

    fn run_queued_reads(&mut self, connection: &mut Connection) {
        while let Some(Waiting { reply: Pending::Read { frame }, received, .. }) =
            connection.pop_waiting_if(|reply| matches!(reply, Pending::Read { .. }))
        {
            let mut reader = Reader::new(&frame);
            let RequestHeader { xid, opcode } = reader.get().expect("it was decoded before");
            let Some(Ok(Request::Read(read))) = Request::decode(opcode, reader) else {
                unreachable!("it was decoded before");
            };
            self.read(connection, xid, &read);
            self.note_answered(connection, received);
        }
    }

    /// Runs `work` on the connection, if it is still there, and sees that its output is sent.
    fn with_connection(&mut self, id: ConnectionId, work: impl FnOnce(&mut Self, &mut Connection)) {
        self.connections.schedule(id);
        if let Some(mut connection) = self.connections.take(id) {
            work(self, &mut connection);
            self.connections.give_back(connection);
        }
    }

    #[inline]
    pub(super) fn note_answered(&mut self, connection: &mut Connection, received: Instant) {
        let (now, zxid) = (self.now.instant, self.database.last_applied());
        self.stats.meter.note_answered(&mut connection.activity, received, now, zxid);
    }
}

/// `stats` are those that applying `txn` gave.
#[inline]
fn write_reply(txn: &Txn, mut stats: &[Stat], out: &mut Vec<u8>) {
    let header = ReplyHeader::ok(txn.header.xid, txn.header.zxid);
    match &txn.body {
        Body::Single(Change::Error(error)) => _ = out.put(ReplyHeader { error: *error, ..header }),
        Body::Single(change @ Change::SetData { data, .. })
            if txn.header.opcode == OpCode::Reconfig =>
        {
            write_result(change, &mut stats, out.put((header, data)));
        }
        Body::Single(change) => write_result(change, &mut stats, out.put(header)),
        Body::Multi(changes) => {
            out.put(header);
            for change in changes {
                let opcode = match *change {
                    Change::Error(code) => {
                        out.put(MultiHeader::failure(code));
                        continue;
                    }
                    Change::Create { wants_stat: false, .. } => OpCode::Create,
                    Change::Create { .. } => OpCode::Create2,
                    Change::Delete { .. } => OpCode::Delete,
                    Change::SetData { .. } => OpCode::SetData,
                    Change::SetAcl { .. } => OpCode::SetAcl,
                    Change::Check { .. } => OpCode::Check,
                };
                write_result(change, &mut stats, out.put(MultiHeader::success(opcode)));
            }
            out.put(MultiHeader::END);
        }
        Body::OpenSession { .. } | Body::CloseSession { .. } => _ = out.put(header),
    }
}

#[inline]
fn write_result(change: &Change, stats: &mut &[Stat], out: &mut Vec<u8>) {
    // A prepared change finds its node, unless a leader lies.
    let mut next_stat = || stats.split_off_first().copied().unwrap_or_default();
    match *change {
        Change::Create { path, wants_stat, .. } => {
            let stat = next_stat();
            out.put(path);
            if wants_stat {
                out.put(stat);
            }
        }
        Change::SetData { .. } | Change::SetAcl { .. } => _ = out.put(next_stat()),
        Change::Delete { .. } | Change::Check { .. } | Change::Error(_) => {}
    }
}
