//! The settings for the client port, for sessions, and for the kinds of node that expire.

use super::Key;
use crate::config::values::*;

pub const KEYS: &[Key] = &[
    Key {
        name: "clientPort",
        flag: "port",
        hint: Some("PORT"),
        help: "port for ZooKeeper clients; 0 picks a free one (default 2181)",
        apply: |config, value| number(value).map(|port| config.address.set_port(port)),
    },
    Key {
        name: "clientPortAddress",
        flag: "bind",
        hint: Some("ADDRESS"),
        help: "address for ZooKeeper clients (default 127.0.0.1; with --config, all)",
        apply: |config, value| set_host(&mut config.address, value),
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
        name: "extendedTypesEnabled",
        flag: "extended-types",
        hint: None,
        help: "allow TTL nodes",
        apply: |config, value| boolean(value).map(|on| config.extended_types = on),
    },
    Key {
        name: "znode.container.checkIntervalMs",
        flag: "container-interval",
        hint: Some("MS"),
        help: "how often empty containers and expired TTL nodes are deleted (default 60000)",
        apply: |config, value| milliseconds(value).map(|t| config.container_check_interval = t),
    },
    Key {
        name: "znode.container.maxPerMinute",
        flag: "container-rate",
        hint: Some("N"),
        help: "most containers and TTL nodes deleted in a minute (default 10000)",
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
];
