//! Commands that are a connection's first four bytes, answered in the shapes that tools parse.

use std::env::consts::{ARCH, OS};

use super::{Latency, Mode, Status, VERSION};

/// All that ZooKeeper knows.
const WORDS: [&str; 18] = [
    "conf", "cons", "crst", "dirs", "dump", "envi", "gtmk", "hash", "isro", "mntr", "ruok", "srst",
    "srvr", "stat", "stmk", "wchc", "wchp", "wchs",
];

#[derive(Clone, Copy, Debug)]
pub struct Word(&'static str);

impl Word {
    pub fn parse(bytes: [u8; 4]) -> Option<Self> {
        WORDS.into_iter().find(|word| word.as_bytes() == bytes).map(Self)
    }

    pub fn answer(self, whitelist: &[String], status: &Status) -> String {
        let is_listed = whitelist.iter().any(|listed| listed == self.0 || listed == "*");
        match self.0 {
            "srvr" => server_summary(status),
            word if !is_listed => {
                format!("{word} is not executed because it is not in the whitelist.\n")
            }
            "ruok" => "imok".into(),
            "isro" => match status.mode {
                Some(Mode::ReadOnly) => "ro".into(),
                Some(_) => "rw".into(),
                None => "null".into(),
            },
            "envi" => environment(),
            word => format!("{word} is not supported by Paddock.\n"),
        }
    }
}

/// Parsers want a build date after the version. A fixed one keeps builds reproducible.
fn full_version() -> String {
    format!("{VERSION}, built on 1970-01-01 00:00 UTC")
}

fn server_summary(status: &Status) -> String {
    let Status { mode: Some(mode), traffic, connections, outstanding, zxid, nodes } = status else {
        return "This ZooKeeper instance is not currently serving requests\n".into();
    };
    let Latency { count, total_us, min_us, max_us } = traffic.latency;
    format!(
        "Zookeeper version: {}\n\
         Latency min/avg/max: {}/{:.4}/{}\n\
         Received: {}\n\
         Sent: {}\n\
         Connections: {connections}\n\
         Outstanding: {outstanding}\n\
         Zxid: {zxid}\n\
         Mode: {}\n\
         Node count: {}\n",
        full_version(),
        min_us / 1000,
        total_us as f64 / 1000.0 / count.max(1) as f64,
        max_us / 1000,
        traffic.received,
        count + traffic.notified,
        mode.name(),
        // ZooKeeper counts the root twice.
        nodes + 1,
    )
}

fn environment() -> String {
    format!("Environment:\nzookeeper.version={}\nos.name={OS}\nos.arch={ARCH}\n", full_version())
}
