//! Servers that have lost their quorum.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;

use paddock::client::op::{Create, Exists};
use paddock::client::{Client, ErrorCode, EventType, State, Watcher};

use crate::fixture::{
    Chroot, Proxy, States, ZooKeeper, assert_events, assert_fails, builder, code, connect,
    reserve_address,
};
use crate::support::jute::{Fields, Record};
use crate::support::wait_until;

/// A read-only server with an empty tree, which lasts as long as the process.
fn start_mock() -> SocketAddr {
    let address = reserve_address();
    let listener = TcpListener::bind(address).unwrap();
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            thread::spawn(move || serve(&socket));
        }
    });
    address
}

fn serve(mut socket: &TcpStream) -> io::Result<()> {
    const EXISTS: i32 = 3;
    const PING: i32 = 11;
    const NO_NODE: i32 = -101;
    const NOT_READ_ONLY: i32 = -119;

    let mut has_session = false;
    loop {
        let mut prefix = [0; 4];
        socket.read_exact(&mut prefix)?;
        if &prefix == b"isro" {
            return socket.write_all(b"ro");
        }
        let mut frame = vec![0; u32::from_be_bytes(prefix) as usize];
        socket.read_exact(&mut frame)?;
        let reply = if has_session {
            let mut request = Fields::new(frame);
            let header = Record::new().int(request.int()).long(0);
            header.int(match request.int() {
                EXISTS => NO_NODE,
                PING => 0,
                _ => NOT_READ_ONLY,
            })
        } else if frame.ends_with(&[true.into()]) {
            has_session = true;
            Record::new().int(0).int(120_000).long(0x10ca1).buffer(&[0; 16]).bool(true)
        } else {
            return Ok(());
        };
        socket.write_all(&reply.framed())?;
    }
}

fn connect_read_only(hosts: impl ToString) -> Client {
    let client = builder(hosts).allow_read_only(true).connect().unwrap();
    assert_eq!(client.state(), State::ReadOnly);
    client
}

#[test]
fn a_read_only_server_is_used_only_if_allowed() {
    let mock = start_mock();
    assert_eq!(code(builder(mock).start().unwrap().exists("/a")), ErrorCode::ConnectionLoss);
    let client = connect_read_only(mock);
    assert_eq!(client.exists("/a"), Ok(None));
    assert_fails(client.create("/a", ""), ErrorCode::NotReadOnly, "create", "/a");
}

/// The mock never closes a connection, so only the probing can explain the move.
#[test]
fn the_client_finds_a_server_that_takes_writes_and_brings_its_watches() {
    let chroot = Chroot::new();
    let writable = Proxy::to(chroot.address);
    writable.go_down();
    let client = connect_read_only(chroot.via(format!("{},{}", start_mock(), writable.address)));
    let (states, (watcher, events)) = (States::of(&client), Watcher::channel());
    client.run(Exists::new("/a").watch(&watcher)).unwrap();
    let local_session = client.session();

    writable.restore();
    states.expect(&[State::Connecting, State::Connected]);
    assert_ne!(client.session(), local_session);
    client.create("/a", "").unwrap();
    assert_events(&client, &events, &[(EventType::Created, "/a")]);
}

#[test]
#[ignore = "needs Java"]
fn an_ensemble_is_read_only_until_it_regains_its_quorum() {
    let [survivor, mut leader] = ZooKeeper::pair();
    leader.wait_for_mode("leader");
    survivor.wait_for_mode("follower");
    connect(survivor.address).create("/a", "kept").unwrap();
    leader.kill();
    survivor.wait_for_mode("read-only");

    // A starting ZooKeeper may accept a connection and forget it; more hosts make that wait short.
    let hosts = vec![format!("{},{}", survivor.address, leader.address); 10].join(",");
    let client = connect_read_only(hosts);
    assert_eq!(client.get_data("/a").unwrap().0, b"kept");
    assert_fails(client.set_data("/a", ""), ErrorCode::NotReadOnly, "setData", "/a");

    leader.launch();
    wait_until("a quorum", || client.state() == State::Connected);
    client.run(Create::new("/mine").ephemeral()).unwrap();
}
