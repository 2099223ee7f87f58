//! The counters that every request updates. All other figures are worked out on demand.

use std::time::Instant;

use crate::protocol::Zxid;
use crate::status::{Histogram, Latency};

/// The whole server's counters.
#[derive(Default)]
pub struct Meter {
    pub traffic: Traffic,
    pub request_times: Histogram,
    pub write_times: Histogram,
}

impl Meter {
    /// Counts a reply. Returns how many microseconds lay between the request's arrival and `now`.
    #[inline]
    pub fn note_answered(
        &mut self,
        activity: &mut Activity,
        received: Instant,
        now: Instant,
        zxid: Zxid,
    ) -> u64 {
        let time_us = if now == received { 0 } else { (now - received).as_micros() as u64 };
        self.traffic.latency.record(time_us);
        self.request_times.record(time_us);
        activity.traffic.latency.record(time_us);
        activity.last_latency_us = time_us;
        activity.last_zxid = zxid;
        activity.last_answered = Some(now);
        time_us
    }
}

/// One connection's counters.
#[derive(Clone, Copy, Debug, Default)]
pub struct Activity {
    pub traffic: Traffic,
    /// Zero before the first request.
    pub last_opcode: i32,
    pub last_xid: i32,
    pub last_zxid: Zxid,
    pub last_answered: Option<Instant>,
    pub last_latency_us: u64,
}

impl Activity {
    #[inline]
    pub fn note_request(&mut self, opcode: i32, xid: i32) {
        self.last_opcode = opcode;
        // Pings and their like have fixed, negative xids.
        if xid >= 0 {
            self.last_xid = xid;
        }
    }
}

/// Counts since the start, or since an operator reset them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    pub received: u64,
    pub notified: u64,
    pub latency: Latency,
}

impl Traffic {
    pub fn sent(&self) -> u64 {
        self.latency.count + self.notified
    }
}
