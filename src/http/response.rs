//! Responses.

use std::io::Write;
use std::sync::Arc;

/// In shared pieces, so that a thousand readers of one large document cost one copy of it.
#[derive(Clone, Default)]
pub struct Body {
    pub pieces: Arc<[Arc<[u8]>]>,
    length: usize,
}

impl From<Vec<Arc<[u8]>>> for Body {
    fn from(pieces: Vec<Arc<[u8]>>) -> Self {
        Self { length: pieces.iter().map(|piece| piece.len()).sum(), pieces: pieces.into() }
    }
}

impl From<Vec<u8>> for Body {
    fn from(bytes: Vec<u8>) -> Self {
        vec![Arc::from(bytes)].into()
    }
}

pub struct Response {
    pub status: u16,
    /// Static, so that nothing a client sent can reach a header.
    pub headers: Vec<(&'static str, &'static str)>,
    pub body: Body,
}

impl Response {
    pub fn empty(status: u16) -> Self {
        Self { status, headers: Vec::new(), body: Body::default() }
    }

    pub fn new(status: u16, media_type: &'static str, body: impl Into<Body>) -> Self {
        Self { status, headers: vec![("Content-Type", media_type)], body: body.into() }
    }

    pub fn refusal(status: u16, cause: &str) -> Self {
        let text = format!("{cause}\n").into_bytes();
        Self::new(status, "text/plain; charset=utf-8", text)
            .with("X-Content-Type-Options", "nosniff")
    }

    pub fn with(mut self, name: &'static str, value: &'static str) -> Self {
        self.headers.push((name, value));
        self
    }

    pub(super) fn write_head(&self, out: &mut Vec<u8>) {
        let known = ureq::http::StatusCode::from_u16(self.status).ok();
        let reason = known.and_then(|status| status.canonical_reason()).unwrap_or_default();
        _ = write!(out, "HTTP/1.1 {} {reason}\r\n", self.status);
        for (name, value) in &self.headers {
            _ = write!(out, "{name}: {value}\r\n");
        }
        if self.status != 204 {
            _ = write!(out, "Content-Length: {}\r\n", self.body.length);
        }
        out.extend_from_slice(b"\r\n");
    }
}
