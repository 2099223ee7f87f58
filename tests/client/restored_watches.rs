//! Watches across a reconnection.

use std::sync::mpsc::Receiver;

use paddock::client::EventType::{self, *};
use paddock::client::op::{AddWatch, Create, Exists, GetChildren, GetData, Multi, Part, SetData};
use paddock::client::{Client, Event, State, Watcher};

use crate::fixture::{
    AnyServer, Chroot, Proxy, assert_events, builder, connect, create_all, reconnect_after,
};

/// The events that [`change_all`] causes, in order.
const ALL_FIVE: [(EventType, &str); 5] = [
    (DataChanged, "/data"),
    (Created, "/exists"),
    (ChildrenChanged, "/children"),
    (Created, "/persistent"),
    (Created, "/recursive/child"),
];

fn watch_all(client: &Client) -> Receiver<Event> {
    let (watcher, events) = Watcher::channel();
    create_all(client, &["/data", "/children", "/recursive"]);
    client.run(GetData::new("/data").watch(&watcher)).unwrap();
    client.run(Exists::new("/exists").watch(&watcher)).unwrap();
    client.run(GetChildren::new("/children").watch(&watcher)).unwrap();
    client.run(AddWatch::persistent("/persistent", &watcher)).unwrap();
    client.run(AddWatch::recursive("/recursive", &watcher)).unwrap();
    events
}

fn change_all(client: &Client) {
    client.set_data("/data", "").unwrap();
    create_all(client, &["/exists", "/children/child", "/persistent", "/recursive/child"]);
}

#[test]
fn all_five_kinds_outlive_a_disconnection() {
    let (proxy, client) = Chroot::new().connect_through_proxy();
    let events = watch_all(&client);
    reconnect_after(&client, || proxy.cut());
    assert_events(&client, &events, &[]);
    change_all(&client);
    assert_events(&client, &events, &ALL_FIVE);
}

#[test]
fn all_five_kinds_outlive_a_restart() {
    let mut server = AnyServer::start();
    // A starting ZooKeeper may accept a connection and forget it. The client then waits for the
    // session timeout divided by the number of hosts.
    let client = connect(vec![server.address().to_string(); 20].join(","));
    let events = watch_all(&client);
    reconnect_after(&client, || server.restart());
    assert_events(&client, &events, &[]);
    change_all(&client);
    assert_events(&client, &events, &ALL_FIVE);
}

#[test]
fn only_one_shot_watches_report_what_they_missed() {
    let chroot = Chroot::new();
    let (proxy, client) = chroot.connect_through_proxy();
    let events = watch_all(&client);
    proxy.outage(&client, || change_all(&chroot.connect()));
    assert_events(&client, &events, &ALL_FIVE[..3]);
}

#[test]
fn exists_on_a_node_that_is_there_reports_a_missed_deletion() {
    let chroot = Chroot::new();
    let ((proxy, client), (watcher, events)) = (chroot.connect_through_proxy(), Watcher::channel());
    client.create("/a", "").unwrap();
    client.run(Exists::new("/a").watch(&watcher)).unwrap();
    proxy.outage(&client, || chroot.connect().delete("/a").unwrap());
    assert_events(&client, &events, &[(Deleted, "/a")]);
}

#[test]
fn with_restoring_off_a_disconnection_ends_every_watch() {
    let chroot = Chroot::new();
    let proxy = Proxy::to(chroot.address);
    let client = builder(chroot.via(proxy.address)).restore_watches(false).connect().unwrap();
    let events = watch_all(&client);
    reconnect_after(&client, || proxy.cut());
    change_all(&client);
    assert_eq!(Vec::from_iter(events.try_iter()), [Event::State(State::Connecting)]);
}

#[test]
fn fifty_thousand_watches_all_fire_after_a_restart() {
    let mut server = AnyServer::start();
    let proxy = Proxy::to(server.address());
    let (client, (watcher, events)) = (connect(proxy.address), Watcher::channel());
    // Together they are longer than any one request may be.
    let paths = Vec::from_iter((0..50_000).map(|n| format!("/one-of-fifty-thousand-{n:05}")));
    let (present, absent) = paths.split_at(paths.len() / 2);
    let write = |paths: &[String], part: fn(&str) -> Part| {
        for batch in paths.chunks(1000) {
            client.run(Multi::from_iter(batch.iter().map(|path| part(path)))).unwrap();
        }
    };
    write(present, |path| Create::new(path).into());
    let reads = paths.iter().map(|path| client.submit(Exists::new(path).watch(&watcher)));
    Vec::from_iter(reads).into_iter().for_each(|read| _ = read.wait().unwrap());

    proxy.outage(&client, || server.restart());
    assert_events(&client, &events, &[]);

    write(present, |path| SetData::new(path, "").into());
    write(absent, |path| Create::new(path).into());
    let changed = present.iter().map(|path| (DataChanged, path.as_str()));
    let created = absent.iter().map(|path| (Created, path.as_str()));
    assert_events(&client, &events, &Vec::from_iter(changed.chain(created)));
}
