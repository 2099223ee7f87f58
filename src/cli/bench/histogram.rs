//! A log-linear histogram: fixed size, constant time, and within 1% at any magnitude.

/// Each power of two is cut into `1 << PRECISION_BITS` equal buckets.
const PRECISION_BITS: u32 = 7;
const BUCKETS: usize = bucket_of(u64::MAX) + 1;

pub struct Histogram {
    counts: Box<[u64; BUCKETS]>,
    max: u64,
}

impl Default for Histogram {
    fn default() -> Self {
        Self { counts: Box::new([0; BUCKETS]), max: 0 }
    }
}

impl Histogram {
    #[inline]
    pub fn record(&mut self, value: u64) {
        self.counts[bucket_of(value)] += 1;
        self.max = self.max.max(value);
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// The value that the given share of all recorded values does not exceed. It errs upwards.
    pub fn permille(&self, thousandths: u64) -> u64 {
        let rank = (self.count() * thousandths).div_ceil(1000);
        let mut seen = 0;
        let bucket = self.counts.iter().position(|count| {
            seen += count;
            seen >= rank
        });
        bucket.map_or(self.max, highest_in).min(self.max)
    }
}

/// A bucket is a small float: the bits that were shifted out, then the bits that remain.
#[inline]
const fn bucket_of(value: u64) -> usize {
    let shift = (value | 1 << PRECISION_BITS).ilog2() - PRECISION_BITS;
    ((shift as usize) << PRECISION_BITS) + (value >> shift) as usize
}

fn highest_in(bucket: usize) -> u64 {
    let shift = (bucket >> PRECISION_BITS).saturating_sub(1);
    let leading_bits = (bucket - (shift << PRECISION_BITS)) as u64;
    leading_bits << shift | ((1 << shift) - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_cover_every_value_without_gap_or_overlap() {
        for bucket in 0..BUCKETS - 1 {
            assert_eq!(bucket_of(highest_in(bucket)), bucket);
            assert_eq!(bucket_of(highest_in(bucket) + 1), bucket + 1);
        }
        assert_eq!(highest_in(BUCKETS - 1), u64::MAX);
    }

    #[test]
    fn percentiles_are_at_most_a_hundredth_too_high() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut values: Vec<u64> = (0..10_000).map(|_| rng.u64(..) >> rng.u8(..64)).collect();
        let mut histogram = Histogram::default();
        for &value in &values {
            histogram.record(value);
        }
        values.sort_unstable();
        for thousandths in 1..=1000 {
            let exact = values[thousandths as usize * 10 - 1];
            let excess = histogram.permille(thousandths).checked_sub(exact).unwrap();
            assert!(excess <= exact / 100);
        }
        assert_eq!(histogram.permille(1000), values[9_999]);
    }

    #[test]
    fn an_empty_histogram_reports_zero() {
        let histogram = Histogram::default();
        assert_eq!((histogram.count(), histogram.permille(500)), (0, 0));
    }
}
