//! When each call of a phase is due, and when the phase ends.

use std::time::Duration;

/// A job ends at whichever limit it reaches first.
#[derive(Clone, Copy, Default)]
pub struct Limit {
    pub duration: Option<Duration>,
    pub requests: Option<u64>,
}

impl Limit {
    /// Whether another request may follow `requests` of them that took `elapsed`.
    #[inline]
    pub fn allows(&self, requests: u64, elapsed: Duration) -> bool {
        self.requests.is_none_or(|max| requests < max)
            && self.duration.is_none_or(|max| elapsed < max)
    }
}

/// A stream of calls, each for whichever connection has room.
pub struct Job<I> {
    calls: I,
    /// How many calls each connection may have in flight.
    pub depth: usize,
    limit: Limit,
    /// Calls a second. Without a rate, every call is due at once.
    rate: Option<u32>,
    started_ns: Option<u64>,
    calls_made: u64,
    pub has_ended: bool,
}

impl<I: Iterator> Job<I> {
    pub fn new(calls: I, depth: usize, limit: Limit, rate: Option<u32>) -> Self {
        Self { calls, depth, limit, rate, started_ns: None, calls_made: 0, has_ended: false }
    }

    /// The next call and the time at which it was due, if that time has come.
    #[inline]
    pub fn next_call(&mut self, now_ns: u64) -> Option<(I::Item, u64)> {
        let due_ns = self.next_due_ns().unwrap_or(now_ns);
        if self.has_ended || due_ns > now_ns {
            return None;
        }
        let elapsed = Duration::from_nanos(due_ns - *self.started_ns.get_or_insert(due_ns));
        let is_allowed = self.limit.allows(self.calls_made, elapsed);
        let call = if is_allowed { self.calls.next() } else { None };
        self.has_ended = call.is_none();
        self.calls_made += 1;
        Some((call?, due_ns))
    }

    /// When the next call is due, in a job that keeps a fixed rate and has not ended.
    #[inline]
    pub fn next_due_ns(&self) -> Option<u64> {
        let rate = self.rate.filter(|_| !self.has_ended)?;
        Some(self.started_ns? + (Duration::from_secs(self.calls_made) / rate).as_nanos() as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// When the calls of a 50 ms job are due, if it is asked for one at each of `times_ms`.
    fn due_ms(requests: u64, rate: Option<u32>, times_ms: impl Iterator<Item = u64>) -> Vec<u64> {
        let limit = Limit { duration: Some(Duration::from_millis(50)), requests: Some(requests) };
        let mut job = Job::new(0.., 1, limit, rate);
        let calls = times_ms.filter_map(|now_ms| job.next_call(now_ms * 1_000_000));
        calls.map(|(_, due_ns)| due_ns / 1_000_000).collect()
    }

    #[test]
    fn the_nearer_limit_ends_the_job() {
        assert_eq!(due_ms(20, None, 7..100).len(), 20);
        assert_eq!(due_ms(80, None, 7..100).len(), 50);
    }

    #[test]
    fn a_fixed_rate_is_the_same_for_an_early_caller_and_a_late_one() {
        assert_eq!(due_ms(80, Some(50), 7..100), [7, 27, 47]);
        assert_eq!(due_ms(80, Some(50), (7..9000).step_by(1000)), [7, 27, 47]);
    }
}
