//! Spring's settings for TLS: on the HTTP port, and towards the peers.

use std::path::{Path, PathBuf};

use super::layers::{Layers, strongest};
use crate::config::eureka::ServerConfig;
use crate::config::tls::{newest_protocol, store_type};
use crate::config::values::{Parsed, file_location, list, path};
use crate::error::Result;
use crate::tls::{ClientAuth, Settings};

const SERVER: &str = "server.ssl";
const PEERS: &str = "eureka.client.tls";

/// With these a server tells others to call it with TLS.
const ANNOUNCEMENTS: [&str; 2] =
    ["eureka.instance.secure-port-enabled", "eureka.securePort.enabled"];

/// How a key's value reaches its field.
enum Apply {
    Parsed(fn(&mut Settings, &str) -> Parsed<()>),
    Location(fn(&mut Settings) -> &mut Option<PathBuf>),
    Text(fn(&mut Settings) -> &mut Option<String>),
}

/// The keys below either prefix. Of two keys for one field, the later wins. Those that end in
/// `-file` are Paddock's own.
const KEYS: &[(&str, Apply)] = &[
    ("key-store", Apply::Location(|tls| &mut tls.key_store.path)),
    ("certificate", Apply::Location(|tls| &mut tls.key_store.path)),
    ("certificate-private-key", Apply::Location(|tls| &mut tls.key_store.key_path)),
    ("key-password", Apply::Text(|tls| &mut tls.key_store.password)),
    ("key-store-password", Apply::Text(|tls| &mut tls.key_store.password)),
    ("key-store-password-file", Apply::Location(|tls| &mut tls.key_store.password_path)),
    ("key-store-type", Apply::Parsed(|_, value| store_type(value))),
    ("key-alias", Apply::Text(|tls| &mut tls.key_store.alias)),
    ("trust-store", Apply::Location(|tls| &mut tls.trust_store.path)),
    ("trust-certificate", Apply::Location(|tls| &mut tls.trust_store.path)),
    ("trust-store-password", Apply::Text(|tls| &mut tls.trust_store.password)),
    ("trust-store-password-file", Apply::Location(|tls| &mut tls.trust_store.password_path)),
    ("trust-store-type", Apply::Parsed(|_, value| store_type(value))),
    ("client-auth", Apply::Parsed(|tls, value| value.parse().map(|it| tls.client_auth = it))),
    ("protocol", Apply::Parsed(newest_protocol)),
    ("enabled-protocols", Apply::Parsed(|tls, value| list(value).map(|it| tls.protocols = it))),
    ("ciphers", Apply::Parsed(|tls, value| list(value).map(|it| tls.cipher_suites = it))),
];

/// `file` is the one that the user named. `classpath:` locations are looked for beside it.
pub fn apply(layers: &Layers, file: Option<&Path>, config: &mut ServerConfig) -> Result {
    let directory = file.and_then(Path::parent).unwrap_or(Path::new(""));
    config.tls = read(layers, SERVER, directory)?;
    config.peer_tls = read(layers, PEERS, directory)?.unwrap_or_default();
    match layers.find_true(&ANNOUNCEMENTS)? {
        Some(entry) if config.tls.is_none() => {
            Err(entry.error(format!("the port has no TLS; set {SERVER}.key-store")))
        }
        _ => Ok(()),
    }
}

/// The settings below `prefix`, or `None` if there are none or they are turned off. An unknown key
/// there stops the start, since it may ask for protection.
fn read(layers: &Layers, prefix: &str, directory: &Path) -> Result<Option<Settings>> {
    let is_enabled = layers.boolean(&format!("{prefix}.enabled"))?;
    if is_enabled == Some(false) {
        return Ok(None);
    }
    let mut tls = Settings { client_auth: ClientAuth::None, ..Settings::default() };
    let (mut unknown, mut is_set) = (layers.under(&[prefix]), is_enabled.is_some());
    unknown.remove("enabled");
    for (name, apply) in KEYS {
        unknown.remove(&name.replace('-', ""));
        let found = layers.get(&format!("{prefix}.{name}"), |value| {
            match apply {
                Apply::Parsed(set) => set(&mut tls, value)?,
                Apply::Location(field) => *field(&mut tls) = Some(locate(value, directory)?),
                Apply::Text(field) => *field(&mut tls) = Some(value.into()),
            }
            Ok(())
        });
        is_set |= found?.is_some();
    }
    for entry in unknown.into_values().filter_map(|entries| strongest(entries.into_iter())) {
        if layers.text(Some(entry))?.is_some() {
            let problem =
                "Paddock does not support it; name the files with key-store or certificate";
            return Err(entry.error(problem));
        }
    }
    Ok(is_set.then_some(tls))
}

/// The file at a Spring location. `directory` stands for the jar, which `classpath:` refers to.
fn locate(location: &str, directory: &Path) -> Parsed<PathBuf> {
    match location.strip_prefix("classpath:") {
        _ if location.contains("-----BEGIN") => Err("expected a file, not its content".into()),
        Some(name) => Ok(directory.join(path(name.trim_start_matches('/'))?)),
        None => file_location(location),
    }
}
