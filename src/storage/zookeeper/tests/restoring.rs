//! Fails each step of replacing the data with a backup.

use super::*;
use crate::storage::testing::DiskFault;

/// A server that has `txns` in its open log, and the database to restore over it.
fn before_restore(disk: &SimulatedDisk, txns: usize) -> (Store, ZkDatabase) {
    let (mut store, rng) = (Store::open(disk).unwrap(), &mut Rng::with_seed(1));
    store.write(rng, 30);
    store.roll_and_snapshot();
    store.write(rng, txns);
    let mut backup = ZkDatabase::new(RULES);
    advance(&mut backup, rng, 20);
    backup.skip_past(store.database.last_applied());
    (store, backup)
}

#[test]
fn a_failure_at_any_step_leaves_all_of_the_old_data_or_all_of_the_new() {
    for (fault, txns) in [(DiskFault::Crash, 0), (DiskFault::Crash, 10), (DiskFault::Error, 10)] {
        for step in 1.. {
            let _case = Case(format!("{fault:?} at step {step}, after {txns} transactions"));
            let disk = SimulatedDisk::default();
            let (mut store, backup) = before_restore(&disk, txns);
            let (old, new) = (contents(&store.database), contents(&backup));
            assert_ne!(old, new);

            disk.fail_at(step, fault);
            let steps_before = disk.steps();
            let outcome = store.log.take().unwrap().restart_from(&backup.image());
            let has_failed = disk.steps() - steps_before >= step;
            let is_restored = outcome.map(|(_, written)| written.is_ok());
            drop(store);
            disk.stop_failing();
            disk.lose_power(&mut Rng::with_seed(step as u64));

            let found = contents(&Store::open(&disk).unwrap().database);
            match is_restored {
                Ok(true) => assert_eq!(found, new),
                Ok(false) => assert_eq!(found, old),
                Err(_) => assert!(found == old || found == new),
            }
            if !has_failed {
                assert!(step > 10 && found == new);
                break;
            }
        }
    }
}

#[test]
fn a_backup_in_the_directory_is_restored_whichever_step_of_the_first_start_fails() {
    let mut backup = ZkDatabase::new(RULES);
    advance(&mut backup, &mut Rng::with_seed(1), 100);
    assert!(!backup.sessions().is_empty());
    for is_export in [false, true] {
        for step in 1.. {
            let disk = SimulatedDisk::default();
            let cancelled = &AtomicBool::new(false);
            write_snapshot(&disk.directory().unwrap(), &backup.image(), cancelled).unwrap();
            if !is_export {
                disk.remove(&[own_files::FORMAT.name]);
            }
            disk.fail_at(step, DiskFault::Crash);
            let first_start = Store::open(&disk).map(|store| contents(&store.database));
            disk.stop_failing();
            disk.lose_power(&mut Rng::with_seed(step as u64));

            let found = Store::open(&disk).unwrap().database;
            assert!(found.was_restored() && found.sessions().is_empty(), "step {step}");
            if let Ok(served) = first_start {
                assert_eq!(contents(&found), served);
                break;
            }
        }
    }
}
