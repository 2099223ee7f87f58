//! One session's pipeline: calls become bytes, and bytes become checked replies.

use std::collections::VecDeque;

use super::call::{Call, Nodes};
use super::fault::Fault;
use super::job::Job;
use crate::protocol::{ConnectResponse, Reader, ReplyHeader, Zxid, xid};

/// More than any reply needs beside its data.
const REPLY_OVERHEAD_BYTES: usize = 1024;

pub struct Session<'a> {
    nodes: &'a Nodes,
    /// Oldest first, which is the order that replies must keep.
    in_flight: VecDeque<Sent>,
    last_xid: i32,
    last_write: Zxid,
    /// When the last reply came, or a wait for one began.
    quiet_since_ns: u64,
    ping_after_ns: u64,
    closed: bool,
}

#[derive(Clone, Copy)]
struct Sent {
    call: Call,
    xid: i32,
    due_ns: u64,
}

impl<'a> Session<'a> {
    pub fn new(nodes: &'a Nodes) -> Self {
        Self {
            nodes,
            in_flight: VecDeque::new(),
            last_xid: 0,
            last_write: Zxid(0),
            quiet_since_ns: 0,
            ping_after_ns: u64::MAX,
            closed: false,
        }
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight.len()
    }

    /// The call whose reply is due next. After a wrong reply, the call that got it.
    pub fn awaited(&self) -> Option<Call> {
        self.in_flight.front().map(|sent| sent.call)
    }

    pub fn is_closed(&self) -> bool {
        self.closed
    }

    pub fn quiet_for_ns(&self, now_ns: u64) -> u64 {
        now_ns - self.quiet_since_ns
    }

    pub fn needs_ping(&self, now_ns: u64) -> bool {
        self.in_flight.is_empty() && self.quiet_for_ns(now_ns) > self.ping_after_ns
    }

    #[inline]
    pub fn send(&mut self, call: Call, due_ns: u64, out: &mut Vec<u8>) {
        // Negative xids have meanings of their own.
        self.last_xid = self.last_xid.checked_add(1).unwrap_or(1);
        let xid = match call {
            Call::Ping => xid::PING,
            Call::Listen => xid::NOTIFICATION,
            _ => self.last_xid,
        };
        if self.in_flight.is_empty() {
            self.quiet_since_ns = self.quiet_since_ns.max(due_ns);
        }
        self.in_flight.push_back(Sent { call, xid, due_ns });
        self.nodes.encode(call, xid, out);
    }

    /// Checks each whole reply in `input`, and returns how many bytes they took.
    pub fn receive(
        &mut self,
        input: &[u8],
        now_ns: u64,
        job: &mut impl Job,
    ) -> Result<usize, Fault> {
        let max_length = self.nodes.value_bytes() + REPLY_OVERHEAD_BYTES;
        let mut rest = input;
        while let Some((prefix, after_prefix)) = rest.split_first_chunk() {
            let sent = *self.in_flight.front().ok_or(Fault::Unasked)?;
            let claimed = i32::from_be_bytes(*prefix);
            let length = match usize::try_from(claimed) {
                Ok(length) if length <= max_length => length,
                _ => return Err(Fault::FrameLength(claimed)),
            };
            let Some((frame, after_frame)) = after_prefix.split_at_checked(length) else { break };
            self.check(sent, Reader::new(frame))?;
            self.in_flight.pop_front();
            self.quiet_since_ns = now_ns;
            if sent.call != Call::Ping {
                job.answered(now_ns - sent.due_ns);
            }
            rest = after_frame;
        }
        Ok(input.len() - rest.len())
    }

    #[inline]
    fn check(&mut self, sent: Sent, mut reply: Reader<'_>) -> Result<(), Fault> {
        if sent.call == Call::Connect {
            return self.establish(reply.get()?);
        }
        let header: ReplyHeader = reply.get()?;
        if header.xid != sent.xid {
            return Err(Fault::Xid { got: header.xid, expected: sent.xid });
        }
        self.closed = sent.call == Call::Close;
        self.nodes.check(sent.call, header, reply, &mut self.last_write)
    }

