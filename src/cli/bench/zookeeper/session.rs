//! ZooKeeper's protocol on one connection: frames, xids and the handshake.

use super::call::{Call, Nodes, require};
use crate::cli::bench::pipeline::{Fault, Protocol, Received};
use crate::protocol::{ConnectResponse, Reader, ReplyHeader, Zxid, xid};

/// More than any reply needs beside its data.
const REPLY_OVERHEAD_BYTES: usize = 1024;
/// Values from this size on may not fit ZooKeeper's default frame of 1,048,575 bytes.
const NEAR_FRAME_LIMIT_BYTES: usize = (1 << 20) - 128;

#[derive(Default)]
pub struct Session {
    /// Replies keep the order of the requests, so the two count through the same xids.
    requests: Xids,
    replies: Xids,
    /// The zxid of the session's latest setData.
    last_write: Zxid,
    /// A third of the session's timeout, once the handshake has told it.
    max_idle_ns: Option<u64>,
}

#[derive(Default)]
struct Xids(i32);

impl Xids {
    #[inline]
    fn next(&mut self, call: Call) -> i32 {
        // Negative xids have meanings of their own.
        self.0 = self.0.checked_add(1).unwrap_or(1);
        match call {
            Call::Ping => xid::PING,
            Call::AwaitNotification => xid::NOTIFICATION,
            _ => self.0,
        }
    }
}

impl Protocol for Nodes {
    type Call = Call;
    type State = Session;

    const PING: Option<Call> = Some(Call::Ping);

    fn max_idle_ns(session: &Session) -> Option<u64> {
        session.max_idle_ns
    }

    #[inline]
    fn send(&mut self, session: &mut Session, call: Call, out: &mut Vec<u8>) {
        self.encode(call, session.requests.next(call), out);
    }

    #[inline]
    fn receive(
        &mut self,
        session: &mut Session,
        call: Call,
        input: &mut [u8],
        _has_ended: bool,
    ) -> Result<Option<Received>, Fault> {
        let Some((prefix, rest)) = input.split_first_chunk() else { return Ok(None) };
        let claimed = i32::from_be_bytes(*prefix);
        let length = usize::try_from(claimed).unwrap_or(usize::MAX);
        require(length <= self.value_bytes() + REPLY_OVERHEAD_BYTES, || {
            format!("the reply claims a length of {claimed} bytes")
        })?;
        let Some(mut reply) = rest.get(..length).map(Reader::new) else { return Ok(None) };
        let expected = session.replies.next(call);
        if call == Call::Connect {
            let ConnectResponse { timeout_ms: timeout_ms @ 1.., .. } = reply.get()? else {
                return Err(Fault::SessionRefused);
            };
            session.max_idle_ns = Some(timeout_ms as u64 * 1_000_000 / 3);
        } else {
            let header: ReplyHeader = reply.get()?;
            let xid = header.xid;
            require(xid == expected, || format!("the reply has xid {xid}, not {expected}"))?;
            self.check(call, header, reply, &mut session.last_write)?;
        }
        Ok(Some(Received { length: prefix.len() + length, closes: call == Call::Close }))
    }

    /// Adds a hint where there is one, since ZooKeeper enforces its limits by hanging up.
    fn explain(&self, call: Call, fault: &Fault) -> String {
        let hint = match (call, fault) {
            (Call::Connect, Fault::Lost(_)) => {
                " (it may not be serving yet, or may limit connections: ZooKeeper's maxClientCnxns \
                 allows 60 from one address by default, and 0 lifts the limit)"
            }
            (Call::Connect, Fault::WrongReply(_)) => " (is this a ZooKeeper port?)",
            (Call::Create(_) | Call::Write(_), Fault::Lost(_))
                if self.value_bytes() >= NEAR_FRAME_LIMIT_BYTES =>
            {
                " (the request may exceed the server's jute.maxbuffer, 1048575 bytes by default)"
            }
            _ => "",
        };
        format!("{}: {fault}{hint}", self.describe(call))
    }
}

