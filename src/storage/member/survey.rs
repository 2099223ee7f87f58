//! What a member's files hold, for a reader that changes nothing.

use std::collections::VecDeque;
use std::path::Path;

use raft::eraftpb::{Entry, EntryType};

use super::Recovered;
use super::recovery::Recovery;
use super::roots::Roots;
use super::store::Store;
use crate::database::{Effects, Rules, Txn, TxnBatch, ZkDatabase};
use crate::error::{Error, Result};
use crate::protocol::Zxid;
use crate::storage::folder::RealFolder;
use crate::storage::standing::{RAFT_FOLDER, Standing, interrupted_hand_back};

pub struct Survey {
    pub member: u32,
    pub cluster: i64,
    pub recovered: Recovered,
}

impl Survey {
    /// Works beside a running member. The log is read from the newest snapshot that is not after
    /// `near`, or else from the oldest.
    pub fn take(
        data_dir: &Path,
        log_dir: Option<&Path>,
        rules: Rules,
        near: Option<Zxid>,
    ) -> Result<Self> {
        Self::of(&Roots::open_real(data_dir, log_dir, RealFolder::open, |_| Ok(()))?, rules, near)
    }

    pub(super) fn of(roots: &Roots, rules: Rules, near: Option<Zxid>) -> Result<Self> {
        let refuse = |why: &str| Error::Config(format!("{} {why}", roots.data.path().display()));
        match roots.standing()? {
            Standing::Member => {}
            Standing::Plain => return Err(refuse("does not belong to a member of an ensemble")),
            Standing::Wiped => {
                return Err(refuse(&format!("holds no data: it has no {RAFT_FOLDER}")));
            }
            Standing::Forming => {
                return Err(refuse(
                    "was becoming a member's when it stopped; start that member once",
                ));
            }
            Standing::Leaving => return Err(interrupted_hand_back(&*roots.data)),
        }
        let store = Store::open(roots)?;
        let (manifest, recovery) =
            (store.manifest(), Recovery::run(&store, rules, near, usize::MAX)?);
        let (member, cluster) = (manifest.member, manifest.identity.cluster);
        Ok(Self { member, cluster, recovered: recovery.recovered })
    }

    /// Visits each transaction after the snapshot, committed or not.
    pub fn visit_txns(&self, visit: impl FnMut(&Entry, &Txn)) {
        visit_txns(&self.recovered.entries, visit);
    }

    pub fn last_zxid(&self) -> Zxid {
        let mut last = self.recovered.database.last_applied();
        self.visit_txns(|_, txn| last = txn.header.zxid);
        last
    }

    /// The database with every transaction up to `until`, committed or not.
    pub fn into_database(self, until: Zxid) -> ZkDatabase {
        let Recovered { mut database, entries, .. } = self.recovered;
        let mut effects = Effects::default();
        visit_txns(&entries, |_, txn| {
            if txn.header.zxid <= until {
                database.apply(txn, &mut effects);
            }
        });
        database
    }
}

fn visit_txns(entries: &VecDeque<Entry>, mut visit: impl FnMut(&Entry, &Txn)) {
    for entry in entries.iter().filter(|entry| entry.entry_type == EntryType::EntryNormal) {
        TxnBatch::from_bytes(entry.data.to_vec()).txns().for_each(|txn| visit(entry, &txn));
    }
}
