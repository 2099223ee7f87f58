//! The settings for the admin commands and the metrics.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use log::warn;

use super::Config;
use super::keys::{Key, Refusal, keys, refuse};
use super::values::*;

/// Where the admin commands and the metrics are served, besides on Eureka's port. The two ports
/// need the `admin` feature.
#[derive(Clone)]
#[non_exhaustive]
pub struct Admin {
    /// Whether the admin port is open. If `None`, it is when `port` is set, or when the settings
    /// come from a `zoo.cfg`. `false` takes the commands off Eureka's port too.
    /// `admin.enableServer`.
    pub enabled: Option<bool>,
    /// `admin.serverAddress`. Once it is changed from its default, Eureka's port serves ZooKeeper's
    /// routes only if it listens no more widely.
    pub host: IpAddr,
    /// 8080 if `None`, and 0 picks a free one. `admin.serverPort`.
    pub port: Option<u16>,
    /// The path that the commands are under. `admin.commandURL`.
    pub command_path: String,
    /// Whether the `snapshot` command is allowed. `admin.snapshot.enabled`.
    pub allows_snapshot: bool,
    /// Whether the `restore` command is allowed. `admin.restore.enabled`.
    pub allows_restore: bool,
    /// The least time between two snapshots, or two restores. `admin.rateLimiterIntervalInMS`.
    pub backup_interval: Option<Duration>,
    /// Whether the metrics port is open. If `None`, it is when `metrics_port` is set.
    /// `metricsProvider.className`.
    pub metrics_enabled: Option<bool>,
    /// `metricsProvider.httpHost`.
    pub metrics_host: IpAddr,
    /// 7000 if `None`, and 0 picks a free one. `metricsProvider.httpPort`.
    pub metrics_port: Option<u16>,
    is_on_by_default: bool,
    /// The default that `host` was given, or `None` if a setting gave it. An embedder sets `host`
    /// directly, and that shows as a difference between the two.
    default_host: Option<IpAddr>,
    has_own_metrics_host: bool,
}

impl Default for Admin {
    fn default() -> Self {
        Self {
            enabled: None,
            host: Ipv4Addr::LOCALHOST.into(),
            port: None,
            command_path: "/commands".into(),
            allows_snapshot: true,
            allows_restore: true,
            backup_interval: None,
            metrics_enabled: None,
            metrics_host: Ipv4Addr::LOCALHOST.into(),
            metrics_port: None,
            is_on_by_default: false,
            default_host: Some(Ipv4Addr::LOCALHOST.into()),
            has_own_metrics_host: false,
        }
    }
}

impl Admin {
    /// The defaults with a `zoo.cfg`, which open the admin port. A build without the `admin`
    /// feature is like a ZooKeeper without Jetty, which opens no admin port.
    pub(super) fn as_in_zookeeper() -> Self {
        Self {
            metrics_enabled: Some(false),
            is_on_by_default: cfg!(feature = "admin"),
            ..Self::default()
        }
    }

    pub(crate) fn has_own_host(&self) -> bool {
        self.default_host != Some(self.host)
    }

    pub(crate) fn server_address(&self) -> Option<SocketAddr> {
        let is_open = self.enabled.unwrap_or(self.is_on_by_default || self.port.is_some());
        is_open.then(|| (self.host, self.port.unwrap_or(8080)).into())
    }

    /// Gives up the admin port. Unlike `enabled = false`, this leaves the commands on Eureka's
    /// port.
    pub(crate) fn go_without_port(&mut self) {
        self.enabled = None;
        self.port = None;
        self.is_on_by_default = false;
    }

    pub(crate) fn metrics_address(&self) -> Option<SocketAddr> {
        let is_open = self.metrics_enabled.unwrap_or(self.metrics_port.is_some());
        is_open.then(|| (self.metrics_host, self.metrics_port.unwrap_or(7000)).into())
    }

