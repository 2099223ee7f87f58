//! The settings for how clients prove who they are.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use log::warn;

use super::Config;
use super::jaas::Jaas;
use super::keys::{Key, Refusal, refuse};
use super::secrets::read_secret;
use super::values::*;
use crate::error::{Error, Result};

pub const JAAS_FILE: &str = "java.security.auth.login.config";
pub const SUPER_DIGEST: &str = "DigestAuthenticationProvider.superDigest";
pub const SUPER_DIGEST_FILE: &str = "superDigestFile";

/// How clients prove who they are.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Auth {
    /// The password of each user who may log in with SASL. The `user_NAME` options of a JAAS file.
    pub sasl_users: BTreeMap<String, String>,
    /// The SASL users that ACLs do not bind. `superUser`.
    pub sasl_super_users: Vec<String>,
    /// Whether a client whose SASL login fails may stay, as nobody. `allowSaslFailedClients`.
    pub allow_failed_sasl: bool,
    /// The subject of the client certificate that ACLs do not bind.
    /// `X509AuthenticationProvider.superUser`.
    pub x509_super_user: Option<String>,
    /// Unless this is empty, a client needs an identity in one of these schemes before its first
    /// request. `enforce.auth.schemes`, `sessionRequireClientSASLAuth`.
    pub required_schemes: Vec<String>,
    /// Whether the `digest` scheme is off. `DigestAuthenticationProvider.enabled=false`.
    pub without_digest: bool,
    /// What clients may call this ensemble in the `ensemble` scheme; anything, if the list is
    /// empty. `None` turns the scheme off. `ensembleAuthName`.
    pub ensemble_names: Option<Vec<String>>,
    written: Written,
}

/// Settings that mean something only together, until all are read.
#[derive(Clone, Default)]
struct Written {
    jaas_file: Option<PathBuf>,
    section: Option<String>,
    super_password: Option<String>,
    super_digest_from_file: Option<String>,
    requires_sasl: bool,
    is_enforced: bool,
    enforced_schemes: Vec<String>,
    legacy_scheme: Option<String>,
}

impl Auth {
    pub(crate) fn requires(&self, scheme: &str) -> bool {
        self.required_schemes.iter().any(|required| required == scheme)
    }

    pub(super) fn check(&self) -> Parsed<()> {
        let is_known = |scheme: &str| ["digest", "ip", "sasl", "x509"].contains(&scheme);
        if let Some(scheme) = self.required_schemes.iter().find(|scheme| !is_known(scheme)) {
            Err(format!("enforce.auth.schemes: {scheme:?} is not digest, ip, sasl or x509"))
        } else if self.required_schemes == ["sasl"] && self.sasl_users.is_empty() {
            Err("SASL is required, but there are no users; --jaas names the file of them".into())
        } else if self.without_digest && self.requires("digest") {
            Err("the digest scheme is both required and turned off".into())
        } else if self.sasl_users.values().any(String::is_empty) {
            Err("a SASL user has an empty password".into())
        } else {
            Ok(())
        }
    }
}

/// Works out what the settings mean together.
pub(super) fn conclude(config: &mut Config) -> Result {
    let (auth, refusal) = (&mut config.auth, |why: &str| Err(Error::Config(why.into())));
    let written = std::mem::take(&mut auth.written);
    config.super_digest = written.super_digest_from_file.or(config.super_digest.take());
    if written.requires_sasl {
        auth.required_schemes = vec!["sasl".into()];
    } else if written.is_enforced && written.enforced_schemes.is_empty() {
        return refusal("enforce.auth.enabled needs enforce.auth.schemes");
    } else if written.is_enforced {
        auth.required_schemes = written.enforced_schemes;
    } else if !written.enforced_schemes.is_empty() {
        warn!(
            "enforce.auth.schemes requires nothing without enforce.auth.enabled (--enforce-auth)"
        );
    }
    // To obey it would lock out clients that work today, and to ignore it would mislead.
    if written.legacy_scheme.is_some_and(|scheme| !auth.requires(&scheme.to_ascii_lowercase())) {
        return refusal(
            "requireClientAuthScheme requires nothing, in ZooKeeper either; to require SASL add \
             sessionRequireClientSASLAuth=true, and to go on as before remove it",
        );
    }
    match (&written.jaas_file, written.section.as_deref()) {
        (Some(file), section) => auth.sasl_users = sasl_users(file, section)?,
        (None, Some(_)) => return refusal("sasl.serverconfig needs a JAAS file; --jaas names it"),
        (None, None) => {}
    }
    match (written.super_password, auth.sasl_users.get_mut("super")) {
        (Some(password), Some(listed)) => *listed = password,
        (Some(_), None) => warn!("superPassword is of no use without a user_super in a JAAS file"),
        (None, _) => {}
    }
    Ok(())
}

