//! The settings for the data directory, its transaction log and its snapshots.

use std::time::Duration;

use super::Key;
use crate::config::Purge;
use crate::config::values::*;

pub const KEYS: &[Key] = &[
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
        help: "false stops the start if a data directory is missing (default true)",
        apply: |config, value| boolean(value).map(|on| config.create_directories = on),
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
        help: "snapshots that a purge keeps, at least 3 (default 3)",
        apply: |config, value| number(value).map(|count| config.retained_snapshots = count),
    },
];
