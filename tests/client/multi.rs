//! Several operations in one request.

use std::time::Duration;

use paddock::client::ErrorCode::*;
use paddock::client::op::*;

use crate::fixture::{Chroot, assert_fails, create_all};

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
