//! Settings that stop the start, since ignoring them would leave the server less protected than
//! its owner believes, or not where its clients and peers look for it.

use super::keys::switch;
use super::layers::{Entry, Layers, Origin, strongest};
use crate::error::Result;

const OTHER_LOGINS: &str = "authentication beyond spring.security.user.name and .password";
const CONTEXT_PATH: &str = "a context path: it serves /eureka/ at the root";
const DNS: &str = "finding peers in DNS: list their URLs";
const IMPORTS: &str = "reading settings from elsewhere: copy them into this file";

/// A key, which stands for all below it too, and what it asks for.
const REFUSALS: &[(&str, &str)] = &[
    ("management.server.ssl", "a port of its own for management: use server.ssl"),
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
    ("spring.config.import", IMPORTS),
    ("spring.config.additional-location", IMPORTS),
];

/// The keys below `spring.security` that are honoured, or that with one user decide nothing.
const BASIC: [&str; 3] = ["username", "userpassword", "userroles"];

pub fn check(layers: &Layers) -> Result {
    for &(prefix, lacking) in REFUSALS {
        let enabled = layers.text(layers.find(&format!("{prefix}.enabled")))?;
        if enabled.is_some_and(|value| asks_for_nothing(&value)) {
            continue;
        }
        for (rest, entries) in layers.under(&[prefix]) {
            if prefix == "spring.security" && BASIC.contains(&rest.as_str()) {
                continue;
            }
            // Variables such as `KEYCLOAK_PORT` are set for other programs.
            let is_meant =
                |entry: &&Entry| entry.origin != Origin::Variable || prefix.contains('.');
            if let Some(entry) = strongest(entries.into_iter().filter(is_meant))
                && layers.text(Some(entry))?.is_some_and(|value| !asks_for_nothing(&value))
            {
                return Err(entry.error(format!("Paddock does not support {lacking}")));
            }
        }
    }
    Ok(())
}

fn asks_for_nothing(value: &str) -> bool {
    value == "/" || switch(value) == Ok(false)
}