fn sasl_users(file: &Path, chosen_section: Option<&str>) -> Result<BTreeMap<String, String>> {
    let (jaas, section) = (Jaas::read(file)?, chosen_section.unwrap_or("Server"));
    // These are not used, but must not ask for Kerberos.
    jaas.options("QuorumServer").and(jaas.options("QuorumLearner"))?;
    let Some(options) = jaas.options(section)? else {
        if chosen_section.is_some() {
            return Err(Error::Config(jaas.lack_of(section)));
        }
        warn!("{}, so nobody can log in with SASL", jaas.lack_of(section));
        return Ok(BTreeMap::new());
    };
    let user = |(name, password): (String, _)| Some((name.strip_prefix("user_")?.into(), password));
    let users: BTreeMap<_, _> = options.into_iter().filter_map(user).collect();
    if users.is_empty() {
        let file = file.display();
        return Err(Error::Config(format!("{file}: {section} has no user_NAME=\"PASSWORD\"")));
    }
    Ok(users)
}

/// ZooKeeper's own providers are built in.
fn provider(auth: &mut Auth, class: &str) -> Parsed<()> {
    let name = class.strip_prefix("org.apache.zookeeper.server.auth.");
    match name.and_then(|name| name.strip_suffix("AuthenticationProvider")) {
        Some("Digest" | "IP" | "SASL" | "X509") => {}
        Some("Ensemble") => _ = auth.ensemble_names.get_or_insert_default(),
        _ => {
            return Err("Paddock does not support this provider, only ZooKeeper's Digest, \
                        Ensemble, IP, SASL and X509"
                .into());
        }
    }
    Ok(())
}

/// Java takes a path or a URL, and a second `=` to mean "this file alone".
fn jaas_file(value: &str) -> Parsed<Option<PathBuf>> {
    let value = value.trim_start_matches('=');
    (!value.is_empty()).then(|| file_location(value)).transpose()
}

fn name(value: &str) -> Parsed<Option<String>> {
    Ok(Some(value.to_owned()).filter(|name| !name.is_empty()))
}

