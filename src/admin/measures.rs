//! The counters that requests pay for. Everything else is worked out when it is asked for.

use std::time::{Duration, Instant};

use crate::protocol::Zxid;

const BUCKET_BOUNDS_US: [u64; 16] = [
    100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
    1_000_000, 2_500_000, 5_000_000, 10_000_000,
];

/// The whole server's counters.
#[derive(Default)]
pub struct Meter {
    pub traffic: Traffic,
    pub request_times: Histogram,
    pub write_times: Histogram,
}

impl Meter {
    /// Returns how many microseconds the request took.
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
        (activity.last_latency_us, activity.last_zxid) = (time_us, zxid);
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

/// From when the worker receives a request to when it answers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Latency {
    pub count: u64,
    pub total_us: u64,
    pub min_us: u64,
    pub max_us: u64,
}

impl Latency {
    #[inline]
    fn record(&mut self, time_us: u64) {
        self.min_us = if self.count == 0 { time_us } else { self.min_us.min(time_us) };
        self.max_us = self.max_us.max(time_us);
        self.total_us = self.total_us.saturating_add(time_us);
        self.count += 1;
    }

    /// The least, the mean and the most, in milliseconds. Tools parse the outer two as integers.
    pub fn in_ms(&self) -> (u64, f64, u64) {
        (self.min_us / 1000, mean_ms(self.total_us, self.count), self.max_us / 1000)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Histogram {
    /// The last is for what exceeds every bound.
    counts: [u64; BUCKET_BOUNDS_US.len() + 1],
    pub total_us: u64,
}

impl Histogram {
    #[inline]
    pub fn record(&mut self, time_us: u64) {
        self.counts[BUCKET_BOUNDS_US.iter().take_while(|&&bound| time_us > bound).count()] += 1;
        self.total_us = self.total_us.saturating_add(time_us);
    }

    pub fn record_duration(&mut self, time: Duration) {
        self.record(time.as_micros() as u64);
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    pub fn mean_ms(&self) -> f64 {
        mean_ms(self.total_us, self.count())
    }

    /// Each bound in microseconds, with how many times were at most that.
    pub fn buckets(&self) -> impl Iterator<Item = (u64, u64)> + use<> {
        BUCKET_BOUNDS_US.into_iter().zip(self.counts).scan(0, |so_far, (bound, count)| {
            *so_far += count;
            Some((bound, *so_far))
        })
    }

    /// `part` has recorded nothing that this has not.
    pub fn without(&self, part: &Self) -> Self {
        Self {
            counts: std::array::from_fn(|bucket| self.counts[bucket] - part.counts[bucket]),
            total_us: self.total_us.saturating_sub(part.total_us),
        }
    }
}

fn mean_ms(total_us: u64, count: u64) -> f64 {
    (total_us / count.max(1)) as f64 / 1000.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_includes_its_bound_and_all_below() {
        let mut times = Histogram::default();
        [0, 100, 101, 10_000_001].into_iter().for_each(|time_us| times.record(time_us));
        let buckets: Vec<_> = times.buckets().collect();
        assert_eq!(buckets[..3], [(100, 2), (250, 3), (500, 3)]);
        assert_eq!((buckets.last(), times.count()), (Some(&(10_000_000, 3)), 4));
    }
}
