//! Which keys protect the port, and which of those Paddock cannot honour.
//!
//! An unsupported key stops the start, since ignoring it would leave the server less protected than
//! its owner believes, or not where its clients and peers look for it.

use super::layers::{Entry, Layers, Origin, boolean, canonical, strongest};
use crate::error::Result;

/// Beginnings of the keys that protect the port, or that say where more settings are.
const PROTECTIONS: &str = "spring.security security.user security.basic server.ssl spring.config \
    spring.cloud.bootstrap spring.cloud.config spring.cloud.vault";

const OTHER_LOGINS: &str = "authentication beyond spring.security.user.name and .password";
const CONTEXT_PATH: &str = "a context path: it serves /eureka/ at the root";
const DNS: &str = "finding peers in DNS: list their URLs";
const REMOTE_REGIONS: &str = "remote regions";
const REMOTE_SETTINGS: &str =
    "reading settings from elsewhere, and a password may be among them: copy them into a file";

/// A key, which stands for all below it too, and what it asks for.
const REFUSALS: &[(&str, &str)] = &[
    ("management.server.ssl", "TLS of the management port's own: it shares server.ssl"),
    ("spring.security", OTHER_LOGINS),
    ("spring.ldap", OTHER_LOGINS),
    ("eureka.client.oauth2", OTHER_LOGINS),
    ("okta.oauth2", OTHER_LOGINS),
    ("keycloak", OTHER_LOGINS),
    ("security", OTHER_LOGINS),
    ("server.servlet.context-path", CONTEXT_PATH),
    ("server.context-path", CONTEXT_PATH),
    ("eureka.client.use-dns-for-fetching-service-urls", DNS),
    ("eureka.shouldUseDns", DNS),
    ("eureka.server.remote-region-urls-with-name", REMOTE_REGIONS),
    ("eureka.server.remote-region-urls", REMOTE_REGIONS),
    ("eureka.remoteRegionUrlsWithName", REMOTE_REGIONS),
    ("eureka.remoteRegionUrls", REMOTE_REGIONS),
    (CONFIG_CLIENT, REMOTE_SETTINGS),
    ("spring.cloud.vault", REMOTE_SETTINGS),
    ("spring.cloud.consul.config", REMOTE_SETTINGS),
    ("spring.cloud.zookeeper.config", REMOTE_SETTINGS),
    ("spring.cloud.nacos.config", REMOTE_SETTINGS),
    ("spring.cloud.kubernetes.config", REMOTE_SETTINGS),
    ("spring.cloud.kubernetes.secrets", REMOTE_SETTINGS),
    ("aws.paramstore", REMOTE_SETTINGS),
    ("aws.secretsmanager", REMOTE_SETTINGS),
    ("apollo.bootstrap", REMOTE_SETTINGS),
    ("archaius.configurationSource.additionalUrls", REMOTE_SETTINGS),
];

const CONFIG_CLIENT: &str = "spring.cloud.config";

/// The keys below [`CONFIG_CLIENT`] that show a config server to be in use. The others tune that
/// client, or are for a config server in the same program.
const CONFIG_CLIENT_IN_USE: &str = "enabled uri name profile label username password token failfast discoveryenabled \
     serverbootstrap";

/// The keys below `spring.security` and `security` that are honoured, or that decide nothing when
/// one user is required everywhere.
const BASIC: &str = "username userpassword userrole userroles basicenabled basicrealm basicpath \
    ignored sessions enablecsrf filterorder filterdispatchertypes";

/// Whether a port could be left open if `key`, or a variable of that name, were not read.
pub fn protects(key: &str) -> bool {
    starts_with_any(key, PROTECTIONS)
}

/// Like [`protects`], with the keys that choose the address or the profiles.
pub fn may_decide_protection(key: &str) -> bool {
    protects(key) || starts_with_any(key, "server.address spring.profiles spring.application.json")
}

/// Whether `key` asks for a login, or for settings from a service, that Paddock does not support.
pub fn is_unsupported_protection(key: &str) -> bool {
    let is_protection = |feature| [OTHER_LOGINS, REMOTE_SETTINGS].contains(&feature);
    REFUSALS.iter().any(|&(prefix, feature)| is_protection(feature) && starts_with_any(key, prefix))
}

/// Whether `key` begins with one of the space-separated `prefixes`, ignoring separators and case.
pub fn starts_with_any(key: &str, prefixes: &str) -> bool {
    let bare = |key: &str| canonical(key).replace('.', "");
    let key = bare(key);
    prefixes.split(' ').any(|prefix| key.starts_with(&bare(prefix)))
}

/// Fails on the first key in force that asks for something in [`REFUSALS`].
pub fn refuse_unsupported(layers: &Layers) -> Result {
    for &(prefix, feature) in REFUSALS {
        let enabled = layers.text(layers.find(&format!("{prefix}.enabled")))?;
        if enabled.is_some_and(|value| asks_for_nothing(&value)) {
            continue;
        }
        for (rest, entries) in layers.under(&[prefix]) {
            if is_harmless(prefix, &rest) {
                continue;
            }
            // Variables such as `KEYCLOAK_PORT` are set for other programs.
            let is_meant =
                |entry: &&Entry| entry.origin != Origin::Variable || prefix.contains('.');
            if let Some(entry) = strongest(entries.into_iter().filter(is_meant))
                && layers.text(Some(entry))?.is_some_and(|value| !asks_for_nothing(&value))
            {
                let waiver = if rest.is_empty() { "=" } else { ".enabled=false" };
                return Err(entry.error(format!(
                    "Paddock does not support {feature}; -D{prefix}{waiver} starts without it"
                )));
            }
        }
    }
    Ok(())
}

/// Whether a key below a refused `prefix` asks for nothing unsupported. `rest` is what
/// follows `prefix` in a key, without separators.
fn is_harmless(prefix: &str, rest: &str) -> bool {
    let is_among = |names: &str| names.split(' ').any(|name| name == rest);
    match prefix {
        "spring.security" | "security" => is_among(BASIC),
        CONFIG_CLIENT => !is_among(CONFIG_CLIENT_IN_USE),
        _ => false,
    }
}

fn asks_for_nothing(value: &str) -> bool {
    value == "/" || boolean(value) == Ok(false)
}
