//! The cache recipe.

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, RecvTimeoutError};

use paddock::client::Client;
use paddock::client::ErrorCode::{NoNode, NodeExists};
use paddock::client::op::{Create, Multi};
use paddock::client::recipes::{Cache, Change};

use crate::fixture::{Chroot, Proxy, builder, create_all, next};
use crate::support::{PATIENCE, wait_until};

fn describe_next(changes: &Receiver<Change>) -> String {
    match next(changes) {
        Change::Created(node) => format!("created {}", node.path),
        Change::Updated(node) => format!("updated {}", node.path),
        Change::Deleted(node) => format!("deleted {}", node.path),
    }
}

fn on_server(client: &Client, root: &str) -> BTreeMap<String, Vec<u8>> {
    let paths = client.subtree(root).unwrap().into_iter();
    paths.map(|path| (path.clone(), client.get_data(&path).unwrap().0)).collect()
}

fn in_cache(cache: &Cache) -> BTreeMap<String, Vec<u8>> {
    cache.nodes().iter().map(|node| (node.path.clone(), node.data.clone())).collect()
}

#[test]
fn a_cache_starts_with_its_subtree_and_nothing_else() {
    let client = Chroot::new().connect();
    create_all(&client, &["/a", "/ab", "/a/b", "/a/b/c", "/a/b-2"]);
    let cache = Cache::start(&client, "/a").unwrap();
    assert_eq!(in_cache(&cache), on_server(&client, "/a"));
    let children = Vec::from_iter(cache.children("/a").iter().map(|node| node.path.clone()));
    assert_eq!(children, ["/a/b", "/a/b-2"]);
    assert!(cache.is_following());
}

#[test]
fn a_cache_starts_with_more_nodes_than_it_reads_at_a_time() {
    let client = Chroot::new().connect();
    client.run(Multi::from_iter((0..2500).map(|n| Create::new(format!("/{n}"))))).unwrap();
    assert_eq!(Cache::start(&client, "/").unwrap().children("/").len(), 2500);
}

#[test]
fn children_are_found_on_either_side_of_a_siblings_descendants() {
    let client = Chroot::new().connect();
    create_all(&client, &["/a", "/a.", "/a./x", "/a/x", "/a/x/y", "/a/z", "/a0", "/a0/x", "/b"]);
    let children = Cache::start(&client, "/").unwrap().children("/");
    assert_eq!(Vec::from_iter(children.iter().map(|node| &node.path)), ["/a", "/a.", "/a0", "/b"]);
}

#[test]
fn a_subscriber_hears_of_each_change() {
    let client = Chroot::new().connect();
    let cache = Cache::start(&client, "/a").unwrap();
    let changes = cache.subscribe();
    client.create("/a", "1").unwrap();
    assert_eq!(describe_next(&changes), "created /a");
    client.set_data("/a", "2").unwrap();
    assert_eq!(describe_next(&changes), "updated /a");
    assert_eq!(cache.get("/a").unwrap().data, b"2");
    client.delete("/a").unwrap();
    assert_eq!(describe_next(&changes), "deleted /a");
    assert_eq!(cache.get("/a"), None);
}

#[test]
fn changes_missed_during_a_disconnection_are_reported_after_it() {
    let chroot = Chroot::new();
    let ((proxy, client), writer) = (chroot.connect_through_proxy(), chroot.connect());
    create_all(&writer, &["/gone", "/gone/child", "/reborn", "/same", "/set"]);
    let cache = Cache::start(&client, "/").unwrap();
    let changes = cache.subscribe();
    assert_eq!(changes.try_iter().count(), 6);
    proxy.outage(&client, || {
        wait_until("the cache to notice", || !cache.is_following());
        writer.delete_all("/gone").unwrap();
        writer.delete("/reborn").unwrap();
        create_all(&writer, &["/new", "/reborn"]);
        writer.set_data("/set", "new").unwrap();
    });
    let expected = "deleted /gone/child, deleted /gone, created /new, \
                    deleted /reborn, created /reborn, updated /set";
    assert_eq!([(); 6].map(|()| describe_next(&changes)).join(", "), expected);
    wait_until("the cache to follow again", || cache.is_following());
    assert_eq!(in_cache(&cache), on_server(&writer, "/"));
}

#[test]
fn a_cache_converges_after_random_changes_and_cuts() {
    for restore_watches in [true, false] {
        let chroot = Chroot::new();
        let (proxy, writer) = (Proxy::to(chroot.address), chroot.connect());
        let client = builder(chroot.via(proxy.address)).restore_watches(restore_watches);
        let cache = Cache::start(&client.connect().unwrap(), "/").unwrap();
        for step in 0..1000 {
            let path: String =
                (0..fastrand::u8(1..=3)).map(|_| format!("/{}", fastrand::u8(..3))).collect();
            let outcome = match fastrand::u8(..4) {
                0 => writer.delete_all(&path),
                1 => writer.set_data(&path, step.to_string()).map(drop),
                _ => writer.create(&path, step.to_string()).map(drop),
            };
            let failure = outcome.err().map(|error| error.code());
            assert!(matches!(failure, None | Some(NoNode | NodeExists)), "{failure:?}");
            if fastrand::u8(..100) == 0 {
                proxy.cut();
            }
        }
        let expected = on_server(&writer, "/");
        wait_until("the cache to converge", || in_cache(&cache) == expected);
    }
}

#[test]
fn dropping_a_cache_leaves_another_of_the_same_subtree_working() {
    let client = Chroot::new().connect();
    let [dropped, kept] = [(); 2].map(|()| Cache::start(&client, "/a").unwrap());
    drop(dropped);
    client.create("/a", "").unwrap();
    assert_eq!(describe_next(&kept.subscribe()), "created /a");
}

#[test]
fn a_cache_ends_with_its_session() {
    let chroot = Chroot::new();
    let (proxy, client) = chroot.connect_through_proxy();
    let cache = Cache::start(&client, "/a").unwrap();
    let changes = cache.subscribe();
    chroot.expire(&client, &proxy);
    assert_eq!(changes.recv_timeout(PATIENCE), Err(RecvTimeoutError::Disconnected));
    assert!(!cache.is_following());
}
