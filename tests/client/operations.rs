//! Each operation, alone and in a multi, and how it fails.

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

#[test]
fn the_parts_apply_in_order_under_one_zxid() {
    let client = Chroot::new().connect();
    client.create("/old", "").unwrap();
    let multi = Multi::new()
        .and(Create::new("/a"))
        .and(Create::new("/a/n-").sequential())
        .and(SetData::new("/a", "set").if_version(0))
        .and(Check::new("/a", 1))
        .and(Delete::new("/old"));
    let outcomes = client.run(multi).unwrap();

    let (data, stat) = client.get_data("/a").unwrap();
    assert_eq!((data.as_slice(), stat.mzxid), (&b"set"[..], stat.czxid));
    assert!(matches!(&outcomes[0], Outcome::Created { path, .. } if path == "/a"));
    let child = "/a/n-0000000000";
    let created = Outcome::Created { path: child.into(), stat: client.exists(child).unwrap() };
    let rest = [created, Outcome::DataSet(stat), Outcome::Checked, Outcome::Deleted];
    assert_eq!(outcomes[1..], rest);
    assert_eq!(client.exists("/old"), Ok(None));
}

#[test]
fn a_multi_creates_every_kind_of_node() {
    let client = Chroot::new().connect();
    let creates = [
        Create::new("/container").container(),
        Create::new("/ephemeral").ephemeral(),
        Create::new("/ttl").ttl(Duration::from_secs(3600)),
    ];
    assert_eq!(client.run(Multi::from_iter(creates)).unwrap().len(), 3);
    assert_eq!(client.get_children("/").unwrap(), ["container", "ephemeral", "ttl"]);
}

#[test]
fn a_failed_part_is_named_and_undoes_the_others() {
    let client = Chroot::new().connect();
    client.create("/a", "").unwrap();
    let failures: [(Part, _, _, _); 5] = [
        (Create::new("/a").into(), NodeExists, "create", "/a"),
        (Delete::new("/no").into(), NoNode, "delete", "/no"),
        (SetData::new("/a", "").if_version(7).into(), BadVersion, "setData", "/a"),
        (Check::new("/a", 7).into(), BadVersion, "check", "/a"),
        (Delete::new("relative").into(), BadArguments, "delete", "relative"),
    ];
    for (part, code, operation, path) in failures {
        let multi = Multi::new().and(Create::new("/before")).and(part).and(Create::new("/after"));
        let result = client.run(multi);
        assert_eq!(result.as_ref().unwrap_err().multi_index(), Some(1));
        assert_fails(result, code, operation, path);
        assert_eq!(client.get_children("/").unwrap(), ["a"]);
    }
}

#[test]
fn no_parts_give_no_outcomes() {
    let client = Chroot::new().connect();
    assert_eq!(client.run(Multi::new()), Ok(vec![]));
    assert_eq!(client.run(MultiRead::new()), Ok(vec![]));
}

#[test]
fn each_read_of_a_multi_read_succeeds_or_fails_alone() {
    let client = Chroot::new().connect();
    create_all(&client, &["/a", "/a/b"]);
    let stat = client.set_data("/a", "data").unwrap();
    let reads = MultiRead::new().get_data("/a").get_children("/no").get_children("/a");
    let [data, missing, children] = client.run(reads).unwrap().try_into().unwrap();
    assert_eq!(data, Ok(ReadOutcome::Data("data".into(), stat)));
    assert_eq!(missing.as_ref().unwrap_err().multi_index(), Some(1));
    assert_fails(missing, NoNode, "getChildren", "/no");
    assert_eq!(children, Ok(ReadOutcome::Children(vec!["b".into()])));
}
