//! The flags of `paddock serve` for the HTTP port and the Eureka server behind it.

use getopts::{Matches, Options};

use super::Exit;
use crate::Config;
use crate::config::{Settings, is_eureka_key, printable};

/// Each asks for the HTTP port. Name, form of the value, help.
const FLAGS: [(&str, &str, &str); 7] = [
    (
        "http-port",
        "PORT",
        "port for Eureka; 0 picks a free one (default 8761; with --port 0, 0; with --config \
         or --member alone, none) [server.port]",
    ),
    (
        "http-bind",
        "ADDRESS",
        "address for Eureka (default 127.0.0.1; with a Spring file, all) [server.address]",
    ),
    ("http-user", "NAME", "the user that HTTP requests must name [spring.security.user.name]"),
    ("http-password-file", "FILE", "holds that user's password [spring.security.user.password]"),
    (
        "eureka-config",
        "FILE",
        "read an eureka-server.properties, or Spring's application.yml or application.properties",
    ),
    ("eureka-environment", "ENV", "the overlay of that file to read, or its Spring profiles"),
    (PEER, "URL", "a server to replicate with; repeatable [eureka.client.serviceUrl.*]"),
];

/// These ask for the HTTP port too. Name, form of the value, help, Spring's key.
#[rustfmt::skip]
const TLS_FLAGS: [(&str, &str, &str, &str); 9] = [
    ("http-tls-key-store", "FILE", "serve HTTPS with this key and certificate", "server.ssl.key-store"),
    ("http-tls-key-store-password-file", "FILE", HOLDS, "server.ssl.key-store-password-file"),
    ("http-tls-client-auth", "need|want|none", "(default none)", "server.ssl.client-auth"),
    ("http-tls-trust-store", "FILE", "whose certificates callers may show", "server.ssl.trust-store"),
    ("http-tls-trust-store-password-file", "FILE", HOLDS, "server.ssl.trust-store-password-file"),
    ("eureka-tls-key-store", "FILE", "what is shown to https peers", "eureka.client.tls.key-store"),
    ("eureka-tls-key-store-password-file", "FILE", HOLDS, "eureka.client.tls.key-store-password-file"),
    ("eureka-tls-trust-store", "FILE", "who vouches for those peers", "eureka.client.tls.trust-store"),
    ("eureka-tls-trust-store-password-file", "FILE", HOLDS, "eureka.client.tls.trust-store-password-file"),
];

const HOLDS: &str = "holds its password";
const PEER: &str = "eureka-peer";

pub fn declare(options: &mut Options) {
    options.optflag("", "no-zookeeper", "serve Eureka alone");
    options.optflag("", "no-http", "serve ZooKeeper alone, with no admin or metrics port either");
    for (name, hint, help) in FLAGS {
        match name {
            PEER => options.optmulti("", name, help, hint),
            _ => options.optopt("", name, help, hint),
        };
    }
    for (name, hint, help, key) in TLS_FLAGS {
        options.optopt("", name, &format!("{help} [{key}]"), hint);
    }
}

/// Whether the HTTP port is open although no flag asks for it.
///
/// A zoo.cfg opens no port that ZooKeeper would not, and members on one machine would fight over
/// the port.
pub fn is_default(matches: &Matches, config: &Config) -> bool {
    let has = |flag: &str| matches.opt_present(flag);
    cfg!(feature = "eureka") && !has("no-http") && !has("config") && config.ensemble.is_none()
}

/// Whether a flag asks for the HTTP port. Fails if the flags disagree.
pub fn is_asked_for(matches: &Matches) -> Result<bool, Exit> {
    let has = |flag: &str| matches.opt_present(flag);
    let tls_flags = TLS_FLAGS.iter().map(|(name, ..)| *name);
    let mut flags = FLAGS.iter().map(|(name, ..)| *name).chain(tls_flags).chain(["no-zookeeper"]);
    let request = flags.find(|flag| has(flag)).map(|flag| format!("--{flag}")).or_else(|| {
        let definition = matches.opt_strs("D").into_iter().find(|text| is_eureka_key(text))?;
        Some(format!("-D{}", printable(&definition)))
    });
    let Some(request) = request else { return Ok(false) };
    if has("no-http") {
        return Err(Exit::Usage(format!("--no-http cannot go with {request}")));
    }
    if cfg!(not(feature = "eureka")) {
        return Err(Exit::Failed(format!("{request}: this build lacks the eureka feature")));
    }
    match ["port", "bind"].into_iter().find(|flag| has(flag) && has("no-zookeeper")) {
        Some(flag) => Err(Exit::Usage(format!(
            "--no-zookeeper cannot go with --{flag}; Eureka's flag is --http-{flag}"
        ))),
        None => Ok(true),
    }
}

/// `--no-http` overrules the ports that a zoo.cfg opens too.
pub fn close_admin_ports(matches: &Matches, settings: &mut Settings) {
    if matches.opt_present("no-http") {
        settings.set("admin.enableServer", "false", "--no-http".into());
        settings.set("metricsProvider.className", "null", "--no-http".into());
    }
}

/// Adds the Eureka server to `config`.
#[cfg(feature = "eureka")]
pub fn apply(
    matches: &Matches,
    variables: Vec<(String, String)>,
    mut config: Config,
) -> Result<Config, Exit> {
    let sources = crate::eureka::spring::Sources {
        file: matches.opt_str("eureka-config").map(Into::into),
        environment: matches.opt_str("eureka-environment"),
        variables,
        working_directory: Default::default(),
        definitions: matches.opt_strs("D"),
        port: matches.opt_str("http-port"),
        bind: matches.opt_str("http-bind"),
        user: matches.opt_str("http-user"),
        password_file: matches.opt_str("http-password-file").map(Into::into),
        peers: matches.opt_strs(PEER),
        tls: TLS_FLAGS
            .iter()
            .filter_map(|&(name, .., key)| Some((name, key, matches.opt_str(name)?)))
            .collect(),
        prefers_free_port: config.address.port() == 0 || config.tls.port == Some(0),
    };
    let eureka = sources.into_config()?;
    let (ours, theirs) = (eureka.address, config.address);
    let overlap =
        ours.ip() == theirs.ip() || ours.ip().is_unspecified() || theirs.ip().is_unspecified();
    if config.zookeeper && overlap && ours.port() == theirs.port() && ours.port() != 0 {
        return Err(Exit::Failed(format!(
            "ZooKeeper and Eureka cannot share port {}; --port moves one, --http-port the other",
            ours.port()
        )));
    }
    config.eureka = Some(eureka);
    Ok(config)
}

#[cfg(not(feature = "eureka"))]
pub fn apply(_: &Matches, _: Vec<(String, String)>, config: Config) -> Result<Config, Exit> {
    Ok(config)
}
