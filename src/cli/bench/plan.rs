//! The command line for a ZooKeeper server, as one validated value.

use std::fmt::{self, Display};
use std::net::{SocketAddr, ToSocketAddrs};
use std::str::FromStr;
use std::time::Duration;

use getopts::Matches;

use super::flags::{self, number};
use super::job::Limit;
use crate::cli::{Exit, flag_value};

const MAX_VALUE_BYTES: usize = 256 << 20;

pub struct Plan {
    pub servers: Vec<Server>,
    pub workload: Workload,
    pub read_percent: u32,
    pub connections: usize,
    pub depth: usize,
    /// Requests a second. Without it, each reply makes room for the next request.
    pub rate: Option<u32>,
    pub value_bytes: usize,
    /// How many nodes exist before the load starts.
    pub nodes: u32,
    pub keeps_nodes: bool,
    pub reuses_nodes: bool,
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
    Watch,
}

impl Plan {
    pub fn from_flags(flags: &Matches) -> Result<Self, Exit> {
        flags::refuse(flags, "a ZooKeeper server", &["instances"])?;
        let workload = flag_value(flags, "workload")?.unwrap_or(Workload::Read);
        let inapplicable: &[&str] = match workload {
            Workload::Mixed => &[],
            Workload::Read | Workload::Write => &["read-percent"],
            Workload::Create => &["read-percent", "nodes", "reuse"],
            Workload::Watch => &["read-percent", "nodes", "depth", "rate"],
        };
        flags::refuse(flags, &format!("the {workload} workload"), inapplicable)?;
        let read_percent = match workload {
            Workload::Mixed => number(flags, "read-percent", 0..=100)?.unwrap_or(90),
            Workload::Read => 100,
            Workload::Write | Workload::Create | Workload::Watch => 0,
        };
        let nodes = match workload {
            Workload::Create => 0,
            Workload::Watch => 1,
            _ => number(flags, "nodes", 1..=1_000_000_000)?.unwrap_or(1000),
        };
        let default_depth = if workload == Workload::Watch { 1 } else { 32 };
        let servers = flags.opt_str("server").unwrap_or_else(|| "127.0.0.1:2181".into());
        Ok(Self {
            workload,
            read_percent,
            connections: flags::connections(flags, 32)?,
            depth: number(flags, "depth", 1..=100_000)?.unwrap_or(default_depth),
            rate: number(flags, "rate", 1..=1_000_000_000)?,
            value_bytes: number(flags, "value-size", 0..=MAX_VALUE_BYTES)?.unwrap_or(100),
            nodes,
            keeps_nodes: flags.opt_present("keep"),
            reuses_nodes: flags.opt_present("reuse"),
            limit: flags::limit(flags)?,
            warm_up: flags::warm_up(flags)?,
            timeout: flags::timeout(flags)?,
            json: flags.opt_present("json"),
            servers: servers.split(',').map(Server::resolve).collect::<Result<_, _>>()?,
        })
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
        [Self::Read, Self::Write, Self::Mixed, Self::Create, Self::Watch]
            .into_iter()
            .find(|workload| workload.to_string() == name)
            .ok_or("expected read, write, mixed, create or watch")
    }
}

impl Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Mixed => "mixed",
            Self::Create => "create",
            Self::Watch => "watch",
        })
    }
}

#[cfg(test)]
impl Plan {
    pub fn from_line(line: &str) -> Result<Self, String> {
        let args: Vec<_> = line.split_whitespace().map(String::from).collect();
        flags::parse(&args)
            .and_then(|flags| Self::from_flags(&flags))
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
            ("--workload scan", "--workload \"scan\": expected read, write, mixed, create or"),
            ("--duration 0s", "--duration must be more than zero"),
            ("--duration 10", "--duration \"10\": time unit needed"),
            ("--server 127.0.0.1", "--server \"127.0.0.1\" as HOST:PORT"),
            ("--instances 5", "a ZooKeeper server takes no --instances"),
            ("write", "unexpected argument \"write\""),
        ] {
            let message = Plan::from_line(line).err().unwrap();
            assert!(message.starts_with(expected), "{line}: {message}");
        }
    }
}
