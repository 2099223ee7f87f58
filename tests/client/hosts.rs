//! Finding a server.

use std::net::{SocketAddr, TcpListener};
use std::thread;
use std::time::Duration;

use paddock::client::op::{Create, Exists};
use paddock::client::{Client, ErrorCode, State};

use crate::fixture::{
    Chroot, Direction, Proxy, SHORT_TIMEOUT, States, assert_fails, builder, code, connect,
    reconnect_after, reserve_address,
};
use crate::support::{PATIENCE, assert_contains};

#[test]
fn a_request_waits_while_dead_hosts_are_passed_over() {
    let chroot = Chroot::new();
    let dead = [(); 4].map(|()| reserve_address().to_string()).join(",");
    // Each client shuffles the hosts anew.
    for _ in 0..10 {
        let client = builder(chroot.via(format!("{dead},{}", chroot.address))).start().unwrap();
        assert_eq!(client.exists("/no"), Ok(None));
    }
}

#[test]
fn a_host_that_accepts_and_never_answers_is_given_up_on() {
    let (chroot, silent) = (Chroot::new(), TcpListener::bind(reserve_address()).unwrap());
    let silent_address = silent.local_addr().unwrap();
    let client = builder(chroot.via(silent_address)).session_timeout(SHORT_TIMEOUT / 4);
    let error = client.start().unwrap().exists("/").unwrap_err();
    assert_eq!(error.to_string(), format!("exists /: no connection ({silent_address}: timed out)"));
}

#[test]
fn a_host_name_is_resolved() {
    let chroot = Chroot::new();
    let client = connect(chroot.via(format!("localhost:{}", chroot.address.port())));
    assert_eq!(client.exists("/no"), Ok(None));
}

#[test]
fn an_ipv6_address_is_reached() {
    let Ok(listener) = TcpListener::bind("[::1]:0") else {
        return crate::support::skip("everything, since this machine has no IPv6 loopback");
    };
    let chroot = Chroot::new();
    let proxy = Proxy::on(listener, chroot.address);
    assert_eq!(connect(chroot.via(proxy.address)).exists("/no"), Ok(None));
}

#[test]
fn connecting_fails_when_no_host_answers() {
    let hosts = reserve_address().to_string();
    let result = builder(&hosts).connect_timeout(Duration::from_millis(50)).connect();
    assert_fails(result, ErrorCode::ConnectionLoss, "connect", &hosts);
}

#[test]
fn a_refused_port_is_given_up_on_early_unless_a_timeout_was_set() {
    let (server, late) = (Chroot::new().address, reserve_address());
    let electing = Proxy::to(server);
    electing.go_down();
    let by_default = |address: SocketAddr| Client::builder(&address.to_string());
    let patient = [
        by_default(electing.address),
        by_default(late).session_timeout(PATIENCE),
        by_default(late).connect_timeout(PATIENCE),
    ];
    let patient = patient.map(|builder| thread::spawn(|| builder.connect()));
    // Two in a row, so that the patient clients have outlasted the limit by a wide margin. If
    // these did not give up early, the first patient client's 30 s would run out meanwhile.
    for _ in 0..2 {
        let error = by_default(reserve_address()).connect().unwrap_err();
        assert_contains(&error.to_string(), "Connection refused");
    }
    electing.restore();
    let _late_server = Proxy::on(TcpListener::bind(late).unwrap(), server);
    for client in patient {
        client.join().unwrap().unwrap();
    }
}

#[test]
fn a_bad_connect_string_is_refused() {
    for hosts in ["", "/chroot", "127.0.0.1:port"] {
        assert_fails(builder(hosts).start(), ErrorCode::BadArguments, "connect", hosts);
    }
}

/// In the stall the server goes on hearing the client, which keeps the session alive on a busy
/// machine.
#[test]
fn the_session_moves_to_another_host_when_its_own_fails_or_falls_silent() {
    for is_silent in [false, true] {
        let chroot = Chroot::new();
        let (first, second) = (Proxy::to(chroot.address), Proxy::to(chroot.address));
        second.go_down();
        let hosts = chroot.via(format!("{},{}", first.address, second.address));
        let timeout = if is_silent { SHORT_TIMEOUT } else { 2 * PATIENCE };
        let client = builder(hosts).session_timeout(timeout).connect().unwrap();
        client.run(Create::new("/mine").ephemeral()).unwrap();
        second.restore();
        if is_silent {
            first.stall(Direction::Replies);
            assert_eq!(code(client.exists("/")), ErrorCode::ConnectionLoss);
            client.wait_until_connected(PATIENCE).unwrap();
        } else {
            reconnect_after(&client, || first.go_down());
        }
        assert_eq!(client.get_children("/").unwrap(), ["mine"]);
    }
}

#[test]
fn set_hosts_moves_the_session_off_a_host_that_is_no_longer_listed() {
    let chroot = Chroot::new();
    let (old, client) = chroot.connect_through_proxy();
    client.run(Create::new("/mine").ephemeral()).unwrap();
    old.stall(Direction::Requests);
    reconnect_after(&client, || client.set_hosts(&chroot.address.to_string()).unwrap());
    assert_eq!(client.get_children("/").unwrap(), ["mine"]);
}

#[test]
fn set_hosts_keeps_a_connection_to_a_host_that_is_still_listed() {
    let chroot = Chroot::new();
    let client = chroot.connect();
    let states = States::of(&client);
    client.set_hosts(&chroot.via(format!("{},{}", reserve_address(), chroot.address))).unwrap();
    client.run(Exists::new("/")).unwrap();
    client.close();
    states.expect(&[State::Closed]);
}

#[test]
fn set_hosts_cannot_change_the_chroot() {
    let chroot = Chroot::new();
    let moved = chroot.connect().set_hosts(&format!("{}/elsewhere", chroot.address));
    assert_eq!(code(moved), ErrorCode::BadArguments);
}
