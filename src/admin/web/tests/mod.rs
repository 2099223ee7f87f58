//! The admin routes with the test as their network, so that a request can come from anywhere.

#[cfg(feature = "eureka")]
mod access;
mod panics;
#[cfg(feature = "eureka")]
mod server;

use std::net::IpAddr;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::{Backend, Counter, Desk, Open, Port};
use crate::error::Result;
use crate::http::Connections;
use crate::net::{Command, ConnectionId, Event};
use crate::tls::Names;

const ID: ConnectionId = ConnectionId { slot: 0, generation: 0 };
const PATIENCE: Duration = Duration::from_secs(60);

const SUPER_DIGEST: &str = "super:D/InIHSb7yEEbrWz8b9l71RjZJU=";
const AS_SUPER_USER: &str = "Authorization: digest super:test\r\n";

#[derive(Clone)]
struct Visitor {
    address: IpAddr,
    /// Each ends in CRLF.
    fields: String,
    /// The subject of a certificate that the port has verified.
    certificate: Option<&'static str>,
    version: &'static str,
}

impl Visitor {
    /// It is also what a TCP proxy on this machine makes of any caller.
    fn local(fields: &str) -> Self {
        let fields = format!("Host: localhost\r\n{fields}");
        Self { address: [127, 0, 0, 1].into(), fields, certificate: None, version: "HTTP/1.1" }
    }
}

struct Rig {
    counter: Counter,
    desk: JoinHandle<Result>,
    _open: Open,
}

impl Rig {
    fn start(port: Port, backend: Backend) -> Self {
        let (desk, open, queue) = Desk::open(Arc::new(backend));
        Self { counter: Counter::new(port, queue), desk: thread::spawn(|| desk.run()), _open: open }
    }

    fn send(&mut self, visitor: &Visitor, line: &str) -> (u16, String) {
        send(&mut self.counter, visitor, line)
    }
}

/// The status, and the whole response. `line` is a method and a target.
fn send(port: &mut Counter, visitor: &Visitor, line: &str) -> (u16, String) {
    let (mut connections, now) = (Connections::with_share(1), Instant::now());
    connections.handle_event(
        ID,
        Event::Accepted { peer: (visitor.address, 1).into(), listener: 0 },
        now,
    );
    if let Some(subject) = visitor.certificate {
        let names = Names { subject: subject.into(), ..Names::default() };
        connections.handle_event(ID, Event::Certified(Box::new(names)), now);
    }
    let head = format!("{line} {}\r\n{}\r\n", visitor.version, visitor.fields);
    connections.handle_event(ID, Event::Frames(head.into_bytes()), now);
    let mut commands = connections.take_turn(port, now);
    for (id, request) in connections.take_deferred() {
        let (sender, answer) = mpsc::channel();
        port.submit(request, move |response| _ = sender.send(response));
        connections.answer(id, answer.recv_timeout(PATIENCE).unwrap(), now);
        commands.extend(connections.take_turn(port, now));
    }
    let mut text = String::new();
    for (_, command) in commands {
        if let Command::Send { bytes, .. } = command {
            text.push_str(&String::from_utf8_lossy(&bytes));
        }
    }
    (text[9..12].parse().unwrap(), text)
}
