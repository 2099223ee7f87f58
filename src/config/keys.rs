//! What Paddock does with each of ZooKeeper's settings.

use std::time::Duration;

use log::warn;

use super::validation::MAX_REQUEST_BYTES;
use super::values::*;
use super::{Config, Purge, admin, auth, limits, tls};

/// A setting that is honoured.
pub struct Key<T = Config> {
    /// Its name in a `zoo.cfg`.
    pub name: &'static str,
    pub flag: &'static str,
    /// What the flag's value looks like. A flag without one is a switch that means `true`.
    pub hint: Option<&'static str>,
    pub help: &'static str,
    pub(super) apply: fn(&mut T, &str) -> Parsed<()>,
}

pub const SUPER_DIGEST: &str = "DigestAuthenticationProvider.superDigest";

/// These can give up a protection, so they count only as ZooKeeper spells them.
pub const WAIVERS: [&str; 2] = ["skipACL", "forceSync"];

/// Every setting of a server that is honoured, apart from an ensemble's.
pub const KEY_GROUPS: &[&[Key]] = &[KEYS, limits::KEYS, tls::KEYS, auth::KEYS, admin::KEYS];

pub const REFUSAL_GROUPS: &[&[Refusal]] =
    &[REFUSALS, tls::REFUSALS, auth::REFUSALS, admin::REFUSALS];

pub const KEYS: &[Key] = &[
    Key {
        name: "clientPort",
        flag: "port",
        hint: Some("PORT"),
        help: "port for clients; 0 picks a free one (default 2181)",
        apply: |config, value| number(value).map(|port| config.address.set_port(port)),
    },
    Key {
        name: "clientPortAddress",
        flag: "bind",
        hint: Some("ADDRESS"),
        help: "address for clients (default 127.0.0.1; with --config, all)",
        apply: |config, value| set_host(&mut config.address, value),
    },
    Key {
        name: "dataDir",
        flag: "data-dir",
        hint: Some("DIR"),
        help: "where data is kept (default ./paddock-data)",
        apply: |config, value| path(value).map(|path| config.data_dir = Some(path)),
    },
    Key {
        name: "dataLogDir",
        flag: "data-log-dir",
        hint: Some("DIR"),
        help: "where the transaction log is kept (default: with the data)",
        apply: |config, value| path(value).map(|path| config.data_log_dir = Some(path)),
    },
    Key {
        name: "datadir.autocreate",
        flag: "create-directories",
        hint: Some("true|false"),
        help: "false stops the start if one of those is missing (default true)",
        apply: |config, value| boolean(value).map(|on| config.create_directories = on),
    },
    Key {
        name: "tickTime",
        flag: "tick-time",
        hint: Some("MS"),
        help: "the unit of session timeouts (default 3000)",
        apply: |config, value| milliseconds(value).map(|time| config.tick = time),
    },
    Key {
        name: "minSessionTimeout",
        flag: "min-session-timeout",
        hint: Some("MS"),
        help: "shortest session timeout granted (default 2 ticks)",
        apply: |config, value| optional_milliseconds(value).map(|t| config.min_session_timeout = t),
    },
    Key {
        name: "maxSessionTimeout",
        flag: "max-session-timeout",
        hint: Some("MS"),
        help: "longest session timeout granted (default 20 ticks)",
        apply: |config, value| optional_milliseconds(value).map(|t| config.max_session_timeout = t),
    },
    Key {
        name: "nio.sessionlessCnxnTimeout",
        flag: "handshake-timeout",
        hint: Some("MS"),
        help: "time allowed to ask for a session (default 10000)",
        apply: |config, value| milliseconds(value).map(|time| config.handshake_timeout = time),
    },
    Key {
        name: "maxClientCnxns",
        flag: "max-client-connections",
        hint: Some("N"),
        help: "most connections from one address; 0 is no limit (default 0; with --config, 60)",
        apply: |config, value| limit(value).map(|max| config.max_connections_per_address = max),
    },
    Key {
        name: "maxCnxns",
        flag: "max-connections",
        hint: Some("N"),
        help: "most connections in all; 0 is no limit (default 0)",
        apply: |config, value| limit(value).map(|max| config.max_connections = max),
    },
    Key {
        name: "jute.maxbuffer",
        flag: "max-request-size",
        hint: Some("BYTES"),
        help: "longest request, up to 512 MiB (default 1048575)",
        apply: |config, value| request_bytes(value).map(|bytes| config.max_request_bytes = bytes),
    },
    Key {
        name: "4lw.commands.whitelist",
        flag: "four-letter-words",
        hint: Some("LIST"),
        help: "words answered besides srvr, or * (default ruok)",
        apply: |config, value| words(value).map(|words| config.four_letter_words = words),
    },
    Key {
        name: SUPER_DIGEST,
        flag: "super-digest",
        hint: Some("USER:HASH"),
        help: "the digest id that ACLs do not bind",
        apply: |config, value| digest_id(value).map(|id| config.super_digest = Some(id)),
    },
    Key {
        name: "skipACL",
        flag: "skip-acl",
        hint: Some("yes|no"),
        help: "leave ACLs unchecked (default no)",
        apply: |config, value| waiver(value, "yes", ["no", "false"]).map(|on| config.skip_acl = on),
    },
    Key {
        name: "extendedTypesEnabled",
        flag: "extended-types",
        hint: None,
        help: "allow TTL nodes",
        apply: |config, value| boolean(value).map(|on| config.extended_types = on),
    },
    Key {
        name: "reconfigEnabled",
        flag: "reconfig-enabled",
        hint: None,
        help: "let reconfig change an ensemble's members",
        apply: |config, value| boolean(value).map(|on| config.reconfig_enabled = on),
    },
    Key {
        name: "znode.container.checkIntervalMs",
        flag: "container-interval",
        hint: Some("MS"),
        help: "how often emptied containers and lapsed TTL nodes go (default 60000)",
        apply: |config, value| milliseconds(value).map(|t| config.container_check_interval = t),
    },
    Key {
        name: "znode.container.maxPerMinute",
        flag: "container-rate",
        hint: Some("N"),
        help: "most of them deleted in a minute (default 10000)",
        apply: |config, value| positive(value).map(|max| config.container_max_per_minute = max),
    },
    Key {
        name: "znode.container.maxNeverUsedIntervalMs",
        flag: "container-max-unused",
        hint: Some("MS"),
        help: "delete containers that get no child in this time (default never)",
        apply: |config, value| {
            optional_milliseconds(value).map(|t| config.container_max_unused = t)
        },
    },
    Key {
        name: "forceSync",
        flag: "force-sync",
        hint: Some("yes|no"),
        help: "sync each write before acknowledging it (default yes)",
        apply: |config, value| {
            waiver(value, "no", ["yes", "true"]).map(|no| config.force_sync = !no)
        },
    },
    Key {
        name: "snapCount",
        flag: "snap-count",
        hint: Some("N"),
        help: "transactions between snapshots (default: by the size of the tree)",
        apply: |config, value| positive(value).map(|txns| config.snapshot_every_txns = Some(txns)),
    },
    Key {
        name: "snapSizeLimitInKb",
        flag: "snap-size-limit",
        hint: Some("KIB"),
        help: "most log between snapshots",
        apply: |config, value| {
            config.snapshot_every_bytes = limit::<u64>(value)?.map(|kib| kib.saturating_mul(1024));
            Ok(())
        },
    },
    Key {
        name: "snapshot.trust.empty",
        flag: "trust-empty-snapshot",
        hint: None,
        help: "start from logs that have no snapshot",
        apply: |config, value| boolean(value).map(|on| config.trust_empty_snapshot = on),
    },
    Key {
        name: "autopurge.purgeInterval",
        flag: "purge-interval",
        hint: Some("HOURS"),
        help: "hours for which all files are kept; 0 is for ever, and more also purges \
               ZooKeeper's (default: purge Paddock's own at once)",
        apply: |config, value| {
            let hours = limit::<u64>(value)?;
            config.purge = if hours.is_some() { Purge::AllFiles } else { Purge::Off };
            config.purge_interval = Duration::from_secs(hours.unwrap_or(0).saturating_mul(3600));
            Ok(())
        },
    },
    Key {
        name: "autopurge.snapRetainCount",
        flag: "retain-snapshots",
        hint: Some("N"),
        help: "snapshots that a purge keeps (default and least 3)",
        apply: |config, value| number(value).map(|count| config.retained_snapshots = count),
    },
];

