//! The command line, as one validated value.

use std::fmt::{self, Display};
use std::net::{SocketAddr, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use getopts::{Matches, Options};

use super::job::Limit;
use crate::cli::{Exit, flag_value, parse_flags};

const BRIEF: &str = "\
Usage: paddock bench [OPTIONS]

Loads any server that speaks ZooKeeper's protocol, checks every reply, and prints
the rate and latency percentiles. It works under a new node, /paddock-bench-ID,
and deletes that afterwards, also on Ctrl-C. A TIME has a unit: 500ms, 10s, 2m.

Workloads:
    read     getData on nodes picked at random
    write    setData on nodes picked at random
    mixed    both, in the proportion that --read-percent gives
    create   ever more persistent nodes under one parent

Defaults are in parentheses.";

#[rustfmt::skip]
const FLAGS: [(&str, &str, &str); 11] = [
    ("server", "HOST:PORT[,...]", "the servers to spread connections over (127.0.0.1:2181)"),
    ("workload", "NAME", "read, write, mixed or create (read)"),
    ("read-percent", "N", "the share of reads in the mixed workload (90)"),
    ("connections", "N", "connections, each with its own session (32)"),
    ("depth", "N", "requests in flight on each connection (32)"),
    ("value-size", "BYTES", "the size of each node's data (100)"),
    ("nodes", "N", "how many nodes to read and write (1000)"),
    ("duration", "TIME", "stop after this long (10s, or no limit with --requests)"),
    ("requests", "N", "stop after this many requests (no limit)"),
    ("warm-up", "TIME", "load the server for this long before measuring (1s)"),
    ("timeout", "TIME", "fail if a connection waits this long for a reply (15s)"),
];

const MAX_VALUE_BYTES: usize = 256 << 20;

pub struct Plan {
    pub servers: Vec<Server>,
    pub workload: Workload,
    pub read_percent: u32,
    pub connections: usize,
    pub depth: usize,
    pub value_bytes: usize,
    /// How many nodes exist before the load starts.
    pub nodes: u32,
    pub limit: Limit,
    pub warm_up: Duration,
    pub timeout: Duration,
    pub json: bool,
}

pub struct Server {
    pub name: String,
    pub addresses: Vec<SocketAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Workload {
    Read,
    Write,
    Mixed,
    Create,
}

impl Plan {
    pub fn from_args(args: &[String]) -> Result<Self, Exit> {
        let mut options = Options::new();
        for (name, hint, help) in FLAGS {
            options.optopt("", name, help, hint);
        }
        options.optflag("", "json", "print the result as one line of JSON");
        let flags = &parse_flags(options, args, BRIEF)?;
        if let Some(stray) = flags.free.first() {
            return Err(Exit::Usage(format!("unexpected argument {stray:?}")));
        }

        let workload = flag_value(flags, "workload")?.unwrap_or(Workload::Read);
        let inapplicable = |name| Exit::Usage(format!("the {workload} workload takes no --{name}"));
        let read_percent = match (workload, number(flags, "read-percent", 0..=100)?) {
            (Workload::Mixed, percent) => percent.unwrap_or(90),
            (_, Some(_)) => return Err(inapplicable("read-percent")),
            (Workload::Read, None) => 100,
            (Workload::Write | Workload::Create, None) => 0,
        };
        let nodes = match (workload, number(flags, "nodes", 1..=1_000_000_000)?) {
            (Workload::Create, Some(_)) => return Err(inapplicable("nodes")),
            (Workload::Create, None) => 0,
            (_, nodes) => nodes.unwrap_or(1000),
        };
        let requests = number(flags, "requests", 1..=u64::MAX)?;
        let default_duration = requests.is_none().then_some(Duration::from_secs(10));
        let duration = positive_time(flags, "duration")?.or(default_duration);
        let servers = flags.opt_str("server").unwrap_or_else(|| "127.0.0.1:2181".into());
        Ok(Self {
            workload,
            read_percent,
            connections: number(flags, "connections", 1..=1_000_000)?.unwrap_or(32),
            depth: number(flags, "depth", 1..=100_000)?.unwrap_or(32),
            value_bytes: number(flags, "value-size", 0..=MAX_VALUE_BYTES)?.unwrap_or(100),
            nodes,
            limit: Limit { duration, requests },
            warm_up: time(flags, "warm-up")?.unwrap_or(Duration::from_secs(1)),
            timeout: positive_time(flags, "timeout")?.unwrap_or(Duration::from_secs(15)),
            json: flags.opt_present("json"),
            servers: servers.split(',').map(Server::resolve).collect::<Result<_, _>>()?,
        })
    }
}

fn number<T>(flags: &Matches, name: &str, range: RangeInclusive<T>) -> Result<Option<T>, Exit>
where
    T: FromStr<Err: Display> + PartialOrd + Display,
{
    match flag_value(flags, name)? {
        Some(value) if value < *range.start() => {
            Err(Exit::Usage(format!("--{name} must be at least {}", range.start())))
        }
        Some(value) if value > *range.end() => {
            Err(Exit::Usage(format!("--{name} must be at most {}", range.end())))
        }
        value => Ok(value),
    }
}

fn time(flags: &Matches, name: &str) -> Result<Option<Duration>, Exit> {
    Ok(flag_value::<humantime::Duration>(flags, name)?.map(Into::into))
}

fn positive_time(flags: &Matches, name: &str) -> Result<Option<Duration>, Exit> {
    match time(flags, name)? {
        Some(Duration::ZERO) => Err(Exit::Usage(format!("--{name} must be more than zero"))),
        time => Ok(time),
    }
}

impl Server {
    fn resolve(name: &str) -> Result<Self, Exit> {
        match name.to_socket_addrs() {
            Ok(addresses) => Ok(Self { name: name.into(), addresses: addresses.collect() }),
            Err(error) => Err(Exit::Usage(format!("--server {name:?} as HOST:PORT: {error}"))),
        }
    }
}

impl FromStr for Workload {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        [Self::Read, Self::Write, Self::Mixed, Self::Create]
            .into_iter()
            .find(|workload| workload.to_string() == name)
            .ok_or("expected read, write, mixed or create")
    }
}

impl Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Mixed => "mixed",
            Self::Create => "create",
        })
    }
}

