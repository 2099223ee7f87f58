//! Who is asking over HTTP, and what they may see and do.
//!
//! - Whoever a port admits sees health and metrics. Eureka's password opens no more than that.
//! - The super user may do anything. Nobody else takes a backup, lists sessions or changes anything.
//! - All others see at most what ZooKeeper's client port would show them.

use std::net::IpAddr;

use super::endpoint::Endpoint;
use super::{Backend, Port, login, origin};
use crate::admin::four_letter_words::is_whitelisted;
use crate::config::Config;
use crate::database::{CONFIG_PATH, Identities, Identity, SharedAcl};
use crate::http::{Request, Response};
use crate::protocol::{AclEntry, Perms};

const LOCAL_CALLERS_ONLY: &str =
    "without a SASL login or a certificate, this is only for a browser that opens it as localhost";

pub struct Caller<'a> {
    config: &'a Config,
    identities: Identities,
    /// Why the port that it came in on keeps ZooKeeper's routes from everybody.
    port_refusal: Option<&'static str>,
    /// Why it would not get as far as a connection to the client port.
    connection_refusal: Option<&'static str>,
    seems_local: bool,
    lacks_port_password: bool,
    #[cfg_attr(not(feature = "eureka"), allow(dead_code))]
    may_see_registry: bool,
}

impl<'a> Caller<'a> {
    pub(super) fn of(request: &Request, port: Port, config: &'a Config) -> Self {
        let here = Endpoint::of(port, config);
        let identities = identities(request, &here, config);
        let token = basic_token(config);
        let has_password = token.as_ref().is_none_or(|it| login::has_basic_token(request, it));
        let seems_local = origin::seems_local(request);
        let connection_refusal =
            if port == Port::Shared && token.is_some() && !is_verified(&identities) {
                Some("the HTTP password opens nothing of ZooKeeper's but health and metrics")
            } else {
                connection_refusal(request, &here, &identities, config)
            };
        let is_open_to_local_callers = |eureka: Endpoint| {
            !eureka.is_encrypted && eureka.is_reachable_like(&here, request.peer.ip())
        };
        let reaches_eureka = port == Port::Shared
            || (seems_local && Endpoint::eureka(config).is_some_and(is_open_to_local_callers));
        Self {
            config,
            identities,
            port_refusal: (port == Port::Shared)
                .then(|| weaker_than_admin_port(&here, request.peer.ip(), config))
                .flatten(),
            connection_refusal,
            seems_local,
            lacks_port_password: port == Port::Shared && !has_password,
            may_see_registry: reaches_eureka && has_password,
        }
    }

    /// Eureka's password guards all of its port, except from the super user.
    pub(super) fn require_port_password(&self) -> Result<(), Response> {
        if self.lacks_port_password && !self.identities.is_super_user {
            let refusal = Response::refusal(401, "the user or password is missing or wrong");
            return Err(refusal.with("WWW-Authenticate", "Basic realm=\"Paddock\""));
        }
        Ok(())
    }

    #[cfg(feature = "eureka")]
    pub fn may_see_registry(&self) -> bool {
        self.may_see_registry
    }

    /// Even its health and metrics.
    pub fn may_see_zookeeper(&self) -> bool {
        self.port_refusal.is_none()
    }

    /// Each `check_` method's error says why not, and what to do.
    pub fn check_port(&self) -> Result<(), String> {
        match self.port_refusal {
            Some(why) => Err(format!("ZooKeeper's routes are only on the admin port, since {why}")),
            None => Ok(()),
        }
    }

    pub fn check_super_user(&self) -> Result<(), String> {
        if self.identities.is_super_user {
            return Ok(());
        }
        Err(format!("this needs ZooKeeper's super user: {}", login::super_user_advice(self.config)))
    }

    /// For what the four-letter word `word` shows. As on the client port, that needs no login.
    pub fn check_word(&self, word: &str) -> Result<(), String> {
        let unlisted = format!("4lw.commands.whitelist does not list {word}");
        let unlisted = (!is_whitelisted(word, self.config)).then_some(&*unlisted);
        self.unless_super_user(self.connection_refusal.or(unlisted))
    }

    /// For what a ZooKeeper client needs a session for. ACLs apply besides.
    fn check_session(&self) -> Result<(), String> {
        let auth = &self.config.auth;
        let has_logged_in = auth.required_schemes.is_empty()
            || auth.requires("ip")
            || self.identities.proven.iter().any(|identity| auth.requires(identity.scheme));
        let no_login = (!has_logged_in).then_some("ZooKeeper's clients must log in");
        self.unless_super_user(self.connection_refusal.or(no_login))
    }

    /// For the members' addresses, which a client finds in `conf` and in `/zookeeper/config`. The
    /// outer error is the worker's.
    pub fn check_members(&self, backend: &Backend) -> Result<Result<(), String>, Response> {
        if self.check_word("conf").is_ok() {
            return Ok(Ok(()));
        }
        let reader = self.reader();
        let may_read = backend.with_database(move |database| {
            database.tree().get(CONFIG_PATH).is_some_and(|node| reader.may_read(&node.acl))
        })?;
        let hidden = (!may_read).then_some("the ACL of /zookeeper/config hides the members");
        Ok(self.check_session().and(self.unless_super_user(hidden)))
    }

