//! Ensembles: their members, and servers that have lost their quorum.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;

use paddock::client::op::{AddAuth, Create, Exists, GetConfig, Reconfig, SyncPath};
use paddock::client::{Client, ErrorCode, EventType, State, Watcher};
use paddock::{MemberId, Membership};

use crate::fixture::{
    Chroot, Proxy, States, ZooKeeper, assert_events, assert_fails, builder, code, connect,
    reserve_address,
};
use crate::support::jute::{Fields, Record};
use crate::support::request::opcode;
use crate::support::wait_until;

#[test]
fn a_single_server_has_no_members_to_change() {
    let client = Chroot::new().connect();
    assert_eq!(client.run(GetConfig::new()).unwrap().0, "");
    assert_fails(client.run(Reconfig::new().leave(1)), ErrorCode::ReconfigDisabled, "reconfig", "");
}

#[test]
fn a_change_that_the_server_would_misread_is_not_sent() {
    let client = Chroot::new().connect();
    let mixed = Reconfig::replace_with("server.1=127.0.0.1:1:2").leave(1);
    for request in [Reconfig::new(), Reconfig::replace_with(""), mixed] {
        assert_eq!(code(client.run(request)), ErrorCode::BadArguments);
    }
}

#[test]
#[ignore = "needs Java"]
fn zookeepers_members_are_read_watched_and_changed() {
    let servers = ZooKeeper::trio();
    let admin = builder(servers[0].address).auth(AddAuth::digest("super", "test"));
    let admin = admin.connect().unwrap();
    admin.create("/app", "").unwrap();
    let guest = connect(format!("{}/app", servers[0].address));
    let (watcher, events) = Watcher::channel();
    let (text, _) = guest.run(GetConfig::new().watch(&watcher)).unwrap();
    let three: Membership = text.parse().unwrap();
    assert_eq!((three.to_string(), three.voters().count()), (text, 3));

    // Removing the leader would break the connections.
    let id = MemberId(if servers[2].has_mode("leader") { 2 } else { 3 });
    let shrink = Reconfig::new().leave(id);
    assert_eq!(code(guest.run(shrink.clone())), ErrorCode::NoAuth);
    let stale = shrink.clone().if_version(three.version + 1);
    assert_eq!(code(admin.run(stale)), ErrorCode::BadVersion);
    let (text, stat) = admin.run(shrink.if_version(three.version)).unwrap();
    let two: Membership = text.parse().unwrap();
    assert_eq!((two.voters().count(), two.version), (2, stat.mzxid.0));
    assert_events(&guest, &events, &[(EventType::DataChanged, "/zookeeper/config")]);

    let line = format!("server.{id}={}", three.members[&id]);
    let members_after = |request| {
        admin.run(request).unwrap();
        guest.run(SyncPath::new("/")).unwrap();
        guest.run(GetConfig::new()).unwrap().0.parse::<Membership>().unwrap().members
    };
    assert_eq!(members_after(Reconfig::new().join(line)), three.members);
    assert_eq!(members_after(Reconfig::replace_with(&two)), two.members);
}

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
    const PING: i32 = 11;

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
                opcode::EXISTS => ErrorCode::NoNode as i32,
                PING => 0,
                _ => ErrorCode::NotReadOnly as i32,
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
