//! Commands that are a connection's first four bytes, answered in the shapes that tools parse.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Write};
use std::time::{Duration, UNIX_EPOCH};

use super::settings::Shown;
use super::{
    ConnectionStatus, Listing, Mode, NOT_SERVING, Source, Status, WatchSummary, figures,
    full_version, machine,
};
use crate::config::Config;
use crate::protocol::SessionId;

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

    pub fn answer(self, server: &mut dyn Source) -> String {
        let whitelist = &server.config().four_letter_words;
        let is_listed = whitelist.iter().any(|listed| listed == self.0 || listed == "*");
        let mut out = String::new();
        // Writing to a string cannot fail.
        _ = match self.0 {
            word if !is_listed && word != "srvr" => {
                writeln!(out, "{word} is not executed because it is not in the whitelist.")
            }
            "ruok" => write!(out, "imok"),
            "gtmk" | "stmk" => write!(out, "{}", server.trace_mask()),
            "envi" => environment(&mut out),
            _ => self.answer_from_status(server, &mut out),
        };
        out
    }

    fn answer_from_status(self, server: &mut dyn Source, out: &mut String) -> fmt::Result {
        let status = server.status();
        match (self.0, status.mode) {
            ("isro", None) => write!(out, "null"),
            ("isro", Some(Mode::ReadOnly)) => write!(out, "ro"),
            ("isro", Some(_)) => write!(out, "rw"),
            (_, None) => writeln!(out, "{NOT_SERVING}"),
            ("srvr", Some(mode)) => summary(&status, mode, None, out),
            ("stat", Some(mode)) => summary(&status, mode, Some(&server.connections()), out),
            ("mntr", Some(mode)) => figures::monitored(&status, mode)
                .iter()
                .try_for_each(|(name, value)| writeln!(out, "zk_{name}\t{value}")),
            ("conf", _) => configuration(server.config(), &status, out),
            ("cons", _) => connections(&server.connections(), true, out),
            ("dump", _) => dump(server, out),
            ("dirs", _) => {
                let (data, logs) = machine::directory_sizes(server.config());
                writeln!(out, "datadir_size: {data}\nlogdir_size: {logs}")
            }
            ("wchs", _) => {
                let WatchSummary { connections, paths, watches } = server.watch_summary();
                writeln!(out, "{connections} connections watching {paths} paths")?;
                writeln!(out, "Total watches:{watches}")
            }
            ("wchc", _) => groups(&server.watches_by_session(), "", out).and(writeln!(out)),
            ("wchp", _) => groups(&server.watches_by_path(), "", out).and(writeln!(out)),
            ("srst", _) => {
                server.reset_traffic();
                writeln!(out, "Server stats reset.")
            }
            ("crst", _) => {
                server.reset_connections();
                writeln!(out, "Connection stats reset.")
            }
            // No digests are kept, so `hash` lists none, as from a ZooKeeper that has them off.
            _ => Ok(()),
        }
    }
}

/// Keeps to its line, whatever a client has put in it.
struct OneLine<T>(T);

impl<T: Display> Display for OneLine<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = self.0.to_string();
        let is_unsafe = |c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}');
        if !text.contains(is_unsafe) {
            return f.write_str(&text);
        }
        text.chars().try_for_each(|c| match is_unsafe(c) {
            true => c.escape_default().fmt(f),
            false => f.write_char(c),
        })
    }
}

fn environment(out: &mut String) -> fmt::Result {
    writeln!(out, "Environment:")?;
    let pairs = machine::environment();
    pairs.iter().try_for_each(|(key, value)| writeln!(out, "{key}={}", OneLine(value)))
}

fn summary(
    status: &Status,
    mode: Mode,
    clients: Option<&[ConnectionStatus]>,
    out: &mut String,
) -> fmt::Result {
    writeln!(out, "Zookeeper version: {}", full_version())?;
    if mode == Mode::ReadOnly {
        writeln!(out, "READ-ONLY mode; serving only read-only clients")?;
    }
    if let Some(clients) = clients {
        writeln!(out, "Clients:")?;
        connections(clients, false, out)?;
    }
    let (min, mean, max) = status.traffic.latency.in_ms();
    writeln!(out, "Latency min/avg/max: {min}/{mean:?}/{max}")?;
    writeln!(out, "Received: {}\nSent: {}", status.traffic.received, status.traffic.sent())?;
    writeln!(out, "Connections: {}\nOutstanding: {}", status.connections, status.outstanding)?;
    writeln!(out, "Zxid: {}\nMode: {}", status.zxid, mode.name())?;
    writeln!(out, "Node count: {}", status.znode_count())?;
    if mode == Mode::Leader {
        // They are not measured, and this is how ZooKeeper says so.
        writeln!(out, "Proposal sizes last/min/max: -1/-1/-1")?;
    }
    Ok(())
}