    /// Stricter than the client port, which a firewall may close to callers who do reach HTTP.
    pub fn check_browsing(&self) -> Result<(), String> {
        self.check_session()?;
        let is_welcome = self.seems_local || is_verified(&self.identities);
        self.unless_super_user((!is_welcome).then_some(LOCAL_CALLERS_ONLY))
    }

    fn unless_super_user(&self, refusal: Option<&str>) -> Result<(), String> {
        let Some(why) = refusal else { return Ok(()) };
        self.check_super_user().map_err(|advice| format!("{why}, so {advice}"))
    }

    pub fn reader(&self) -> Reader {
        Reader(self.identities.clone())
    }
}

/// A caller's identities, for the worker to check ACLs with.
pub struct Reader(Identities);

impl Reader {
    /// `ip` entries never count, since the address of an HTTP request may be a proxy's.
    pub fn may_read(&self, acl: &SharedAcl) -> bool {
        let Self(identities) = self;
        let is_by_address = |entry: AclEntry| entry.scheme == "ip";
        if identities.is_super_user
            || identities.skip_acl
            || !acl.list().entries().any(is_by_address)
        {
            return identities.check(acl, Perms::READ).is_ok();
        }
        let names_caller = |entry: &AclEntry| {
            let is_named =
                |it: &Identity| it.scheme == entry.scheme && it.id.as_bytes() == entry.id;
            entry.is_for_anyone() || identities.proven.iter().any(is_named)
        };
        acl.list().entries().filter(names_caller).any(|entry| entry.perms.intersects(Perms::READ))
    }
}

fn identities(request: &Request, here: &Endpoint, config: &Config) -> Identities {
    let peer = request.peer.ip();
    let mut identities = Identities::of(peer);
    identities.skip_acl = config.skip_acl;
    if origin::is_from_another_site(request) {
        return identities;
    }
    login::add_passwords(&mut identities, request, config);
    let certificate = request.certificate.filter(|names| {
        login::names_certificate(request)
            && (!config.tls.clients.checks_client_hosts() || names.addresses.contains(&peer))
    });
    let Some(subject) = certificate.map(|names| &names.subject) else { return identities };
    let trusting: Vec<_> =
        Endpoint::client_ports(config).filter(|port| port.trusts_certificates_of(here)).collect();
    identities.is_super_user |=
        !trusting.is_empty() && config.auth.x509_super_user.as_ref() == Some(subject);
    if trusting.iter().any(|port| is_reachable(port, request, here)) {
        identities.proven.push(Identity { scheme: "x509", id: subject.clone() });
    }
    identities
}

/// A digest login cannot fail, so it does not show that the server knows the caller.
fn is_verified(identities: &Identities) -> bool {
    identities.proven.iter().any(|identity| identity.scheme != "digest")
}

fn is_reachable(client_port: &Endpoint, request: &Request, here: &Endpoint) -> bool {
    let is_relayed = here.ip.is_loopback() && !origin::seems_local(request);
    client_port.is_reachable_like(here, request.peer.ip())
        && (client_port.ip.is_unspecified() || !is_relayed)
}

fn connection_refusal(
    request: &Request,
    here: &Endpoint,
    identities: &Identities,
    config: &Config,
) -> Option<&'static str> {
    let has_certificate = identities.proven.iter().any(|identity| identity.scheme == "x509");
    let mut refusal = "the client port does not listen where this request may come from";
    for port in Endpoint::client_ports(config).filter(|port| is_reachable(port, request, here)) {
        if port.needs_certificate && !has_certificate {
            refusal = "ZooKeeper's clients must show a certificate";
        } else if port.is_encrypted && !here.is_encrypted && !has_certificate {
            refusal = "ZooKeeper's clients must use TLS";
        } else {
            return None;
        }
    }
    Some(refusal)
}

/// What the `admin.*` settings ask for and Eureka's port does not give.
fn weaker_than_admin_port(here: &Endpoint, peer: IpAddr, config: &Config) -> Option<&'static str> {
    let admin = Endpoint::admin(config);
    if admin.is_encrypted && !here.is_encrypted {
        Some("admin.forceHttps is on and this port is not on HTTPS")
    } else if admin.needs_certificate
        && !(here.needs_certificate && admin.trusts_certificates_of(here))
    {
        Some("admin.needClientAuth is on and this port does not need the same certificates")
    } else if config.admin.has_own_host() && !admin.is_reachable_like(here, peer) {
        Some("this port listens beyond admin.serverAddress")
    } else {
        None
    }
}

#[cfg(feature = "eureka")]
fn basic_token(config: &Config) -> Option<String> {
    Some(config.eureka.as_ref()?.credentials.as_ref()?.token())
}

#[cfg(not(feature = "eureka"))]
fn basic_token(_: &Config) -> Option<String> {
    None
}
