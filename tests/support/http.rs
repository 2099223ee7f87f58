//! HTTP on a bare socket, so that a mistake in the server's cannot cancel itself out.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};

use serde_json::Value;

use super::PATIENCE;

pub struct Reply {
    pub status: u16,
    head: Vec<String>,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text());
        self.text().parse().unwrap()
    }

    /// The status, and the `reason` that the dashboard gives for it.
    pub fn refusal(&self) -> String {
        let body: Value = self.text().parse().unwrap();
        format!("{} {}", self.status, body["reason"].as_str().unwrap())
    }
}

/// `line` is the method and the target, and each of `headers` is a whole field.
pub fn request(line: &str, headers: &[&str], body: impl AsRef<[u8]>) -> Vec<u8> {
    let body = body.as_ref();
    let headers = String::from_iter(headers.iter().map(|header| format!("{header}\r\n")));
    let head = format!("{line} HTTP/1.1\r\n{headers}Content-Length: {}\r\n\r\n", body.len());
    [head.as_bytes(), body].concat()
}

pub struct Connection(BufReader<TcpStream>);

impl Connection {
    pub fn open(address: SocketAddr) -> Self {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::new(socket))
    }

    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.0.get_mut().write_all(bytes.as_ref()).unwrap();
        self
    }

    /// Leaves the body unread.
    pub fn head(&mut self) -> Reply {
        let lines = (&mut self.0).lines().map(Result::unwrap);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let status = head[0].strip_prefix("HTTP/1.1 ").unwrap()[..3].parse().unwrap();
        Reply { status, head, body: Vec::new() }
    }

    pub fn body(&mut self, length: usize) -> Vec<u8> {
        let mut body = vec![0; length];
        self.0.read_exact(&mut body).unwrap();
        body
    }

    pub fn reply(&mut self) -> Reply {
        let mut reply = self.head();
        reply.body = self.body(reply.header("Content-Length").map_or(0, |n| n.parse().unwrap()));
        reply
    }

    #[track_caller]
    pub fn assert_closed(&mut self) {
        let outcome = self.0.read(&mut [0]).map_err(|error| error.kind());
        assert!(matches!(outcome, Ok(0) | Err(ErrorKind::ConnectionReset)), "{outcome:?}");
    }
}