    fn establish(&mut self, response: ConnectResponse<'_>) -> Result<(), Fault> {
        if response.timeout_ms <= 0 {
            return Err(Fault::SessionRefused);
        }
        self.ping_after_ns = response.timeout_ms as u64 * 1_000_000 / 3;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::iter;

    use super::*;
    use crate::protocol::{Encode, Put, SessionId, Stat, arbitrary};

    #[derive(Default)]
    struct Latencies(Vec<u64>);

    impl Job for Latencies {
        fn next_call(&mut self, _now_ns: u64) -> Option<Call> {
            None
        }

        fn answered(&mut self, latency_ns: u64) {
            self.0.push(latency_ns);
        }
    }

    /// A session that sent one call each nanosecond.
    fn sent<'a>(nodes: &'a Nodes, calls: &[Call]) -> Session<'a> {
        let mut session = Session::new(nodes);
        for (now_ns, &call) in iter::zip(0.., calls) {
            session.send(call, now_ns, &mut Vec::new());
        }
        session
    }

    fn frames(replies: &[impl Encode]) -> Vec<u8> {
        let mut bytes = Vec::new();
        replies.iter().for_each(|reply| bytes.put_frame(reply));
        bytes
    }

    fn ok(xid: i32) -> ReplyHeader {
        ReplyHeader::ok(xid, Zxid(1))
    }

    #[test]
    fn replies_may_be_cut_anywhere_and_pings_are_not_counted() {
        let nodes = Nodes::new(1, 100);
        let bytes = frames(&[ok(1), ok(xid::PING), ok(3)]);
        for cut in 0..bytes.len() {
            let mut session = sent(&nodes, &[Call::Delete(0), Call::Ping, Call::Close]);
            let mut latencies = Latencies::default();
            let used = session.receive(&bytes[..cut], 10, &mut latencies).unwrap();
            assert_eq!(session.receive(&bytes[used..], 10, &mut latencies), Ok(bytes.len() - used));
            assert_eq!(latencies.0, [10, 8]);
            assert!(session.is_closed());
        }
    }

    #[test]
    fn replies_come_in_order_once_each_and_at_a_plausible_length() {
        let nodes = Nodes::new(1, 100);
        for (bytes, fault) in [
            (frames(&[ok(2), ok(1)]), Fault::Xid { got: 2, expected: 1 }),
            (frames(&[ok(1), ok(2), ok(2)]), Fault::Unasked),
            (frames(&[1]), Fault::Malformed),
            (b"HTTP/1.1".to_vec(), Fault::FrameLength(0x4854_5450)),
            (vec![0xff; 4], Fault::FrameLength(-1)),
        ] {
            let mut session = sent(&nodes, &[Call::Delete(0), Call::Delete(1)]);
            assert_eq!(session.receive(&bytes, 10, &mut iter::empty()), Err(fault));
        }
    }

    #[test]
    fn an_idle_session_pings_after_a_third_of_its_timeout() {
        let nodes = Nodes::new(1, 100);
        let mut session = sent(&nodes, &[Call::Connect]);
        let response = ConnectResponse {
            timeout_ms: 3,
            session: SessionId(1),
            password: &[],
            read_only: None,
        };
        session.receive(&frames(&[response]), 0, &mut iter::empty()).unwrap();
        assert!(!session.needs_ping(900_000));
        assert!(session.needs_ping(1_100_000));
    }

    #[test]
    fn damaged_replies_cause_no_panic() {
        let (nodes, mut rng) = (Nodes::new(1, 3), fastrand::Rng::with_seed(1));
        for call in [Call::Connect, Call::Read(0), Call::Write(0), Call::Create(0), Call::Sync] {
            for _ in 0..2_000 {
                let mut bytes = frames(&[(ok(1), "\0\0\0", Stat::default())]);
                arbitrary::damage(&mut rng, &mut bytes);
                let _ = sent(&nodes, &[call]).receive(&bytes, 10, &mut iter::empty());
            }
        }
    }
}
