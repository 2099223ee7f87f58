//! Fails each step of starting, appending, rolling, snapshotting, purging and stopping.

use super::*;
use crate::database::testing::prepare;
use crate::error::Error;
use crate::protocol::{ANY_VERSION, Op, SessionId, Write, arbitrary};
use crate::storage::testing::DiskFault;

const RETENTION: Retention =
    Retention { snapshots: 3, purge_inherited: false, interval: Duration::ZERO };

/// A server over all the lives that it has on one disk.
pub trait Lives {
    fn disk(&self) -> &SimulatedDisk;

    /// Starts, checks that no promise is broken, works for some `rounds`, and stops.
    fn live(&mut self, rng: &mut Rng, rounds: usize) -> Result;

    fn live_until(&mut self, step: usize, fault: DiskFault, rng: &mut Rng, rounds: usize) {
        self.disk().fail_at(step, fault);
        if let Err(refusal @ (Error::Damaged { .. } | Error::Config(_))) = self.live(rng, rounds) {
            panic!("{refusal}");
        }
        self.disk().stop_failing();
    }
}

/// Fails a life of `rounds` at each of its steps in turn. Returns the world in which nothing failed.
pub fn fail_each_step<W: Lives>(
    new: impl Fn() -> W,
    seed: u64,
    rounds: usize,
    fault: DiskFault,
) -> W {
    let mut whole_life = new();
    let before = whole_life.disk().steps();
    whole_life.live(&mut Rng::with_seed(seed), rounds).unwrap();
    for step in 1..=whole_life.disk().steps() - before {
        let _case = Case(format!("seed {seed}, {fault:?} at step {step}"));
        let mut world = new();
        world.live_until(step, fault, &mut Rng::with_seed(seed), rounds);
        // Later lives meet what the first left, with or without a power failure between, and fail
        // in their turn, often while they recover.
        let mut rng = Rng::with_seed(seed << 32 | step as u64);
        for _ in 0..3 {
            if rng.bool() {
                world.disk().lose_power(&mut rng);
            }
            let fault = if rng.bool() { DiskFault::Crash } else { DiskFault::Error };
            world.live_until(rng.usize(1..50), fault, &mut rng, 1);
        }
        world.disk().lose_power(&mut rng);
        world.live(&mut rng, 0).unwrap();
    }
    whole_life
}

/// A disk, and what its server has told clients over all of its lives.
#[derive(Default)]
struct World {
    disk: SimulatedDisk,
    history: History,
    promised: Zxid,
}

impl World {
    /// What a start recovers is served, and so promised too.
    fn start(&mut self) -> Result<Store> {
        let store = Store::open(&self.disk)?;
        let recovered = store.database.last_applied();
        assert!(recovered >= self.promised, "{} was lost", self.promised);
        assert_eq!(contents(&store.database), self.history.contents_at(recovered));
        self.history.0.truncate(recovered.0 as usize);
        self.promised = recovered;
        Ok(store)
    }

    fn commit(&mut self, store: &mut Store, batch: &TxnBatch) -> Result {
        self.history.record(batch);
        store.commit(batch)?;
        self.promised = store.database.last_applied();
        Ok(())
    }

    fn commit_some(&mut self, store: &mut Store, rng: &mut Rng) -> Result {
        let txns = rng.usize(1..40);
        let batch = advance(&mut store.database, rng, txns);
        self.commit(store, &batch)
    }
}

impl Lives for World {
    fn disk(&self) -> &SimulatedDisk {
        &self.disk
    }

    /// Like the server, it outlives a failed snapshot or purge, and nothing else.
    fn live(&mut self, rng: &mut Rng, snapshots: usize) -> Result {
        let mut store = self.start()?;
        for _ in 0..snapshots {
            self.commit_some(&mut store, rng)?;
            let image = store.database.image();
            // The log may be ahead of the snapshot when it rolls.
            for _ in 0..rng.u8(..3) {
                self.commit_some(&mut store, rng)?;
            }
            store.with_log(LogWriter::roll)?;
            if write_snapshot(&store.directory, &image, &AtomicBool::new(false)).is_ok() {
                _ = purge(&store.directory, RETENTION, &AtomicBool::new(false));
            }
        }
        store.close()
    }
}

fn fail_every_step(fault: DiskFault) {
    for seed in 0..arbitrary::rounds(2) {
        let whole_life = fail_each_step(World::default, seed, 5, fault);
        assert!(!whole_life.disk.names().contains(&"snapshot.0".into()), "nothing was purged");
    }
}

#[test]
fn a_crash_at_any_step_loses_no_acknowledged_write() {
    fail_every_step(DiskFault::Crash);
}

#[test]
fn an_error_at_any_step_loses_no_acknowledged_write() {
    fail_every_step(DiskFault::Error);
}

#[test]
fn a_batch_beyond_the_unsynced_bound_may_be_torn_at_any_step() {
    let mut rng = Rng::with_seed(1);
    // Zeros, since those are what a hole looks like.
    for value in [vec![0; 700_000], vec![7; 700_000]] {
        for step in (1..=8).flat_map(|step| [step; 3]) {
            let _case = Case(format!("step {step}"));
            let mut world = World::default();
            let (mut store, mut batch) = (world.start().unwrap(), TxnBatch::default());
            store.database.prepare_open_session(SessionId(1), 4_000, 0, &mut batch);
            let set = Op::SetData { path: "/".into(), data: Some(&value), version: ANY_VERSION };
            for _ in 0..5 {
                prepare(&mut store.database, SessionId(1), &Write::Single(set.clone()), &mut batch);
            }
            apply_all(&mut store.database, &batch);
            world.disk.fail_at(step, DiskFault::Crash);
            assert!(world.commit(&mut store, &batch).is_err());
            world.disk.stop_failing();
            world.disk.lose_power(&mut rng);
            world.start().unwrap();
        }
    }
}

/// Shows that the simulation can lose what is not synced.
#[test]
fn without_syncing_a_power_failure_does_lose_writes() {
    let loses = |seed| {
        let (disk, mut rng) = (SimulatedDisk::default(), Rng::with_seed(seed));
        let mut store = Store::open_with(&disk, Options { sync: false, ..OPTIONS }).unwrap();
        store.write(&mut rng, 50);
        disk.lose_power(&mut rng);
        Store::open(&disk).unwrap().database.last_applied() < Zxid(50)
    };
    assert!((0..10).any(loses));
}
