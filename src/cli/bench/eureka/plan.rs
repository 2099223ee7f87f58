//! The command line for a Eureka server, as one validated value.

use std::fmt::{self, Display};
use std::net::{SocketAddr, ToSocketAddrs};
use std::str::FromStr;
use std::time::Duration;

use getopts::Matches;

use super::fleet::Call;
use crate::cli::bench::flags::{self, number};
use crate::cli::bench::job::Limit;
use crate::cli::{Exit, flag_value};
use crate::eureka::ServiceUrl;

pub struct Plan {
    pub url: ServiceUrl,
    pub addresses: Vec<SocketAddr>,
    pub workload: Workload,
    pub connections: usize,
    pub instances: u32,
    pub limit: Limit,
    pub warm_up: Duration,
    pub timeout: Duration,
    pub json: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Workload {
    Heartbeat,
    Register,
    Delta,
    Full,
}

impl Plan {
    pub fn from_flags(url: &str, flags: &Matches) -> Result<Self, Exit> {
        let others = ["read-percent", "depth", "rate", "value-size", "nodes", "keep", "reuse"];
        flags::refuse(flags, "a Eureka server", &others)?;
        if url.contains(',') {
            return Err(Exit::Usage("--server takes only one Eureka URL".into()));
        }
        let url =
            ServiceUrl::from_str(url).map_err(|error| Exit::Usage(format!("--server: {error}")))?;
        if url.is_https() {
            return Err(Exit::Usage("--server: bench does not speak TLS".into()));
        }
        let workload = flag_value(flags, "workload")?.unwrap_or(Workload::Heartbeat);
        Ok(Self {
            workload,
            connections: flags::connections(
                flags,
                if workload == Workload::Full { 1 } else { 32 },
            )?,
            instances: number(flags, "instances", 1..=10_000_000)?.unwrap_or(1000),
            limit: flags::limit(flags)?,
            warm_up: flags::warm_up(flags)?,
            timeout: flags::timeout(flags)?,
            json: flags.opt_present("json"),
            addresses: ((url.host(), url.port()).to_socket_addrs())
                .map_err(|error| Exit::Usage(format!("--server {url}: {error}")))?
                .collect(),
            url,
        })
    }
}

impl Workload {
    pub fn call(self, instance: u32) -> Call {
        match self {
            Self::Heartbeat => Call::Heartbeat(instance),
            Self::Register => Call::Register(instance),
            Self::Delta => Call::Delta,
            Self::Full => Call::Full,
        }
    }
}

impl FromStr for Workload {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        [Self::Heartbeat, Self::Register, Self::Delta, Self::Full]
            .into_iter()
            .find(|workload| workload.to_string() == name)
            .ok_or("expected heartbeat, register, delta or full")
    }
}

impl Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Heartbeat => "heartbeat",
            Self::Register => "register",
            Self::Delta => "delta",
            Self::Full => "full",
        })
    }
}
