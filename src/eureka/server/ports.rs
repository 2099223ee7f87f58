//! What the two HTTP ports do with a request: check its credentials, pass it to the REST API or the
//! actuator, and log and count it if it is refused.

use log::{Level, log};

use super::activity::clipped;
use super::actuator::Endpoint;
use super::encoder::Encoder;
use super::node::Node;
use super::routes::{self, Answer, Reply};
use crate::http::{Handler, Request, Response};
use crate::net::ConnectionId;
use crate::secrecy::is_same_secret;

/// The main port serves the registry. The actuator is on the management port if there is one, and
/// otherwise on the main port too.
pub struct PortHandler<'a> {
    pub node: &'a mut Node,
    pub encoder: &'a mut Encoder,
    pub is_management: bool,
}

impl Handler for PortHandler<'_> {
    fn admit(&self, request: &Request) -> Result<usize, Response> {
        if !matches!(self.endpoint(request), Some(Endpoint::Health | Endpoint::Readiness)) {
            self.check_credentials(request)?;
        }
        Ok(routes::max_body_bytes(request))
    }

    fn respond(&mut self, id: ConnectionId, request: &Request) -> Option<Response> {
        let reply = self.reply(request);
        // This logs a change before its response leaves, and in order with the refusals.
        self.node.consume_feed();
        let response = match reply {
            Ok(Reply::Ready(response)) | Err(response) => response,
            Ok(Reply::List(head, document)) => self.encoder.answer(id, head, document)?,
        };
        // A health check that fails has been answered, not refused.
        if response.status >= 400 && self.endpoint(request).is_none() {
            self.count_refusal(response.status);
            self.log_refusal(request, &response);
        }
        Some(response)
    }

    fn count_refusal(&mut self, status: u16) {
        *self.node.refusals.entry(status).or_default() += 1;
    }
}

impl PortHandler<'_> {
    fn endpoint(&self, request: &Request) -> Option<Endpoint> {
        let config = &self.node.config;
        let is_here = self.is_management || config.management_address.is_none();
        Endpoint::find(request.path, config).filter(|_| is_here)
    }

    fn check_credentials(&self, request: &Request) -> Answer<()> {
        let Some(credentials) = &self.node.config.credentials else { return Ok(()) };
        let offered = request.header("Authorization").and_then(|value| value.split_once(' '));
        let offered = offered.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("Basic"));
        let is_right = |(_, token): (_, &str)| is_same_secret(token.trim(), credentials.token());
        if offered.is_some_and(is_right) { Ok(()) } else { Err(Response::wrong_password()) }
    }

    fn reply(&mut self, request: &Request) -> Answer<Reply> {
        match self.endpoint(request) {
            Some(endpoint) if matches!(request.method, "GET" | "HEAD") => {
                let config = &self.node.config;
                let is_plain = self.is_management && config.management_is_plain;
                let is_secure = config.tls.is_some() && !is_plain;
                Ok(Reply::Ready(self.node.actuator(endpoint, request, is_secure)))
            }
            Some(_) => Err(routes::other_method(request.method, "GET")),
            None if self.is_management => {
                Err(Response::refusal(404, "this port serves the health checks"))
            }
            None => match self.node.exclusion() {
                Some(why) => Err(Response::refusal(503, why)),
                None => self.node.respond(request),
            },
        }
    }

    fn log_refusal(&self, request: &Request, response: &Response) {
        let Response { status, body, .. } = response;
        // Healthy clients get these too, by the thousand while a server starts.
        let is_routine = matches!(status, 403 | 409)
            || (*status, request.method) == (404, "GET")
            || self.node.exclusion().is_some();
        let cause = if *status == 409 { Vec::new() } else { body.pieces.concat() };
        log!(
            if is_routine { Level::Debug } else { Level::Info },
            "refusing {} {:?} from {}: {status} {}",
            request.method,
            clipped(request.path),
            request.peer,
            cause.trim_ascii().escape_ascii(),
        );
    }
}
