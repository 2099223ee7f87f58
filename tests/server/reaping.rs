//! Nodes that the server deletes by itself.

use crate::support::client::{Client, Event};
use crate::support::process::Paddock;
use crate::support::request::{Request, mode};
use crate::support::wait_until;

const FLAGS: &str = "--extended-types --container-interval 10 --container-rate 1000000";

/// Returns once a pass of the reaper has seen all that `client` has written.
fn let_the_reaper_pass(client: &mut Client) {
    client.run(Request::create_ttl("/short-lived", mode::TTL, 1));
    wait_until("the reaper", || !client.exists("/short-lived"));
}

#[test]
fn a_container_goes_only_after_its_last_child() {
    let server = Paddock::in_memory(FLAGS);
    let mut client = server.client();
    client.run(Request::create_container("/locks"));
    let_the_reaper_pass(&mut client);
    client.run(Request::create("/locks/a", b""));
    let_the_reaper_pass(&mut client);

    client.run(Request::watch_node("/locks"));
    client.run(Request::delete("/locks/a"));
    assert_eq!(client.receiver.event(), Event::Deleted("/locks".into()));
    assert!(!client.exists("/locks"));
}

#[test]
fn a_ttl_node_goes_only_after_its_time() {
    let server = Paddock::in_memory(FLAGS);
    let mut client = server.client();
    client.run(Request::create_ttl("/lasting", mode::TTL, 3_600_000));
    client.run(Request::watch_recursively("/brief"));
    client.run(Request::create_ttl("/brief", mode::TTL, 20));

    assert_eq!(client.receiver.event(), Event::Created("/brief".into()));
    assert_eq!(client.receiver.event(), Event::Deleted("/brief".into()));
    assert!(client.exists("/lasting"));
}
