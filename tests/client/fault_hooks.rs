//! The faults that an embedded Paddock causes on demand. ZooKeeper has no part in these tests.

use paddock::Server;
use paddock::client::op::{Create, Exists, GetEphemerals};
use paddock::client::{ErrorCode, EventType, State, Watcher};

use crate::fixture::{
    States, assert_events, code, connect, paddock_config, reconnect_after, wait_until_free,
};
use crate::support::wait_until;

#[test]
fn expire_session_ends_that_session_and_no_other() {
    let server = Server::start(paddock_config()).unwrap();
    let (victim, other) = (connect(server.address()), connect(server.address()));
    let (watcher, events) = Watcher::channel();
    victim.run(Create::new("/victim").ephemeral()).unwrap();
    other.run(Exists::new("/victim").watch(&watcher)).unwrap();
    let session = victim.session().unwrap().id;

    assert!(server.expire_session(session));
    assert_events(&other, &events, &[(EventType::Deleted, "/victim")]);
    wait_until("the client to learn of it", || victim.state() == State::Expired);
    assert!(!server.expire_session(session));
}

#[test]
fn drop_connections_breaks_every_connection_and_ends_no_session() {
    let server = Server::start(paddock_config()).unwrap();
    let clients = [(); 3].map(|()| connect(server.address()));
    let states = clients.each_ref().map(States::of);
    server.drop_connections();
    for states in states {
        states.expect(&[State::Connecting, State::Connected]);
    }
}

#[test]
fn a_restart_keeps_nodes_and_sessions_in_memory_and_on_disk() {
    let directory = tempfile::tempdir().unwrap();
    for data_dir in [None, Some(directory.path().into())] {
        let mut config = paddock_config();
        config.data_dir = data_dir;
        let mut server = Server::start(config).unwrap();
        let address = server.address();
        let (client, (watcher, events)) = (connect(address), Watcher::channel());
        client.run(Create::new("/mine").ephemeral()).unwrap();
        for round in 0..3 {
            let before = client.run(Exists::new("/mine").watch(&watcher)).unwrap();
            reconnect_after(&client, || server.restart_after(|| wait_until_free(address)).unwrap());
            assert_eq!(client.exists("/mine"), Ok(before));
            assert_eq!(client.run(GetEphemerals::new("/")).unwrap(), ["/mine"]);
            let stat = client.set_data("/mine", "").unwrap();
            assert!(stat.version == round + 1 && stat.mzxid > before.unwrap().mzxid);
            assert_events(&client, &events, &[(EventType::DataChanged, "/mine")]);
        }
        assert!(server.expire_session(client.session().unwrap().id));
    }
}

#[test]
fn requests_fail_for_as_long_as_the_downtime_lasts() {
    let mut server = Server::start(paddock_config()).unwrap();
    let address = server.address();
    let client = connect(address);
    let downtime = || {
        wait_until_free(address);
        assert_eq!(code(client.create("/a", "")), ErrorCode::ConnectionLoss);
    };
    reconnect_after(&client, || server.restart_after(downtime).unwrap());
    assert_eq!(client.exists("/a"), Ok(None));
}
