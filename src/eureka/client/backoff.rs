//! How long to pause after a request has failed at every server.

use std::time::Duration;

use fastrand::Rng;

const FIRST_RETRY: Duration = Duration::from_millis(500);

pub struct Backoff {
    interval: Duration,
    failures: u32,
    rng: Rng,
}

impl Backoff {
    /// The pause never exceeds `interval`, or a lease could lapse after the server had come back.
    pub fn new(interval: Duration, rng: Rng) -> Self {
        Self { interval, failures: 0, rng }
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }

    /// The pause doubles each time. Up to half of it is random, so that clients spread out.
    pub fn next_pause(&mut self) -> Duration {
        let ceiling = FIRST_RETRY.saturating_mul(2_u32.saturating_pow(self.failures));
        self.failures = self.failures.saturating_add(1);
        ceiling.min(self.interval).mul_f64(1.0 - self.rng.f64() / 2.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_doubles_up_to_the_interval() {
        let mut backoff = Backoff::new(Duration::from_secs(3), Rng::with_seed(1));
        for _ in 0..2 {
            for ceiling_ms in [500, 1000, 2000].into_iter().chain([3000; 100]) {
                assert!((ceiling_ms / 2..=ceiling_ms).contains(&backoff.next_pause().as_millis()));
            }
            backoff.reset();
        }
    }
}
