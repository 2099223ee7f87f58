//! What a request says about where it comes from.
//!
//! Any program can write these fields, and a TCP proxy passes them on, so they only ever count
//! against a caller. They are what gives away a web page or an HTTP proxy.

use std::net::IpAddr;

use crate::http::Request;

/// Any of these shows that a proxy is speaking for somebody else.
const PROXY_FIELDS: [&str; 4] = ["Forwarded", "Via", "X-Forwarded-For", "X-Real-IP"];

/// A page whose own name has been pointed at 127.0.0.1 gives itself away in `Host`.
///
/// By default nginx adds no field and writes the address that it dials in `Host`. It does speak
/// HTTP/1.0, which no browser does.
pub fn seems_local(request: &Request) -> bool {
    request.peer.ip().is_loopback()
        && !request.is_http_10
        && request.fields("Host").all(names_loopback)
        && PROXY_FIELDS.iter().all(|name| request.header(name).is_none())
        && !is_from_another_site(request)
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
pub fn is_from_another_site(request: &Request) -> bool {
    let host = request.header("Host").unwrap_or_default();
    let is_ours = |origin: &str| {
        let authority = origin.split_once("://").and_then(|(_, rest)| rest.split('/').next());
        authority.is_some_and(|it| it.eq_ignore_ascii_case(host))
    };
    !request.fields("Origin").chain(request.fields("Referer")).all(is_ours)
        || request.fields("Sec-Fetch-Site").any(|site| !matches!(site, "same-origin" | "none"))
}
