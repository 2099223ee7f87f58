//! Each operation on one node, and how it fails.

use std::time::Duration;

use paddock::client::ErrorCode::*;
use paddock::client::op::*;

use crate::fixture::{Chroot, assert_fails, create_all, reconnect_after};
use crate::support::wait_until;

#[test]
fn every_read_gives_what_was_created() {
    let client = Chroot::new().connect();
    let data = Vec::from_iter(0..=255);
    let Created { path, stat } = client.create("/né 字", data.clone()).unwrap();
    assert_eq!((path.as_str(), stat.version, stat.data_length), ("/né 字", 0, 256));
    assert_eq!(client.get_data(&path), Ok((data, stat)));
    assert_eq!(client.exists(&path), Ok(Some(stat)));
    assert_eq!(client.run(GetChildren::new(&path)), Ok((vec![], stat)));
    assert_eq!(client.run(GetAcl::new(&path)).unwrap().1, stat);
    assert_eq!(client.run(SyncPath::new(&path)), Ok(()));
}

#[test]
fn a_missing_node_is_named_in_the_error() {
    let client = Chroot::new().connect();
    assert_eq!(client.exists("/no"), Ok(None));
    assert_fails(client.create("/no/child", ""), NoNode, "create", "/no/child");
    assert_fails(client.get_data("/no"), NoNode, "getData", "/no");
    assert_fails(client.set_data("/no", ""), NoNode, "setData", "/no");
    assert_fails(client.get_children("/no"), NoNode, "getChildren", "/no");
    assert_fails(client.delete("/no"), NoNode, "delete", "/no");
    assert_fails(client.run(GetAcl::new("/no")), NoNode, "getACL", "/no");
    let acl = ["world:anyone:r".parse().unwrap()];
    assert_fails(client.run(SetAcl::new("/no", &acl)), NoNode, "setACL", "/no");
    let count = client.run(GetAllChildrenNumber::new("/no"));
    assert_fails(count, NoNode, "getAllChildrenNumber", "/no");
}

#[test]
fn the_shape_of_the_tree_is_enforced() {
    let client = Chroot::new().connect();
    create_all(&client, &["/a", "/a/b"]);
    client.run(Create::new("/leaf").ephemeral()).unwrap();
    assert_fails(client.create("/a", ""), NodeExists, "create", "/a");
    assert_fails(client.create("/leaf/x", ""), NoChildrenForEphemerals, "create", "/leaf/x");
    assert_fails(client.delete("/a"), NotEmpty, "delete", "/a");
    assert_eq!(client.delete("/a").unwrap_err().to_string(), "delete /a: the node has children");
}

#[test]
fn a_bad_path_is_refused() {
    let client = Chroot::new().connect();
    for path in ["", "a", "/a/", "//a", "/a/../b", "/.", "/a\0"] {
        assert_fails(client.create(path, ""), BadArguments, "create", path);
        assert_fails(client.create_with_parents(Create::new(path)), BadArguments, "create", path);
        assert_fails(client.exists(path), BadArguments, "exists", path);
        assert_fails(client.delete_all(path), BadArguments, "getChildren", path);
    }
}

#[test]
fn a_conditional_write_needs_the_current_version() {
    let client = Chroot::new().connect();
    client.create("/a", "0").unwrap();
    assert_eq!(client.run(SetData::new("/a", "1").if_version(0)).unwrap().version, 1);
    assert_fails(client.run(SetData::new("/a", "2").if_version(0)), BadVersion, "setData", "/a");
    assert_fails(client.run(Delete::new("/a").if_version(0)), BadVersion, "delete", "/a");
    assert_eq!(client.get_data("/a").unwrap().0, b"1");
    client.run(Delete::new("/a").if_version(1)).unwrap();
    assert_eq!(client.exists("/a"), Ok(None));
}

#[test]
fn sequential_nodes_are_numbered_in_order() {
    let client = Chroot::new().connect();
    let create = |create: Create| client.run(create.sequential()).unwrap().path;
    assert_eq!(create(Create::new("/n-")), "/n-0000000000");
    assert_eq!(create(Create::new("/n-").ephemeral()), "/n-0000000001");
    assert_eq!(create(Create::new("/").ttl(Duration::from_secs(3600))), "/0000000002");
    let container = Create::new("/n-").container().sequential();
    assert_fails(client.run(container), BadArguments, "create", "/n-");
}

#[test]
fn children_are_listed_and_descendants_counted() {
    let client = Chroot::new().connect();
    create_all(&client, &["/a", "/a/z", "/a/b", "/a/b/c"]);
    assert_eq!(client.get_children("/a").unwrap(), ["b", "z"]);
    assert_eq!(client.run(GetChildren::new("/a")).unwrap().1.num_children, 2);
    assert_eq!(client.run(GetAllChildrenNumber::new("/a")), Ok(3));
}

#[test]
fn a_session_lists_only_its_own_ephemeral_nodes() {
    let chroot = Chroot::new();
    let (client, other) = (chroot.connect(), chroot.connect());
    for (owner, path) in [(&client, "/ab"), (&client, "/b"), (&other, "/ac")] {
        let stat = owner.run(Create::new(path).ephemeral()).unwrap().stat;
        assert_eq!(stat.ephemeral_owner, owner.session().unwrap().id);
    }
    assert_eq!(client.run(GetEphemerals::new("/a")).unwrap(), ["/ab"]);
    assert_eq!(client.run(GetEphemerals::new("/")).unwrap().len(), 2);
}

#[test]
fn an_emptied_container_and_an_expired_ttl_node_are_deleted() {
    let client = Chroot::new().connect();
    client.create("/persistent", "").unwrap();
    client.run(Create::new("/ttl").ttl(Duration::from_millis(1))).unwrap();
    client.run(Create::new("/container").container()).unwrap();
    client.create("/container/child", "").unwrap();
    client.delete("/container/child").unwrap();
    wait_until("both to go", || client.get_children("/").unwrap() == ["persistent"]);
}

#[test]
fn nearly_a_megabyte_of_data_comes_back_intact() {
    let client = Chroot::new().connect();
    let data: Vec<_> = (0..1_000_000).map(|_| fastrand::u8(..)).collect();
    client.create("/big", data.clone()).unwrap();
    assert!(client.get_data("/big").unwrap().0 == data);
}

#[test]
fn a_request_over_the_limit_costs_the_connection_but_not_the_session() {
    let client = Chroot::new().connect();
    client.run(Create::new("/mine").ephemeral()).unwrap();
    reconnect_after(&client, || {
        assert_fails(client.create("/huge", vec![0; 2 << 20]), ConnectionLoss, "create", "/huge");
    });
    assert_eq!(client.get_children("/").unwrap(), ["mine"]);
}
