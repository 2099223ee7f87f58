//! Which calls to make, and when to stop.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fastrand::Rng;

use super::call::Call;
use super::histogram::Histogram;
use super::plan::{Plan, Workload};

/// A stream of calls, each for whichever connection has room.
pub trait Job {
    /// Once this has returned `None`, it always does.
    fn next_call(&mut self, now_ns: u64) -> Option<Call>;

    /// When the next call is due, in a job that keeps a fixed rate and has not ended.
    fn next_due_ns(&self) -> Option<u64> {
        None
    }

    /// One of the job's calls got the right reply.
    fn answered(&mut self, _latency_ns: u64) {}
}

impl<I: Iterator<Item = Call>> Job for I {
    fn next_call(&mut self, _now_ns: u64) -> Option<Call> {
        self.next()
    }
}

/// The load ends at whichever limit it reaches first.
#[derive(Clone, Copy)]
pub struct Limit {
    pub duration: Option<Duration>,
    pub requests: Option<u64>,
}

impl Limit {
    /// Whether there may be another request after so many.
    #[inline]
    pub fn allows(&self, requests: u64, elapsed: Duration) -> bool {
        self.requests.is_none_or(|max| requests < max)
            && self.duration.is_none_or(|max| elapsed < max)
    }
}

/// The plan's workload, and the latencies that it met.
pub struct Load<'a> {
    plan: &'a Plan,
    nodes_created: &'a mut u32,
    interrupted: &'a AtomicBool,
    rng: Rng,
    started_ns: Option<u64>,
    limit: Limit,
    calls: u64,
    has_ended: bool,
    latencies: Histogram,
}

impl<'a> Load<'a> {
    pub fn new(
        plan: &'a Plan,
        limit: Limit,
        nodes_created: &'a mut u32,
        interrupted: &'a AtomicBool,
    ) -> Self {
        Self {
            plan,
            nodes_created,
            interrupted,
            // Every server is sent the same sequence.
            rng: Rng::with_seed(0),
            started_ns: None,
            limit,
            calls: 0,
            has_ended: false,
            latencies: Histogram::default(),
        }
    }

    pub fn into_latencies(self) -> Histogram {
        self.latencies
    }
}

impl Job for Load<'_> {
    #[inline]
    fn next_call(&mut self, now_ns: u64) -> Option<Call> {
        let elapsed = Duration::from_nanos(now_ns - *self.started_ns.get_or_insert(now_ns));
        self.has_ended |=
            !self.limit.allows(self.calls, elapsed) || self.interrupted.load(Ordering::Relaxed);
        if self.has_ended {
            return None;
        }
        self.calls += 1;
        if self.plan.workload == Workload::Create {
            let node = *self.nodes_created;
            *self.nodes_created = node.checked_add(1)?;
            return Some(Call::Create(node));
        }
        let node = self.rng.u32(..self.plan.nodes);
        let is_read = self.rng.u32(..100) < self.plan.read_percent;
        Some(if is_read { Call::Read(node) } else { Call::Write(node) })
    }

    #[inline]
    fn next_due_ns(&self) -> Option<u64> {
        let rate = self.plan.rate.filter(|_| !self.has_ended)?;
        Some(self.started_ns? + (Duration::from_secs(self.calls) / rate).as_nanos() as u64)
    }

    #[inline]
    fn answered(&mut self, latency_ns: u64) {
        self.latencies.record(latency_ns);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The calls of a load that is asked for one each millisecond.
    fn calls(line: &str, nodes_created: &mut u32) -> Vec<Call> {
        let (plan, interrupted) = (Plan::from_line(line).unwrap(), AtomicBool::new(false));
        let mut load = Load::new(&plan, plan.limit, nodes_created, &interrupted);
        (7..).map_while(|now_ms| load.next_call(now_ms * 1_000_000)).collect()
    }

    #[test]
    fn the_nearer_limit_ends_the_load() {
        assert_eq!(calls("--duration 50ms --requests 20", &mut 0).len(), 20);
        assert_eq!(calls("--duration 50ms --requests 80", &mut 0).len(), 50);
    }

    #[test]
    fn each_workload_has_its_share_of_reads() {
        for (workload, share) in [("read", 1000..=1000), ("write", 0..=0), ("mixed", 870..=930)] {
            let calls = calls(&format!("--workload {workload} --requests 1000"), &mut 0);
            let reads = calls.iter().filter(|call| matches!(call, Call::Read(_))).count();
            assert!(share.contains(&reads), "{workload}: {reads}");
        }
    }

    #[test]
    fn a_fixed_rate_does_not_slow_down_for_a_late_caller() {
        let plan = Plan::from_line("--rate 4 --duration 1s").unwrap();
        let (mut nodes_created, interrupted) = (0, AtomicBool::new(false));
        let mut load = Load::new(&plan, plan.limit, &mut nodes_created, &interrupted);
        load.next_call(7).unwrap();
        let mut due_ns = Vec::new();
        while let Some(next) = load.next_due_ns() {
            due_ns.extend(load.next_call(next).map(|_| next));
        }
        assert_eq!(due_ns, [250_000_007, 500_000_007, 750_000_007]);
    }

    #[test]
    fn creates_go_on_from_the_last_node() {
        let mut nodes_created = 5;
        let calls = calls("--workload create --requests 2", &mut nodes_created);
        assert_eq!((calls, nodes_created), (vec![Call::Create(5), Call::Create(6)], 7));
    }
}
