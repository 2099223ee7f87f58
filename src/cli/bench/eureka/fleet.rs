//! The run's instances, and the requests about them, as a Spring Boot application would send them.

use std::fmt::{self, Display};
use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::time::{Duration, SystemTime};

use super::check::Checker;
use super::reply::Parser;
use crate::cli::bench::pipeline::{Fault, Protocol, Received};
use crate::cli::bench::plan::Plan;
use crate::eureka::ServiceUrl;

const INSTANCES_PER_APP: u32 = 20;
/// How long a lease outlasts the load. Only the heartbeat workload renews, and nothing may expire.
const LEASE_MARGIN: Duration = Duration::from_secs(3600);
/// 198.18.0.0/15 is set aside for benchmarks, so nobody who finds an instance calls a real host.
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 0);
const ADDRESSES: u32 = 1 << 17;

/// A request, with the number of its instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Register(u32),
    Heartbeat(u32),
    Cancel(u32),
    Delta,
    Full,
}

pub struct Fleet {
    pub checker: Checker,
    /// The path of `apps/`.
    path: String,
    /// The headers that every request has.
    headers: String,
    vip_prefix: String,
    lease_secs: u64,
    /// The instances' first `lastDirtyTimestamp`.
    started_ms: u64,
    /// Whether each record is newer than the last. If not, heartbeats match what is stored.
    keeps_changing: bool,
    requests_sent: u64,
}

impl Fleet {
    pub fn new(
        url: &ServiceUrl,
        plan: &Plan,
        instances: u32,
        keeps_changing: bool,
        run_id: u32,
    ) -> Self {
        let text = url.to_string();
        let (host, path) = text.trim_start_matches("http://").split_once('/').unwrap_or_default();
        let mut headers =
            format!("Host: {host}\r\nAccept: application/json\r\nAccept-Encoding: gzip\r\n");
        if let Some(credentials) = url.credentials() {
            headers += &format!("Authorization: Basic {}\r\n", credentials.token());
        }
        let load = plan.warm_up.saturating_add(plan.limit.duration.unwrap_or_default());
        let vip_prefix = format!("paddock-bench-{run_id:08x}-");
        Self {
            checker: Checker::new(vip_prefix.to_uppercase(), instances),
            path: format!("/{path}apps/"),
            headers,
            vip_prefix,
            lease_secs: load.saturating_add(LEASE_MARGIN).as_secs().min(1_000_000),
            started_ms: SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as u64),
            keeps_changing,
            requests_sent: 0,
        }
    }

    /// A call's method and path.
    fn target(&self, call: Call) -> impl Display {
        let (path, apps) = (&self.path, &self.checker.app_prefix);
        fmt::from_fn(move |f| {
            let (method, number) = match call {
                Call::Full => return write!(f, "GET {path}"),
                Call::Delta => return write!(f, "GET {path}delta"),
                Call::Register(number) => ("POST", number),
                Call::Heartbeat(number) => ("PUT", number),
                Call::Cancel(number) => ("DELETE", number),
            };
            write!(f, "{method} {path}{apps}{}", number / INSTANCES_PER_APP)?;
            match call {
                Call::Register(_) => Ok(()),
                _ => write!(f, "/node-{number}.bench.invalid:8080"),
            }
        })
    }

    fn encode(&self, call: Call, out: &mut Vec<u8>) -> io::Result<()> {
        let dirty_ms = self.started_ms + if self.keeps_changing { self.requests_sent } else { 0 };
        write!(out, "{}", self.target(call))?;
        if let Call::Heartbeat(_) = call {
            write!(out, "?status=UP&lastDirtyTimestamp={dirty_ms}")?;
        }
        write!(out, " HTTP/1.1\r\n{}", self.headers)?;
        match call {
            Call::Register(number) => {
                let head_end = out.len();
                self.record(number, dirty_ms, out)?;
                let length = out.len() - head_end;
                write!(out, "Content-Type: application/json\r\nContent-Length: {length}\r\n\r\n")?;
                // The body had to be written first, to learn its length.
                out[head_end..].rotate_left(length);
                Ok(())
            }
            Call::Heartbeat(_) => write!(out, "Content-Length: 0\r\n\r\n"),
            Call::Cancel(_) | Call::Delta | Call::Full => write!(out, "\r\n"),
        }
    }

    fn record(&self, number: u32, dirty_ms: u64, out: &mut Vec<u8>) -> io::Result<()> {
        write!(
            out,
            concat!(
                r#"{{"instance":{{"instanceId":"node-{number}.bench.invalid:8080","#,
                r#""hostName":"node-{number}.bench.invalid","app":"{apps}{app}","ipAddr":"{ip}","#,
                r#""status":"UP","overriddenStatus":"UNKNOWN","port":{{"$":8080,"@enabled":"true"}},"#,
                r#""securePort":{{"$":443,"@enabled":"false"}},"countryId":1,"dataCenterInfo":"#,
                r#"{{"@class":"com.netflix.appinfo.InstanceInfo$DefaultDataCenterInfo","#,
                r#""name":"MyOwn"}},"leaseInfo":{{"renewalIntervalInSecs":{lease},"#,
                r#""durationInSecs":{lease}}},"metadata":{{"management.port":"8080"}},"#,
                r#""homePageUrl":"http://node-{number}.bench.invalid:8080/","#,
                r#""statusPageUrl":"http://node-{number}.bench.invalid:8080/actuator/info","#,
                r#""healthCheckUrl":"http://node-{number}.bench.invalid:8080/actuator/health","#,
                r#""vipAddress":"{vips}{app}","secureVipAddress":"{vips}{app}","#,
                r#""lastDirtyTimestamp":"{dirty_ms}"}}}}"#,
            ),
            number = number,
            app = number / INSTANCES_PER_APP,
            apps = self.checker.app_prefix,
            vips = self.vip_prefix,
            ip = Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + number % ADDRESSES),
            lease = self.lease_secs,
            dirty_ms = dirty_ms,
        )
    }
}

impl Protocol for Fleet {
    type Call = Call;
    type State = Parser;

    fn send(&mut self, _: &mut Parser, call: Call, out: &mut Vec<u8>) {
        self.requests_sent += 1;
        self.encode(call, out).expect("writing to a Vec cannot fail");
    }

    fn receive(
        &mut self,
        parser: &mut Parser,
        call: Call,
        input: &mut [u8],
        has_ended: bool,
    ) -> Result<Option<Received>, Fault> {
        let Some(reply) = parser.parse(input, has_ended)? else { return Ok(None) };
        self.checker.check(call, &reply).map_err(Fault::WrongReply)?;
        Ok(Some(Received { length: reply.length, closes: reply.head.closes }))
    }

    fn explain(&self, call: Call, fault: &Fault) -> String {
        format!("{}: {fault}", self.target(call))
    }
}
