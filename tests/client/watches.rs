//! Setting and removing watches, and restoring them after a reconnection.

use std::sync::mpsc::Receiver;

use paddock::client::EventType::{self, *};
use paddock::client::op::*;
use paddock::client::{Client, ErrorCode, Event, State, WatchKind, Watcher};

use crate::fixture::{
    AnyServer, Chroot, Proxy, assert_events, assert_fails, builder, connect, create_all,
    reconnect_after,
};

/// Sets watches, and checks their events while `/a` and a child are created, set and deleted.
#[track_caller]
fn assert_life_reports(expected: &[(EventType, &str)], watch: impl FnOnce(&Client, &Watcher)) {
    let (client, (watcher, events)) = (Chroot::new().connect(), Watcher::channel());
    watch(&client, &watcher);
    create_all(&client, &["/a", "/a/b"]);
    client.set_data("/a", "").unwrap();
    client.set_data("/a/b", "").unwrap();
    client.delete_all("/a").unwrap();
    assert_events(&client, &events, expected);
}

#[test]
fn a_one_shot_watch_fires_once() {
    assert_life_reports(&[(Created, "/a"), (ChildrenChanged, "/")], |client, watcher| {
        client.run(Exists::new("/a").watch(watcher)).unwrap();
        client.run(GetChildren::new("/").watch(watcher)).unwrap();
    });
}

#[test]
fn a_failed_read_sets_no_watch() {
    assert_life_reports(&[], |client, watcher| {
        client.run(GetData::new("/a").watch(watcher)).unwrap_err();
        client.run(GetChildren::new("/a").watch(watcher)).unwrap_err();
        // Another watcher makes the server send the events.
        client.run(AddWatch::persistent("/a", &Watcher::channel().0)).unwrap();
    });
}

#[test]
fn a_persistent_watch_follows_one_node_and_a_recursive_one_a_subtree() {
    let kinds = [Created, ChildrenChanged, DataChanged, ChildrenChanged, Deleted];
    assert_life_reports(&kinds.map(|kind| (kind, "/a")), |client, watcher| {
        client.run(AddWatch::persistent("/a", watcher)).unwrap();
    });
    let life = [(Created, "/a"), (Created, "/a/b"), (DataChanged, "/a"), (DataChanged, "/a/b")];
    let life = [&life[..], &[(Deleted, "/a/b"), (Deleted, "/a")]].concat();
    assert_life_reports(&life, |client, watcher| {
        client.run(AddWatch::recursive("/a", watcher)).unwrap();
    });
}

#[test]
fn an_event_comes_before_the_result_that_shows_its_change() {
    let (client, (watcher, events)) = (Chroot::new().connect(), Watcher::channel());
    client.run(GetData::new("/").watch(&watcher)).unwrap();
    let zxid = Some(client.set_data("/", "").unwrap().mzxid);
    assert_eq!(events.try_recv(), Ok(Event::Node { kind: DataChanged, path: "/".into(), zxid }));
}

#[test]
fn each_watcher_hears_of_an_event_once() {
    let client = Chroot::new().connect();
    client.create("/a", "").unwrap();
    let channels = [Watcher::channel(), Watcher::channel()];
    for (watcher, _) in &channels {
        client.run(Exists::new("/a").watch(watcher)).unwrap();
        client.run(GetData::new("/a").watch(watcher)).unwrap();
        client.run(GetChildren::new("/a").watch(watcher)).unwrap();
    }
    client.delete("/a").unwrap();
    for (_, events) in &channels {
        assert_events(&client, events, &[(Deleted, "/a")]);
    }
}

#[test]
fn removing_one_kind_of_watch_leaves_the_others() {
    use WatchKind::*;
    let (chroot, kinds) = (Chroot::new(), [Data, Children, Persistent, Recursive]);
    for removed in [Data, Children, Persistent, Recursive, Any] {
        let (client, channels) = (chroot.connect(), kinds.map(|_| Watcher::channel()));
        client.create("/a", "").unwrap();
        client.run(GetData::new("/a").watch(&channels[0].0)).unwrap();
        client.run(GetChildren::new("/a").watch(&channels[1].0)).unwrap();
        client.run(AddWatch::persistent("/a", &channels[2].0)).unwrap();
        client.run(AddWatch::recursive("/a", &channels[3].0)).unwrap();
        client.run(RemoveWatches::new("/a", removed)).unwrap();
        client.delete("/a").unwrap();
        let fired = channels.each_ref().map(|(_, events)| events.try_recv().is_ok());
        assert_eq!(fired, kinds.map(|kind| ![kind, Any].contains(&removed)), "{removed:?}");
    }
}

#[test]
fn removing_one_watcher_leaves_the_others() {
    let client = Chroot::new().connect();
    let [(leaving, left), (staying, stayed)] = [Watcher::channel(), Watcher::channel()];
    client.run(Exists::new("/a").watch(&leaving)).unwrap();
    client.run(Exists::new("/a").watch(&staying)).unwrap();
    client.run(RemoveWatches::new("/a", WatchKind::Data).only(&leaving)).unwrap();
    client.create("/a", "").unwrap();
    assert_events(&client, &left, &[]);
    assert_events(&client, &stayed, &[(Created, "/a")]);
}

#[test]
fn a_watch_set_while_the_last_is_being_removed_works() {
    let client = Chroot::new().connect();
    let [(old, _), (new, events)] = [Watcher::channel(), Watcher::channel()];
    client.run(AddWatch::recursive("/", &old)).unwrap();
    let removal = client.submit(RemoveWatches::new("/", WatchKind::Recursive).only(&old));
    client.run(AddWatch::recursive("/", &new)).unwrap();
    removal.wait().unwrap();
    client.create("/a", "").unwrap();
    assert_events(&client, &events, &[(Created, "/a")]);
}

#[test]
fn removing_a_watch_that_is_not_set_fails() {
    let client = Chroot::new().connect();
    client.run(Exists::new("/a").watch(&Watcher::channel().0)).unwrap();
    let stranger = RemoveWatches::new("/a", WatchKind::Data).only(&Watcher::channel().0);
    for removal in [RemoveWatches::new("/a", WatchKind::Children), stranger] {
        assert_fails(client.run(removal), ErrorCode::NoWatcher, "removeWatches", "/a");
    }
}

#[test]
fn a_watch_removed_during_a_disconnection_stays_removed() {
    let (proxy, client) = Chroot::new().connect_through_proxy();
    let (watcher, events) = Watcher::channel();
    client.run(AddWatch::recursive("/", &watcher)).unwrap();
    proxy.outage(&client, || client.run(RemoveWatches::new("/", WatchKind::Any)).unwrap());
    client.create("/a", "").unwrap();
    assert_events(&client, &events, &[]);
}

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

/// Checks that `fault` fires none of the five kinds of watch, and that each still works after it.
fn assert_all_outlive(client: &Client, fault: impl FnOnce()) {
    let events = watch_all(client);
    reconnect_after(client, fault);
    assert_events(client, &events, &[]);
    change_all(client);
    assert_events(client, &events, &ALL_FIVE);
}

#[test]
fn all_five_kinds_outlive_a_disconnection_and_a_restart() {
    let (proxy, client) = Chroot::new().connect_through_proxy();
    assert_all_outlive(&client, || proxy.cut());

    let mut server = AnyServer::start();
    // A starting ZooKeeper may accept a connection and forget it. The client then waits for the
    // session timeout divided by the number of hosts.
    let client = connect(vec![server.address().to_string(); 20].join(","));
    assert_all_outlive(&client, || server.restart());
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
