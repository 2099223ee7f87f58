//! The settings that only a member of an ensemble has.

use std::path::Path;

use super::ensemble::MIN_SECRET_BYTES;
use super::keys::{Key, Refusal, refuse};
use super::values::{Parsed, boolean, path};
use super::{Ensemble, file};

pub const STANDALONE_ENABLED: &str = "standaloneEnabled";

pub const ENSEMBLE_KEYS: &[Key<Ensemble>] = &[
    Key {
        name: "peerSecretFile",
        flag: "peer-secret-file",
        hint: Some("FILE"),
        help: "holds a secret that all members share (default: peers are known by address)",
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

pub const ENSEMBLE_REFUSALS: &[Refusal] = &[
    refuse("group.", None, "hierarchical quorums"),
    refuse("weight.", None, "weighted votes"),
    refuse("oraclePath", None, "a quorum oracle"),
];

/// A secret gives what these ask for: that members prove who they are.
pub const REFUSALS_WITHOUT_SECRET: &[Refusal] = &[
    refuse("quorum.auth.learnerRequireSasl", Some("false"), SASL),
    refuse("quorum.auth.serverRequireSasl", Some("false"), SASL),
];

const SASL: &str = "SASL between members; --peer-secret-file takes its place";

/// Any bytes, less what an editor puts around them.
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
