//! Load for any Eureka server: register the instances, warm up, measure, cancel them.
//!
//! Each connection has one request in flight, as Eureka's clients do.

mod check;
mod connection;
mod fleet;
mod plan;
mod pool;
mod reply;

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{iter, thread};

use getopts::Matches;

use super::job::Limit;
use super::report::Report;
use super::{allow_connections, catch_interrupts};
use crate::cli::Exit;
use check::Checker;
use fleet::{Call, Fleet};
use plan::{Plan, Workload};
use pool::Pool;

/// For registering and cancelling, whatever the workload has.
const CHORE_CONNECTIONS: usize = 8;
/// Eureka shows a write only when it refreshes its cache, by default every 30 s.
const MAX_CACHE_AGE: Duration = Duration::from_secs(75);
const CACHE_POLL_INTERVAL: Duration = Duration::from_millis(500);

pub fn run(url: &str, flags: &Matches) -> Result<(), Exit> {
    let plan = Plan::from_flags(url, flags)?;
    allow_connections(plan.connections);
    let fleet = Fleet::new(&plan, getrandom::u32()?);
    let mut bench = Bench {
        plan: &plan,
        pool: Pool::new(&plan, &fleet, Checker::new(&fleet, plan.instances))?,
        interrupted: &*catch_interrupts()?,
        registered: 0,
    };
    let measured = bench.measure().map_err(|why| format!("{}: {why}", plan.url));
    let cleaned = bench.clean_up().map_err(|why| {
        format!("{}* may be left behind until its leases end: {why}", fleet.app_prefix())
    });
    match (measured, cleaned) {
        (Err(failure), Err(leftovers)) => Err(format!("{failure}\n{leftovers}")),
        (measured, cleaned) => measured.and(cleaned),
    }
    .map_err(Exit::Failed)
}

struct Bench<'a> {
    plan: &'a Plan,
    pool: Pool<'a>,
    interrupted: &'a AtomicBool,
    /// Instances below this number may exist: their registrations were sent, if not answered.
    registered: u32,
}

impl Bench<'_> {
    fn measure(&mut self) -> Result<(), String> {
        let set_up = self.set_up()?;
        let first_fetch = self.await_listing()?;
        self.apply_load(Limit { duration: Some(self.plan.warm_up), requests: None })?;
        let report = self.apply_load(self.plan.limit)?;
        let listing = first_fetch.map(|time| (time, self.pool.checker.listing_bytes()));
        let describe = if self.plan.json { to_json } else { to_text };
        writeln!(io::stdout(), "{}", describe(self.plan, set_up, listing, &report))
            .map_err(|error| format!("cannot print: {error}"))
    }

    fn set_up(&mut self) -> Result<Duration, String> {
        // With no server there, this fails before there is anything to clean up.
        self.pool.dial()?;
        let mut registrations = (0..self.plan.instances)
            .take_while(|_| !self.interrupted.load(Ordering::Relaxed))
            .inspect(|_| self.registered += 1)
            .map(Call::Register);
        let report = self.pool.run(&mut registrations, CHORE_CONNECTIONS)?;
        self.check_interrupt().map(|()| report.elapsed)
    }

    /// If the workload fetches, waits until a listing shows the instances, and gives that one's time.
    fn await_listing(&mut self) -> Result<Option<Duration>, String> {
        let (Workload::Delta | Workload::Full) = self.plan.workload else { return Ok(None) };
        let deadline = Instant::now() + MAX_CACHE_AGE;
        loop {
            let report = self.pool.run(&mut iter::once(self.plan.workload.call(0)), 1)?;
            if self.pool.checker.has_seen_the_fleet() {
                return Ok(Some(Duration::from_nanos(report.latencies.permille(1000))));
            }
            if Instant::now() > deadline {
                return Err("the instances were registered, but are not listed".into());
            }
            self.check_interrupt()?;
            thread::sleep(CACHE_POLL_INTERVAL);
        }
    }

    fn apply_load(&mut self, limit: Limit) -> Result<Report, String> {
        let start = Instant::now();
        let mut calls = (0..)
            .take_while(|&turn| limit.allows(turn, start.elapsed()))
            .take_while(|_| !self.interrupted.load(Ordering::Relaxed))
            .map(|turn| self.plan.workload.call((turn % u64::from(self.plan.instances)) as u32));
        let report = self.pool.run(&mut calls, self.plan.connections)?;
        self.check_interrupt().map(|()| report)
    }

    fn clean_up(&mut self) -> Result<(), String> {
        self.pool.run(&mut (0..self.registered).map(Call::Cancel), CHORE_CONNECTIONS).map(drop)
    }

    fn check_interrupt(&self) -> Result<(), String> {
        if self.interrupted.load(Ordering::Relaxed) { Err("interrupted".into()) } else { Ok(()) }
    }
}

/// How long the first fetch took, and the size of the last.
type Listing = Option<(Duration, usize)>;

fn to_text(plan: &Plan, set_up: Duration, listing: Listing, report: &Report) -> String {
    let Plan { workload, instances, connections, .. } = plan;
    let set_up = set_up.as_secs_f64();
    let listing = listing.map(|(first, bytes)| {
        format!(
            "listing      {bytes} bytes, first fetched in {:.3} ms\n",
            first.as_secs_f64() * 1e3
        )
    });
    format!(
        "workload     {workload}, {instances} instances, registered in {set_up:.3} s\n\
         connections  {connections}\n{}{}",
        listing.unwrap_or_default(),
        report.figures_as_text()
    )
}

fn to_json(plan: &Plan, set_up: Duration, listing: Listing, report: &Report) -> String {
    let mut fields = vec![
        format!(r#""workload":"{}""#, plan.workload),
        format!(r#""connections":{}"#, plan.connections),
        format!(r#""instances":{}"#, plan.instances),
        format!(r#""set_up_seconds":{:.6}"#, set_up.as_secs_f64()),
    ];
    fields.extend(listing.map(|(first, bytes)| {
        format!(r#""listing_bytes":{bytes},"first_fetch_us":{}"#, first.as_micros())
    }));
    fields.push(report.figures_as_json());
    format!("{{{}}}", fields.join(","))
}
