//! Who is asking over HTTP, and whether they may see paths and sessions or change anything.

use std::net::IpAddr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

use crate::config::Config;
use crate::database::{Identities, Identity};
use crate::http::{Request, Response};
use crate::protocol::digest_id;
use crate::secrecy::is_same_secret;
use crate::tls::ClientAuth;

/// Any of these shows that a proxy on this machine is speaking for somebody else.
const PROXY_FIELDS: [&str; 4] = ["Forwarded", "Via", "X-Forwarded-For", "X-Real-IP"];

pub struct Caller {
    pub is_privileged: bool,
    /// It has come in where Eureka's API is served.
    #[cfg_attr(not(feature = "eureka"), allow(dead_code))]
    pub is_on_http_port: bool,
    /// A digest login never fails, so these count for ACLs and for nothing else.
    pub identities: Identities,
    /// It is the super user, or has the configured Basic credentials.
    pub(super) is_known: bool,
    /// Whether a browser should be told to ask for those.
    takes_basic: bool,
}

impl Caller {
    pub(super) fn of(request: &Request, config: &Config) -> Self {
        let mut identities = Identities::of(request.peer.ip());
        identities.skip_acl = config.skip_acl;
        let basic = basic_token(config);
        let mut has_basic = false;
        let offers = request.fields("Authorization").chain(request.fields("X-ZooKeeper-Auth"));
        for (scheme, offer) in offers.filter_map(|field| field.split_once(' ')) {
            let login = if scheme.eq_ignore_ascii_case("digest") {
                offer.trim_start().into()
            } else if scheme.eq_ignore_ascii_case("Basic") {
                has_basic |=
                    basic.as_ref().is_some_and(|token| is_same_secret(offer.trim(), token));
                BASE64.decode(offer.trim()).unwrap_or_default()
            } else {
                continue;
            };
            if config.auth.without_digest {
                continue;
            }
            let id = digest_id(&String::from_utf8_lossy(&login));
            identities.is_super_user |=
                config.super_digest.iter().any(|it| is_same_secret(&id, it));
            identities.proven.push(Identity { scheme: "digest", id });
        }
        let is_known = has_basic || identities.is_super_user;
        // A browser adds the Basic credentials that it remembers to any page's requests.
        let is_trusted = is_known || (is_local(request) && !demands_login(config));
        let is_privileged = is_trusted && !is_from_another_site(request);
        Self {
            is_privileged,
            is_on_http_port: false,
            identities,
            is_known,
            takes_basic: basic.is_some(),
        }
    }

    pub fn require_privilege(&self) -> Result<(), Response> {
        let cause = "this needs the super user (Authorization: digest USER:PASSWORD), the \
                     configured Basic credentials, or a caller on this machine that asks for \
                     localhost, where clients need not log in; and it is not given to another \
                     site's page";
        match self.is_privileged {
            true => Ok(()),
            false if self.takes_basic && !self.is_known => Err(challenge(cause)),
            false => Err(Response::refusal(403, cause)),
        }
    }

    /// Configured credentials guard all of the HTTP port.
    pub(super) fn require_configured_credentials(&self) -> Result<(), Response> {
        match self.takes_basic && !self.is_known {
            true => Err(challenge("the user or password is missing or wrong")),
            false => Ok(()),
        }
    }
}

fn challenge(cause: &str) -> Response {
    Response::refusal(401, cause).with("WWW-Authenticate", "Basic realm=\"Paddock\"")
}

#[cfg(feature = "eureka")]
fn basic_token(config: &Config) -> Option<String> {
    Some(config.eureka.as_ref()?.credentials.as_ref()?.token())
}

#[cfg(not(feature = "eureka"))]
fn basic_token(_: &Config) -> Option<String> {
    None
}

/// Then ZooKeeper's clients on this machine are not trusted either.
fn demands_login(Config { auth, tls, .. }: &Config) -> bool {
    let needs_certificate = !tls.has_plain_port() && tls.clients.client_auth == ClientAuth::Need;
    needs_certificate || !auth.required_schemes.is_empty()
}

/// A page whose own name has been pointed at 127.0.0.1 gives itself away in `Host`.
fn is_local(request: &Request) -> bool {
    request.peer.ip().is_loopback()
        && request.fields("Host").all(names_loopback)
        && PROXY_FIELDS.iter().all(|name| request.header(name).is_none())
}

fn names_loopback(authority: &str) -> bool {
    let host = match authority.rsplit_once(':') {
        Some((host, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => host,
        _ => authority,
    };
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// A browser sends no `Origin` for an image or a link, but does say where the request comes from.
fn is_from_another_site(request: &Request) -> bool {
    let host = request.header("Host").unwrap_or_default();
    let is_ours = |origin: &str| {
        let authority = origin.split_once("://").and_then(|(_, rest)| rest.split('/').next());
        authority.is_some_and(|it| it.eq_ignore_ascii_case(host))
    };
    !request.fields("Origin").chain(request.fields("Referer")).all(is_ours)
        || request.fields("Sec-Fetch-Site").any(|site| !matches!(site, "same-origin" | "none"))
}
