//! What running clients find after each kind of restore.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;

use tempfile::tempdir;

use crate::admin::{admin_address, send};
use crate::assert_served;
use crate::data_directory::refusal;
use crate::support::assert_contains;
use crate::support::client::{Client, Session};
use crate::support::files::{contents_of, copy_of_fixture};
use crate::support::process::Paddock;
use crate::support::request::Request;
use crate::support::wire::Wire;

const FLAGS: &str = "--admin-port 0 --super-digest super:D/InIHSb7yEEbrWz8b9l71RjZJU=";
const AS_SUPER_USER: &str = "Authorization: digest super:test\r\n";

/// A snapshot that a member of a ZooKeeper ensemble wrote in epoch 2.
const MEMBERS_SNAPSHOT: &str = "tests/fixtures/follower/data/version-2/snapshot.200000028";

/// Restores `backup` through the admin port, and returns the zxid of the restored data.
fn restore(server: &Paddock, backup: &[u8]) -> i64 {
    let answer = send(admin_address(server), "POST /commands/restore", AS_SUPER_USER, backup);
    answer.json()["last_zxid"].as_i64().unwrap()
}

/// The server's answer to a client that has seen `zxid`, or `None` if it only hangs up.
fn answer(address: SocketAddr, session: Session, zxid: i64) -> Option<Session> {
    let (wire, mut handshake) = (Wire::connect(address).unwrap(), session.handshake());
    // The zxid comes after the frame's length and the protocol's version.
    handshake[8..16].copy_from_slice(&zxid.to_be_bytes());
    wire.send(&handshake).unwrap();
    Client::after_handshake(wire).ok().map(|client| client.session)
}

#[track_caller]
fn assert_hears_of_expiry(server: &Paddock, session: Session) {
    for zxid in [1, 0x2_0000_ffff, 100_000 << 32, i64::MAX] {
        assert_eq!(answer(server.address, session, zxid), Some(Session::REFUSED), "{zxid:#x}");
        assert!(answer(server.address, Session::NEW, zxid).is_some_and(|new| new.id != 0));
    }
    let mut client = server.client();
    assert_served(&mut client);
    let ahead = answer(server.address, client.session, i64::MAX);
    assert_eq!(ahead, Some(Session::REFUSED), "an open session goes back");
}

/// Leaves a snapshot that Paddock wrote, with an ephemeral node, and nothing else in `directory`.
fn place_backup(directory: &Path) -> Session {
    let original = tempdir().unwrap();
    let server = Paddock::on_disk(&original, "--snap-count 2");
    let mut client = server.client();
    client.run(Request::create_ephemeral("/lock"));
    server.wait_for_log("wrote a snapshot");
    fs::create_dir(directory.join("version-2")).unwrap();
    let name = "version-2/snapshot.2";
    fs::copy(original.path().join(name), directory.join(name)).unwrap();
    client.session
}

#[test]
fn clients_that_saw_later_zxids_hear_of_their_expiry_and_of_no_old_member() {
    let backup = fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join(MEMBERS_SNAPSHOT)).unwrap();
    let (empty, old) = (tempdir().unwrap(), copy_of_fixture("follower"));
    let (old, session) = (old.path().join("data"), Session { id: 7, ..Session::NEW });
    let check = |server: &Paddock| {
        assert_hears_of_expiry(server, session);
        assert_eq!(server.client().data("/zookeeper/config"), b"");
    };
    let in_memory = Paddock::in_memory(FLAGS);
    assert_eq!(answer(in_memory.address, session, 1), None, "an empty tree is served");
    restore(&in_memory, &backup);
    check(&in_memory);

    for directory in [empty.path(), &old] {
        let mut server = Paddock::on_disk(directory, FLAGS);
        restore(&server, &backup);
        check(&server);
        server.crash();
        check(&Paddock::on_disk(directory, ""));
    }
    // The restore removes the old epoch's file, which ZooKeeper would refuse as older than the data.
    assert!(!old.join("version-2/currentEpoch").exists());
}

#[test]
fn a_snapshot_that_is_copied_into_an_empty_directory_is_restored() {
    let directory = tempdir().unwrap();
    let session = place_backup(directory.path());
    let server = Paddock::on_disk(&directory, "");
    assert_hears_of_expiry(&server, session);
    assert!(!server.client().exists("/lock"));
}

#[test]
#[cfg(feature = "cluster")]
fn an_ensemble_that_is_founded_on_a_backup_lists_its_own_members() {
    use crate::support::port::reserve_address;

    for is_restored_first in [false, true] {
        let directories = [(); 2].map(|()| tempdir().unwrap());
        let session = place_backup(directories[0].path());
        if is_restored_first {
            Paddock::on_disk(&directories[0], "").crash();
        }
        let ports = [(); 2].map(|()| reserve_address());
        let flags = format!("--member 0={} --member 1={}", ports[0], ports[1]);
        let members =
            [0, 1].map(|id| Paddock::on_disk(&directories[id], &format!("--id {id} {flags}")));
        for member in &members {
            let mut client = member.client_once_served();
            assert_hears_of_expiry(member, session);
            assert!(!client.exists("/lock"));
            let config = String::from_utf8(client.data("/zookeeper/config")).unwrap();
            assert!(ports.iter().all(|port| config.contains(&port.to_string())), "{config}");
        }
    }
}

