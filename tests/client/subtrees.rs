//! Subtrees: recursive create and delete, and a chroot as seen from inside and from outside.

use std::thread;

use paddock::client::ErrorCode::*;
use paddock::client::op::{AddWatch, Create, GetAcl, GetEphemerals, SetAcl};
use paddock::client::{Acl, EventType, Perms, SessionId, Watcher};

use crate::fixture::{Chroot, assert_events, assert_fails, connect, create_all};

#[test]
fn missing_parents_are_empty_and_persistent_and_share_the_acl() {
    let client = Chroot::new().connect();
    let acl = [Acl::anyone(Perms::READ | Perms::CREATE | Perms::ADMIN)];
    let create = Create::new("/a/b/n-").data("leaf").acl(&acl).ephemeral().sequential();
    assert_eq!(client.create_with_parents(create).unwrap().path, "/a/b/n-0000000000");
    for parent in ["/a", "/a/b"] {
        let (found, stat) = client.run(GetAcl::new(parent)).unwrap();
        assert_eq!(found, acl);
        assert_eq!((stat.data_length, stat.ephemeral_owner), (0, SessionId(0)));
    }
}

#[test]
fn only_the_node_itself_must_be_new() {
    let client = Chroot::new().connect();
    client.create("/a", "kept").unwrap();
    client.create_with_parents(Create::new("/a/b/c")).unwrap();
    assert_fails(client.create_with_parents(Create::new("/a/b/c")), NodeExists, "create", "/a/b/c");
    assert_eq!(client.get_data("/a").unwrap().0, b"kept");
}

#[test]
fn threads_may_race_to_create_the_same_parents() {
    let client = &Chroot::new().connect();
    thread::scope(|scope| {
        for leaf in 0..8 {
            let create = Create::new(format!("/a/b/c/d/{leaf}"));
            scope.spawn(|| client.create_with_parents(create).unwrap());
        }
    });
    assert_eq!(client.get_children("/a/b/c/d").unwrap().len(), 8);
}

#[test]
fn a_subtree_is_listed_parents_first() {
    let client = Chroot::new().connect();
    create_all(&client, &["/a", "/a/z", "/a/b", "/a/b/c"]);
    assert_eq!(client.subtree("/").unwrap(), ["/", "/a", "/a/b", "/a/z", "/a/b/c"]);
}

#[test]
fn delete_all_takes_the_subtree_and_nothing_else() {
    let client = Chroot::new().connect();
    create_all(&client, &["/a", "/ab", "/a/z", "/a/b", "/a/b/c"]);
    client.run(Create::new("/a/unreadable").acl(&[Acl::anyone(Perms::WRITE)])).unwrap();
    client.delete_all("/a").unwrap();
    assert_eq!(client.subtree("/").unwrap(), ["/", "/ab"]);
    assert_fails(client.delete_all("/a"), NoNode, "getChildren", "/a");
    assert_fails(client.delete_all("/"), BadArguments, "delete", "/");
}

#[test]
fn delete_all_names_the_node_that_would_not_go() {
    let client = Chroot::new().connect();
    create_all(&client, &["/a", "/a/b", "/a/b/c"]);
    client.run(SetAcl::new("/a/b", &[Acl::anyone(Perms::READ)])).unwrap();
    assert_fails(client.delete_all("/a"), NoAuth, "delete", "/a/b/c");
}

#[test]
fn paths_lie_below_the_chroot() {
    let chroot = Chroot::new();
    let (inside, outside) = (chroot.connect(), connect(chroot.address));
    let created = inside.run(Create::new("/a").ephemeral()).unwrap();
    assert_eq!(created.path, "/a");
    assert_eq!(outside.exists(&format!("{}/a", chroot.root)), Ok(Some(created.stat)));
    assert_eq!(inside.exists("/"), outside.exists(&chroot.root));
    assert_eq!(inside.run(GetEphemerals::new("/")).unwrap(), ["/a"]);
}

#[test]
fn events_name_paths_as_the_client_does() {
    let chroot = Chroot::new();
    let (inside, outside) = (chroot.connect(), connect(chroot.address));
    let (watcher, events) = Watcher::channel();
    inside.run(AddWatch::recursive("/", &watcher)).unwrap();
    outside.create(&format!("{}-neighbour", chroot.root), "").unwrap();
    outside.create(&format!("{}/a", chroot.root), "").unwrap();
    outside.set_data(&chroot.root, "").unwrap();
    assert_events(&inside, &events, &[(EventType::Created, "/a"), (EventType::DataChanged, "/")]);
}

#[test]
fn a_missing_chroot_is_not_created_along_with_parents() {
    let chroot = Chroot::new();
    let client = connect(chroot.via(chroot.address) + "/missing");
    assert_eq!(client.exists("/"), Ok(None));
    let created = client.create_with_parents(Create::new("/a/b"));
    assert_fails(created, NoNode, "create", "/a");
}
