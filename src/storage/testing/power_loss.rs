//! Fails a store at each of its steps in turn. A step is one change to the disk, or one sync.

use fastrand::Rng;

use super::{Case, DiskFault, SimulatedDisk};
use crate::error::{Error, Result};

/// A store on one disk, and a model of what it has acknowledged over all of its runs.
pub trait Workload {
    fn disk(&self) -> &SimulatedDisk;

    /// Starts the store, checks it against the model, works for some `rounds`, and stops it.
    fn run(&mut self, rng: &mut Rng, rounds: usize) -> Result;

    /// The run may fail, but no earlier failure may have left the store refusing to start.
    fn run_until(&mut self, step: usize, fault: DiskFault, rng: &mut Rng, rounds: usize) {
        self.disk().fail_at(step, fault);
        if let Err(refusal @ (Error::Damaged { .. } | Error::Config(_))) = self.run(rng, rounds) {
            panic!("{refusal}");
        }
        self.disk().stop_failing();
    }
}

/// Fails a run of `rounds` at each of its steps. Returns the workload in which nothing failed.
pub fn fail_each_step<W: Workload>(
    new: impl Fn() -> W,
    seed: u64,
    rounds: usize,
    fault: DiskFault,
) -> W {
    let mut faultless = new();
    let before = faultless.disk().steps();
    faultless.run(&mut Rng::with_seed(seed), rounds).unwrap();
    for step in 1..=faultless.disk().steps() - before {
        let _case = Case(format!("seed {seed}, {fault:?} at step {step}"));
        let mut workload = new();
        workload.run_until(step, fault, &mut Rng::with_seed(seed), rounds);
        // Later runs meet what the first left, with or without a power failure between, and fail
        // in their turn, often while they recover.
        let mut rng = Rng::with_seed(seed << 32 | step as u64);
        for _ in 0..3 {
            if rng.bool() {
                workload.disk().lose_power(&mut rng);
            }
            let fault = if rng.bool() { DiskFault::Crash } else { DiskFault::Error };
            workload.run_until(rng.usize(1..50), fault, &mut rng, 1);
        }
        workload.disk().lose_power(&mut rng);
        workload.run(&mut rng, 0).unwrap();
    }
    faultless
}

/// Interrupts `action` at each of its steps, each time on a new disk that `prepare` has set up, and
/// lastly lets it finish. After a power failure, `check` gets the disk and what `action` returned.
/// Returns the number of steps, and what `check` returned last.
pub fn interrupt_each_step<S, T, U>(
    fault: DiskFault,
    prepare: impl Fn(&SimulatedDisk) -> S,
    action: impl Fn(&SimulatedDisk, S) -> T,
    check: impl Fn(&SimulatedDisk, T) -> U,
) -> (usize, U) {
    let mut step = 0;
    loop {
        step += 1;
        let _case = Case(format!("{fault:?} at step {step}"));
        let disk = SimulatedDisk::default();
        let prepared = prepare(&disk);
        let (before, rng) = (disk.steps(), &mut Rng::with_seed(step as u64));
        let outcome = disk.interrupt(step, fault, rng, || action(&disk, prepared));
        let steps = disk.steps() - before;
        let checked = check(&disk, outcome);
        if steps < step {
            return (steps, checked);
        }
    }
}