/// ZooKeeper takes any int, and the largest are written to mean that there is no limit.
fn request_bytes(value: &str) -> Parsed<usize> {
    let bytes = usize::try_from(number::<i32>(value)?).unwrap_or(0);
    if bytes > MAX_REQUEST_BYTES {
        warn!(
            "jute.maxbuffer is {bytes}, but Paddock takes no request over {MAX_REQUEST_BYTES} bytes"
        );
    }
    Ok(bytes.min(MAX_REQUEST_BYTES))
}

/// A setting that asks for protection which Paddock cannot give, and so stops the start.
pub struct Refusal {
    /// A name that ends in a dot stands for all that begin with it.
    pub name: &'static str,
    /// The value that asks for nothing.
    pub unless: Option<&'static str>,
    pub lacking: &'static str,
}

pub const fn refuse(
    name: &'static str,
    unless: Option<&'static str>,
    lacking: &'static str,
) -> Refusal {
    Refusal { name, unless, lacking }
}

const REFUSALS: &[Refusal] =
    &[refuse("emulate353TTLNodes", Some("false"), "ZooKeeper 3.5.3's TTL nodes")];

/// Whether `key` is Eureka's or Spring's. Of `server.*`, ZooKeeper has only `server.N`.
pub fn is_eureka_key(key: &str) -> bool {
    match key.trim().to_ascii_lowercase().split_once('.') {
        Some(("server", rest)) => rest.starts_with(char::is_alphabetic),
        Some(("security", "auth_to_local")) => false,
        Some(("archaius" | "eureka" | "management" | "security" | "spring", _)) => true,
        _ => false,
    }
}
