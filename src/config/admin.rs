//! The settings for the admin commands and the metrics.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use log::warn;

use super::Config;
use super::keys::{Key, Refusal, refuse};
use super::values::{Parsed, boolean, host, number, optional_milliseconds, words};

/// Where the admin commands and the metrics are served, besides on Eureka's port. The two ports
/// need the `admin` feature.
#[derive(Clone)]
#[non_exhaustive]
pub struct Admin {
    /// Whether the admin port is open. If `None`, it is when `port` is set, or when the settings
    /// come from a `zoo.cfg`. `false` takes the commands off Eureka's port too. `admin.enableServer`.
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
    /// What `host` is for want of a setting, or `None` once a setting has given it.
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
    /// A build without the feature is like a ZooKeeper without Jetty, which opens no admin port.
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

    /// Unlike turning it off, this leaves the commands on Eureka's port.
    pub(crate) fn go_without_port(&mut self) {
        (self.enabled, self.port, self.is_on_by_default) = (None, None, false);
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
/// Flags alone never take it beyond loopback, so that opening one port does not expose another.
pub(super) fn conclude(config: &mut Config, has_file: bool) {
    let Config { admin, tls, address, .. } = config;
    let follows_secure_port = !tls.has_plain_port() && address.ip().is_unspecified();
    let ip = if follows_secure_port { tls.ip } else { address.ip() };
    if !has_file && !ip.is_loopback() {
        return;
    }
    if !admin.has_own_host() {
        (admin.host, admin.default_host) = (ip, Some(ip));
    }
    if !admin.has_own_metrics_host {
        admin.metrics_host = ip;
    }
}

fn command_path(value: &str) -> Parsed<String> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte);
    match value.trim_end_matches('/') {
        path if path.starts_with('/') && path.bytes().all(is_plain) => Ok(path.into()),
        _ => Err("expected a path such as /commands".into()),
    }
}

fn is_prometheus(class: &str) -> bool {
    let name = class.rsplit('.').next().unwrap_or(class).to_ascii_lowercase();
    let name = name.trim_end_matches("metricsprovider");
    if !["prometheus", "default", "null"].contains(&name) {
        warn!("metricsProvider.className: ignored, since the only provider is Prometheus");
    }
    name == "prometheus"
}

pub const KEYS: &[Key] = &[
    Key {
        name: "admin.enableServer",
        flag: "admin-server",
        hint: Some("true|false"),
        help: "open the admin port (default: with --config or --admin-port)",
        apply: |config, value| boolean(value).map(|on| config.admin.enabled = Some(on)),
    },
    Key {
        name: "admin.serverPort",
        flag: "admin-port",
        hint: Some("PORT"),
        help: "port for the admin commands, metrics and dashboard (default 8080)",
        apply: |config, value| number(value).map(|port| config.admin.port = Some(port)),
    },
    Key {
        name: "admin.serverAddress",
        flag: "admin-bind",
        hint: Some("ADDRESS"),
        help: "address for the admin port (default 127.0.0.1; with --config, the client port's)",
        apply: |config, value| {
            config.admin.default_host = None;
            host(value).map(|ip| config.admin.host = ip)
        },
    },
    Key {
        name: "admin.commandURL",
        flag: "admin-command-url",
        hint: Some("PATH"),
        help: "the path that the admin commands are under (default /commands)",
        apply: |config, value| command_path(value).map(|path| config.admin.command_path = path),
    },
    Key {
        name: "admin.snapshot.enabled",
        flag: "admin-snapshot",
        hint: Some("true|false"),
        help: "allow the snapshot command (default true)",
        apply: |config, value| boolean(value).map(|on| config.admin.allows_snapshot = on),
    },
    Key {
        name: "admin.restore.enabled",
        flag: "admin-restore",
        hint: Some("true|false"),
        help: "allow the restore command (default true)",
        apply: |config, value| boolean(value).map(|on| config.admin.allows_restore = on),
    },
    Key {
        name: "admin.rateLimiterIntervalInMS",
        flag: "admin-backup-interval",
        hint: Some("MS"),
        help: "least time between two snapshot commands, or two restores (default 0)",
        apply: |config, value| {
            optional_milliseconds(value).map(|time| config.admin.backup_interval = time)
        },
    },
    Key {
        name: "4lw.commands.whitelist",
        flag: "four-letter-words",
        hint: Some("LIST"),
        help: "four-letter words answered besides srvr, or * (default ruok)",
        apply: |config, value| words(value).map(|words| config.four_letter_words = words),
    },
    Key {
        name: "metricsProvider.className",
        flag: "metrics-provider",
        hint: Some("NAME"),
        help: "prometheus opens the metrics port (without --config, so does --metrics-port)",
        apply: |config, value| {
            config.admin.metrics_enabled = Some(is_prometheus(value));
            Ok(())
        },
    },
    Key {
        name: "metricsProvider.httpPort",
        flag: "metrics-port",
        hint: Some("PORT"),
        help: "port for /metrics alone (default 7000)",
        apply: |config, value| number(value).map(|port| config.admin.metrics_port = Some(port)),
    },
    Key {
        name: "metricsProvider.httpHost",
        flag: "metrics-bind",
        hint: Some("ADDRESS"),
        help: "address for the metrics port (default 127.0.0.1; with --config, the client port's)",
        apply: |config, value| {
            config.admin.has_own_metrics_host = true;
            host(value).map(|ip| config.admin.metrics_host = ip)
        },
    },
];

pub const REFUSALS: &[Refusal] = &[
    refuse("metricsProvider.httpsPort", None, "HTTPS on the metrics port"),
    refuse("metricsProvider.ssl.", None, "HTTPS on the metrics port"),
];
