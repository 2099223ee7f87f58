//! The election recipe.

use std::time::Duration;

use paddock::client::recipes::{Election, Standing};
use paddock::client::{Client, ErrorCode, Zxid};

use crate::fixture::{Site, code};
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
    let site = Site::new();
    let [mut a, b, mut c, mut d] = ["a", "b", "c", "d"].map(|id| join(&site.connect(), id));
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
fn a_leader_keeps_its_term_through_a_break() {
    let site = Site::new();
    let (proxy, client) = site.connect_through_proxy();
    let (mut leader, mut other) = (join(&client, "a"), join(&site.connect(), "b"));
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
    let site = Site::new();
    let (proxy, client) = site.connect_through_proxy();
    let (mut leader, mut heir) = (join(&client, "a"), join(&site.connect(), "b"));
    let term = lead(&mut leader);
    site.expire(&client, &proxy);
    assert!(lead(&mut heir) > term);
    assert_eq!(leader.standing(), Standing::Lost);
    assert_eq!(code(leader.wait_for_leadership(PATIENCE)), ErrorCode::SessionExpired);
}

#[test]
fn a_leader_whose_node_is_deleted_stands_again_in_a_new_term() {
    let client = Site::new().connect();
    let mut leader = join(&client, "a");
    let term = lead(&mut leader);
    client.delete_all("/election").unwrap();
    assert_eq!(leader.standing(), Standing::Lost);
    assert!(lead(&mut leader) > term);
}
