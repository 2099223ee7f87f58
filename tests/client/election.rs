//! The election recipe.

use std::time::Duration;

use paddock::client::recipes::{Election, Standing};
use paddock::client::{Client, ErrorCode, Zxid};

use crate::fixture::{Chroot, code};
use crate::support::PATIENCE;

fn join(client: &Client, id: &str) -> Election {
    Election::join(client, "/election", id).unwrap()
}

#[track_caller]
fn lead(candidate: &mut Election) -> Zxid {
    candidate.wait_for_leadership(PATIENCE).unwrap().expect("it does not lead")
}

#[test]
fn the_lead_passes_in_the_order_of_joining() {
    let chroot = Chroot::new();
    let [mut a, b, mut c, mut d] = ["a", "b", "c", "d"].map(|id| join(&chroot.connect(), id));
    let first_term = lead(&mut a);
    assert_eq!(d.candidates().unwrap(), [b"a", b"b", b"c", b"d"]);
    drop(b);
    assert_eq!(c.wait_for_leadership(Duration::ZERO), Ok(None));
    a.resign().unwrap();
    assert!(lead(&mut c) > first_term);
    assert_eq!(d.wait_for_leadership(Duration::ZERO), Ok(None));
    assert_eq!([c.standing(), d.standing()], [Standing::Held, Standing::Lost]);
}

#[test]
fn a_leader_keeps_its_term_through_a_disconnection() {
    let chroot = Chroot::new();
    let (proxy, client) = chroot.connect_through_proxy();
    let (mut leader, mut other) = (join(&client, "a"), join(&chroot.connect(), "b"));
    let term = lead(&mut leader);
    proxy.outage(&client, || {
        assert_eq!(leader.wait_while(Standing::Held, PATIENCE), Standing::InDoubt);
        assert_eq!(other.wait_for_leadership(Duration::ZERO), Ok(None));
    });
    assert_eq!(leader.standing(), Standing::Held);
    assert_eq!(lead(&mut leader), term);
}

#[test]
fn an_expired_leader_is_succeeded() {
    let chroot = Chroot::new();
    let (proxy, client) = chroot.connect_through_proxy();
    let (mut leader, mut successor) = (join(&client, "a"), join(&chroot.connect(), "b"));
    let term = lead(&mut leader);
    chroot.expire(&client, &proxy);
    assert!(lead(&mut successor) > term);
    assert_eq!(leader.standing(), Standing::Lost);
    assert_eq!(code(leader.wait_for_leadership(PATIENCE)), ErrorCode::SessionExpired);
    assert_eq!(code(leader.resign()), ErrorCode::SessionExpired);
}

#[test]
fn a_leader_whose_node_is_deleted_rejoins_in_a_new_term() {
    let client = Chroot::new().connect();
    let mut leader = join(&client, "a");
    let term = lead(&mut leader);
    client.delete_all("/election").unwrap();
    assert_eq!(leader.standing(), Standing::Lost);
    assert!(lead(&mut leader) > term);

    let follower = join(&client, "b");
    client.delete_all("/election").unwrap();
    assert_eq!((code(leader.resign()), follower.resign()), (ErrorCode::NoNode, Ok(())));
}