#[test]
fn a_backup_under_a_wrong_name_is_refused_with_a_name_that_works() {
    let directory = tempdir().unwrap();
    let session = place_backup(directory.path());
    let flags = format!("--no-http --data-dir {}", directory.path().display());
    let proper = directory.path().join("version-2/snapshot.2");
    for name in ["version-2/backup", "version-2/snapshot.0x2", "paddock-backup", "snapshot.2"] {
        let wrong = directory.path().join(name);
        fs::rename(&proper, &wrong).unwrap();
        let remedy = format!("Rename {} to {}. ", wrong.display(), proper.display());
        assert_contains(&refusal(directory.path(), &flags), &remedy);
        fs::rename(&wrong, &proper).unwrap();
    }
    // Beside usable data, a spare copy does no harm.
    fs::copy(&proper, directory.path().join("version-2/backup")).unwrap();
    assert_hears_of_expiry(&Paddock::on_disk(&directory, ""), session);
}

#[test]
fn misnamed_files_are_refused_beside_an_empty_servers_and_other_files_are_not() {
    let (directory, fixture) = (tempdir().unwrap(), copy_of_fixture("zookeeper-3.9"));
    fs::write(directory.path().join("notes"), "ZK").unwrap();
    Paddock::on_disk(&directory, "").crash();
    let (from, to) = (fixture.path().join("data/version-2"), directory.path().join("version-2"));
    fs::copy(from.join("snapshot.28"), to.join("old-snapshot")).unwrap();
    fs::copy(from.join("log.1"), to.join("old-log")).unwrap();
    let message = refusal(directory.path(), "--no-http --data-dir .");
    for part in ["/log.1, and ", "/snapshot.ZXID (", "delete the empty server's"] {
        assert_contains(&message, part);
    }
}

/// Copies `directory` while one session holds a lock and another is idle, writes on, and puts the
/// copy back. A client that proves its session and has seen the lost writes must hear of an expiry,
/// and the idle one must keep its session.
fn check_a_rollback_expires_its_clients(directory: &Path, start: impl Fn() -> Vec<Paddock>) {
    let crash = |mut servers: Vec<Paddock>| servers.iter_mut().for_each(Paddock::crash);
    let servers = start();
    let [mut holder, idle] = [(); 2].map(|()| servers[0].client_once_served());
    holder.run(Request::create_ephemeral("/lock"));
    crash(servers);
    let copy = contents_of(directory);
    let servers = start();
    let mut late = servers[0].client_once_served();
    late.run(Request::create_ephemeral("/lost"));
    crash(servers);
    fs::remove_dir_all(directory).unwrap();
    for (path, bytes) in copy {
        let path = directory.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    let (servers, ahead) = (start(), 1 << 40);
    for server in &servers {
        let mut reader = server.client_once_served();
        for unproven in [Session::NEW, Session { password: [1; 16], ..holder.session }] {
            assert_eq!(answer(server.address, unproven, ahead), None);
        }
        assert!(reader.exists("/lock") && !server.log().contains("writes have been lost"));
    }
    for server in &servers {
        for (session, zxid) in [(holder.session, ahead), (late.session, ahead), (holder.session, 0)]
        {
            assert_eq!(answer(server.address, session, zxid), Some(Session::REFUSED));
        }
        server.wait_for_log("writes have been lost");
        assert_eq!(server.log().matches("writes have been lost").count(), 1);
        assert!(!server.client().exists("/lock"));
        assert_eq!(answer(server.address, idle.session, 0), Some(idle.session));
    }
}

#[test]
fn clients_of_a_server_whose_older_copy_is_put_back_hear_of_their_expiry() {
    let directory = tempdir().unwrap();
    check_a_rollback_expires_its_clients(directory.path(), || {
        vec![Paddock::on_disk(&directory, "")]
    });
}

#[test]
#[cfg(feature = "cluster")]
fn clients_of_an_ensemble_whose_older_copy_is_put_back_hear_of_their_expiry() {
    let directory = tempdir().unwrap();
    let ports = [(); 2].map(|()| crate::support::port::reserve_address());
    let start = |id: usize| {
        let flags = format!("--id {id} --member 0={} --member 1={}", ports[0], ports[1]);
        Paddock::on_disk(directory.path().join(id.to_string()), &flags)
    };
    check_a_rollback_expires_its_clients(directory.path(), || vec![start(0), start(1)]);
}
