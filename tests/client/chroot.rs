//! A chroot, compared with the view of a client that has none.

use paddock::client::op::{AddWatch, Create, GetEphemerals};
use paddock::client::{ErrorCode, EventType, Watcher};

use crate::fixture::{Chroot, assert_events, assert_fails, connect};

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
    assert_fails(created, ErrorCode::NoNode, "create", "/a");
}
