//! Summaries of how long things take, cheap enough to update for every request.

const BUCKET_BOUNDS_US: [u64; 16] = [
    100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
    1_000_000, 2_500_000, 5_000_000, 10_000_000,
];

/// The count, the sum and the extremes of some durations.
#[derive(Clone, Copy, Debug, Default)]
pub struct Latency {
    pub count: u64,
    pub total_us: u64,
    pub min_us: u64,
    pub max_us: u64,
}

impl Latency {
    #[inline]
    pub fn record(&mut self, time_us: u64) {
        self.min_us = if self.count == 0 { time_us } else { self.min_us.min(time_us) };
        self.max_us = self.max_us.max(time_us);
        self.total_us = self.total_us.saturating_add(time_us);
        self.count += 1;
    }

    /// The minimum, mean and maximum in milliseconds. Tools parse the outer two as integers.
    pub fn in_ms(&self) -> (u64, f64, u64) {
        (self.min_us / 1000, mean_ms(self.total_us, self.count), self.max_us / 1000)
    }
}

/// Durations in fixed buckets, from 100 µs to 10 s.
#[derive(Clone, Copy, Debug, Default)]
pub struct Histogram {
    /// The last bucket counts the durations that exceed every bound.
    counts: [u64; BUCKET_BOUNDS_US.len() + 1],
    pub total_us: u64,
}

impl Histogram {
    #[inline]
    pub fn record(&mut self, time_us: u64) {
        self.counts[BUCKET_BOUNDS_US.iter().take_while(|&&bound| time_us > bound).count()] += 1;
        self.total_us = self.total_us.saturating_add(time_us);
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    pub fn mean_ms(&self) -> f64 {
        mean_ms(self.total_us, self.count())
    }

    /// Each bucket's upper bound in microseconds, with the number of durations up to that bound.
    pub fn buckets(&self) -> impl Iterator<Item = (u64, u64)> + use<> {
        BUCKET_BOUNDS_US.into_iter().zip(self.counts).scan(0, |so_far, (bound, count)| {
            *so_far += count;
            Some((bound, *so_far))
        })
    }

    /// The durations that are not in `part`, which must be a subset of them.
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
        for time_us in [0, 100, 101, 10_000_001] {
            times.record(time_us);
        }
        let buckets: Vec<_> = times.buckets().collect();
        assert_eq!(buckets[..3], [(100, 2), (250, 3), (500, 3)]);
        assert_eq!((buckets.last(), times.count()), (Some(&(10_000_000, 3)), 4));
    }
}
