//! `paddock bench`: load for any server that speaks ZooKeeper's protocol or, in `eureka`, Eureka's.
//!
//! A run is a series of jobs, each a stream of calls that a [`Pool`] spreads over its connections:
//! create the nodes, warm up, measure, delete the nodes.
//!
//! The generator often shares its cores with the server, so a request costs no allocation, clock
//! read or system call of its own. Those are paid once per connection per turn of the loop.
//!
//! Without `--rate` the loop is closed: a reply makes room for the next request, so a server that
//! pauses is sent less. With it, each request is timed from when it was due, to within the
//! millisecond that `poll` can wait.

mod call;
mod connection;
#[cfg(feature = "eureka")]
mod eureka;
mod fault;
mod flags;
mod histogram;
mod job;
mod plan;
mod pool;
mod report;
mod session;

use std::io::{self, Write};
use std::iter;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use signal_hook::consts::{SIGINT, SIGTERM};

use super::Exit;
use call::{Call, Nodes};
use histogram::Histogram;
use job::{Limit, Load};
use plan::{Plan, Workload};
use pool::Pool;
use report::Report;

/// Few enough for a listen backlog of 50, which is ZooKeeper's.
const HANDSHAKES_AT_ONCE: usize = 32;
/// Requests in flight, over all connections, while nodes are being set up or deleted.
const CHORES_IN_FLIGHT: usize = 1024;
const SPARE_DESCRIPTORS: u64 = 64;

pub(super) fn run(args: &[String]) -> Result<(), Exit> {
    let flags = flags::parse(args)?;
    match flags.opt_str("server").filter(|server| server.contains("://")) {
        #[cfg(feature = "eureka")]
        Some(url) => eureka::run(&url, &flags),
        #[cfg(not(feature = "eureka"))]
        Some(_) => Err(Exit::Failed("this build lacks the eureka feature".into())),
        None => load_zookeeper(Plan::from_flags(&flags)?),
    }
}

fn load_zookeeper(plan: Plan) -> Result<(), Exit> {
    allow_connections(plan.connections);
    // Named by their number, so that a run cannot delete a part of what another has kept.
    let is_shared = plan.keeps_nodes || plan.reuses_nodes;
    let run_id = if is_shared { plan.nodes.into() } else { getrandom::u64()? >> 16 };
    let nodes = Nodes::new(run_id, plan.value_bytes);
    let mut bench = Bench {
        plan: &plan,
        nodes: &nodes,
        pool: Pool::new(&plan.servers, &nodes, plan.timeout)?,
        interrupted: &*catch_interrupts()?,
        nodes_created: 0,
    };
    let outcome = bench.connect().and_then(|()| {
        let measured = bench.set_up().and_then(|()| bench.measure());
        match (measured, bench.clean_up()) {
            (Err(failure), Err(leftovers)) => Err(format!("{failure}\n{leftovers}")),
            (measured, cleaned) => measured.and(cleaned),
        }
    });
    let closed = bench.pool.call_on_each(Call::Close);
    outcome.and(closed).map_err(Exit::Failed)
}

/// If the limit stays too low, the connection that runs into it says so.
fn allow_connections(count: usize) {
    let _ = rlimit::increase_nofile_limit(count as u64 + SPARE_DESCRIPTORS);
}

/// The first signal sets the flag, so that the run can clean up. A second one ends the process.
fn catch_interrupts() -> io::Result<Arc<AtomicBool>> {
    let interrupted = Arc::default();
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, Arc::clone(&interrupted))?;
        signal_hook::flag::register(signal, Arc::clone(&interrupted))?;
    }
    Ok(interrupted)
}

struct Bench<'a> {
    plan: &'a Plan,
    nodes: &'a Nodes,
    pool: Pool<'a>,
    interrupted: &'a AtomicBool,
    /// Nodes below this number may exist: their creates were sent, if not answered.
    nodes_created: u32,
}

impl Bench<'_> {
    fn connect(&mut self) -> Result<(), String> {
        while self.pool.len() < self.plan.connections {
            self.pool.open(HANDSHAKES_AT_ONCE.min(self.plan.connections - self.pool.len()))?;
            self.check_interrupt()?;
        }
        Ok(())
    }

    fn set_up(&mut self) -> Result<(), String> {
        if self.plan.reuses_nodes {
            self.nodes_created = self.plan.nodes;
            return Ok(());
        }
        self.pool.run(&mut iter::once(Call::CreateRoot), 1)?;
        let depth = self.chore_depth();
        let mut creates = (0..self.plan.nodes)
            .take_while(|_| !self.interrupted.load(Ordering::Relaxed))
            .inspect(|_| self.nodes_created += 1)
            .map(Call::Create);
        self.pool.run(&mut creates, depth)?;
        self.check_interrupt()?;
        // A member of an ensemble may not yet have applied what was created through another.
        self.pool.call_on_each(Call::Sync)
    }

    fn measure(&mut self) -> Result<(), String> {
        self.apply_load(Limit { duration: Some(self.plan.warm_up), requests: None })?;
        let report = self.apply_load(self.plan.limit)?;
        let text =
            if self.plan.json { report.to_json(self.plan) } else { report.to_text(self.plan) };
        writeln!(io::stdout(), "{text}").map_err(|error| format!("cannot print: {error}"))
    }

    fn apply_load(&mut self, limit: Limit) -> Result<Report, String> {
        let start = Instant::now();
        let latencies = if self.plan.workload == Workload::Watch {
            self.notify_again_and_again(limit)?
        } else {
            let mut load = Load::new(self.plan, limit, &mut self.nodes_created, self.interrupted);
            self.pool.run(&mut load, self.plan.depth)?;
            load.into_latencies()
        };
        let report = Report { elapsed: start.elapsed(), latencies };
        self.check_interrupt().map(|()| report)
    }

    fn notify_again_and_again(&mut self, limit: Limit) -> Result<Histogram, String> {
        let (start, mut latencies) = (Instant::now(), Histogram::default());
        while limit.allows(latencies.count(), start.elapsed()) {
            latencies.record(self.pool.time_notifications()?.as_nanos() as u64);
            self.check_interrupt()?;
        }
        Ok(latencies)
    }

    fn clean_up(&mut self) -> Result<(), String> {
        if self.plan.keeps_nodes {
            return Ok(());
        }
        let root = self.nodes.root();
        self.delete_nodes().map_err(|why| format!("{root} may be left behind: {why}"))
    }

    fn delete_nodes(&mut self) -> Result<(), String> {
        if self.pool.len() == 0 {
            self.pool.open(1)?;
        }
        let depth = self.chore_depth();
        self.pool.run(&mut (0..self.nodes_created).map(Call::Delete), depth)?;
        self.pool.run(&mut iter::once(Call::DeleteRoot), 1)
    }

    /// Large values get a shorter pipeline, so that setting up does not swamp the server.
    fn chore_depth(&self) -> usize {
        let in_flight = CHORES_IN_FLIGHT / (1 + self.plan.value_bytes / (16 << 10));
        (in_flight / self.pool.len()).max(1)
    }

    fn check_interrupt(&self) -> Result<(), String> {
        if self.interrupted.load(Ordering::Relaxed) { Err("interrupted".into()) } else { Ok(()) }
    }
}
