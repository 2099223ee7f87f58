//! Requests to another Eureka server. They block, so they belong on a thread of their own.

use std::io::{self, Read};
use std::net::IpAddr;
use std::time::Duration;

use flate2::read::GzDecoder;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::Agent;
pub use ureq::http::Method;
use ureq::http::Request;

use super::ServiceUrl;
use crate::tls::Settings;

/// After decompression. About a million instances.
const MAX_BODY_BYTES: u64 = 1 << 30;
/// A large registry on a slow link takes far longer than the first byte does.
const BODY_TIMEOUT: Duration = Duration::from_secs(60);

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b':');

pub struct Remote {
    url: ServiceUrl,
    agent: Agent,
    /// Whether the writes are a peer's, which the server must not pass on.
    is_replication: bool,
}

pub struct Answer {
    pub status: u16,
    pub body: Vec<u8>,
}

impl Remote {
    #[cfg_attr(not(feature = "tls"), allow(unused_variables))]
    pub fn new(
        url: ServiceUrl,
        tls: &Settings,
        connect: Duration,
        read: Duration,
        is_replication: bool,
    ) -> Self {
        // A lookup with a time limit costs a thread, and an address needs none.
        let is_name = url.host().parse::<IpAddr>().is_err();
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(None)
            .user_agent(concat!("paddock/", env!("CARGO_PKG_VERSION")))
            .timeout_resolve(is_name.then_some(connect + read))
            .timeout_connect(Some(connect))
            .timeout_send_body(Some(read))
            .timeout_recv_response(Some(read))
            .timeout_recv_body(Some(BODY_TIMEOUT.max(read)));
        let agent = match config.build() {
            #[cfg(feature = "tls")]
            config if url.is_https() => super::https::agent(config, url.host(), tls),
            config => config.into(),
        };
        Self { url, agent, is_replication }
    }

    pub fn url(&self) -> &ServiceUrl {
        &self.url
    }

    /// Asks for JSON at `path` below the service URL. An empty last segment is a trailing slash.
    pub fn request(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, &str)],
        json: &[u8],
    ) -> io::Result<Answer> {
        let path: Vec<_> =
            path.iter().map(|part| utf8_percent_encode(part, RESERVED).to_string()).collect();
        let mut uri = format!("{}{}", self.url, path.join("/"));
        if !query.is_empty() {
            uri = uri
                + "?"
                + &form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
        }
        let has_body = matches!(method, Method::POST | Method::PUT);
        let mut request = Request::builder()
            .method(method)
            .uri(uri)
            .header("Accept", "application/json")
            .header("Accept-Encoding", "gzip");
        if let Some(credentials) = self.url.credentials() {
            request = request.header("Authorization", format!("Basic {}", credentials.token()));
        }
        if self.is_replication && has_body {
            request = request.header("x-netflix-discovery-replication", "true");
        }
        let response = match has_body {
            true => request
                .header("Content-Type", "application/json")
                .body(json)
                .map(|r| self.agent.run(r)),
            false => request.body(()).map(|request| self.agent.run(request)),
        };
        let response = response.map_err(io::Error::other)?.map_err(|error| match error {
            ureq::Error::Timeout(_) => io::Error::new(io::ErrorKind::TimedOut, error),
            error => error.into_io(),
        })?;
        let (status, mut body) = (response.status().as_u16(), Vec::new());
        let is_gzip = response.headers().get("Content-Encoding").is_some_and(|name| name == "gzip");
        let reader = response.into_body().into_reader();
        match is_gzip {
            true => GzDecoder::new(reader).take(MAX_BODY_BYTES).read_to_end(&mut body)?,
            false => reader.take(MAX_BODY_BYTES).read_to_end(&mut body)?,
        };
        Ok(Answer { status, body })
    }
}