pub const KEYS: &[Key] = &[
    Key {
        name: JAAS_FILE,
        flag: "jaas",
        hint: Some("FILE"),
        help: "a JAAS file with the users who may log in with SASL",
        apply: |config, value| jaas_file(value).map(|file| config.auth.written.jaas_file = file),
    },
    Key {
        name: "sasl.serverconfig",
        flag: "jaas-section",
        hint: Some("NAME"),
        help: "the section of the JAAS file to read (default Server)",
        apply: |config, value| name(value).map(|name| config.auth.written.section = name),
    },
    Key {
        name: "superUser",
        flag: "sasl-super-user",
        hint: Some("NAME"),
        help: "a SASL user that ACLs do not bind; superUser.N names more",
        apply: |config, value| name(value).map(|name| config.auth.sasl_super_users.extend(name)),
    },
    Key {
        name: "SASLAuthenticationProvider.superPassword",
        flag: "sasl-super-password",
        hint: Some("PASSWORD"),
        help: "replaces the password of user_super in the JAAS file",
        apply: |config, value| name(value).map(|text| config.auth.written.super_password = text),
    },
    Key {
        name: "X509AuthenticationProvider.superUser",
        flag: "x509-super-user",
        hint: Some("SUBJECT"),
        help: "the subject of the client certificate that ACLs do not bind",
        apply: |config, value| name(value).map(|name| config.auth.x509_super_user = name),
    },
    Key {
        name: SUPER_DIGEST,
        flag: "super-digest",
        hint: Some("USER:HASH"),
        help: "the digest id that ACLs do not bind",
        apply: |config, value| digest_id(value).map(|id| config.super_digest = Some(id)),
    },
    Key {
        name: SUPER_DIGEST_FILE,
        flag: "super-digest-file",
        hint: Some("FILE"),
        help: "holds the value for --super-digest, and beats it",
        apply: |config, value| {
            let secret = read_secret(&path(value)?).map_err(|error| error.to_string())?;
            digest_id(secret.trim()).map(|id| config.auth.written.super_digest_from_file = Some(id))
        },
    },
    Key {
        name: "sessionRequireClientSASLAuth",
        flag: "require-sasl",
        hint: None,
        help: "serve only clients that have logged in with SASL",
        apply: |config, value| boolean(value).map(|on| config.auth.written.requires_sasl = on),
    },
    Key {
        name: "enforce.auth.enabled",
        flag: "enforce-auth",
        hint: None,
        help: "serve only clients with an identity in one of --enforce-auth-schemes",
        apply: |config, value| boolean(value).map(|on| config.auth.written.is_enforced = on),
    },
    Key {
        name: "enforce.auth.schemes",
        flag: "enforce-auth-schemes",
        hint: Some("LIST"),
        help: "some of sasl, x509, digest and ip",
        apply: |config, value| words(value).map(|all| config.auth.written.enforced_schemes = all),
    },
    Key {
        name: "requireClientAuthScheme",
        flag: "require-client-auth-scheme",
        hint: Some("SCHEME"),
        help: "stop the start unless another setting requires this scheme",
        apply: |config, value| name(value).map(|name| config.auth.written.legacy_scheme = name),
    },
    Key {
        name: "allowSaslFailedClients",
        flag: "allow-sasl-failed-clients",
        hint: None,
        help: "let a client whose SASL login fails stay, as nobody",
        apply: |config, value| boolean(value).map(|on| config.auth.allow_failed_sasl = on),
    },
    Key {
        name: "DigestAuthenticationProvider.enabled",
        flag: "digest-scheme",
        hint: Some("true|false"),
        help: "false refuses digest credentials and new digest ACLs (default true)",
        apply: |config, value| boolean(value).map(|on| config.auth.without_digest = !on),
    },
    Key {
        name: "ensembleAuthName",
        flag: "ensemble-auth-name",
        hint: Some("LIST"),
        help: "turn away clients that ask for an ensemble of any other name",
        apply: |config, value| {
            config.auth.ensemble_names = Some(items(value).map(Into::into).collect());
            Ok(())
        },
    },
    Key {
        name: "authProvider",
        flag: "auth-provider",
        hint: Some("CLASS"),
        help: "one of ZooKeeper's own providers, which are built in; authProvider.N names more",
        apply: |config, value| provider(&mut config.auth, value),
    },
    Key {
        name: "skipACL",
        flag: "skip-acl",
        hint: Some("yes|no"),
        help: "leave ACLs unchecked (default no)",
        apply: |config, value| waiver(value, "yes", ["no", "false"]).map(|on| config.skip_acl = on),
    },
    Key {
        name: "audit.enable",
        flag: "audit",
        hint: None,
        help: "log every change, and who asked for it",
        apply: |config, value| boolean(value).map(|on| config.audit = on),
    },
];

pub const REFUSALS: &[Refusal] = &[
    refuse("fips-mode", Some("false"), "FIPS mode"),
    refuse("letAnySaslUserDoX", None, "an ACL entry that stands for every SASL user"),
    refuse("DigestAuthenticationProvider.digestAlg", Some("SHA1"), "digests other than SHA1"),
    refuse(
        "IPAuthenticationProvider.usexforwardedfor",
        Some("false"),
        "addresses from X-Forwarded-For",
    ),
];
