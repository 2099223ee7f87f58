//! Spring Boot's actuator: the health checks, and the page that links to them.

use serde_json::json;

use super::node::Node;
use crate::eureka::ServerConfig;
use crate::eureka::wire::Format;
use crate::http::{Request, Response};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Endpoint {
    Links,
    Health,
    Readiness,
}

impl Endpoint {
    pub fn find(path: &str, config: &ServerConfig) -> Option<Self> {
        let base = config.management_path.trim_start_matches('/');
        let path = path.trim_matches('/');
        let name = if base.is_empty() {
            path
        } else if path == base {
            return Some(Self::Links);
        } else {
            path.strip_prefix(base)?.strip_prefix('/')?
        };
        match name {
            "health" | "health/liveness" => Some(Self::Health),
            "health/readiness" => Some(Self::Readiness),
            _ => None,
        }
    }
}

impl Node {
    /// A server that refuses lists is not ready, but is healthy, since it must go on getting
    /// registrations.
    pub fn actuator(&self, endpoint: Endpoint, request: &Request, is_secure: bool) -> Response {
        let (status, body) = match endpoint {
            Endpoint::Links => {
                let scheme = if is_secure { "https" } else { "http" };
                let root = request.header("Host").map(|host| format!("{scheme}://{host}"));
                let base = root.unwrap_or_default() + &self.config.management_path;
                let link = |path: &str| json!({"href": format!("{base}{path}"), "templated": path.contains('{')});
                let links = json!({
                    "self": link(""),
                    "health": link("/health"),
                    "health-path": link("/health/{*path}"),
                });
                (200, json!({"_links": links}))
            }
            Endpoint::Readiness if !self.is_open() => (503, json!({"status": "OUT_OF_SERVICE"})),
            Endpoint::Health | Endpoint::Readiness => (200, json!({"status": "UP"})),
        };
        Response::new(status, Format::Json.media_type(), body.to_string().into_bytes())
    }
}
