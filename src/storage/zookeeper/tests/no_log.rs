//! Directories with snapshots and no transaction in any log, which may or may not have lost writes.

use super::*;
use crate::storage::testing::power_loss::interrupt_each_step;

const HOUR: Duration = Duration::from_secs(3600);

fn fixture(path: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/fixtures/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn zookeepers_snapshot() -> Vec<u8> {
    fixture("zookeeper-3.9/data/version-2/snapshot.28")
}

fn with_snapshot(name: &str, bytes: Vec<u8>) -> SimulatedDisk {
    let disk = SimulatedDisk::default();
    disk.put(name, bytes);
    disk
}

/// Leaves ZooKeeper's snapshot as Paddock 0.1 did, when it was stopped cleanly before any write.
fn as_after_a_clean_stop(disk: &SimulatedDisk) {
    disk.put("snapshot.28", zookeepers_snapshot());
    let directory = disk.directory().unwrap();
    directory.create_secret().unwrap();
    directory.set_closed_at(Some(Zxid(0x28))).unwrap();
}

/// Leaves ZooKeeper's snapshot as Paddock 0.1 did, when it was killed before any write.
fn as_after_a_kill(disk: &SimulatedDisk) {
    disk.put("snapshot.28", zookeepers_snapshot());
    disk.put("log.29", Vec::new().put(FileHeader::LOG).clone());
}

#[track_caller]
fn assert_refused(disk: &SimulatedDisk) {
    let error = Server::open(disk).err().expect("it starts").to_string();
    assert!(error.contains("there is a snapshot but no log"), "{error}");
}

#[test]
fn what_has_started_without_a_write_starts_again_however_it_is_stopped() {
    for prepare in [as_after_a_clean_stop, as_after_a_kill] {
        let recovered = |disk: &SimulatedDisk| contents(&Server::open(disk).unwrap().database);
        let disk = SimulatedDisk::default();
        prepare(&disk);
        let expected = recovered(&disk);
        assert_eq!(expected["zxid"], "0x28");
        interrupt_each_step(
            DiskFault::Crash,
            prepare,
            |disk, ()| Server::open(disk).and_then(Server::close),
            |disk, _| assert_eq!(recovered(disk), expected),
        );
    }
}

#[test]
fn a_copy_of_version_2_alone_starts_though_it_has_logged_no_write() {
    let backup = with_snapshot("snapshot.3c", fixture("paddock-0.1/data/version-2/snapshot.3c"));
    for disk in [SimulatedDisk::default(), backup] {
        let server = Server::open(&disk).unwrap();
        let expected = contents(&server.database);
        server.close().unwrap();
        disk.disown_files();
        assert_eq!(contents(&Server::open(&disk).unwrap().database), expected);
    }
}

#[test]
fn a_clean_stop_shows_nothing_once_zookeeper_has_run() {
    for (name, bytes) in [("snapshot.28", zookeepers_snapshot()), ("acceptedEpoch", b"3".into())] {
        let disk = SimulatedDisk::default();
        as_after_a_clean_stop(&disk);
        disk.pass_time(HOUR);
        disk.put(name, bytes);
        assert_refused(&disk);
    }
}

/// A follower that starts on a backup or a hand-back may log for long before its first snapshot.
#[test]
fn paddocks_snapshot_needs_a_log_once_a_zookeeper_member_has_run_on_it() {
    for is_handed_back in [false, true] {
        let disk = with_snapshot("snapshot.3c", fixture("paddock-0.1/data/version-2/snapshot.3c"));
        if is_handed_back {
            let directory = disk.directory().unwrap();
            directory.create_secret().unwrap();
            directory.mark_as_own(&DataFile::new(FileKind::Snapshot, Zxid(0x3c))).unwrap();
        }
        assert_eq!(Server::open(&disk.copy()).unwrap().database.was_restored(), !is_handed_back);
        disk.put("currentEpoch", b"1".into());
        assert_refused(&disk);
    }
}

/// ZooKeeper 3.5 writes no digest.
#[test]
fn zookeepers_snapshot_is_no_backup_even_without_a_digest() {
    let mut bytes = zookeepers_snapshot();
    let end_mark = b"\0\0\0\x01/";
    let nodes_end = bytes.windows(5).position(|window| window == end_mark).unwrap() + 5;
    bytes.truncate(nodes_end + 8 + 5);
    assert_refused(&with_snapshot("snapshot.28", bytes));
}
