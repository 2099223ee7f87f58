mod damage;
mod fuzz;
mod no_log;
pub mod power_loss;
mod purging;
mod restoring;

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;

use super::*;
use crate::database::TxnBatch;
use crate::database::testing::{RULES, advance, apply_all, contents};
use crate::protocol::Zxid;
use crate::storage::Retention;
use crate::storage::testing::SimulatedDisk;

pub const OPTIONS: Options = Options { rules: RULES, sync: true, trust_empty_snapshot: false };

/// The storage half of a server, driven step by step.
struct Store {
    directory: Arc<DataDirectory>,
    database: ZkDatabase,
    /// `None` after a failure.
    log: Option<LogWriter>,
}

impl Store {
    fn open(disk: &SimulatedDisk) -> Result<Self> {
        Self::open_with(disk, OPTIONS)
    }

    fn open_with(disk: &SimulatedDisk, options: Options) -> Result<Self> {
        let directory = Arc::new(disk.directory()?);
        let RecoveredStore { database, log, .. } = open(&directory, options)?;
        Ok(Self { directory, database, log: Some(log) })
    }

    fn with_log(&mut self, step: impl FnOnce(LogWriter) -> Result<LogWriter>) -> Result {
        self.log = Some(step(self.log.take().unwrap())?);
        Ok(())
    }

    fn commit(&mut self, batch: &TxnBatch) -> Result {
        self.with_log(|log| log.commit(std::slice::from_ref(batch)))
    }

    fn write(&mut self, rng: &mut Rng, txns: usize) {
        let batch = advance(&mut self.database, rng, txns);
        self.commit(&batch).unwrap();
    }

    fn snapshot(&self) -> Result {
        write_snapshot(&self.directory, &self.database.image(), &AtomicBool::new(false)).map(drop)
    }

    fn roll_and_snapshot(&mut self) {
        self.with_log(LogWriter::roll).unwrap();
        self.snapshot().unwrap();
    }

    fn close(mut self) -> Result {
        self.log.take().unwrap().close()
    }
}

/// Every transaction that was ever prepared, and so the right contents at any zxid.
#[derive(Clone, Default)]
struct History(Vec<TxnBatch>);

impl History {
    fn record(&mut self, batch: &TxnBatch) {
        self.0.extend(batch.encoded().map(|txn| {
            let mut single = TxnBatch::default();
            single.push(|out| out.extend_from_slice(txn));
            single
        }));
    }

    fn database_at(&self, zxid: Zxid) -> ZkDatabase {
        let mut database = ZkDatabase::new(RULES);
        self.0[..zxid.0 as usize].iter().for_each(|batch| apply_all(&mut database, batch));
        database
    }

    fn contents_at(&self, zxid: Zxid) -> BTreeMap<String, String> {
        contents(&self.database_at(zxid))
    }
}

/// Says which case failed.
pub struct Case(pub String);

impl Drop for Case {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("failed with {}", self.0);
        }
    }
}
