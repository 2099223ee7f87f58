//! A stream that is cut, stalled or split.

use std::collections::HashSet;

use paddock::client::ErrorCode::ConnectionLoss;
use paddock::client::op::{AddWatch, Create, SetData};
use paddock::client::{EventType, State, Watcher};

use crate::fixture::{
    Chroot, Direction, Proxy, States, assert_events, assert_fails, code, connect, reconnect_after,
};
use crate::support::wait_until;

#[test]
fn a_write_whose_reply_is_lost_is_not_sent_again() {
    let chroot = Chroot::new();
    let ((proxy, client), observer) = (chroot.connect_through_proxy(), chroot.connect());
    let landed = || observer.get_data("/").unwrap().1.version;
    proxy.stall(Direction::Replies);
    let writes = [(); 10].map(|()| client.submit(SetData::new("/", "")));
    wait_until("the writes to land", || landed() == 10);
    reconnect_after(&client, || proxy.cut());
    assert_eq!(writes.map(|write| code(write.wait())), [ConnectionLoss; 10]);
    assert_eq!(landed(), 10);
}

#[test]
fn a_write_that_is_lost_on_its_way_is_not_sent_again() {
    let (proxy, client) = Chroot::new().connect_through_proxy();
    proxy.stall(Direction::Requests);
    let write = client.submit(Create::new("/a"));
    reconnect_after(&client, || proxy.cut());
    assert_fails(write.wait(), ConnectionLoss, "create", "/a");
    assert_eq!(client.exists("/a"), Ok(None));
}

#[test]
fn a_write_that_fails_during_a_disconnection_is_not_sent_after_it() {
    let (proxy, client) = Chroot::new().connect_through_proxy();
    proxy.outage(&client, || {
        wait_until("the client to notice", || client.state() == State::Connecting);
        assert_fails(client.create("/a", ""), ConnectionLoss, "create", "/a");
    });
    assert_eq!(client.exists("/a"), Ok(None));
}

#[test]
fn under_random_cuts_no_write_lands_twice_and_every_acknowledged_one_lands() {
    let chroot = Chroot::new();
    let (proxy, client) = chroot.connect_through_proxy();
    let mut acknowledged = Vec::new();
    for round in 0..20 {
        // Sequential, so that a second copy would not be refused.
        let create = |n| client.submit(Create::new(format!("/{round}.{n}-")).sequential());
        let (writes, cut_at) = (Vec::from_iter((0..100).map(create)), fastrand::usize(1..50));
        for (index, write) in writes.into_iter().enumerate() {
            if index == cut_at {
                reconnect_after(&client, || proxy.cut());
            }
            match write.wait() {
                Ok(created) => acknowledged.push(created.path),
                Err(error) => assert_eq!(error.code(), ConnectionLoss),
            }
        }
    }
    let landed: HashSet<_> = chroot.connect().get_children("/").unwrap().into_iter().collect();
    let distinct: HashSet<_> = landed.iter().map(|name| name.split('-').next()).collect();
    assert_eq!(distinct.len(), landed.len());
    assert!(acknowledged.len() >= 20);
    assert!(acknowledged.iter().all(|path| landed.contains(&path[1..])));
}

#[test]
fn a_short_stall_breaks_nothing() {
    for direction in [Direction::Requests, Direction::Replies] {
        let (proxy, client) = Chroot::new().connect_through_proxy();
        let states = States::of(&client);
        proxy.stall(direction);
        // More than the sockets hold.
        let writes = [(); 12].map(|()| client.submit(SetData::new("/", vec![0; 1_000_000])));
        proxy.restore();
        let versions = writes.map(|write| write.wait().unwrap().version);
        assert_eq!(Vec::from(versions), Vec::from_iter(1..=12));
        client.close();
        states.expect(&[State::Closed]);
    }
}

#[test]
fn a_stream_in_tiny_pieces_means_the_same() {
    let chroot = Chroot::new();
    let proxy = Proxy::to(chroot.address);
    proxy.split();
    let (client, (watcher, events)) = (connect(chroot.via(proxy.address)), Watcher::channel());
    client.run(AddWatch::recursive("/", &watcher)).unwrap();
    reconnect_after(&client, || proxy.cut());
    let data = Vec::from_iter(0..=255);
    let creates = ["/a", "/b"].map(|path| client.submit(Create::new(path).data(data.clone())));
    for created in creates.map(|create| create.wait().unwrap()) {
        assert_eq!(client.get_data(&created.path), Ok((data.clone(), created.stat)));
    }
    assert_events(&client, &events, &[(EventType::Created, "/a"), (EventType::Created, "/b")]);
}
