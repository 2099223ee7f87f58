//! How a session begins, moves between clients, and ends.

use std::time::Duration;

use paddock::client::ErrorCode::*;
use paddock::client::op::{Create, Exists, GetEphemerals};
use paddock::client::{Event, State, Watcher};

use crate::fixture::{
    Chroot, Direction, Proxy, SHORT_TIMEOUT, States, assert_fails, builder, code,
};
use crate::support::{PATIENCE, wait_until};

#[test]
fn a_state_watcher_hears_of_the_whole_life_of_a_client() {
    let (watcher, events) = Watcher::channel();
    drop(Chroot::new().builder().watch_state(&watcher).connect().unwrap());
    let life = [State::Connected, State::Closed].map(Event::State);
    assert_eq!(Vec::from_iter(events.try_iter()), life);
}

#[test]
fn the_timeout_is_the_one_that_the_server_granted() {
    let client = Chroot::new().builder().session_timeout(Duration::MAX).connect().unwrap();
    assert_eq!(client.session_timeout(), 4 * PATIENCE);
}

#[test]
fn close_follows_earlier_requests_and_ends_the_session_for_every_clone() {
    let chroot = Chroot::new();
    let client = chroot.connect();
    let earlier = [Create::new("/ephemeral").ephemeral(), Create::new("/persistent")];
    let earlier = earlier.map(|create| client.submit(create));
    client.clone().close();
    assert_eq!(earlier.map(|create| create.wait().is_ok()), [true; 2]);
    assert_eq!(client.state(), State::Closed);
    assert_fails(client.exists("/"), SessionExpired, "exists", "/");
    assert_eq!(chroot.connect().get_children("/").unwrap(), ["persistent"]);
}

#[test]
fn the_session_lasts_until_the_last_clone_is_dropped() {
    let chroot = Chroot::new();
    let (client, observer) = (chroot.connect(), chroot.connect());
    let clone = client.clone();
    drop(client);
    clone.run(Create::new("/mine").ephemeral()).unwrap();
    drop(clone);
    assert_eq!(observer.exists("/mine"), Ok(None));
}

#[test]
fn close_needs_no_server() {
    let (proxy, client) = Chroot::new().connect_through_proxy();
    let states = States::of(&client);
    proxy.go_down();
    states.expect(&[State::Connecting]);
    client.close();
    states.expect(&[State::Closed]);
}

#[test]
fn a_session_is_resumed_only_with_its_password_and_a_wrong_one_does_it_no_harm() {
    let chroot = Chroot::new();
    let first = chroot.connect();
    first.run(Create::new("/mine").ephemeral()).unwrap();
    let key = first.detach().unwrap();
    let mut wrong = key.clone();
    wrong.password[0] ^= 1;
    assert_eq!(code(chroot.builder().resume(wrong).connect()), SessionExpired);
    let second = chroot.builder().resume(key.clone()).connect().unwrap();
    assert_eq!(second.session(), Some(key));
    assert_eq!(second.run(GetEphemerals::new("/")).unwrap(), ["/mine"]);
}

#[test]
fn an_expired_session_is_reported_to_watchers_and_never_replaced() {
    let chroot = Chroot::new();
    let ((proxy, client), (watcher, events)) = (chroot.connect_through_proxy(), Watcher::channel());
    client.run(Exists::new("/a").watch(&watcher)).unwrap();
    chroot.expire(&client, &proxy);
    assert_fails(client.create("/a", ""), SessionExpired, "create", "/a");
    let received = Vec::from_iter(events.try_iter());
    assert_eq!(received, [State::Connecting, State::Expired].map(Event::State));
}

#[test]
fn a_client_that_is_cut_off_notices_the_expiry_by_itself() {
    let chroot = Chroot::new();
    let (proxy, observer) = (Proxy::to(chroot.address), chroot.connect());
    let client =
        builder(chroot.via(proxy.address)).session_timeout(SHORT_TIMEOUT).connect().unwrap();
    client.run(Create::new("/mine").ephemeral()).unwrap();
    let states = States::of(&client);
    proxy.stall(Direction::Requests);
    proxy.stall(Direction::Replies);
    assert_eq!(code(client.exists("/")), ConnectionLoss);
    states.expect(&[State::Connecting, State::Expired]);
    wait_until("the server to agree", || observer.exists("/mine") == Ok(None));
}
