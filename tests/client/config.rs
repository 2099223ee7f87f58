//! Reading, watching and changing an ensemble's members.

use paddock::client::op::{AddAuth, GetConfig, Reconfig, SyncPath};
use paddock::client::{ErrorCode, EventType, Watcher};
use paddock::{MemberId, Membership};

use crate::fixture::{Chroot, ZooKeeper, assert_events, assert_fails, builder, code, connect};

#[test]
fn a_single_server_has_no_members_to_change() {
    let client = Chroot::new().connect();
    assert_eq!(client.run(GetConfig::new()).unwrap().0, "");
    assert_fails(client.run(Reconfig::new().leave(1)), ErrorCode::ReconfigDisabled, "reconfig", "");
}

#[test]
fn a_change_that_the_server_would_misread_is_not_sent() {
    let client = Chroot::new().connect();
    let mixed = Reconfig::replace_with("server.1=127.0.0.1:1:2").leave(1);
    for request in [Reconfig::new(), Reconfig::replace_with(""), mixed] {
        assert_eq!(code(client.run(request)), ErrorCode::BadArguments);
    }
}

#[test]
#[ignore = "needs Java"]
fn zookeepers_members_are_read_watched_and_changed() {
    let servers = ZooKeeper::trio();
    let admin = builder(servers[0].address).auth(AddAuth::digest("super", "test"));
    let admin = admin.connect().unwrap();
    admin.create("/app", "").unwrap();
    let guest = connect(format!("{}/app", servers[0].address));
    let (watcher, events) = Watcher::channel();
    let (text, _) = guest.run(GetConfig::new().watch(&watcher)).unwrap();
    let three: Membership = text.parse().unwrap();
    assert_eq!((three.to_string(), three.voters().count()), (text, 3));

    // Removing the leader would break the connections.
    let id = MemberId(if servers[2].has_mode("leader") { 2 } else { 3 });
    let shrink = Reconfig::new().leave(id);
    assert_eq!(code(guest.run(shrink.clone())), ErrorCode::NoAuth);
    let stale = shrink.clone().if_version(three.version + 1);
    assert_eq!(code(admin.run(stale)), ErrorCode::BadVersion);
    let (text, stat) = admin.run(shrink.if_version(three.version)).unwrap();
    let two: Membership = text.parse().unwrap();
    assert_eq!((two.voters().count(), two.version), (2, stat.mzxid.0));
    assert_events(&guest, &events, &[(EventType::DataChanged, "/zookeeper/config")]);

    let line = format!("server.{id}={}", three.members[&id]);
    let members_after = |request| {
        admin.run(request).unwrap();
        guest.run(SyncPath::new("/")).unwrap();
        guest.run(GetConfig::new()).unwrap().0.parse::<Membership>().unwrap().members
    };
    assert_eq!(members_after(Reconfig::new().join(line)), three.members);
    assert_eq!(members_after(Reconfig::replace_with(&two)), two.members);
}
