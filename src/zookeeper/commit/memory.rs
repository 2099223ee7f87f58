//! The commit stage of a server without a data directory: a transaction counts at once.

use super::{Commit, RestoreOutcome};
use crate::database::ZkDatabase;
use crate::error::Result;
use crate::net::Commands;
use crate::zookeeper::worker::Worker;

pub struct Memory;

impl Commit for Memory {
    fn take_turn(&mut self, worker: &mut Worker) -> Result<Commands> {
        let commands = worker.take_turn();
        commit_prepared(worker);
        Ok(commands)
    }

    fn is_in_memory(&self) -> bool {
        true
    }

    fn restore(&mut self, worker: &mut Worker, database: ZkDatabase, outcome: RestoreOutcome) {
        worker.pause();
        commit_prepared(worker);
        _ = outcome.send(Ok(database.last_applied()));
        worker.resume(Some(database));
    }
}

fn commit_prepared(worker: &mut Worker) {
    if let Some(batch) = worker.take_prepared() {
        worker.handle_committed(batch);
    }
}
