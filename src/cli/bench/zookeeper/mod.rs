//! Load for any ZooKeeper server: open sessions, create nodes, measure, and delete the nodes.

mod call;
mod session;
mod workload;

use std::iter;
use std::time::Instant;

use getopts::Matches;

use super::histogram::Histogram;
use super::job::Limit;
use super::plan::Plan;
use super::pool::Pool;
use super::report::{Measurement, Report};
use super::{Bench, Interrupt, run_phases};
use crate::cli::Exit;
use call::{Call, Nodes};
use workload::{Kind, Workload};

/// Few enough for a listen backlog of 50, which is ZooKeeper's.
const HANDSHAKES_AT_ONCE: usize = 32;
/// Requests in flight, over all connections, while nodes are being set up or deleted.
const SET_UP_IN_FLIGHT: usize = 1024;

pub fn run(flags: &Matches) -> Result<(), Exit> {
    let (plan, workload) = workload::from_flags(flags)?;
    // Kept nodes are named by their count, so that a run cannot delete a part of another's.
    let is_shared = workload.keeps_nodes || workload.reuses_nodes;
    let run_id = if is_shared { workload.nodes.into() } else { getrandom::u64()? >> 16 };
    let interrupt = &Interrupt::on_signals()?;
    let pool = Pool::new(&plan, Nodes::new(run_id, workload.value_bytes))?;
    let mut bench = ZooKeeperBench { plan: &plan, workload, pool, interrupt, nodes_created: 0 };
    let outcome = bench.connect().and_then(|()| run_phases(&mut bench, &plan, interrupt));
    let closed = bench.pool.call_on_each(Call::Close);
    outcome.and(closed).map_err(Exit::Failed)
}

struct ZooKeeperBench<'a> {
    plan: &'a Plan,
    workload: Workload,
    pool: Pool<'a, Nodes>,
    interrupt: &'a Interrupt,
    /// Nodes below this number may exist: their creates were sent, if not answered.
    nodes_created: u32,
}

impl Bench for ZooKeeperBench<'_> {
    fn set_up(&mut self) -> Result<(), String> {
        if self.workload.reuses_nodes {
            self.nodes_created = self.workload.nodes;
            return Ok(());
        }
        self.pool.call_all(iter::once(Call::CreateRoot), 1)?;
        let depth = self.set_up_depth();
        let nodes = self.interrupt.stops(0..self.workload.nodes);
        self.pool.call_all(nodes.inspect(|_| self.nodes_created += 1).map(Call::Create), depth)?;
        self.interrupt.check()?;
        // A member of an ensemble may not yet have applied what was created through another.
        self.pool.call_on_each(Call::Sync)
    }

    fn apply_load(&mut self, limit: Limit) -> Result<Measurement, String> {
        if self.workload.kind == Kind::Watch {
            return self.measure_notifications(limit);
        }
        let calls = self.workload.calls(&mut self.nodes_created);
        self.pool.apply_load(self.interrupt.stops(calls), limit)
    }

    fn describe(&self) -> Report {
        self.workload.describe(self.plan)
    }

    fn clean_up(&mut self) -> Result<(), String> {
        if self.workload.keeps_nodes {
            return Ok(());
        }
        let deleted = self.delete_nodes();
        deleted.map_err(|why| format!("{} may be left behind: {why}", self.pool.protocol.root))
    }
}

impl ZooKeeperBench<'_> {
    fn connect(&mut self) -> Result<(), String> {
        while let missing @ 1.. = self.plan.connections - self.pool.len() {
            self.pool.open(missing.min(HANDSHAKES_AT_ONCE), Call::Connect)?;
            self.interrupt.check()?;
        }
        Ok(())
    }

    /// In each round every connection watches the first node, and one writes to it. The round's
    /// latency lasts until all have their notifications.
    fn measure_notifications(&mut self, limit: Limit) -> Result<Measurement, String> {
        let (start, mut latencies) = (Instant::now(), Histogram::default());
        while limit.allows(latencies.count(), start.elapsed()) && !self.interrupt.is_set() {
            self.pool.call_on_each(Call::Watch)?;
            self.pool.queue(Call::AwaitNotification, self.pool.len());
            self.pool.queue(Call::Write(0), 1);
            latencies.record(self.pool.await_replies()?.elapsed.as_nanos() as u64);
        }
        Ok(Measurement { elapsed: start.elapsed(), latencies })
    }

    fn delete_nodes(&mut self) -> Result<(), String> {
        // Faults may have cost every connection.
        if self.pool.len() == 0 {
            self.pool.open(1, Call::Connect)?;
        }
        self.pool.call_all((0..self.nodes_created).map(Call::Delete), self.set_up_depth())?;
        self.pool.call_all(iter::once(Call::DeleteRoot), 1).map(drop)
    }

    /// Large values get a shorter pipeline, so that setting up does not swamp the server.
    fn set_up_depth(&self) -> usize {
        let in_flight = SET_UP_IN_FLIGHT / (1 + self.workload.value_bytes / (16 << 10));
        (in_flight / self.pool.len()).max(1)
    }
}
