//! Which files a purge leaves.

use super::*;

/// Takes a snapshot every 0x10 transactions.
fn run(disk: &SimulatedDisk, snapshots: usize) -> Server {
    let (mut server, mut rng) = (Server::open(disk).unwrap(), Rng::with_seed(1));
    for _ in 0..snapshots {
        server.write(&mut rng, 0x10);
        server.roll_and_snapshot();
    }
    server
}

fn purged(disk: &SimulatedDisk, server: &Server, purge_inherited: bool) -> String {
    let retention = Retention { snapshots: 3, purge_inherited, interval: Duration::ZERO };
    purge(&server.directory, retention, &AtomicBool::new(false)).unwrap();
    disk.names().join(" ")
}

#[test]
fn three_snapshots_stay_and_the_oldest_of_them_is_enough() {
    let disk = SimulatedDisk::default();
    let server = run(&disk, 5);
    let kept = "log.21 log.31 log.41 log.51 snapshot.30 snapshot.40 snapshot.50";
    assert_eq!(purged(&disk, &server, false), kept);
    disk.remove(&["snapshot.40", "snapshot.50"]);
    assert_eq!(contents(&Server::open(&disk).unwrap().database), contents(&server.database));
}

#[test]
fn a_snapshot_that_fails_its_checksum_does_not_count() {
    let disk = SimulatedDisk::default();
    let server = run(&disk, 5);
    disk.edit("snapshot.40", |bytes| bytes[40] ^= 1);
    let kept = "log.11 log.21 log.31 log.41 log.51 snapshot.20 snapshot.30 snapshot.40 snapshot.50";
    assert_eq!(purged(&disk, &server, false), kept);
}

#[test]
fn inherited_files_go_only_on_request() {
    let disk = SimulatedDisk::default();
    run(&disk, 1).close().unwrap();
    disk.disown_files();
    let server = run(&disk, 4);
    let own = ["log.21 log.31 log.41 log.51", "snapshot.30 snapshot.40 snapshot.50"];
    let with_inherited = format!("log.1 {} snapshot.0 snapshot.10 {}", own[0], own[1]);
    assert_eq!(purged(&disk, &server, false), with_inherited);
    assert_eq!(purged(&disk, &server, true), own.join(" "));
}

#[test]
fn with_an_interval_all_stays_that_a_purge_that_long_ago_would_have_left() {
    let (disk, hour) = (SimulatedDisk::default(), Duration::from_secs(3600));
    let retention = Retention { snapshots: 3, purge_inherited: true, interval: 24 * hour };
    // Each purge is the first of a new start.
    let oldest_after = |time| {
        disk.pass_time(time);
        purge(&disk.directory().unwrap(), retention, &AtomicBool::new(false)).unwrap();
        let oldest = |kind| disk.directory().unwrap().list(kind).unwrap().remove(0).name;
        [FileKind::Log, FileKind::Snapshot].map(oldest)
    };
    run(&disk, 5).close().unwrap();
    assert_eq!(oldest_after(23 * hour), ["log.1", "snapshot.0"]);
    run(&disk, 4).close().unwrap();
    assert_eq!(oldest_after(hour), ["log.21", "snapshot.30"]);
    assert_eq!(oldest_after(22 * hour), ["log.21", "snapshot.30"]);
    assert_eq!(oldest_after(hour), ["log.61", "snapshot.70"]);
}
