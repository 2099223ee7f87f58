//! Replication between Paddock servers.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::json;

use crate::fixture::{Node, cluster, hung_peer, settings, url};
use crate::support::port::reserve_address;
use crate::support::{assert_contains, wait_until};

#[test]
fn each_kind_of_write_at_any_of_three_reaches_all() {
    let nodes = cluster::<3>(|_| {});
    let converge = |expected: &[&str]| nodes.iter().for_each(|node| node.wait_for_list(expected));
    nodes[0].register("a");
    nodes[1].register("b");
    converge(&["a UP", "b UP"]);
    nodes[2].run("PUT /eureka/apps/SHOP/a/status?value=OUT_OF_SERVICE");
    converge(&["a OUT_OF_SERVICE", "b UP"]);
    nodes[1].run("DELETE /eureka/apps/SHOP/a/status?value=UP");
    nodes[0].run("DELETE /eureka/apps/SHOP/b");
    converge(&["a UP"]);
    nodes[2].run("PUT /eureka/apps/SHOP/a/metadata?k=v");
    wait_until("the metadata", || nodes.iter().all(|node| node.get("a")["metadata"]["k"] == "v"));
}

#[test]
fn a_replicated_write_does_not_come_back() {
    let [a, b] = cluster(|_| {});
    a.register("a");
    b.wait_for_list(&["a UP"]);
    // An echo would be ahead of this in the queue.
    b.register("b");
    a.wait_for_list(&["a UP", "b UP"]);
    assert_eq!(a.call("GET /lastn").json()["lastn"]["registered"].as_array().unwrap().len(), 2);
}

#[test]
fn a_dead_peer_and_a_hung_one_hold_up_no_other() {
    let (healthy, dead, hung) = (Node::alone(), reserve_address(), reserve_address());
    let node;
    let _hung = hung_peer(hung);
    node = Node::start(settings(&[hung, dead, healthy.address]));
    for id in ["a", "b", "c"] {
        node.register(id);
        wait_until("the healthy peer to hear", || !healthy.get(id).is_null());
    }
}

#[test]
fn a_peer_that_returns_gets_all_it_missed_however_large() {
    let away = reserve_address();
    let node = Node::start(settings(&[away]));
    // Together they exceed what one batch may hold.
    let large = json!({"homePageUrl": "x".repeat(250_000)});
    (0..70).for_each(|id| node.register_with(&id.to_string(), large.clone()));
    let peer = Node::at(away, settings(&[]));
    wait_until("the last registration", || !peer.get("69").is_null());
    let listing = peer.call("GET /eureka/apps");
    assert_contains(&listing.text()[..100], "UP_70_");
}

#[test]
fn a_heartbeat_mends_a_peer_that_lacks_the_instance() {
    let [a, b] = cluster(|_| {});
    a.plant("a", json!({}));
    assert!(b.ids().is_empty());
    a.run("PUT /eureka/apps/SHOP/a");
    b.wait_for_list(&["a UP"]);
}

#[test]
fn of_two_records_the_later_wins_whichever_server_gets_the_heartbeat() {
    let nodes = cluster::<2>(|_| {});
    for (id, heartbeat_at) in [("a", &nodes[0]), ("b", &nodes[1])] {
        nodes[0].plant(id, json!({"lastDirtyTimestamp": "100", "hostName": "old"}));
        nodes[1].plant(id, json!({"lastDirtyTimestamp": "200", "hostName": "new"}));
        heartbeat_at.run(&format!("PUT /eureka/apps/SHOP/{id}"));
        wait_until("the later record", || nodes.iter().all(|n| n.get(id)["hostName"] == "new"));
    }
}

#[test]
fn servers_list_each_other_until_they_stop() {
    let [a, b] = cluster(|settings| settings.registers_itself = None);
    wait_until("both to be listed", || a.ids().len() == 2 && b.ids().len() == 2);
    let available = format!("<available-replicas>{},<", url(b.address));
    assert_contains(a.send("GET /eureka/status", &[], "").text(), &available);
    b.server.stop().unwrap();
    a.wait_for_list(&[&format!("127.0.0.1:eureka:{} UP", a.address.port())]);
}

#[test]
fn the_list_of_peers_is_read_again() {
    let (old, new) = (Node::alone(), Node::alone());
    let listed = Arc::new(Mutex::new(url(old.address)));
    let (mut settings, source) = (settings(&[old.address]), listed.clone());
    settings.peer_source = Some(Arc::new(move || Ok(vec![source.lock().unwrap().clone()])));
    settings.peer_refresh_interval = Duration::from_millis(10);
    let node = Node::start(settings);
    node.register("before");
    old.wait_for_list(&["before UP"]);

    *listed.lock().unwrap() = url(new.address);
    let replicas = format!("<registered-replicas>{},<", url(new.address));
    wait_until("the new list", || {
        node.send("GET /eureka/status", &[], "").text().contains(&replicas)
    });
    node.register("after");
    // A stop delivers all that is queued.
    node.server.stop().unwrap();
    assert_eq!((old.ids(), new.ids()), (vec!["before".into()], vec!["after".into()]));
}
