//! What a member's files hold, for a reader that changes nothing.

use std::collections::VecDeque;
use std::path::Path;

use raft::eraftpb::{Entry, EntryType};

use crate::database::{Effects, Rules, Txn, TxnBatch, ZkDatabase};
use crate::error::{Error, Result};
use crate::protocol::Zxid;
use crate::storage::files::folder::RealFolder;
use crate::storage::files::layout::{DirectoryKind, RAFT_FOLDER, interrupted_hand_back};
use crate::storage::raft::RecoveredStore;
use crate::storage::raft::base_dirs::BaseDirs;
use crate::storage::raft::recovery::Recovery;
use crate::storage::raft::store::Store;

pub struct MemberLog {
    pub member: u32,
    pub cluster: i64,
    pub recovered: RecoveredStore,
}

impl MemberLog {
    /// Works beside a running member. The log is read from the newest snapshot that is not after
    /// `near`, or else from the oldest.
    pub fn read(
        data_dir: &Path,
        log_dir: Option<&Path>,
        rules: Rules,
        near: Option<Zxid>,
    ) -> Result<Self> {
        Self::of(
            &BaseDirs::open_real(data_dir, log_dir, RealFolder::open, |_| Ok(()))?,
            rules,
            near,
        )
    }

    pub fn of(base_dirs: &BaseDirs, rules: Rules, near: Option<Zxid>) -> Result<Self> {
        let refuse =
            |why: &str| Error::Config(format!("{} {why}", base_dirs.data.path().display()));
        match base_dirs.kind()? {
            DirectoryKind::Member => {}
            DirectoryKind::Standalone => {
                return Err(refuse("does not belong to a member of an ensemble"));
            }
            DirectoryKind::Wiped => {
                return Err(refuse(&format!("holds no data: it has no {RAFT_FOLDER}")));
            }
            DirectoryKind::Forming => {
                return Err(refuse(
                    "was becoming a member's when it stopped; start that member once",
                ));
            }
            DirectoryKind::Leaving => return Err(interrupted_hand_back(&*base_dirs.data)),
        }
        let store = Store::open(base_dirs)?;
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
        let RecoveredStore { mut database, entries, .. } = self.recovered;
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
