//! The admin commands and the metrics, over HTTP.

mod backups;
mod callers;
mod commands;
mod metrics;
mod ports;

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use serde_json::Value;
use tempfile::TempDir;

use crate::support::PATIENCE;
use crate::support::process::Paddock;

/// Its password is `test`.
pub const SUPER_USER_FLAG: &str = "--super-digest super:D/InIHSb7yEEbrWz8b9l71RjZJU=";
const AS_SUPER_USER: &str = "Authorization: digest super:test\r\n";

pub struct Answer {
    pub status: u16,
    head: String,
    body: Vec<u8>,
}

impl Answer {
    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("{}", self.text()))
    }

    fn header(&self, name: &str) -> &str {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).unwrap()
    }
}

/// `line` is a method and a target. `fields` end in CRLF, and may give another `Host`.
pub fn send(address: SocketAddr, line: &str, fields: &str, body: &[u8]) -> Answer {
    let host =
        if fields.contains("Host:") { String::new() } else { format!("Host: {address}\r\n") };
    let length = body.len();
    let head = format!(
        "{line} HTTP/1.1\r\n{host}{fields}Content-Length: {length}\r\nConnection: close\r\n\r\n"
    );
    let bytes = exchange(address, &[head.as_bytes(), body].concat());
    let end = bytes.windows(4).position(|window| window == b"\r\n\r\n").unwrap();
    let head = String::from_utf8(bytes[..end].into()).unwrap();
    Answer { status: head[9..12].parse().unwrap(), head, body: bytes[end + 4..].into() }
}

fn exchange(address: SocketAddr, request: &[u8]) -> Vec<u8> {
    let (mut socket, mut response) = (TcpStream::connect(address).unwrap(), Vec::new());
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.write_all(request).unwrap();
    socket.read_to_end(&mut response).unwrap();
    response
}

pub fn get(address: SocketAddr, target: &str) -> Answer {
    send(address, &format!("GET {target}"), "", b"")
}

/// The fields of a command that must succeed. It is sent with the login of `SUPER_USER_FLAG`.
#[track_caller]
pub fn run(address: SocketAddr, command: &str) -> Value {
    let fields = send(address, &format!("GET /commands/{command}"), AS_SUPER_USER, b"").json();
    assert_eq!(fields.get("error"), Some(&Value::Null), "{fields}");
    fields
}

pub fn admin_address(server: &Paddock) -> SocketAddr {
    logged_address(server, "admin commands listening on ")
}

pub fn logged_address(server: &Paddock, words: &str) -> SocketAddr {
    server.wait_for_log(words).split_once(words).unwrap().1.trim().parse().unwrap()
}

fn start_on_disk(directory: &TempDir) -> (Paddock, SocketAddr) {
    let server = Paddock::on_disk(directory, &format!("--admin-port 0 {SUPER_USER_FLAG}"));
    let address = admin_address(&server);
    (server, address)
}

fn start(flags: &str) -> (Paddock, SocketAddr) {
    let server = Paddock::in_memory(&format!("--admin-port 0 {SUPER_USER_FLAG} {flags}"));
    let address = admin_address(&server);
    (server, address)
}
