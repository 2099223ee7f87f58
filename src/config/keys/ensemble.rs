//! The settings of a member of an ensemble.

use std::path::Path;

use super::{Key, Refusal, refuse};
use crate::config::ensemble::MIN_SECRET_BYTES;
use crate::config::values::{Parsed, boolean, path};
use crate::config::{Ensemble, file};

pub const STANDALONE_ENABLED: &str = "standaloneEnabled";

/// A single server reads these too, since they decide how it answers `reconfig`.
pub const KEYS: &[Key] = &[Key {
    name: "reconfigEnabled",
    flag: "reconfig-enabled",
    hint: None,
    help: "let reconfig change an ensemble's members",
    apply: |config, value| boolean(value).map(|on| config.reconfig_enabled = on),
}];

/// A single server ignores these.
pub const MEMBER_KEYS: &[Key<Ensemble>] = &[
    Key {
        name: "peerSecretFile",
        flag: "peer-secret-file",
        hint: Some("FILE"),
        help: "holds a secret that all members share; without one, peers are known by address",
        apply: |ensemble, value| secret(&path(value)?).map(|bytes| ensemble.secret = Some(bytes)),
    },
    Key {
        name: "quorumListenOnAllIPs",
        flag: "peer-bind-all",
        hint: None,
        help: "listen for peers on every address, not only on this member's host",
        apply: |ensemble, value| boolean(value).map(|on| ensemble.listen_on_all_addresses = on),
    },
    Key {
        name: "readonlymode.enabled",
        flag: "read-only-mode",
        hint: None,
        help: "without a quorum, serve reads to clients that allow it",
        apply: |ensemble, value| boolean(value).map(|on| ensemble.read_only_mode = on),
    },
    Key {
        name: STANDALONE_ENABLED,
        flag: "standalone-enabled",
        hint: Some("true|false"),
        help: "false makes an ensemble of a single server.N line, and lets reconfig leave one \
               voter (default true)",
        apply: |ensemble, value| {
            boolean(value).map(|on| ensemble.min_voters = if on { 2 } else { 1 })
        },
    },
    Key {
        name: "db.autocreate",
        flag: "db-autocreate",
        hint: Some("true|false"),
        help: "false founds a cluster without data only if the data directory has a file named \
               initialize (default true)",
        apply: |ensemble, value| boolean(value).map(|on| ensemble.create_database = on),
    },
];

pub const MEMBER_REFUSALS: &[Refusal] = &[
    refuse("group.", None, "hierarchical quorums"),
    refuse("weight.", None, "weighted votes"),
    refuse("oraclePath", None, "a quorum oracle"),
];

/// These ask that members prove who they are. A peer secret does that, so with one they pass.
pub const REFUSALS_WITHOUT_SECRET: &[Refusal] = &[
    refuse("quorum.auth.learnerRequireSasl", Some("false"), SASL),
    refuse("quorum.auth.serverRequireSasl", Some("false"), SASL),
];

const SASL: &str = "SASL between members; --peer-secret-file takes its place";

/// Reads the peer secret: any bytes, less the byte order mark and white space that editors add.
fn secret(path: &Path) -> Parsed<Vec<u8>> {
    let bytes = file::read(path).map_err(|error| error.to_string())?;
    let secret = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
    if secret.len() < MIN_SECRET_BYTES {
        return Err(format!(
            "the secret has under {MIN_SECRET_BYTES} bytes; `openssl rand -hex 32` makes one"
        ));
    }
    Ok(secret.into())
}
