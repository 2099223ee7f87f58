//! SASL logins, and servers that require authentication. These always run against Paddock.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;

use paddock::client::ErrorCode::*;
use paddock::client::op::{AddAuth, Create, GetAcl, GetData, WhoAmI};
use paddock::client::{Acl, Client, EventType, Perms, Sasl, State, Watcher};
use paddock::{Auth, Config, Server};

use crate::fixture::{Proxy, States, assert_events, builder, code, reconnect_after};
use crate::support::assert_contains;
use crate::support::jute::{Fields, Record};

/// Each user's password is the name in capitals.
fn server(adjust: impl FnOnce(&mut Auth)) -> Server {
    let mut config = Config::in_memory();
    let users = ["ann", "bob", "root", "super"].map(|user| (user.into(), user.to_uppercase()));
    config.auth.sasl_users = users.into();
    config.auth.sasl_super_users = vec!["root".into()];
    adjust(&mut config.auth);
    Server::start(config).unwrap()
}

fn log_in(address: SocketAddr, user: &str) -> Client {
    builder(address).sasl(Sasl::new(user, user.to_uppercase())).connect().unwrap()
}

#[track_caller]
fn refusal(address: SocketAddr, sasl: Sasl) -> String {
    let error = builder(address).sasl(sasl).connect().unwrap_err();
    assert_eq!(error.code(), AuthFailed);
    error.to_string()
}

fn schemes(client: &Client) -> Vec<String> {
    client.run(WhoAmI).unwrap().into_iter().map(|identity| identity.scheme).collect()
}

#[test]
fn a_sasl_entry_admits_its_user_and_the_super_users() {
    let server = server(|_| {});
    let [ann, bob, root, zookeepers_super] =
        ["ann", "bob", "root", "super"].map(|user| log_in(server.address(), user));
    ann.run(Create::new("/a").acl(&[Acl::creator(Perms::READ)])).unwrap();
    assert_eq!(ann.run(GetAcl::new("/a")).unwrap().0, [Acl::new("sasl", "ann", Perms::READ)]);
    assert_eq!(code(bob.get_data("/a")), NoAuth);
    zookeepers_super.get_data("/a").unwrap();
    assert_eq!(code(zookeepers_super.set_data("/a", "")), NoAuth);
    root.set_data("/a", "").unwrap();
}

#[test]
fn a_failed_login_fails_the_connect() {
    let server = server(|_| {});
    for sasl in [Sasl::new("ann", "BOB"), Sasl::new("eve", "").optional(true)] {
        assert!(!format!("{sasl:?}").contains("BOB"));
        assert_contains(&refusal(server.address(), sasl), "refused the SASL login");
    }
}

#[test]
fn the_client_continues_unauthenticated_only_if_told_to() {
    for (server, why) in [
        (server(|auth| auth.sasl_users.clear()), "it has no SASL users"),
        (server(|auth| auth.allow_failed_sasl = true), "it does not accept the password"),
    ] {
        let sasl = Sasl::new("ann", "wrong");
        assert_contains(&refusal(server.address(), sasl.clone()), why);
        let client = builder(server.address()).sasl(sasl.optional(true)).connect().unwrap();
        assert_eq!(schemes(&client), ["ip"]);
    }
}

#[test]
fn the_login_comes_before_all_else_on_every_connection() {
    let server = server(|auth| auth.required_schemes = vec!["sasl".into()]);
    let (proxy, (watcher, events)) = (Proxy::to(server.address()), Watcher::channel());
    let client = log_in(proxy.address, "ann");
    client.run(Create::new("/a").acl(&[Acl::creator(Perms::ALL)])).unwrap();
    client.run(GetData::new("/a").watch(&watcher)).unwrap();
    reconnect_after(&client, || proxy.cut());
    proxy.outage(&client, || _ = log_in(server.address(), "ann").set_data("/a", "").unwrap());
    assert_events(&client, &events, &[(EventType::DataChanged, "/a")]);
    assert_eq!(schemes(&client), ["ip", "sasl"]);
}

#[test]
fn a_required_scheme_is_not_met_by_another_or_by_a_failure() {
    let server = server(|auth| {
        auth.required_schemes = vec!["sasl".into()];
        auth.allow_failed_sasl = true;
    });
    let client = builder(server.address()).auth(AddAuth::digest("ann", "ANN")).connect().unwrap();
    let states = States::of(&client);
    assert_contains(&client.create("/a", "").unwrap_err().to_string(), "requires authentication");
    states.expect(&[State::AuthFailed]);
    refusal(server.address(), Sasl::new("ann", "wrong").optional(true));
    assert_eq!(log_in(server.address(), "ann").exists("/a"), Ok(None));
}

#[test]
fn the_digest_scheme_can_be_turned_off() {
    let server = server(|auth| auth.without_digest = true);
    let client = log_in(server.address(), "ann");
    let create = Create::new("/a").acl(&[Acl::digest("ann", "ANN", Perms::ALL)]);
    assert_eq!(code(client.run(create)), InvalidAcl);
    assert_eq!(code(client.run(AddAuth::digest("ann", "ANN"))), AuthFailed);
}

#[test]
fn an_ensemble_disconnects_a_client_that_names_another() {
    let server = server(|auth| auth.ensemble_names = Some(vec!["east".into()]));
    let client = log_in(server.address(), "ann");
    client.run(AddAuth::new("ensemble", "east")).unwrap();
    assert_eq!(code(client.run(AddAuth::new("ensemble", "west"))), ConnectionLoss);
}

/// Reads a request, and answers with what `reply` makes of its first integer.
fn answer(stream: &mut TcpStream, reply: impl FnOnce(i32) -> Record) {
    let mut length = [0; 4];
    stream.read_exact(&mut length).unwrap();
    let mut request = vec![0; u32::from_be_bytes(length) as usize];
    stream.read_exact(&mut request).unwrap();
    stream.write_all(&reply(Fields::new(request).int()).framed()).unwrap();
}

#[test]
fn a_server_that_does_not_know_the_password_is_sent_nothing_more() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let impostor = thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        answer(&mut stream, |_| Record::new().int(0).int(60_000).long(1).buffer(&[0; 16]));
        for token in ["nonce=\"n\"".into(), format!("rspauth={:032}", 0)] {
            answer(&mut stream, |xid| Record::new().int(xid).long(0).int(0).string(&token));
        }
        stream.read_to_end(&mut Vec::new()).unwrap()
    });
    let sasl = Sasl::new("ann", "ANN").optional(true);
    let error = builder(address).sasl(sasl).auth(AddAuth::digest("a", "b")).connect().unwrap_err();
    assert_contains(&error.to_string(), "cannot prove that it knows the password");
    assert_eq!(impostor.join().unwrap(), 0);
}
