//! The settings that bound what clients may take, and that record what they do.

use super::keys::Key;
use super::values::*;

pub const KEYS: &[Key] = &[
    Key {
        name: "globalOutstandingLimit",
        flag: "max-outstanding-requests",
        hint: Some("N"),
        help: "most requests in flight on all connections; 0 is no limit (default 100000)",
        apply: |config, value| limit(value).map(|max| config.max_outstanding_requests = max),
    },
    Key {
        name: "maxWatches",
        flag: "max-watches",
        hint: Some("N"),
        help: "most watches on all connections; 0 is no limit (default 10000000)",
        apply: |config, value| limit(value).map(|max| config.max_watches = max),
    },
    Key {
        name: "maxBufferedBytes",
        flag: "max-buffered-bytes",
        hint: Some("BYTES"),
        help: "most memory for all connections' requests and replies; 0 is no limit (default 1 GiB)",
        apply: |config, value| limit(value).map(|max| config.max_buffered_bytes = max),
    },
    Key {
        name: "enforceQuota",
        flag: "enforce-quota",
        hint: None,
        help: "refuse writes that pass a hard quota, and log those that pass a soft one",
        apply: |config, value| boolean(value).map(|on| config.enforce_quota = on),
    },
    Key {
        name: "audit.enable",
        flag: "audit",
        hint: None,
        help: "log every change, and who asked for it",
        apply: |config, value| boolean(value).map(|on| config.audit = on),
    },
];
