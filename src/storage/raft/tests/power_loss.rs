//! Fails each step of founding, joining, appending, rolling, installing, purging and stopping.

use super::*;
use crate::protocol::arbitrary;
use crate::storage::Options;
use crate::storage::testing::power_loss::{Workload, fail_each_step};

/// A disk, and what its member has told the others over all of its runs.
struct World {
    disk: SimulatedDisk,
    inherited: TxnBatch,
    founds: bool,
    kept_log_bytes: usize,
    /// What was last acknowledged, and each later stage that a write in progress may have reached.
    possible: Vec<Model>,
}

impl World {
    fn new(seed: u64) -> Self {
        let disk = SimulatedDisk::new(seed % 2 == 1);
        let inherited = run_standalone(disk.directory());
        let founds = !seed.is_multiple_of(3);
        let kept_log_bytes = [usize::MAX, 0][seed as usize / 2 % 2];
        Self { disk, inherited, founds, kept_log_bytes, possible: vec![Model::default()] }
    }

    /// What a start recovers is told to the others, and so acknowledged too.
    fn start(&mut self) -> Result<Member> {
        let (mut member, recovered) =
            Member::open_keeping(self.disk.member_directory(ID), self.kept_log_bytes)?;
        let model = self.possible.iter().find(|model| model.matches(&recovered));
        member.model = model.expect("something acknowledged was lost").clone();
        member.model.state = recovered.state;
        self.possible = vec![member.model.clone()];
        assert_eq!(self.disk.directory().is_err(), member.model.is_formed);
        if !member.model.is_formed {
            assert_eq!(recovered.database.last_applied(), Zxid(20));
        }
        Ok(member)
    }

    fn write(&mut self, member: &mut Member, jobs: Vec<LogJob>) -> Result {
        self.possible.push(member.model.clone());
        member.write(jobs)?;
        self.possible = vec![member.model.clone()];
        Ok(())
    }

    fn append_some(&mut self, member: &mut Member, rng: &mut Rng, then_roll: bool) -> Result {
        let (model, mut jobs) = (&mut member.model, Vec::new());
        for _ in 0..rng.u8(1..4) {
            let (commit, mut count) = (model.state.hard.commit, rng.usize(..4));
            if rng.u8(..3) == 0 {
                model.elect(rng.u64(commit..=model.last_index()));
                count += 1;
            }
            let commit = rng.u64(commit..=model.last_index());
            jobs.push(model.append(rng, count, commit));
        }
        if then_roll {
            jobs.push(LogJob::Roll);
        }
        self.write(member, jobs)
    }

    fn install(&mut self, member: &mut Member, rng: &mut Rng) -> Result {
        let mut leader = member.model.clone();
        let commit = leader.state.hard.commit;
        leader.elect(commit);
        leader.append(rng, 2, commit + 2);
        leader.state.is_catching_up = false;
        let Ok(job) = member.receive(&leader) else { return Ok(()) };
        member.model = leader;
        self.write(member, vec![job])
    }
}

impl Workload for World {
    fn disk(&self) -> &SimulatedDisk {
        &self.disk
    }

    /// Like the server, it goes on after a failed snapshot, transfer or purge, and nothing else.
    fn run(&mut self, rng: &mut Rng, rounds: usize) -> Result {
        let mut member = self.start()?;
        if !member.model.is_formed {
            let model = &mut member.model;
            let job = if self.founds { model.found(&self.inherited) } else { model.join() };
            self.write(&mut member, vec![job])?;
        }
        for _ in 0..rounds {
            self.append_some(&mut member, rng, false)?;
            self.append_some(&mut member, rng, true)?;
            let index = member.model.state.hard.commit;
            if rng.u8(..3) == 0 {
                self.install(&mut member, rng)?;
            }
            if index > 0 && member.snapshot(index).is_ok() {
                _ = member.purge();
            }
        }
        member.close()
    }
}

fn fail_every_step(fault: DiskFault) {
    for seed in 0..arbitrary::rounds(4) {
        fail_each_step(|| World::new(seed), seed, 4, fault);
    }
}

#[test]
fn a_crash_at_any_step_loses_nothing_acknowledged() {
    fail_every_step(DiskFault::Crash);
}

#[test]
fn an_error_at_any_step_loses_nothing_acknowledged() {
    fail_every_step(DiskFault::Error);
}

#[test]
fn a_record_of_many_sectors_may_be_torn_anywhere() {
    for seed in 0..arbitrary::rounds(300) {
        let _case = Case(format!("seed {seed}"));
        let (disk, mut member) = Member::found();
        let mut rng = Rng::with_seed(seed);
        member.append(rng.usize(1..9));
        let before = member.model.clone();
        // Zeros too, since those are what a hole looks like.
        let entry = member.model.push(vec![rng.u8(..2); rng.usize(..100_000)]);
        entry.entry_type = EntryType::EntryConfChangeV2;
        let job = LogJob::Append { entries: vec![entry.clone()], state: before.state.clone() };
        let (step, write) = (rng.usize(1..3), || member.write(vec![job]));
        assert!(disk.interrupt(step, DiskFault::Crash, &mut rng, write).is_err());
        let recovered = recover(&disk).unwrap();
        assert!(before.matches(&recovered) || member.model.matches(&recovered));
    }
}

#[test]
fn a_run_of_appends_is_one_write_and_one_sync() {
    let (disk, mut member) = Member::found();
    member.append(1);
    let jobs = (0..10).map(|_| member.model.append(&mut member.rng, 2, 1)).collect();
    let before = disk.steps();
    member.write(jobs).unwrap();
    assert_eq!(disk.steps() - before, 2);
}

/// Shows that the simulation can lose what is not synced.
#[test]
fn without_syncing_a_power_failure_does_lose_entries() {
    let loses = |seed| {
        let (disk, mut member) = Member::found();
        let unsynced = Options { sync: false, ..OPTIONS };
        member.log = Some(member.directory.recover(unsynced, usize::MAX).unwrap().1);
        member.append(5);
        disk.lose_power(&mut Rng::with_seed(seed));
        recover(&disk).unwrap().entries.is_empty()
    };
    assert!((0..10).any(loses));
}
