//! Which server to ask, and how soon to ask again.

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;

const FIRST_RETRY: Duration = Duration::from_millis(500);

/// The servers by number. One stays in front for as long as it works, and then goes to the back, so
/// that it is asked again only when every other has failed.
pub struct Rotation(VecDeque<usize>);

impl Rotation {
    pub fn new(servers: usize) -> Self {
        Self((0..servers).collect())
    }

    /// Asks each server in turn until one succeeds. After a failure, the round ends unless `may_continue`.
    pub fn try_each<T, E>(
        &mut self,
        mut ask: impl FnMut(usize) -> Result<T, E>,
        may_continue: impl Fn() -> bool,
    ) -> Result<T, Vec<(usize, E)>> {
        let mut failures = Vec::new();
        while failures.len() < self.0.len() && (failures.is_empty() || may_continue()) {
            let server = self.0[0];
            match ask(server) {
                Ok(answer) => return Ok(answer),
                Err(failure) => failures.push((server, failure)),
            }
            self.0.rotate_left(1);
        }
        Err(failures)
    }
}

/// The pause after a round in which every server failed.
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

    fn asked(rotation: &mut Rotation, working: &[usize], may_continue: bool) -> Vec<usize> {
        let mut asked = Vec::new();
        let ask = |server| {
            asked.push(server);
            working.contains(&server).then_some(()).ok_or(())
        };
        _ = rotation.try_each(ask, || may_continue);
        asked
    }

    #[test]
    fn a_working_server_is_kept_and_a_failed_one_is_asked_last() {
        let rotation = &mut Rotation::new(3);
        assert_eq!(asked(rotation, &[1, 2], true), [0, 1]);
        assert_eq!(asked(rotation, &[0, 1, 2], true), [1]);
        assert_eq!(asked(rotation, &[0], true), [1, 2, 0]);
        assert_eq!(asked(rotation, &[], true), [0, 1, 2]);
        assert_eq!(asked(rotation, &[], false), [0]);
    }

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
