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

/// The plan's workload, and the latencies that it met.
pub struct Load<'a> {
    plan: &'a Plan,
    nodes_created: &'a mut u32,
    interrupted: &'a AtomicBool,
    rng: Rng,
    started_ns: Option<u64>,
    duration_ns: u64,
    requests_left: u64,
    latencies: Histogram,
}

impl<'a> Load<'a> {
    pub fn new(
        plan: &'a Plan,
        limit: Limit,
        nodes_created: &'a mut u32,
        interrupted: &'a AtomicBool,
    ) -> Self {
        let duration_ns = limit.duration.and_then(|duration| duration.as_nanos().try_into().ok());
        Self {
            plan,
            nodes_created,
            interrupted,
            // Every server is sent the same sequence.
            rng: Rng::with_seed(0),
            started_ns: None,
            duration_ns: duration_ns.unwrap_or(u64::MAX),
            requests_left: limit.requests.unwrap_or(u64::MAX),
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
        let elapsed_ns = now_ns - *self.started_ns.get_or_insert(now_ns);
        if elapsed_ns >= self.duration_ns || self.interrupted.load(Ordering::Relaxed) {
            return None;
        }
        self.requests_left = self.requests_left.checked_sub(1)?;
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
    fn creates_go_on_from_the_last_node() {
        let mut nodes_created = 5;
        let calls = calls("--workload create --requests 2", &mut nodes_created);
        assert_eq!((calls, nodes_created), (vec![Call::Create(5), Call::Create(6)], 7));
    }
}
