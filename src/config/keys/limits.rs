//! The settings that bound what clients may take.

use log::warn;

use super::Key;
use crate::config::validation::MAX_REQUEST_BYTES;
use crate::config::values::*;

pub const KEYS: &[Key] = &[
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
        help: "most memory for requests and replies; 0 is no limit (default 1 GiB)",
        apply: |config, value| limit(value).map(|max| config.max_buffered_bytes = max),
    },
    Key {
        name: "enforceQuota",
        flag: "enforce-quota",
        hint: None,
        help: "refuse writes that pass a hard quota, and log those that pass a soft one",
        apply: |config, value| boolean(value).map(|on| config.enforce_quota = on),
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
