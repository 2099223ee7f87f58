//! A chroot, compared with the view of a client that has none.

use paddock::client::op::{AddWatch, Create, GetEphemerals};
use paddock::client::{ErrorCode, EventType, Watcher};

use crate::fixture::{Site, assert_fails, assert_told, connect};

#[test]
fn paths_lie_below_the_chroot() {
    let site = Site::new();
    let (inside, outside) = (site.connect(), connect(site.address));
    let created = inside.run(Create::new("/a").ephemeral()).unwrap();
    assert_eq!(created.path, "/a");
    assert_eq!(outside.exists(&format!("{}/a", site.root)), Ok(Some(created.stat)));
    assert_eq!(inside.exists("/"), outside.exists(&site.root));
    assert_eq!(inside.run(GetEphemerals::new("/")).unwrap(), ["/a"]);
}

#[test]
fn events_name_paths_as_the_client_does() {
    let site = Site::new();
    let (inside, outside) = (site.connect(), connect(site.address));
    let (watcher, events) = Watcher::channel();
    inside.run(AddWatch::recursive("/", &watcher)).unwrap();
    outside.create(&format!("{}-neighbour", site.root), "").unwrap();
    outside.create(&format!("{}/a", site.root), "").unwrap();
    outside.set_data(&site.root, "").unwrap();
    assert_told(&inside, &events, &[(EventType::Created, "/a"), (EventType::DataChanged, "/")]);
}

#[test]
fn a_missing_chroot_is_not_created_along_with_parents() {
    let site = Site::new();
    let client = connect(site.via(site.address) + "/missing");
    assert_eq!(client.exists("/"), Ok(None));
    let created = client.create_with_parents(Create::new("/a/b"));
    assert_fails(created, ErrorCode::NoNode, "create", "/a");
}