#[cfg(test)]
impl Plan {
    pub fn from_line(line: &str) -> Result<Self, String> {
        let args: Vec<_> = line.split_whitespace().map(String::from).collect();
        Self::from_args(&args)
            .map_err(|(Exit::Answer(text) | Exit::Usage(text) | Exit::Failed(text))| text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_count_lifts_only_the_default_duration() {
        let duration = |line| Plan::from_line(line).unwrap().limit.duration;
        assert_eq!(duration(""), Some(Duration::from_secs(10)));
        assert_eq!(duration("--requests 5"), None);
        assert_eq!(duration("--requests 5 --duration 2m"), Some(Duration::from_secs(120)));
    }

    #[test]
    fn a_bad_value_is_refused_by_name() {
        for (line, expected) in [
            ("--depth 0", "--depth must be at least 1"),
            ("--workload mixed --read-percent 101", "--read-percent must be at most 100"),
            ("--read-percent 50", "the read workload takes no --read-percent"),
            ("--workload create --nodes 5", "the create workload takes no --nodes"),
            ("--workload scan", "--workload \"scan\": expected read, write, mixed or create"),
            ("--duration 0s", "--duration must be more than zero"),
            ("--duration 10", "--duration \"10\": time unit needed"),
            ("--server 127.0.0.1", "--server \"127.0.0.1\" as HOST:PORT"),
            ("write", "unexpected argument \"write\""),
        ] {
            let message = Plan::from_line(line).err().unwrap();
            assert!(message.starts_with(expected), "{line}: {message}");
        }
    }
}
