//! Fails each step of replacing the data with a backup.

use super::*;
use crate::storage::testing::power_loss::interrupt_each_step;

/// A server that has `txns` in its open log, and the database to restore over it.
fn before_restore(disk: &SimulatedDisk, txns: usize) -> (Server, ZkDatabase) {
    let (mut server, rng) = (Server::open(disk).unwrap(), &mut Rng::with_seed(1));
    server.write(rng, 30);
    server.roll_and_snapshot();
    server.write(rng, txns);
    let mut backup = ZkDatabase::new(RULES);
    advance(&mut backup, rng, 20);
    backup.skip_past(server.database.last_applied());
    (server, backup)
}

#[test]
fn a_failure_at_any_step_leaves_all_of_the_old_data_or_all_of_the_new() {
    for (fault, txns) in [(DiskFault::Crash, 0), (DiskFault::Crash, 10), (DiskFault::Error, 10)] {
        let _case = Case(format!("{txns} transactions in the open log"));
        let (server, backup) = before_restore(&SimulatedDisk::default(), txns);
        let (old, new) = (contents(&server.database), contents(&backup));
        assert_ne!(old, new);
        let restore = |_: &_, (server, backup): (Server, ZkDatabase)| {
            server.log.unwrap().restart_from(&backup.image()).map(|(_, written)| written.is_ok())
        };
        let check = |disk: &_, is_restored| {
            let found = contents(&Server::open(disk).unwrap().database);
            match is_restored {
                Ok(true) => assert_eq!(found, new),
                Ok(false) => assert_eq!(found, old),
                Err(_) => assert!(found == old || found == new),
            }
            found
        };
        let (steps, last) =
            interrupt_each_step(fault, |disk| before_restore(disk, txns), restore, check);
        assert!(steps >= 10 && last == new);
    }
}

#[test]
fn a_backup_in_the_directory_is_restored_whichever_step_of_the_first_start_fails() {
    let mut backup = ZkDatabase::new(RULES);
    advance(&mut backup, &mut Rng::with_seed(1), 100);
    assert!(!backup.sessions().is_empty());
    for is_export in [false, true] {
        let place_backup = |disk: &SimulatedDisk| {
            let cancelled = &AtomicBool::new(false);
            write_snapshot(&disk.directory().unwrap(), &backup.image(), cancelled).unwrap();
            if !is_export {
                disk.remove(&[text_file::FILE_LIST.name]);
            }
        };
        let start = |disk: &_, ()| Server::open(disk).map(|server| contents(&server.database));
        interrupt_each_step(DiskFault::Crash, place_backup, start, |disk, first_start| {
            let found = Server::open(disk).unwrap().database;
            assert!(found.was_restored() && found.sessions().is_empty());
            if let Ok(served) = first_start {
                assert_eq!(contents(&found), served);
            }
        });
    }
}