fn connections(clients: &[ConnectionStatus], in_full: bool, out: &mut String) -> fmt::Result {
    for client in clients {
        let (activity, traffic) = (&client.activity, &client.activity.traffic);
        write!(out, " {}[{}]", client.address(), client.interest_ops())?;
        write!(out, "(queued={},recved={}", client.outstanding, traffic.received)?;
        write!(out, ",sent={}", traffic.sent())?;
        if in_full && client.session != SessionId::NONE {
            let (min, mean, max) = traffic.latency.in_ms();
            write!(out, ",sid={},lop={}", client.session, client.last_operation())?;
            write!(out, ",est={},to={}", client.established_ms, client.timeout.as_millis())?;
            write!(out, ",lcxid={:#x},lzxid={}", activity.last_xid, activity.last_zxid)?;
            write!(out, ",lresp={}", client.last_answered_ms)?;
            write!(out, ",llat={},minlat={min}", activity.last_latency_us / 1000)?;
            write!(out, ",avglat={},maxlat={max}", mean as u64)?;
        }
        writeln!(out, ")")?;
    }
    writeln!(out)
}

pub(super) fn configuration(config: &Config, status: &Status, out: &mut String) -> fmt::Result {
    let (shown, (data_bytes, log_bytes)) = (Shown::of(config), machine::directory_sizes(config));
    writeln!(out, "clientPort={}", shown.client_port)?;
    writeln!(out, "secureClientPort={}", shown.secure_client_port)?;
    writeln!(out, "dataDir={}\ndataDirSize={data_bytes}", OneLine(shown.data_dir))?;
    writeln!(out, "dataLogDir={}\ndataLogSize={log_bytes}", OneLine(shown.data_log_dir))?;
    writeln!(out, "tickTime={}\nmaxClientCnxns={}", shown.tick_ms, shown.max_client_connections)?;
    writeln!(out, "minSessionTimeout={}", shown.min_session_timeout_ms)?;
    writeln!(out, "maxSessionTimeout={}", shown.max_session_timeout_ms)?;
    writeln!(out, "clientPortListenBacklog=-1\nserverId={}", shown.server_id)?;
    let Some(ensemble) = &status.ensemble else { return Ok(()) };
    if let Some(own) = ensemble.membership.members.get(&ensemble.id) {
        writeln!(out, "electionPort={}\nquorumPort={}", own.election_port, own.port)?;
        writeln!(out, "peerType={}", u8::from(own.is_observer))?;
    }
    write!(out, "membership: \n{}", ensemble.membership)
}

fn groups(
    listing: &Listing<impl Display, impl Display>,
    after_name: &str,
    out: &mut String,
) -> fmt::Result {
    for (name, items) in &listing.groups {
        writeln!(out, "{}{after_name}", OneLine(name))?;
        items.iter().try_for_each(|item| writeln!(out, "\t{}", OneLine(item)))?;
    }
    if listing.is_cut {
        writeln!(out, "(the rest is left out, since the list is too long)")?;
    }
    Ok(())
}

fn dump(server: &dyn Source, out: &mut String) -> fmt::Result {
    let (sessions, ephemerals) = (server.sessions(), server.ephemerals());
    write!(out, "SessionTracker dump:\nSession ")?;
    expiry_sets(sessions.iter().map(|session| (session.expires_ms, session.id)), out)?;
    writeln!(out, "ephemeral nodes dump:")?;
    writeln!(out, "Sessions with Ephemerals ({}):", ephemerals.groups.len())?;
    groups(&ephemerals, ":", out)?;
    write!(out, "Connections dump:\nConnections ")?;
    let expiries: BTreeMap<_, _> = sessions.iter().map(|it| (it.id, it.expires_ms)).collect();
    let clients = server.connections().into_iter().map(|client| {
        let untried_ms =
            client.established_ms + server.config().handshake_timeout.as_millis() as i64;
        let line = format!("ip: {} sessionId: {}", client.address(), client.session);
        (expiries.get(&client.session).copied().unwrap_or(untried_ms), line)
    });
    expiry_sets(clients, out)
}

/// By the second in which they expire.
fn expiry_sets(items: impl Iterator<Item = (i64, impl Display)>, out: &mut String) -> fmt::Result {
    let mut sets = BTreeMap::<_, Vec<_>>::new();
    items.for_each(|(time_ms, item)| sets.entry(time_ms.max(0) / 1000).or_default().push(item));
    writeln!(out, "Sets ({})/({}):", sets.len(), sets.values().map(Vec::len).sum::<usize>())?;
    for (second, set) in sets {
        let time = UNIX_EPOCH + Duration::from_secs(second as u64);
        writeln!(out, "{} expire at {}:", set.len(), humantime::format_rfc3339_seconds(time))?;
        set.iter().try_for_each(|item| writeln!(out, "\t{item}"))?;
    }
    Ok(())
}
