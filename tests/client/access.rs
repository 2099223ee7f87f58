//! ACLs and credentials.

use paddock::client::ErrorCode::*;
use paddock::client::op::{AddAuth, Create, GetAcl, GetData, SetAcl, WhoAmI};
use paddock::client::{Acl, Client, EventType, Perms, State, Watcher};

use crate::fixture::{
    Chroot, Proxy, States, assert_events, assert_fails, builder, code, reconnect_after,
};

fn users(client: &Client) -> Vec<String> {
    let identities = client.run(WhoAmI).unwrap().into_iter();
    let mut users: Vec<_> = identities.map(|id| format!("{}:{}", id.scheme, id.user)).collect();
    users.sort();
    users
}

#[test]
fn only_the_right_password_opens_a_node() {
    let client = Chroot::new().connect();
    client.run(Create::new("/a").acl(&[Acl::digest("ann", "right", Perms::READ)])).unwrap();
    client.run(AddAuth::digest("ann", "wrong")).unwrap();
    assert_fails(client.get_data("/a"), NoAuth, "getData", "/a");
    client.run(AddAuth::digest("ann", "right")).unwrap();
    client.get_data("/a").unwrap();
    assert_fails(client.set_data("/a", ""), NoAuth, "setData", "/a");
}

#[test]
fn the_creator_is_whoever_the_client_has_proved_to_be() {
    let client = Chroot::new().connect();
    let create = Create::new("/a").acl(&[Acl::creator(Perms::ALL)]);
    assert_fails(client.run(create.clone()), InvalidAcl, "create", "/a");
    client.run(AddAuth::digest("ann", "secret")).unwrap();
    client.run(create).unwrap();
    let acl = client.run(GetAcl::new("/a")).unwrap().0;
    assert_eq!(acl, [Acl::digest("ann", "secret", Perms::ALL)]);
}

#[test]
fn an_acl_is_replaced_only_by_a_valid_one_at_the_current_version() {
    let client = Chroot::new().connect();
    client.create("/a", "").unwrap();
    let acl = [Acl::anyone(Perms::ADMIN), Acl::new("ip", "127.0.0.0/8", Perms::READ)];
    assert_fails(client.run(SetAcl::new("/a", &[])), InvalidAcl, "setACL", "/a");
    assert_fails(client.run(SetAcl::new("/a", &acl).if_version(1)), BadVersion, "setACL", "/a");
    let stat = client.run(SetAcl::new("/a", &acl).if_version(0)).unwrap();
    assert_eq!(stat.aversion, 1);
    assert_eq!(client.run(GetAcl::new("/a")), Ok((acl.into(), stat)));
}

#[test]
fn credentials_given_before_or_during_a_disconnection_are_presented_after_it() {
    let proxy = Proxy::to(Chroot::new().address);
    let client = builder(proxy.address).auth(AddAuth::digest("ann", "1")).connect().unwrap();
    client.run(AddAuth::digest("bob", "2")).unwrap();
    reconnect_after(&client, || proxy.cut());
    assert_eq!(users(&client), ["digest:ann", "digest:bob", "ip:127.0.0.1"]);
    proxy.outage(&client, || {
        assert_eq!(code(client.run(AddAuth::digest("eve", "3"))), ConnectionLoss);
    });
    assert_eq!(users(&client), ["digest:ann", "digest:bob", "digest:eve", "ip:127.0.0.1"]);
}

#[test]
fn a_missed_change_to_a_protected_node_is_reported() {
    let chroot = Chroot::new();
    let ((proxy, client), (watcher, events)) = (chroot.connect_through_proxy(), Watcher::channel());
    client.run(AddAuth::digest("ann", "secret")).unwrap();
    let acl = [Acl::creator(Perms::READ), Acl::anyone(Perms::WRITE)];
    client.run(Create::new("/a").acl(&acl)).unwrap();
    client.run(GetData::new("/a").watch(&watcher)).unwrap();
    proxy.outage(&client, || _ = chroot.connect().set_data("/a", "").unwrap());
    assert_events(&client, &events, &[(EventType::DataChanged, "/a")]);
}

#[test]
fn refused_credentials_end_the_client() {
    let client = Chroot::new().connect();
    let states = States::of(&client);
    assert_fails(client.run(AddAuth::new("unknown", "x")), AuthFailed, "auth", "");
    states.expect(&[State::AuthFailed]);
    assert_fails(client.exists("/"), AuthFailed, "exists", "/");
}

#[test]
fn refused_credentials_fail_the_connect() {
    let chroot = Chroot::new();
    // The refusal races with the hang-up that follows it.
    for _ in 0..50 {
        assert_eq!(code(chroot.builder().auth(AddAuth::new("unknown", "x")).connect()), AuthFailed);
    }
}
