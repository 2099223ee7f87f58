//! Connect strings, and the order in which their hosts are tried.

use std::fmt;
use std::net::Ipv6Addr;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::error::Cause;
use crate::protocol::path;

const DEFAULT_PORT: u16 = 2181;

/// The longest pause before the first attempt after a break. It doubles with each failed round.
const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    /// A name or an address, without brackets.
    pub name: String,
    pub port: u16,
}

impl Host {
    fn parse(text: &str) -> Option<Self> {
        let (name, port) = match text.rsplit_once(':') {
            _ if text.parse::<Ipv6Addr>().is_ok() => (text, DEFAULT_PORT),
            Some((name, port)) if !text.ends_with(']') => (name, port.parse().ok()?),
            _ => (text, DEFAULT_PORT),
        };
        let name = name.strip_prefix('[').map_or(Some(name), |name| name.strip_suffix(']'))?;
        let is_plausible = port != 0 && !name.is_empty() && !name.contains(char::is_whitespace);
        is_plausible.then(|| Self { name: name.to_owned(), port })
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name.contains(':') {
            true => write!(f, "[{}]:{}", self.name, self.port),
            false => write!(f, "{}:{}", self.name, self.port),
        }
    }
}

/// The node that a client sees as its root. Empty for the real root.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Chroot(Arc<str>);

impl Chroot {
    /// The server's name for a path, which is checked so that it cannot lead outside.
    pub fn resolve(&self, path: &str) -> Result<String, Cause> {
        match path {
            _ if !path::is_valid(path) => Err(Cause::bad_argument("not a valid path")),
            path::ROOT if !self.0.is_empty() => Ok(self.0.to_string()),
            _ => Ok(self.prefixed(path)),
        }
    }

    pub fn prefixed(&self, text: &str) -> String {
        [&self.0, text].concat()
    }

    /// The caller's name for a path, unless it lies outside.
    pub fn strip<'a>(&self, server_path: &'a str) -> Option<&'a str> {
        match server_path.strip_prefix(&*self.0)? {
            "" => Some(path::ROOT),
            rest => rest.starts_with('/').then_some(rest),
        }
    }
}

/// Parses `host[:port][,...][/chroot]`. There is at least one host.
pub fn parse_connect_string(text: &str) -> Result<(Vec<Host>, Chroot), Cause> {
    let text = text.trim();
    let (hosts, chroot) = text.split_at(text.find('/').unwrap_or(text.len()));
    let hosts = hosts.split(',').map(str::trim).filter(|host| !host.is_empty()).map(|host| {
        Host::parse(host).ok_or_else(|| Cause::bad_argument(format!("{host:?} is not HOST:PORT")))
    });
    let hosts: Vec<_> = hosts.collect::<Result<_, _>>()?;
    match chroot {
        _ if hosts.is_empty() => Err(Cause::bad_argument("there is no host")),
        "" | path::ROOT => Ok((hosts, Chroot::default())),
        _ if path::is_valid(chroot) => Ok((hosts, Chroot(chroot.into()))),
        _ => Err(Cause::bad_argument("the chroot is not a valid path")),
    }
}

/// Goes round the hosts in an order of its own, so that clients spread out.
pub struct Rotation {
    hosts: Vec<Host>,
    turn: usize,
    /// Since the last success.
    failures: usize,
    rng: Rng,
}

impl Rotation {
    pub fn new(mut hosts: Vec<Host>, mut rng: Rng) -> Self {
        rng.shuffle(&mut hosts);
        Self { hosts, turn: 0, failures: 0, rng }
    }

    pub fn replace(&mut self, hosts: Vec<Host>) {
        *self = Self::new(hosts, self.rng.fork());
    }

    pub fn hosts(&self) -> &[Host] {
        &self.hosts
    }

    pub fn next(&mut self) -> Host {
        self.turn = (self.turn + 1) % self.hosts.len();
        self.hosts[self.turn].clone()
    }

    pub fn note_success(&mut self) {
        self.failures = 0;
    }

    pub fn note_failure(&mut self) {
        self.failures += 1;
    }

    /// Whether every host has been tried as often as every other.
    pub fn is_between_rounds(&self) -> bool {
        self.failures.is_multiple_of(self.hosts.len())
    }

    /// The pause before the next attempt: none within a round.
    pub fn backoff(&mut self) -> Duration {
        if !self.is_between_rounds() {
            return Duration::ZERO;
        }
        let rounds = (self.failures / self.hosts.len()).min(16);
        MAX_BACKOFF.min(FIRST_BACKOFF * (1 << rounds)).mul_f64(0.25 + 0.75 * self.rng.f64())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Option<String> {
        let (hosts, chroot) = parse_connect_string(text).ok()?;
        Some(hosts.iter().map(|host| format!("{host} ")).collect::<String>() + &chroot.0)
    }

    #[test]
    fn connect_strings_take_ports_ipv6_and_a_chroot() {
        assert_eq!(parse("a, b:1 ,/").unwrap(), "a:2181 b:1 ");
        assert_eq!(
            parse("[::1]:2,[::2],::3/app/x").unwrap(),
            "[::1]:2 [::2]:2181 [::3]:2181 /app/x"
        );
        for text in ["", "/app", "a:", "a:x", "a:0", "a:70000", ":1", "[::1", "a b", "a/app/"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }

    #[test]
    fn no_path_leaves_the_chroot() {
        let chroot = Chroot("/app".into());
        assert_eq!(chroot.resolve("/").unwrap(), "/app");
        assert_eq!(chroot.resolve("/a").unwrap(), "/app/a");
        assert!(chroot.resolve("le").is_err() && chroot.resolve("/../x").is_err());
        let stripped = ["/app", "/app/a", "/apple"].map(|path| chroot.strip(path));
        assert_eq!(stripped, [Some("/"), Some("/a"), None]);
    }
}
