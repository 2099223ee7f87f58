//! How long a session lives, and who may resume it.

use std::io;
use std::path::Path;

use tempfile::tempdir;

use crate::assert_served;
use crate::support::client::{Client, Event, Session};
use crate::support::process::Paddock;
use crate::support::request::Request;
use crate::support::wait_until;
use crate::support::wire::Wire;

/// With these flags the server grants any timeout, from 20 ms to longer than a test.
const ANY_TIMEOUT: &str = "--tick-time 10 --max-session-timeout 600000";

/// `java.util.Random(id ^ 0xB3415C00).nextBytes`, which is all the secret that ZooKeeper has.
fn zookeepers_password(id: i64) -> [u8; 16] {
    const MULTIPLIER: u64 = 0x5_deec_e66d;
    let mut seed = id as u64 ^ 0xb341_5c00 ^ MULTIPLIER;
    let ints = [(); 4].map(|()| {
        seed = seed.wrapping_mul(MULTIPLIER).wrapping_add(11);
        ((seed >> 16) as u32).to_le_bytes()
    });
    ints.as_flattened().try_into().unwrap()
}

/// Crashes a server while a short session owns `/member`. Fails if the session expires first.
fn crash_during_session(directory: &Path, timeout_ms: i32) -> io::Result<Session> {
    let mut server = Paddock::on_disk(directory, ANY_TIMEOUT);
    let mut client = Client::shake_hands(server.address, Session { timeout_ms, ..Session::NEW })?;
    client.try_call(Request::create_ephemeral("/member"))?.unwrap();
    server.crash();
    if server.log().contains("has expired") {
        return Err(io::ErrorKind::TimedOut.into());
    }
    Ok(client.session)
}

#[test]
fn expiry_deletes_ephemerals_and_fires_their_watches() {
    let server = Paddock::in_memory(ANY_TIMEOUT);
    let (mut owner, mut watcher) = (server.client(), server.client());
    owner.run(Request::create("/group", b""));
    owner.run(Request::create_ephemeral("/group/member"));
    watcher.run(Request::watch_node("/group/member"));
    watcher.run(Request::watch_children("/group"));

    // The timeout is shortened only now, so that it cannot strike during the steps above.
    let mut silent = Wire::connect(server.address).unwrap();
    silent.send(&Session { timeout_ms: 20, ..owner.session }.handshake()).unwrap();

    assert_eq!(watcher.receiver.event(), Event::Deleted("/group/member".into()));
    assert_eq!(watcher.receiver.event(), Event::ChildrenChanged("/group".into()));
    assert!(!watcher.exists("/group/member"));
    silent.read_until_closed();
    server.wait_for_log(&format!("session {:#x} has expired", owner.session.id));
    assert!(Client::resume(server.address, owner.session).is_none());
}

#[test]
fn a_session_and_its_ephemerals_survive_crashes() {
    let directory = tempdir().unwrap();
    let start = || Paddock::on_disk(&directory, "--snap-count 10");
    let mut server = start();
    let mut client = server.client();
    let session = client.session;
    client.run(Request::create_ephemeral("/member"));

    // The first restart finds the session in the log, and the second in a snapshot.
    for _ in 0..2 {
        server.crash();
        server = start();
        client = Client::resume(server.address, session).unwrap();
        assert_eq!((client.session, client.ephemeral_owner("/member")), (session, session.id));
        wait_until("a snapshot", || {
            assert_served(&mut client);
            server.log().contains("wrote a snapshot")
        });
    }
}

#[test]
fn a_session_that_does_not_return_after_a_restart_expires() {
    // A recovered session keeps its first timeout, and a slow machine needs a longer one.
    let attempt = |timeout_ms| {
        let directory = tempdir().unwrap();
        crash_during_session(directory.path(), timeout_ms).ok().zip(Some(directory))
    };
    let (session, directory) = [300, 3_000, 30_000].into_iter().find_map(attempt).unwrap();

    let server = Paddock::on_disk(&directory, ANY_TIMEOUT);
    server.wait_for_log(&format!("session {:#x} has expired", session.id));
    assert!(Client::resume(server.address, session).is_none());
    assert!(!server.client().exists("/member"));
}

#[test]
fn zookeepers_guessable_password_is_refused() {
    let from_java = 0x81f5_7888_03c4_b75b_f142_00df_b837_28d5_u128.to_be_bytes();
    assert_eq!(zookeepers_password(0x0100_0000_1234_0001), from_java);

    let directory = tempdir().unwrap();
    let mut server = Paddock::on_disk(&directory, "");
    let session = server.client().session;
    let guess = Session { password: zookeepers_password(session.id), ..session };
    assert!(Client::resume(server.address, guess).is_none());

    // On disk the session looks like one inherited from ZooKeeper, but must not be taken for one.
    server.crash();
    let server = Paddock::on_disk(&directory, "");
    assert!(Client::resume(server.address, guess).is_none());
    assert!(Client::resume(server.address, session).is_some());
}

#[test]
fn a_wrong_password_does_not_disturb_the_owner() {
    let server = Paddock::in_memory("");
    let mut owner = server.client();
    owner.run(Request::create_ephemeral("/member"));

    let mut wrong = owner.session;
    wrong.password[15] ^= 1;
    let mut stranger = Client::shake_hands(server.address, wrong).unwrap();
    assert_eq!(stranger.session, Session::REFUSED);
    assert_eq!(stranger.wire().read_until_closed(), b"");

    assert_eq!(owner.ephemeral_owner("/member"), owner.session.id);
    assert_served(&mut owner);
}
