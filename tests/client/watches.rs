//! Setting and removing watches.

use paddock::client::EventType::*;
use paddock::client::op::{AddWatch, Exists, GetChildren, GetData, RemoveWatches};
use paddock::client::{Client, ErrorCode, Event, WatchKind, Watcher};

use crate::fixture::{Chroot, assert_events, assert_fails, create_all};

/// Makes `/a` and a child, sets each, and deletes them.
fn create_set_and_delete(client: &Client) {
    create_all(client, &["/a", "/a/b"]);
    client.set_data("/a", "").unwrap();
    client.set_data("/a/b", "").unwrap();
    client.delete_all("/a").unwrap();
}

#[test]
fn a_one_shot_watch_fires_once() {
    let (client, (watcher, events)) = (Chroot::new().connect(), Watcher::channel());
    client.run(Exists::new("/a").watch(&watcher)).unwrap();
    client.run(GetChildren::new("/").watch(&watcher)).unwrap();
    create_set_and_delete(&client);
    assert_events(&client, &events, &[(Created, "/a"), (ChildrenChanged, "/")]);
}

#[test]
fn an_event_comes_before_the_result_that_shows_its_change() {
    let (client, (watcher, events)) = (Chroot::new().connect(), Watcher::channel());
    client.run(GetData::new("/").watch(&watcher)).unwrap();
    let zxid = Some(client.set_data("/", "").unwrap().mzxid);
    assert_eq!(events.try_recv(), Ok(Event::Node { kind: DataChanged, path: "/".into(), zxid }));
}

#[test]
fn a_failed_read_sets_no_watch() {
    let (client, (watcher, events)) = (Chroot::new().connect(), Watcher::channel());
    client.run(GetData::new("/a").watch(&watcher)).unwrap_err();
    client.run(GetChildren::new("/a").watch(&watcher)).unwrap_err();
    // Another watcher makes the server send the events.
    client.run(AddWatch::persistent("/a", &Watcher::channel().0)).unwrap();
    create_set_and_delete(&client);
    assert_events(&client, &events, &[]);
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
fn a_persistent_watch_follows_one_node() {
    let (client, (watcher, events)) = (Chroot::new().connect(), Watcher::channel());
    client.run(AddWatch::persistent("/a", &watcher)).unwrap();
    create_set_and_delete(&client);
    let kinds = [Created, ChildrenChanged, DataChanged, ChildrenChanged, Deleted];
    assert_events(&client, &events, &kinds.map(|kind| (kind, "/a")));
}

#[test]
fn a_recursive_watch_follows_a_subtree() {
    let (client, (watcher, events)) = (Chroot::new().connect(), Watcher::channel());
    client.run(AddWatch::recursive("/a", &watcher)).unwrap();
    create_set_and_delete(&client);
    let life = [(Created, "/a"), (Created, "/a/b"), (DataChanged, "/a"), (DataChanged, "/a/b")];
    assert_events(&client, &events, &[&life[..], &[(Deleted, "/a/b"), (Deleted, "/a")]].concat());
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