    pub(super) fn check(&self) -> Parsed<()> {
        if cfg!(not(feature = "admin"))
            && self.server_address().or(self.metrics_address()).is_some()
        {
            return Err("the admin and metrics ports need the admin feature".into());
        }
        command_path(&self.command_path).map(drop).map_err(|why| format!("admin.commandURL: {why}"))
    }
}

/// Puts each port that has no address of its own on the client port's.
///
/// Flags alone never take such a port beyond loopback, so that opening one port does not expose
/// another.
pub(super) fn resolve_hosts(config: &mut Config, has_file: bool) {
    let Config { admin, tls, address, .. } = config;
    let follows_secure_port = !tls.has_plain_port() && address.ip().is_unspecified();
    let ip = if follows_secure_port { tls.ip } else { address.ip() };
    if !has_file && !ip.is_loopback() {
        return;
    }
    if !admin.has_own_host() {
        admin.host = ip;
        admin.default_host = Some(ip);
    }
    if !admin.has_own_metrics_host {
        admin.metrics_host = ip;
    }
}

fn command_path(value: &str) -> Parsed<String> {
    match value.trim_end_matches('/') {
        path if path.starts_with('/') && is_plain_url_path(path) => Ok(path.into()),
        _ => Err("expected a path such as /commands".into()),
    }
}

/// Whether `class` is the Prometheus provider. Warns of one that is not ZooKeeper's own.
fn is_prometheus(class: &str) -> bool {
    let name = class.rsplit('.').next().unwrap_or(class).to_ascii_lowercase();
    let name = name.trim_end_matches("metricsprovider");
    if !["prometheus", "default", "null"].contains(&name) {
        warn!("metricsProvider.className: ignored, since the only provider is Prometheus");
    }
    name == "prometheus"
}

pub const KEYS: &[Key] = keys! { |config, value|
    "admin.enableServer", "admin-server", "true|false",
        "open the admin port (default: with --config or --admin-port)",
        config.admin.enabled = Some(boolean(value)?);
    "admin.serverPort", "admin-port", "PORT",
        "port for the admin commands, metrics and dashboard (default 8080)",
        config.admin.port = Some(number(value)?);
    "admin.serverAddress", "admin-bind", "ADDRESS",
        "address for the admin port (default 127.0.0.1; with --config, the client port's)",
        {
            config.admin.default_host = None;
            config.admin.host = host(value)?;
        };
    "admin.commandURL", "admin-command-url", "PATH",
        "the path that the admin commands are under (default /commands)",
        config.admin.command_path = command_path(value)?;
    "admin.snapshot.enabled", "admin-snapshot", "true|false",
        "allow the snapshot command (default true)",
        config.admin.allows_snapshot = boolean(value)?;
    "admin.restore.enabled", "admin-restore", "true|false",
        "allow the restore command (default true)",
        config.admin.allows_restore = boolean(value)?;
    "admin.rateLimiterIntervalInMS", "admin-backup-interval", "MS",
        "least time between two snapshot commands, or two restores (default 0)",
        config.admin.backup_interval = optional_milliseconds(value)?;
    "4lw.commands.whitelist", "four-letter-words", "LIST",
        "four-letter words answered besides srvr, or * (default ruok)",
        config.four_letter_words = words(value)?;
    "metricsProvider.className", "metrics-provider", "NAME",
        "prometheus opens the metrics port (without --config, so does --metrics-port)",
        config.admin.metrics_enabled = Some(is_prometheus(value));
    "metricsProvider.httpPort", "metrics-port", "PORT",
        "port for /metrics alone (default 7000)",
        config.admin.metrics_port = Some(number(value)?);
    "metricsProvider.httpHost", "metrics-bind", "ADDRESS",
        "address for the metrics port (default 127.0.0.1; with --config, the client port's)",
        {
            config.admin.has_own_metrics_host = true;
            config.admin.metrics_host = host(value)?;
        };
};

pub const REFUSALS: &[Refusal] = &[
    refuse("metricsProvider.httpsPort", None, "HTTPS on the metrics port"),
    refuse("metricsProvider.ssl.", None, "HTTPS on the metrics port"),
];
