//! Finding a server.

use std::net::TcpListener;
use std::time::Duration;

use paddock::client::op::{Create, Exists};
use paddock::client::{ErrorCode, State};

use crate::fixture::{
    Direction, Proxy, SHORT_TIMEOUT, Site, States, assert_fails, builder, code, connect,
    reconnect_after, reserve_address,
};

#[test]
fn a_request_waits_while_dead_hosts_are_passed_over() {
    let site = Site::new();
    let dead = [(); 4].map(|()| reserve_address().to_string()).join(",");
    // Each client shuffles the hosts anew.
    for _ in 0..10 {
        let client = builder(site.via(format!("{dead},{}", site.address))).start().unwrap();
        assert_eq!(client.exists("/no"), Ok(None));
    }
}

#[test]
fn a_host_that_accepts_and_never_answers_is_given_up_on() {
    let (site, silent) = (Site::new(), TcpListener::bind(reserve_address()).unwrap());
    let silent_address = silent.local_addr().unwrap();
    let client = builder(site.via(silent_address)).session_timeout(SHORT_TIMEOUT / 4);
    let error = client.start().unwrap().exists("/").unwrap_err();
    assert_eq!(error.to_string(), format!("exists /: no connection ({silent_address}: timed out)"));
}

#[test]
fn a_host_name_is_resolved() {
    let site = Site::new();
    let client = connect(site.via(format!("localhost:{}", site.address.port())));
    assert_eq!(client.exists("/no"), Ok(None));
}

#[test]
fn an_ipv6_address_is_reached() {
    let Ok(listener) = TcpListener::bind("[::1]:0") else {
        return crate::support::skip("everything, since this machine has no IPv6 loopback");
    };
    let site = Site::new();
    let proxy = Proxy::on(listener, site.address);
    assert_eq!(connect(site.via(proxy.address)).exists("/no"), Ok(None));
}

#[test]
fn connecting_fails_when_no_host_answers() {
    let hosts = reserve_address().to_string();
    let result = builder(&hosts).connect_timeout(Duration::from_millis(50)).connect();
    assert_fails(result, ErrorCode::ConnectionLoss, "connect", &hosts);
}

#[test]
fn a_bad_connect_string_is_refused() {
    for hosts in ["", "/chroot", "127.0.0.1:port"] {
        assert_fails(builder(hosts).start(), ErrorCode::BadArguments, "connect", hosts);
    }
}

#[test]
fn the_session_moves_to_another_host_when_its_own_fails() {
    let site = Site::new();
    let (first, second) = (Proxy::to(site.address), Proxy::to(site.address));
    second.go_down();
    let client = connect(site.via(format!("{},{}", first.address, second.address)));
    client.run(Create::new("/mine").ephemeral()).unwrap();
    second.mend();
    reconnect_after(&client, || first.go_down());
    assert_eq!(client.get_children("/").unwrap(), ["mine"]);
}

#[test]
fn set_hosts_moves_the_session_off_a_host_that_is_no_longer_listed() {
    let site = Site::new();
    let (old, client) = site.connect_through_proxy();
    client.run(Create::new("/mine").ephemeral()).unwrap();
    old.stall(Direction::Requests);
    reconnect_after(&client, || client.set_hosts(&site.address.to_string()).unwrap());
    assert_eq!(client.get_children("/").unwrap(), ["mine"]);
}

#[test]
fn set_hosts_keeps_a_connection_to_a_host_that_is_still_listed() {
    let site = Site::new();
    let client = site.connect();
    let states = States::of(&client);
    client.set_hosts(&site.via(format!("{},{}", reserve_address(), site.address))).unwrap();
    client.run(Exists::new("/")).unwrap();
    client.close();
    states.expect(&[State::Closed]);
}

#[test]
fn set_hosts_cannot_change_the_chroot() {
    let site = Site::new();
    let moved = site.connect().set_hosts(&format!("{}/elsewhere", site.address));
    assert_eq!(code(moved), ErrorCode::BadArguments);
}
