//! A server lists what is alive, whatever it had saved.

use std::time::Duration;

use super::Cluster;
use crate::eureka::Status::OutOfService;
use crate::eureka::write::WriteKind::{Cancel, StatusUpdate};

const HOURS: Duration = Duration::from_secs(3 * 3600);

fn restart(cluster: &mut Cluster, index: usize, downtime: Duration) {
    cluster.stop(index);
    cluster.advance(downtime);
    cluster.start(index);
}

#[test]
fn a_restored_lease_lasts_one_term_and_is_no_mass_loss() {
    let mut cluster = Cluster::with_instances(1, 5);
    restart(&mut cluster, 0, Duration::from_secs(300));
    for _ in 0..89 {
        cluster.pass(1, [0]);
        assert_eq!(cluster.list(0).unwrap(), "0 UP, 1 UP, 2 UP, 3 UP, 4 UP");
        assert!(!cluster.node(0).registry.is_preserving());
    }
    cluster.pass(1, [0]);
    assert_eq!(cluster.list(0).unwrap(), "0 UP");
}

#[test]
fn self_preservation_keeps_the_renewed_and_not_the_restored() {
    let mut cluster = Cluster::with_instances(1, 5);
    restart(&mut cluster, 0, Duration::from_secs(1));
    cluster.pass(10, 0..3);
    cluster.pass(200, []);
    assert_eq!(cluster.list(0).unwrap(), "0 UP, 1 UP, 2 UP");
}

#[test]
fn after_hours_no_list_has_the_dead_or_lacks_the_living() {
    for (nodes, alive, expected, opens_by) in [
        (1, 2, "0 UP, 1 OUT_OF_SERVICE", 90),
        (1, 3, "0 UP, 1 OUT_OF_SERVICE, 2 UP", 10),
        (3, 2, "0 UP, 1 OUT_OF_SERVICE", 90),
        (3, 3, "0 UP, 1 OUT_OF_SERVICE, 2 UP", 11),
    ] {
        let mut cluster = Cluster::with_instances(nodes, 3);
        cluster.send(0, StatusUpdate, 1, Some(OutOfService));
        (0..nodes).for_each(|index| cluster.stop(index));
        cluster.advance(HOURS);
        (0..nodes).for_each(|index| cluster.start(index));
        for second in 0..100 {
            for index in 0..nodes {
                match cluster.list(index) {
                    Some(list) => assert_eq!(list, expected),
                    None => assert!(second < opens_by, "closed at {second} with {alive} alive"),
                }
            }
            cluster.pass(1, 0..alive);
        }
    }
}

#[test]
fn restarts_do_not_keep_the_dead_for_ever() {
    let mut cluster = Cluster::with_instances(1, 1);
    for _ in 0..16 {
        assert_eq!(cluster.list(0).unwrap(), "0 UP");
        cluster.pass(59, []);
        restart(&mut cluster, 0, Duration::from_secs(1));
    }
    assert_eq!(cluster.node(0).registry.len(), 0);
}

#[test]
fn what_a_running_peer_has_dropped_is_not_in_the_first_list() {
    for downtime in [100, 600, 1100] {
        let mut cluster = Cluster::with_instances(2, 3);
        cluster.stop(1);
        cluster.send(0, Cancel, 1, None);
        cluster.pass(downtime, [0]);
        cluster.start(1);
        cluster.take_turn(1, 0);
        assert_eq!(cluster.list(1).unwrap(), "0 UP", "after {downtime} s");
    }
}

#[test]
fn a_peer_that_has_lost_its_tombstones_still_shows_who_is_gone() {
    let mut cluster = Cluster::with_instances(2, 2);
    (0..2).for_each(|index| cluster.stop(index));
    cluster.wipe(0);
    cluster.pass(100, [0]);
    cluster.start(1);
    cluster.replicate();
    cluster.assert_all_list("0 UP");
}

#[test]
fn a_copied_lease_ends_when_the_peer_evicts_it() {
    let mut cluster = Cluster::with_instances(2, 2);
    cluster.pass(80, [0]);
    restart(&mut cluster, 1, Duration::from_secs(1));
    cluster.pass(10, [0]);
    assert_eq!(cluster.list(1).unwrap(), "0 UP");
}

#[test]
fn what_a_staler_peer_never_knew_is_kept() {
    let mut cluster = Cluster::with_instances(2, 1);
    cluster.stop(0);
    cluster.register(1, 1);
    cluster.send(1, StatusUpdate, 1, Some(OutOfService));
    cluster.stop(1);
    cluster.start(0);
    cluster.pass(5, []);
    cluster.start(1);
    cluster.replicate();
    cluster.assert_all_list("0 UP, 1 OUT_OF_SERVICE");
}

#[test]
fn a_peer_that_is_waiting_itself_gives_no_copy_to_open_on() {
    let mut cluster = Cluster::with_instances(3, 1);
    cluster.cut_off(0, true);
    cluster.wipe(1);
    cluster.wipe(2);
    cluster.pass(30, [0]);
    assert_eq!((cluster.list(1), cluster.list(2)), (None, None));
    cluster.cut_off(0, false);
    cluster.replicate();
    assert_eq!([1, 2].map(|index| cluster.list(index).unwrap()), ["0 UP", "0 UP"]);
}
