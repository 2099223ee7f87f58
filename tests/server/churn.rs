//! Connections that come and go on every kind of port at once. They share the poll loop's slots.

use std::io::Write;
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::time::Duration;

use fastrand::Rng;
use socket2::SockRef;
use tempfile::tempdir;

use crate::admin::{admin_address, get, logged_address};
use crate::assert_served;
use crate::support::client::Session;
use crate::support::port::reserve_address;
use crate::support::process::{Paddock, paddock};

const STORES: &str = "--tls-key-store server.pem --tls-trust-store ca.crt";

/// All or part of what a client of some port would send first, or garbage, or nothing.
fn opening_bytes(rng: &mut Rng) -> Vec<u8> {
    let greeting = match rng.u8(..6) {
        0 => Session::NEW.handshake(),
        1 => b"ruok".to_vec(),
        2 => b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n".to_vec(),
        3 => b"\x16\x03\x01\x02\x00\x01".to_vec(),
        4 => (0..40).map(|_| rng.u8(..)).collect(),
        _ => Vec::new(),
    };
    let length = if rng.bool() { greeting.len() } else { rng.usize(..=greeting.len()) };
    greeting[..length].to_vec()
}

/// Ends some of the open connections, most with a reset, and opens as many.
fn churn(open: &mut Vec<TcpStream>, ports: &[SocketAddr], rng: &mut Rng) {
    for socket in open.extract_if(.., |_| rng.bool()).collect::<Vec<_>>() {
        match rng.u8(..4) {
            0 => _ = socket.shutdown(Shutdown::Write),
            _ => _ = SockRef::from(&socket).set_linger(Some(Duration::ZERO)),
        }
    }
    while open.len() < 40 {
        let mut socket = TcpStream::connect(rng.choice(ports).unwrap()).unwrap();
        _ = socket.write_all(&opening_bytes(rng));
        open.push(socket);
    }
}

#[test]
fn churn_on_every_port_harms_no_other_client() {
    let directory = tempdir().unwrap();
    let [first, second, management] = [(); 3].map(|()| reserve_address());
    let start = |id: usize, flags: &str| {
        let members = format!("--id {id} --member 0={first} --member 1={second}");
        let mut command = paddock(&format!("serve --port 0 {members} {flags}"));
        command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/certificates"));
        Paddock::start(command.arg("--data-dir").arg(directory.path().join(id.to_string())))
    };
    let http = format!("--http-port 0 -Dmanagement.server.port={}", management.port());
    let server =
        start(0, &format!("--secure-port 0 {STORES} {http} --admin-port 0 --metrics-port 0"));
    let _other = start(1, "");
    let admin = admin_address(&server);
    let ports = [
        server.address,
        server.address_of("zookeeper-tls"),
        server.address_of("http"),
        management,
        admin,
        logged_address(&server, "metrics listening on "),
        first,
    ];
    server.client_once_served();

    let (mut open, mut rng) = (Vec::new(), Rng::with_seed(1));
    for round in 0..60 {
        // A server that is stopped meanwhile meets the whole round in one turn of its poll loop.
        let is_stopped = round % 2 == 0;
        if is_stopped {
            server.signal("STOP");
        }
        churn(&mut open, &ports, &mut rng);
        if is_stopped {
            server.signal("CONT");
        }
        assert_served(&mut server.client_once_served());
    }
    assert_eq!(get(admin, "/metrics").status, 200);
    assert_eq!(get(server.address_of("http"), "/eureka/apps/NONE").status, 404);
    assert_eq!(get(management, "/actuator/health").status, 200);
}
