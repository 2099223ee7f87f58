//! When to register, when to send a heartbeat, and when to try a failed request again.

use std::time::{Duration, Instant};

const FIRST_RETRY: Duration = Duration::from_millis(500);

/// How long to pause after a request has failed at every server.
pub struct Backoff {
    interval: Duration,
    failures: u32,
}

impl Backoff {
    /// The pause never exceeds `interval`, or a lease could lapse after the server had come back.
    pub fn new(interval: Duration) -> Self {
        Self { interval, failures: 0 }
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }

    /// The pause doubles each time. Up to half of it is random, so that clients spread out.
    pub fn next_pause(&mut self) -> Duration {
        let ceiling = FIRST_RETRY.saturating_mul(2_u32.saturating_pow(self.failures));
        self.failures = self.failures.saturating_add(1);
        ceiling.min(self.interval).mul_f64(1.0 - fastrand::f64() / 2.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Register,
    Renew,
}

/// Registrations and heartbeats are timed apart, so that a server that refuses a changed record
/// still gets heartbeats for the one that it has.
pub struct Schedule {
    interval: Duration,
    /// Set while the server lacks the current record.
    register_at: Option<Instant>,
    /// Set while the server has a lease to renew. At least one of the two is set.
    renew_at: Option<Instant>,
    backoff: Backoff,
}

impl Schedule {
    pub fn new(interval: Duration, now: Instant) -> Self {
        Self { interval, register_at: Some(now), renew_at: None, backoff: Backoff::new(interval) }
    }

    pub fn next(&self) -> (Instant, Step) {
        let steps = [(self.register_at, Step::Register), (self.renew_at, Step::Renew)];
        let planned = steps.into_iter().filter_map(|(time, step)| Some((time?, step)));
        planned.min_by_key(|&(time, _)| time).expect("one step is always planned")
    }

    /// The interval counts from when the request `began`, or a slow server would stretch it.
    pub fn succeeded(&mut self, step: Step, began: Instant) {
        self.renew_at = Some(began + self.interval);
        if step == Step::Register {
            self.register_at = None;
        }
        if self.register_at.is_none() {
            self.backoff.reset();
        }
    }

    pub fn failed(&mut self, step: Step, now: Instant) {
        let retry_at = Some(now + self.backoff.next_pause());
        match step {
            Step::Register => self.register_at = retry_at,
            Step::Renew => self.renew_at = retry_at,
        }
    }

    /// The server does not know the instance.
    pub fn forgotten(&mut self, now: Instant) {
        self.register_at = Some(now);
        self.renew_at = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const INTERVAL: Duration = Duration::from_secs(30);

    fn registered(now: Instant) -> Schedule {
        let mut schedule = Schedule::new(INTERVAL, now);
        assert_eq!(schedule.next(), (now, Step::Register));
        schedule.succeeded(Step::Register, now);
        schedule
    }

    #[test]
    fn heartbeats_go_on_until_the_server_forgets() {
        let start = Instant::now();
        let mut schedule = registered(start);
        for beat in 1..=3 {
            assert_eq!(schedule.next(), (start + beat * INTERVAL, Step::Renew));
            schedule.succeeded(Step::Renew, start + beat * INTERVAL);
        }
        schedule.forgotten(start + 4 * INTERVAL);
        assert_eq!(schedule.next(), (start + 4 * INTERVAL, Step::Register));
    }

    #[test]
    fn a_failed_heartbeat_is_tried_again_within_the_interval() {
        let mut schedule = registered(Instant::now());
        for _ in 0..20 {
            let (now, step) = schedule.next();
            assert_eq!(step, Step::Renew);
            schedule.failed(step, now);
            assert!(now < schedule.next().0 && schedule.next().0 <= now + INTERVAL);
        }
    }

    #[test]
    fn a_refused_change_does_not_stop_the_heartbeats() {
        let start = Instant::now();
        let (mut schedule, mut beats) = (registered(start), 0);
        schedule.failed(Step::Register, start);
        while beats < 10 {
            match schedule.next() {
                (now, Step::Register) => schedule.failed(Step::Register, now),
                (now, Step::Renew) => {
                    beats += 1;
                    assert_eq!(now, start + beats * INTERVAL);
                    schedule.succeeded(Step::Renew, now);
                }
            }
        }
        assert_eq!(schedule.next().1, Step::Register);
    }

    #[test]
    fn the_pause_doubles_up_to_the_interval() {
        let mut backoff = Backoff::new(Duration::from_secs(3));
        for _ in 0..2 {
            for ceiling_ms in [500, 1000, 2000].into_iter().chain([3000; 100]) {
                assert!((ceiling_ms / 2..=ceiling_ms).contains(&backoff.next_pause().as_millis()));
            }
            backoff.reset();
        }
    }
}
