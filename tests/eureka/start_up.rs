//! A server that starts hands out no list that could be partial.

use std::time::Duration;

use serde_json::json;
use tempfile::tempdir;

use crate::fixture::{Api, Node, cluster, hung_peer, settings};
use crate::proxy::{Proxy, Rule};
use crate::support::files::{copy_of_fixture, paths_below};
use crate::support::port::reserve_address;
use crate::support::process::Paddock;
use crate::support::wait_until;

#[test]
fn a_first_start_alone_opens_at_once() {
    let directory = tempdir().unwrap();
    assert!(Node::on_disk(&directory, settings(&[])).ids().is_empty());
}

#[test]
fn new_peers_do_not_wait_for_each_other() {
    assert!(cluster::<3>(|_| {}).iter().all(|node| node.ids().is_empty()));
}

#[test]
fn the_first_list_is_a_whole_copy_of_a_peers() {
    let peer = Node::alone();
    (0..100).for_each(|id| peer.register(&id.to_string()));
    peer.run("PUT /eureka/apps/SHOP/7/status?value=OUT_OF_SERVICE");
    let node = Node::start(&[reserve_address(), peer.address]);
    node.wait_until_open();
    let members = ["instanceId", "status", "overriddenStatus", "lastDirtyTimestamp"];
    assert_eq!(node.list("apps", &members), peer.list("apps", &members));
}

#[test]
fn what_a_waiting_peer_has_is_not_taken_for_the_whole() {
    let (waiting, whole) = (Node::start(&[reserve_address()]), Node::alone());
    waiting.register("a");
    whole.register("b");
    let node = Node::start(&[waiting.address, whole.address]);
    node.wait_until_open();
    assert!(node.ids().contains(&"b".into()));
    node.wait_for_list(&["a UP", "b UP"]);
}

#[test]
fn a_403_is_no_copy_and_the_peer_is_asked_again_even_after_the_wait() {
    for waits in [true, false] {
        let peer = Node::alone();
        peer.register("a");
        let proxy = Proxy::to_peer(peer.address, true);
        proxy.on("", Rule::Answer(403, ""));
        let wait = Duration::from_secs(if waits { 3600 } else { 0 });
        let node = Node::with(&[proxy.address], |settings| settings.wait_when_empty = wait);
        proxy.await_requests("", 6);
        assert_eq!(node.is_open(), !waits);
        proxy.pass_all();
        node.wait_until_open();
        node.wait_for_list(&["a UP"]);
    }
}

#[test]
fn it_takes_no_copy_from_itself_through_a_mapped_port() {
    let (own, late) = (reserve_address(), reserve_address());
    let mapped = Proxy::to(own);
    let node = Node::at(own, &[mapped.address, late]);
    let replicas = format!("<registered-replicas>http://{late}/eureka/,<");
    wait_until("it to know itself", || node.status().contains(&replicas));
    assert!(!node.is_open());
    let _peer = Node::at(late, &[]);
    node.wait_until_open();
}

#[test]
fn a_server_that_does_not_fetch_lists_at_once_whatever_its_peer_does() {
    let (hung, running) = (reserve_address(), Node::alone());
    running.register("a");
    for peer in [reserve_address(), hung, running.address] {
        let node;
        let _hung = (peer == hung).then(|| hung_peer(hung));
        node = Node::with(&[peer], |settings| settings.waits_for_peers = false);
        assert!(node.is_open());
        node.wait_for_list(if peer == running.address { &["a UP"] } else { &[] });
    }
}

#[test]
fn what_a_running_peer_has_cancelled_is_not_in_the_first_list() {
    for hides_paddock in [false, true] {
        let (directory, peer) = (tempdir().unwrap(), Node::alone());
        let proxy = Proxy::to_peer(peer.address, hides_paddock);
        ["a", "b"].iter().for_each(|id| peer.register(id));
        let start = || Node::on_disk(&directory, settings(&[proxy.address]));
        start().wait_until_open();
        peer.run("DELETE /eureka/apps/SHOP/b");
        let node = start();
        node.wait_until_open();
        assert_eq!(node.ids(), ["a"]);
    }
}

#[test]
fn with_nothing_saved_and_no_peer_it_takes_registrations_and_refuses_lists() {
    let server = Paddock::in_memory(&format!("--eureka-peer http://{}/eureka/", reserve_address()));
    let api = Api::of(&server);
    server.wait_for_log("lists are refused");
    api.register("a");
    api.run("PUT /eureka/apps/SHOP/a");
    for path in ["apps", "apps/delta", "apps/SHOP", "vips/shop", "svips/shop"] {
        assert_eq!(api.call(&format!("GET /eureka/{path}")).status, 403, "{path}");
    }
    assert_eq!(api.call("GET /actuator/health").status, 200);
    assert_eq!(api.call("GET /actuator/health/readiness").status, 503);
}

#[test]
fn the_wait_ends_by_itself() {
    let wait = Duration::from_millis(100);
    let node = Node::with(&[reserve_address()], |settings| settings.wait_when_empty = wait);
    node.register("a");
    node.wait_until_open();
    assert_eq!(node.ids(), ["a"]);
}

#[test]
fn the_wait_ends_when_a_peer_answers() {
    let late = reserve_address();
    let node = Node::start(&[late]);
    node.register("a");
    assert!(!node.is_open());
    let _peer = Node::at(late, &[]);
    node.wait_until_open();
    assert_eq!(node.ids(), ["a"]);
}

#[test]
fn what_was_saved_is_served_once_the_copy_has_failed() {
    let (directory, address) = (copy_of_fixture("paddock-eureka-1"), reserve_address());
    let node;
    let hung = hung_peer(address);
    node = Node::on_disk(&directory, settings(&[address]));
    let copying = hung.accept().unwrap();
    assert!(!node.is_open());
    drop((copying, hung));
    node.wait_until_open();
    assert_eq!(node.list("apps", &["app"]), ["CLOUD", "SHOP", "SHOP"]);
}

#[test]
fn an_override_that_went_during_the_downtime_stays_gone() {
    let (directory, peer) = (copy_of_fixture("paddock-eureka-1"), Node::alone());
    peer.register_with("overridden", json!({"lastDirtyTimestamp": "100"}));
    let node = Node::on_disk(&directory, settings(&[peer.address]));
    node.wait_until_open();
    node.run("PUT /eureka/apps/SHOP/overridden");
    assert_eq!(node.get("overridden")["status"], "UP");
}

#[test]
fn a_server_that_never_opened_saves_nothing_to_pass_for_the_whole() {
    let directory = tempdir().unwrap();
    let node = Node::on_disk(&directory, settings(&[reserve_address()]));
    node.register("a");
    node.server.stop().unwrap();
    assert_eq!(paths_below(directory.path()), [directory.path().join("eureka")]);
}
