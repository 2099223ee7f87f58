//! Decides when to take a snapshot.

/// Below this, replay is so quick that a snapshot would save nothing.
const MIN_LOG_BYTES: u64 = 128 << 20;

/// ZooKeeper's default `snapCount` and `snapSizeLimitInKb`. It takes a snapshot before either.
const ZOOKEEPERS_MAX_TXNS: u64 = 100_000;
const ZOOKEEPERS_MAX_LOG_BYTES: u64 = 4 << 30;

/// A snapshot is due when the log since the last is as large as it. Snapshots then at most double
/// what is written, and replay adds a fixed share to the time that a start takes.
#[derive(Clone, Copy, Debug, Default)]
pub struct SnapshotSchedule {
    /// ZooKeeper's `snapCount`, which replaces the rule above when it is set.
    pub max_txns: Option<u64>,
    /// ZooKeeper's `snapSizeLimitInKb`.
    pub max_log_bytes: Option<u64>,
    /// Whether snapshots come no sooner than ZooKeeper's, so that a number of them spans as much
    /// history.
    pub keeps_zookeepers_pace: bool,
    /// The size of the latest snapshot.
    pub snapshot_bytes: u64,
    txns: u64,
    log_bytes: u64,
    is_wanted_soon: bool,
    is_due: bool,
}

impl SnapshotSchedule {
    pub fn after_snapshot(snapshot_bytes: u64) -> Self {
        Self { snapshot_bytes, ..Self::default() }
    }

    /// Makes a snapshot due with the first write after recovery.
    pub fn want_soon(&mut self) {
        self.is_wanted_soon = true;
    }

    /// For what recovery has replayed.
    pub fn count_replayed(&mut self, bytes: usize) {
        self.txns += 1;
        self.log_bytes += bytes as u64;
    }

    pub fn count(&mut self, txns: u64, bytes: usize) {
        self.is_due |= std::mem::take(&mut self.is_wanted_soon);
        self.txns += txns;
        self.log_bytes += bytes as u64;
    }

    /// Says whether a snapshot is due, and if so starts counting towards the next.
    pub fn take_due(&mut self) -> bool {
        let is_too_soon = self.keeps_zookeepers_pace
            && self.txns < ZOOKEEPERS_MAX_TXNS
            && self.log_bytes < ZOOKEEPERS_MAX_LOG_BYTES;
        let is_due_by_size =
            self.log_bytes >= MIN_LOG_BYTES.max(self.snapshot_bytes) && !is_too_soon;
        let is_due = std::mem::take(&mut self.is_due)
            || self.max_txns.map_or(is_due_by_size, |max| self.txns >= max)
            || self.max_log_bytes.is_some_and(|max| self.log_bytes >= max);
        if is_due {
            (self.txns, self.log_bytes) = (0, 0);
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many transactions of 1 KiB pass before each of the first two snapshots.
    fn intervals(mut schedule: SnapshotSchedule) -> [u64; 2] {
        [(); 2].map(|()| {
            let mut is_due = |_: &u64| {
                schedule.count(1, 1024);
                schedule.take_due()
            };
            (1..).find(&mut is_due).unwrap()
        })
    }

    #[test]
    fn a_larger_tree_is_written_less_often() {
        assert_eq!(intervals(SnapshotSchedule::after_snapshot(1_000)), [128 << 10; 2]);
        assert_eq!(intervals(SnapshotSchedule::after_snapshot(1 << 30)), [1 << 20; 2]);
    }

    #[test]
    fn at_zookeepers_pace_long_transactions_bring_no_earlier_snapshot() {
        for (txn_bytes, expected) in [(1 << 10, 128 << 10), (10 << 10, 100_000), (1 << 20, 4096)] {
            let mut schedule =
                SnapshotSchedule { keeps_zookeepers_pace: true, ..Default::default() };
            let is_due = |_: &u64| {
                schedule.count(1, txn_bytes);
                schedule.take_due()
            };
            assert_eq!((1..).find(is_due), Some(expected));
        }
    }

    #[test]
    fn configured_limits_are_honoured() {
        let by_count = |max| SnapshotSchedule { max_txns: Some(max), ..Default::default() };
        assert_eq!(intervals(by_count(100)), [100; 2]);
        assert_eq!(intervals(by_count(1 << 20)), [1 << 20; 2]);
        let by_size = SnapshotSchedule { max_log_bytes: Some(10 << 10), ..by_count(100) };
        assert_eq!(intervals(by_size), [10; 2]);
    }
}
