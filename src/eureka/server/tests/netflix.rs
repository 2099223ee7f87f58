//! Netflix's server as a peer. Its records have no stamps, and in the tests' names "it" is that
//! peer.

use std::time::Duration;

use super::Cluster;
use crate::eureka::peers::{PeerId, PeerState, Report};
use crate::eureka::write::WriteKind::{self, DeleteStatusOverride, Register, StatusUpdate};
use crate::eureka::{Instance, Status};

/// Node 0 has saved instances 0 to 2, and has just started. Its peer is not running.
fn restarted_after(downtime_secs: u64) -> Cluster {
    let mut cluster = Cluster::with_instances(2, 3);
    cluster.send(0, StatusUpdate, 0, Some(Status::OutOfService));
    (0..2).for_each(|index| cluster.stop(index));
    cluster.advance(Duration::from_secs(downtime_secs));
    cluster.start(0);
    cluster
}

/// An instance as the peer lists it, last changed `age_secs` ago.
fn listed(cluster: &mut Cluster, id: usize, age_secs: i64) -> Instance {
    let node = cluster.node(0);
    let last_updated_ms = node.now.wall_ms - age_secs * 1000;
    let last_dirty_ms = node.registry.entries().get("SHOP", "0").unwrap().instance.last_dirty_ms;
    let mut instance = Instance::new("shop", id.to_string(), "1");
    instance.lease.registered_ms = last_updated_ms;
    Instance { last_updated_ms, last_dirty_ms, ..instance }
}

/// Gives node 0 the peer's list, and returns the kinds of write that it sends back.
fn copy(cluster: &mut Cluster, listed: Vec<Instance>, removed: Vec<Instance>) -> Vec<WriteKind> {
    let node = cluster.node(0);
    let peer: PeerId = node.peers[0].id.clone();
    node.handle_report(&peer, Report::List { listed, removed });
    node.handle_report(&peer, Report::State(PeerState::Netflix));
    let updates = node.take_updates();
    let writes = updates.iter().filter_map(|(_, update)| update.to_write(node.now.wall_ms));
    writes.map(|write| write.kind).collect()
}

#[test]
fn what_it_lacks_is_dropped_only_if_it_has_been_running() {
    for (age_secs, expected) in [(100, "0 UP"), (5, "0 UP, 1 UP, 2 UP")] {
        let mut cluster = restarted_after(300);
        let theirs = listed(&mut cluster, 0, age_secs);
        assert_eq!(copy(&mut cluster, vec![theirs], vec![]), []);
        assert_eq!(cluster.list(0).unwrap(), expected);
    }
}

#[test]
fn a_removal_in_its_delta_counts_however_short_the_downtime() {
    let mut cluster = restarted_after(10);
    let [kept, gone] = [0, 1].map(|id| listed(&mut cluster, id, 5));
    copy(&mut cluster, vec![kept], vec![gone]);
    assert_eq!(cluster.list(0).unwrap(), "0 UP, 2 UP");
}

#[test]
fn an_override_that_it_missed_is_kept_and_sent() {
    let mut cluster = restarted_after(10);
    let theirs = listed(&mut cluster, 0, 20);
    assert_eq!(copy(&mut cluster, vec![theirs], vec![]), [Register, StatusUpdate]);
    assert_eq!(cluster.list(0).unwrap(), "0 OUT_OF_SERVICE, 1 UP, 2 UP");
}

#[test]
fn a_removal_of_an_override_that_it_missed_is_sent() {
    let mut cluster = restarted_after(10);
    let status = Status::OutOfService;
    let theirs = Instance { status, overridden_status: status, ..listed(&mut cluster, 0, 5) };
    cluster.send(0, DeleteStatusOverride, 0, Some(Status::Up));
    cluster.node(0).take_updates();
    assert_eq!(copy(&mut cluster, vec![theirs], vec![]), [Register, DeleteStatusOverride]);
}

#[test]
fn the_dead_that_it_still_lists_do_not_come_back_on_a_server_that_evicted_them() {
    let mut cluster = Cluster::with_instances(3, 0);
    (0..3).for_each(|id| cluster.register(0, id));
    (1..3).for_each(|index| cluster.stop(index));
    cluster.pass(120, [0]);
    assert_eq!(cluster.list(0).unwrap(), "0 UP");
    cluster.start(1);
    let node = cluster.node(1);
    let mut listed = Vec::new();
    for (id, silence_secs) in [(0, 5), (1, 120), (2, 120)] {
        let mut instance = Instance::new("shop", id.to_string(), "1");
        instance.lease.renewed_ms = node.now.wall_ms + (90 - silence_secs) * 1000;
        listed.push(instance);
    }
    let netflix = node.peers[1].id.clone();
    node.handle_report(&netflix, Report::List { listed, removed: Vec::new() });
    cluster.replicate();
    assert_eq!([0, 1].map(|index| cluster.list(index).unwrap()), ["0 UP", "0 UP"]);
}

#[test]
fn what_it_lists_is_listed_and_repaired_even_if_its_clock_is_hours_behind() {
    let mut cluster = restarted_after(300);
    let theirs = [0, 7].map(|id| listed(&mut cluster, id, 3 * 3600));
    assert_eq!(copy(&mut cluster, theirs.into(), vec![]), [Register, StatusUpdate]);
    assert_eq!(cluster.list(0).unwrap(), "0 OUT_OF_SERVICE, 7 UP");
}