#[cfg(test)]
mod tests {
    use std::iter;

    use super::*;
    use crate::cli::bench::histogram::Histogram;
    use crate::cli::bench::pipeline::Pipeline;
    use crate::protocol::{Encode, Put, SessionId, Stat, arbitrary};

    struct Client {
        nodes: Nodes,
        pipeline: Pipeline<Nodes>,
        latencies: Histogram,
    }

    impl Client {
        /// Sends one call each nanosecond, from time 0.
        fn after(calls: &[Call]) -> Self {
            let (mut nodes, mut pipeline) = (Nodes::new(1, 3), Pipeline::new());
            for (now_ns, &call) in iter::zip(0.., calls) {
                pipeline.send(&mut nodes, call, now_ns, &mut Vec::new());
            }
            Self { nodes, pipeline, latencies: Histogram::default() }
        }

        /// Receives `input` at 10 ns.
        fn receive(&mut self, input: &mut [u8]) -> Result<Received, Fault> {
            self.pipeline.receive(&mut self.nodes, input, false, 10, &mut self.latencies)
        }
    }

    fn frames(replies: &[impl Encode]) -> Vec<u8> {
        let mut bytes = Vec::new();
        for reply in replies {
            bytes.put_frame(reply);
        }
        bytes
    }

    fn ok(xid: i32) -> ReplyHeader {
        ReplyHeader::ok(xid, Zxid(1))
    }

    #[test]
    fn replies_may_be_cut_anywhere_and_pings_are_not_counted() {
        let mut bytes = frames(&[ok(1), ok(xid::PING), ok(3)]);
        for cut in 0..bytes.len() {
            let mut client = Client::after(&[Call::Delete(0), Call::Ping, Call::Close]);
            let first = client.receive(&mut bytes[..cut]).unwrap();
            let second = client.receive(&mut bytes[first.length..]).unwrap();
            assert_eq!(first.length + second.length, bytes.len());
            assert!(second.closes && !first.closes);
            let latencies = client.latencies;
            assert_eq!(latencies.count(), 2);
            assert_eq!([latencies.permille(500), latencies.permille(1000)], [8, 10]);
        }
    }

    #[test]
    fn replies_come_in_order_once_each_and_at_a_plausible_length() {
        for (mut bytes, expected) in [
            (frames(&[ok(2), ok(1)]), "the reply has xid 2, not 1"),
            (frames(&[ok(1), ok(2), ok(2)]), "a reply came that no request asked for"),
            (frames(&[1]), "the reply is malformed"),
            (b"HTTP/1.1".to_vec(), "the reply claims a length of 1213486160 bytes"),
            (vec![0xff; 4], "the reply claims a length of -1 bytes"),
        ] {
            let outcome = Client::after(&[Call::Delete(0), Call::Delete(1)]).receive(&mut bytes);
            assert_eq!(outcome.err().unwrap().to_string(), expected);
        }
    }

    #[test]
    fn an_idle_session_pings_after_a_third_of_its_timeout() {
        let mut client = Client::after(&[Call::Connect]);
        let response = ConnectResponse {
            timeout_ms: 3,
            session: SessionId(1),
            password: &[],
            read_only: None,
        };
        client.receive(&mut frames(&[response])).unwrap();
        assert_eq!(client.pipeline.due_ping(900_000), None);
        assert_eq!(client.pipeline.due_ping(1_100_000), Some(Call::Ping));
    }

    #[test]
    fn damaged_replies_cause_no_panic() {
        let mut rng = fastrand::Rng::with_seed(1);
        for call in [Call::Connect, Call::Read(0), Call::Write(0), Call::Create(0), Call::Sync] {
            for _ in 0..2_000 {
                let mut bytes = frames(&[(ok(1), "\0\0\0", Stat::default())]);
                arbitrary::damage(&mut rng, &mut bytes);
                let _ = Client::after(&[call]).receive(&mut bytes);
            }
        }
    }
}
